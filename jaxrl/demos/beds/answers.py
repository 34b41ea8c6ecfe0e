"""A bed in which every problem has nine right answers, for methods that keep diversity."""

import itertools
import random

import numpy as np

from jaxrl.demos.base import PIECES
from jaxrl.demos.beds.ciphers import DIGITS, LETTERS, split
from jaxrl.probes.evaluator import Evaluator
from jaxrl.problem import Problem, Task


@PIECES.add("task")
def many_answers(*, train: int = 360, heldout: int = 32, seed: int = 0) -> Task:
    """Encipher two letters, each of which has three right digits.

    The habit writes the first of them in 3 tries of 10, each other in 1, and is otherwise wrong.
    The column `even` is a habit that has every right answer equally often.
    """
    rng = random.Random(seed)
    digits = {letter: "".join(rng.sample(DIGITS, 4)) for letter in LETTERS[:20]}

    def problem(word: tuple[str, ...]) -> Problem:
        right = [digits[letter][:3] for letter in word]
        habit = [3 * own[0] + own[1:3] + 5 * own[3] for own in (digits[x] for x in word)]
        answers = [*map("".join, itertools.product(*right))]
        columns = {"habit": habit, "even": right}
        return Problem(f"{''.join(word)}=", answers, "words", rng.choice(answers), columns)

    words = [*itertools.product(digits, repeat=2)]
    words = rng.sample(words, min(train + heldout, len(words)))
    return split(rng, [[*map(problem, words)]], heldout)


@PIECES.add("eval.probes")
def coverage(evaluator: Evaluator, *, k: int = 16) -> dict[str, float]:
    """Measures the share of a problem's listed answers that turn up among k samples.

    That is pass@k for a user who wants one of them, and has not said which.
    """
    groups = evaluator.attempts(evaluator.heldout, k)
    found = (len({e.text.strip() for e in group if e.verdict.correct}) for group in groups)
    listed = (len(prompt.problem.answer) for prompt in evaluator.heldout)
    return {f"pass@{k}": float(np.mean([a / b for a, b in zip(found, listed, strict=True)]))}
