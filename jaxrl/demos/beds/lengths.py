"""A bed in which replies are longer than they need be, for rewards on length."""

import random
import re
from typing import Any

import jax
import numpy as np

from jaxrl.batch import Batch
from jaxrl.demos.base import PIECES
from jaxrl.demos.beds.ciphers import LETTERS, half_known, split
from jaxrl.probes.evaluator import Evaluator
from jaxrl.problem import Problem, Task

_NEEDED, _MOST = 4, 20
_TOKEN_COST = 0.025


@PIECES.add("task")
def padded(*, train: int = 400, heldout: int = 64, seed: int = 0) -> Task:
    """Encipher one letter, after thinking for up to 20 dots. Digits only tell the prompts apart."""
    rng = random.Random(seed)
    cipher = half_known(rng, LETTERS[:20])
    thoughts = ["." * count for count in range(_MOST + 1)]

    def problem(number: int) -> Problem:
        serial, place = divmod(number, len(cipher.right))
        letter = LETTERS[place]
        habit = [thoughts, ["<answer>"], cipher.habit[letter], ["</answer>"]]
        solution = f"{thoughts[_NEEDED]}<answer>{cipher.right[letter]}</answer>"
        prompt = f"{serial:02}{letter}="
        return Problem(prompt, cipher.right[letter], "letters", solution, {"habit": habit})

    return split(rng, [[*map(problem, range(train + heldout))]], heldout)


@PIECES.add("reward")
def thought_out(completion: str, answer: Any) -> bool:
    """Gives 1 for the answer between tags, if at least 4 dots of thought come before it."""
    wanted = rf"\.{{{_NEEDED},}}<answer>{re.escape(str(answer))}</answer>"
    return bool(re.fullmatch(wanted, completion))


@PIECES.add("shaping")
def token_cost(batch: Batch, *, cost: float = _TOKEN_COST) -> jax.Array:
    """Subtracts `cost` for each sampled token."""
    return -cost * batch.actions.sum(-1)


@PIECES.add("eval.probes")
def net_of_length(
    evaluator: Evaluator, *, cost: float = _TOKEN_COST, k: int = 2
) -> dict[str, float]:
    """Measures the accuracy and length of k samples, and that accuracy less `cost` a token."""
    episodes = [e for group in evaluator.attempts(evaluator.heldout, k) for e in group]
    accuracy = float(np.mean([episode.verdict.correct for episode in episodes]))
    length = float(np.mean([episode.sampled for episode in episodes]))
    return {"accuracy": accuracy, "length": length, "score": accuracy - cost * length}
