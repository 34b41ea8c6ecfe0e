"""Beds on one cipher, in which the updates or the rewards are what is wrong."""

import random
from collections.abc import Sequence
from typing import Any

from jaxrl.demos.base import PIECES
from jaxrl.demos.beds.ciphers import HALF_KNOWN, LETTERS, half_known, split
from jaxrl.problem import Problem, Task


@PIECES.add("task")
def cipher(
    *,
    length: int = 3,
    letters: int = 50,
    tenths: Sequence[int] = HALF_KNOWN,
    train: int = 512,
    heldout: int = 128,
    seed: int = 0,
) -> Task:
    """Write the digit that each letter of a word stands for.

    The letters take turns through `tenths`, which says how often the habit has each right.
    """
    rng = random.Random(seed)
    code = half_known(rng, LETTERS[:letters], tenths)
    words = code.words(rng, length, train + heldout)
    return split(rng, [[code.problem(word, "words") for word in words]], heldout)


@PIECES.add("reward")
def right_digits(completion: str, answer: Any) -> dict[str, Any]:
    """Gives a character 1 if it is the answer's at that place, and otherwise -3."""
    pairs = enumerate(zip(completion, answer, strict=False))
    return {"reward": 0.0, "spans": [(at, at + 1, 1.0 if a == b else -3.0) for at, (a, b) in pairs]}


@PIECES.add("task")
def votes(*, train: int = 60, heldout: int = 30, seed: int = 0) -> Task:
    """Three ciphers on two letters, whose likeliest answers are right 16%, 49% and 81% of the time.

    `train` and `heldout` count problems for each. A problem has `paraphrases`, and one in four
    is `labelled`.
    """
    rng, sources = random.Random(seed), []
    for known, symbols in ((4, LETTERS[:10]), (7, LETTERS[10:20]), (9, LETTERS[:10].upper())):
        code = half_known(rng, symbols, [7] * known + [3] * (10 - known))
        problems: list[Problem] = []
        for place, word in enumerate(code.words(rng, 2, train + heldout)):
            asked, other = rng.sample([f"{word}=", f"{word}:"], 2)
            columns = dict(paraphrases=[other], labelled=place % 4 == 0)
            problems.append(code.problem(word, f"vote_{known**2}", asked, **columns))
        sources.append(problems)
    return split(rng, sources, heldout)
