"""The exceptions for bad input, and help with their messages."""

import difflib
from collections.abc import Iterable


class JaxrlError(ValueError):
    """A fault that the user can fix. The message names the cause and the fix."""

    def __str__(self) -> str:
        # Messages quote users' files, whose control codes a terminal would obey.
        return "\n".join(map(printable, super().__str__().split("\n")))


class Unscorable(JaxrlError):
    """Raised or returned by a reward that cannot score a row, through no fault of the completion.

    The row is left unscored, and is counted and reported.
    """


def printable(text: str) -> str:
    """The text, with its control codes and invisible characters spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def unknown(kind: str, name: str, valid: Iterable[str]) -> JaxrlError:
    """Returns the error for a name that does not exist, offering the nearest that does."""
    choices = sorted(valid)
    message = f"Unknown {kind} '{name}'."
    if nearest := difflib.get_close_matches(name, choices, n=1, cutoff=0.5):
        message += f" Did you mean '{nearest[0]}'?"
    if 0 < len(choices) <= 16:
        message += f" Choose from: {', '.join(choices)}."
    return JaxrlError(printable(message))


def excerpt(value: object, limit: int = 80) -> str:
    """Quotes a value for a message, cut short and with control characters escaped."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."
