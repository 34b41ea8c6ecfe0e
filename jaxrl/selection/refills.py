"""How many prompts each round asks for, when gates reject some. These run on the host."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# No estimate of the share of valid groups goes lower, so that a round stays finite.
_LEAST_SHARE = 1 / 8


class Refill(NamedTuple):
    """Its state is a few numbers, which are in the checkpoint.

    Attributes:
        ask: `(state, missing groups, rollout.prompts) -> prompts to roll out`.
        hear: `(state, prompts rolled out, valid groups, whether the step is over) -> state`.
    """

    init: Callable[[], Any]
    ask: Callable[[Any, int, int], float]
    hear: Callable[[Any, int, int, bool], Any]


def whole_batches() -> Refill:
    """DAPO's: the same number in every round."""
    return Refill(tuple, lambda state, missing, prompts: prompts, lambda state, *_: state)


class Shares(NamedTuple):
    """The lowest share of valid groups of any step, that of this step's rounds, and its counts."""

    steps: Any
    rounds: Any
    asked: Any
    valid: Any


def lowest_share() -> Refill:
    """CodeV-R1's: enough for the missing groups, at the lowest share of valid ones seen so far."""

    def fresh(lowest: float) -> Shares:
        return Shares(*np.array([lowest, 1, 0, 0], np.float32))

    def ask(state: Shares, missing: int, prompts: int) -> float:
        return missing / max(min(state.steps, state.rounds), _LEAST_SHARE)

    def hear(state: Shares, asked: int, valid: int, over: bool) -> Shares:
        rounds = min(state.rounds, valid / asked)
        state = Shares(state.steps, rounds, state.asked + asked, state.valid + valid)
        return fresh(min(state.steps, state.valid / state.asked)) if over else state

    return Refill(lambda: fresh(1.0), ask, hear)


def running_share(*, decay: float = 0.9) -> Refill:
    """GLM-4.1V's: a moving average of how many prompts it takes to get one valid group."""

    def hear(expansion: float, asked: int, valid: int, over: bool) -> float:
        return decay * expansion + (1 - decay) / max(valid / asked, _LEAST_SHARE)

    return Refill(lambda: np.float32(1), lambda expansion, missing, _: expansion * missing, hear)
