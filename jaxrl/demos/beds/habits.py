"""A warm start that leaves every seed at the same sampled accuracy."""

from collections.abc import Sequence

import jax

from jaxrl.demos.base import PIECES
from jaxrl.episode import Episode, Prompt
from jaxrl.pieces import piece
from jaxrl.rollouts.actor import Actor, rng_of
from jaxrl.rollouts.offline import teacher_episode
from jaxrl.supply import needs_problem

# For each part of a reply, the texts that are equally likely there.
Habit = Sequence[Sequence[str]]


@PIECES.add("rollout.method")
@piece(
    offline=True,
    check=needs_problem(
        lambda problem: "habit" in problem.columns,
        "a `habit` column, which the tasks of the test beds have. For other data, use `solutions`.",
    ),
)
def habits(
    actor: Actor, prompts: Sequence[Prompt], key: jax.Array, *, column: str = "habit"
) -> list[Episode]:
    """Draws replies from each problem's `habit`, a solver that is right at a known rate.

    A model that has converged on them is right at that rate too, however long it trains.
    """
    rng = rng_of(key)

    def reply(habit: Habit) -> str:
        return "".join(part[int(rng.random() * len(part))] for part in habit)

    return [
        teacher_episode(actor, prompt, reply(prompt.problem.columns[column]), group)
        for group, prompt in enumerate(prompts)
    ]
