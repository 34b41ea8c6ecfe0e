"""Learning to Navigate the Web."""

import dataclasses
import random
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.config.dotted import Settings
from jaxrl.demos import settings as demos
from jaxrl.environments.base import Step
from jaxrl.episode import Episode, Prompt, Source, Span
from jaxrl.errors import JaxrlError
from jaxrl.pieces import linear_decay, piece
from jaxrl.recipes.base import PIECES, paper
from jaxrl.recipes.environments.shared import Make, Wrapper, make_inner, wrap_environment
from jaxrl.rollouts.actor import Actor, rng_of, sample
from jaxrl.supply import as_spec


@PIECES.add("rollout.method")
@piece(needs=("fields",))
def partly_done(
    actor: Actor,
    prompts: Sequence[Prompt],
    key: jax.Array,
    steps: int,
    *,
    chance: float = 0.75,
    until: float = 0.8,
    separator: str = ",",
) -> list[Episode]:
    """Prefills the completion with each of the problem's `fields` at a fading probability.

    It never fills in all of them. This is QWeb's curriculum.
    """
    rng, chance = rng_of(key), min(linear_decay(actor.version / max(steps, 1), chance, until), 0.99)
    actor.notes.metrics["hints/chance"] = chance

    def begun(prompt: Prompt) -> Prompt:
        fields = np.array(prompt.problem.columns.get("fields") or [""], object)
        while (done := rng.random(len(fields)) < chance).all():
            pass
        text = "".join(field + separator for field in fields[done])
        hint = Span(Source.HINT, actor.sampler.tokenizer.encode_written(text), text=text)
        return dataclasses.replace(prompt, opening=[hint] if text else [])

    return sample(actor, list(map(begun, prompts)), key)


@PIECES.add("environment", "partly_solved")
class PartlySolved(Wrapper):
    """Has an oracle take each of the `inner` environment's `parts()` at a fading probability.

    What ends the episode is left to the policy, and so is all of an evaluation.
    """

    moves = property(Wrapper.inner_moves)

    def __init__(
        self,
        make: Make,
        seed: int,
        progress: float,
        evaluating: bool,
        *,
        inner: Any = None,
        chance: float = 0.75,
        until: float = 0.8,
    ):
        self._wrap(make_inner(make, inner))
        if not hasattr(self._inner.made, "parts"):
            raise JaxrlError(
                "partly_solved needs an environment with a method `parts`, which returns the "
                "actions of a solution, but for its last. Add one, or use miniwob."
            )
        self._chance = 0.0 if evaluating else linear_decay(progress, chance, until)
        # A group shares its start, or its rewards could not be compared.
        self._rng = random.Random(f"{seed} {progress}")

    def reset(self) -> str:
        observation = self._inner.reset()
        for action in self._inner.made.parts() if self._chance else ():
            if self._rng.random() < self._chance:
                observation = self._inner.step(action).observation
        return observation

    def step(self, action: str) -> Step:
        return self._inner.step(action)

    def expert(self) -> str:
        return self._inner.expert()


@paper(
    178,
    needs=("a `fields` column, or an environment with an oracle, such as miniwob",),
    demo_settings=demos.FORMS,
    departs="Our reading of the abstract, with a language model in place of its Q-network. It "
    "generates no instructions. The demo's forms are text.",
)
def qweb(config: Mapping[str, Any]) -> Settings:
    """Has an oracle fill in some fields of a form, and fewer of them as the run goes on."""
    if as_spec(config.get("environment") or "none")["name"] != "none":
        return wrap_environment(config, "partly_solved")
    return {"rollout.method": dict(name="partly_done")}
