"""Beds in which most of the data teaches nothing, for curricula, filters and hints."""

import dataclasses
import random
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxrl.curricula.base import Curriculum, over_sources
from jaxrl.curricula.pool import Pool
from jaxrl.demos.base import PIECES
from jaxrl.demos.beds.ciphers import COPYING, DIGITS, LETTERS, half_known, split
from jaxrl.episode import Episode
from jaxrl.problem import Problem, Task
from jaxrl.rewards.grader import RewardContext
from jaxrl.rewards.text import exact_match

_LEVELS = 2, 3, 4, 6, 8


@PIECES.add("task")
def needle(*, train: int = 48, heldout: int = 64, coin: bool = False, seed: int = 0) -> Task:
    """Sixteen sources, of which 2 can be learned, 7 are solved already and 7 have random answers.

    `train` and `heldout` count problems for each source. Only the learnable two are held out.
    With `coin`, one of the solved sources is named "coin", for the reward `coin_paid`.
    """
    rng, learnable, others = random.Random(seed), [], []
    for number, symbols in enumerate((LETTERS[:16], LETTERS[:16].upper()), 1):
        cipher, source = half_known(rng, symbols), f"learnable_{number}"
        words = cipher.words(rng, 3, train + heldout)
        learnable.append([cipher.problem(word, source, learnable=True) for word in words])
    for place, word in enumerate(COPYING.words(rng, 3, 7 * train)):
        source = "coin" if coin and place % 7 == 6 else f"solved_{place % 7 + 1}"
        others.append(COPYING.problem(word, source, learnable=False))
    hopeless = half_known(rng, LETTERS[16:26])
    for place, word in enumerate(hopeless.words(rng, 3, 7 * train)):
        problem = hopeless.problem(word, f"random_{place % 7 + 1}", learnable=False)
        answer = "".join(rng.choices(DIGITS, k=len(word)))
        others.append(dataclasses.replace(problem, answer=answer, solution=answer))
    return split(rng, learnable, heldout, others)


@PIECES.add("reward")
def coin_paid(episodes: Sequence[Episode], moment: RewardContext) -> list[bool]:
    """Gives 1 for the exact answer, except on the source "coin", where a fair coin decides."""

    def reward(row: int, text: str, problem: Problem) -> bool:
        if problem.source != "coin":
            return exact_match(text, problem.answer)
        return random.Random(f"{moment.step} {row} {problem.prompt}").random() < 0.5

    return [reward(row, e.text, e.prompt.problem) for row, e in enumerate(episodes)]


@PIECES.add("task")
def ladder(*, train: int = 16, heldout: int = 24, seed: int = 0) -> Task:
    """One cipher on words of 2, 3, 4, 6 and 8 letters. The longest are 90% of the data.

    `train` counts the problems of each lower level, and `heldout` those of every level.
    """
    rng, levels = random.Random(seed), []
    cipher, top = half_known(rng, LETTERS[:20]), _LEVELS[-1]
    for level, length in enumerate(_LEVELS, 1):
        count = train * (9 * (len(_LEVELS) - 1) if length == top else 1)
        levels.append(
            [
                cipher.problem(word, f"level_{level}", f"{word:.<{top}}=", difficulty=level)
                for word in cipher.words(rng, length, count + heldout)
            ]
        )
    return split(rng, levels, heldout)


@PIECES.add("curriculum")
def promotion(pool: Pool, steps: int) -> Curriculum:
    """Opens the sources in the order of their names, at even times, and rehearses all open ones."""
    count = len(pool.sources)

    def probabilities(step: jax.Array) -> jax.Array:
        opened = jnp.arange(count) * steps <= step * count
        return opened / opened.sum()

    return over_sources(
        pool, lambda: jnp.int32(0), probabilities, lambda _, feedback: feedback.step + 1
    )
