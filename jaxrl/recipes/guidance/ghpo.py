"""GHPO: Adaptive Guidance for Stable and Efficient LLM Reinforcement Learning."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.config.dotted import Settings
from jaxrl.episode import Episode, Prompt
from jaxrl.pieces import piece
from jaxrl.recipes.base import PIECES, paper
from jaxrl.recipes.guidance.shared import SOLVED
from jaxrl.rollouts.actor import Actor, prefill_prompt
from jaxrl.rollouts.demonstrations import solutions_of
from jaxrl.rollouts.groups import as_spare, failed, flat


@PIECES.add("rollout.method")
@piece(needs=("solution",), min_group=2)
def escalating_hints(
    actor: Actor,
    prompts: Sequence[Prompt],
    key: jax.Array,
    *,
    shares: Sequence[float] = (0.25, 0.5, 0.75),
    template: str = "{prompt}\nA solution begins like this:\n{hint}",
    after: int = 0,
) -> list[Episode]:
    """Resamples an all-wrong group with a growing share of the solution as a hint (GHPO).

    It begins at step `after`. With an empty `template`, the hint begins the completion, and is not
    part of the prompt.
    """

    def hinted(prompt: Prompt, hint: str) -> Prompt:
        if not template:
            return prefill_prompt(actor, prompt, actor.sampler.tokenizer.encode_piece(hint))
        return actor.fill_template(prompt, template, hint=hint)

    groups, spare = actor.attempts(prompts, key), []
    stuck = [group[0].group for group in failed(groups) if actor.version >= after]
    found = solutions_of(actor, [prompts[number] for number in stuck])
    texts = {number: texts[0] for number, texts in zip(stuck, found, strict=True) if texts}
    actor.notes.metrics["hints/unaided"] = float(np.mean([e.verdict.correct for e in flat(groups)]))
    actor.notes.metrics["hints/groups"] = len(texts)
    for attempt, share in enumerate(shares):
        asked = [hinted(prompts[n], text[: round(share * len(text))]) for n, text in texts.items()]
        again = actor.attempts(asked, jax.random.fold_in(key, attempt))
        for number, group in zip(texts, again, strict=True):
            spare += as_spare([groups[number]])
            groups[number] = [dataclasses.replace(episode, group=number) for episode in group]
        texts = {number: text for number, text in texts.items() if failed([groups[number]])}
    return spare + flat(groups)


@paper(
    149,
    needs=SOLVED["needs"],
    demo_settings={"rollout.method": dict(name="escalating_hints", template="")},
    departs="In the demo, the hint begins the completion, since a tiny model cannot read one.",
)
def ghpo(config: Mapping[str, Any]) -> Settings:
    """Samples a failed group again with a quarter, a half, then three quarters of a solution."""
    return {"rollout.method.name": "escalating_hints"}
