"""Ciphers from letters to digits, which the starting model knows only in part."""

import random
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxrl.problem import Problem, Task

DIGITS = string.digits
LETTERS = string.ascii_letters
# The habit's likeliest digit is wrong for three symbols in five.
HALF_KNOWN = 4, 7, 3, 6, 4


class Cipher(NamedTuple):
    """For each symbol, its right digit, and the digits that the habit draws among."""

    right: dict[str, str]
    habit: dict[str, str]

    def words(self, rng: random.Random, length: int, count: int) -> list[str]:
        """Returns distinct words of its symbols: `count`, or all that there are."""
        symbols, base = list(self.right), len(self.right)
        numbers = rng.sample(range(base**length), min(count, base**length))
        return ["".join(symbols[n // base**at % base] for at in range(length)) for n in numbers]

    def problem(self, word: str, source: str, prompt: str = "", **columns: Any) -> Problem:
        answer = "".join(self.right[symbol] for symbol in word)
        columns["habit"] = [self.habit[symbol] for symbol in word]
        return Problem(prompt or f"{word}=", answer, source, answer, columns)


def half_known(rng: random.Random, symbols: str, tenths: Sequence[int] = HALF_KNOWN) -> Cipher:
    """Returns a cipher whose habit is right on each symbol in so many `tenths` of its tries.

    Otherwise it makes one mistake, always the same. Only a reward tells the two apart.
    """
    right, habit = {}, {}
    for place, symbol in enumerate(symbols):
        (right[symbol], mistake), count = rng.sample(DIGITS, 2), tenths[place % len(tenths)]
        habit[symbol] = right[symbol] * count + mistake * (10 - count)
    return Cipher(right, habit)


def split(
    rng: random.Random,
    sources: Sequence[Sequence[Problem]],
    heldout: int,
    others: Sequence[Problem] = (),
) -> Task:
    """Holds out the first problems of each source, and shuffles the rest among the `others`."""
    trained = [*(problem for source in sources for problem in source[heldout:]), *others]
    rng.shuffle(trained)  # Or the data's order would tell a method which problems are which.
    return Task(trained, [problem for source in sources for problem in source[:heldout]])


COPYING = Cipher({digit: digit for digit in DIGITS}, {digit: digit for digit in DIGITS})
