"""One interface for environments, whether sync or async, and Gymnasium's or simpler."""

import concurrent.futures
import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jaxrl import media, pieces
from jaxrl.clients import Question
from jaxrl.errors import JaxrlError, excerpt
from jaxrl.problem import Problem
from jaxrl.tools import background
from jaxrl.tools.functions import FLOOD

ClientFactory = Callable[[str], Callable[[Question], str]]


class Step(NamedTuple):
    """Gymnasium's five results. In `info`, "invalid" marks a failed call, and "success" a win."""

    observation: Any
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    info: dict[str, Any] = {}


class Environment:
    """An instance of the user's class, with its results checked.

    Attributes:
        instruction: Goes before every prompt.
        stop_strings: End a turn, as a stop token does.
        inline: Whether observations continue the policy's message, even in a chat.
        outside: Whether its actions have effects elsewhere, and so must never be taken twice.
        instant: Whether it never waits for anything, and so needs no thread and no time limit.
        opens_prompt: Whether its first observation joins the prompt, which a group reads once.
        players: 2 if the policy plays both sides. `made.player` is then the side to move.
    """

    def __init__(self, made: Any, seed: int, problem: Problem):
        if not all(callable(getattr(made, name, None)) for name in ("reset", "step")):
            raise JaxrlError(
                f"An environment needs `reset` and `step`, which {excerpt(made)} lacks."
            )
        self.made, self._offered = made, dict(seed=seed, options=dict(problem.columns))
        self._awaited: concurrent.futures.Future[Any] | None = None
        # So that a wrapper can put any observation of this episode into a text of its own.
        self._shown: set[media.Media] = set()
        self.instruction: str = getattr(made, "instruction", "")
        self.stop_strings: tuple[str, ...] = tuple(getattr(made, "stop_strings", ()))
        self.inline: bool = getattr(made, "inline", False)
        self.outside: bool = getattr(made, "outside", False)
        self.instant: bool = getattr(made, "instant", False)
        self.opens_prompt: bool = getattr(made, "opens_prompt", False)
        self.players: int = getattr(made, "players", 1)

    def reset(self) -> str:
        result = self._result(pieces.call(self.made.reset, **self._offered))
        first = result[0] if isinstance(result, tuple) else result
        return "" if first is None else self._observed(first)

    def step(self, action: str) -> Step:
        match self._result(self.made.step(action)):
            case (observation, reward, terminated, truncated, info):
                pass
            case (observation, reward, terminated, info):
                truncated = False
            case (observation, reward, terminated):
                truncated, info = False, {}
            case result:
                raise JaxrlError(
                    f"`step` returned {excerpt(result)}, and not (observation, reward, done) or "
                    "Gymnasium's five values"
                )
        if not abs(reward := float(reward)) < 1e30:
            raise JaxrlError(f"`step` returned a reward of {reward}")
        shown = self._observed(observation)
        return Step(shown, reward, bool(terminated), bool(truncated), _plain(info))

    def expert(self) -> str:
        """Returns a good action in the present state, to imitate."""
        if not hasattr(self.made, "expert"):
            raise JaxrlError("the data has no column `actions`, and it has no method `expert`")
        return _text(self._result(self.made.expert()))

    def close(self) -> None:
        if self._awaited:
            self._awaited.cancel()
        if hasattr(self.made, "close"):
            self._result(self.made.close())

    def _observed(self, observation: Any) -> str:
        """Returns an observation as text, with a tag for each image or sound."""
        text = media.as_text(observation) or _joined(observation)
        if not isinstance(text, str):
            raise JaxrlError(
                f"its observation is {excerpt(observation)}, which is not text, an image, a sound "
                "or a list of those"
            )
        self._shown.update(media.found_in(text))
        return _text(text)

    def _result(self, result: Any) -> Any:
        if not inspect.isawaitable(result):
            return result
        self._awaited = background.submit(result)
        return self._awaited.result()


def _joined(observation: Any) -> Any:
    """Joins a list that happens to have only texts. Anything else is returned as it is."""
    if not isinstance(observation, list):
        return observation
    parts = [x.get("text") if isinstance(x, Mapping) else x for x in observation]
    texts = [part for part in parts if isinstance(part, str)]
    return "".join(texts) if len(texts) == len(parts) else observation


def _text(given: Any) -> str:
    if not isinstance(given, str):
        raise JaxrlError(f"it gave {excerpt(given)}, which is not text")
    if len(given) > FLOOD:
        raise JaxrlError(f"it gave a text of {len(given):,} characters")
    return given


def _plain(info: Mapping[str, Any]) -> dict[str, Any]:
    """Keeps the texts and finite numbers of `info`, which a checkpoint can hold."""
    found: dict[str, Any] = {}
    for name, value in info.items():
        value = value.item() if getattr(value, "shape", None) == () else value
        if isinstance(value, str):
            found[str(name)] = _text(value)
        elif isinstance(value, numbers.Real) and math.isfinite(value):
            found[str(name)] = float(value)
    return found
