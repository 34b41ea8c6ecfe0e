"""Papers on answering from memory when no search is needed: IKEA and AKBE."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl import pieces
from jaxrl.config.dotted import Settings
from jaxrl.episode import Episode, Prompt, Source, Span, Verdict
from jaxrl.errors import unknown
from jaxrl.pieces import piece
from jaxrl.probes.evaluator import Evaluator
from jaxrl.recipes.base import PIECES
from jaxrl.recipes.search.shared import search_environment, wiki_paper, without_environment
from jaxrl.rewards.answers import Fields, answer_fields
from jaxrl.rollouts.actor import Actor
from jaxrl.rollouts.groups import as_spare
from jaxrl.rollouts.played import as_taught

UNAIDED = "Answer from memory, without searching.\n{prompt}"


def answer_unaided(
    actor: Actor, prompts: Sequence[Prompt], key: jax.Array, count: int, template: str
) -> list[list[Episode]]:
    """Returns graded answers that must begin at once, under a prompt that forbids searching."""
    opening = [
        Span(Source.TEACHER, actor.sampler.tokenizer.encode_piece("<answer>"), text="<answer>")
    ]
    asked = [
        dataclasses.replace(actor.fill_template(p, template), opening=opening) for p in prompts
    ]
    return without_environment(actor).attempts(asked, key, count)


@PIECES.add("rollout.method")
@piece(min_group=2, interactive=True)
def dual_paths(
    actor: Actor,
    prompts: Sequence[Prompt],
    key: jax.Array,
    *,
    tries: int = 8,
    by: str = "tokens",
    template: str = UNAIDED,
) -> list[Episode]:
    """Samples with and without search, and teaches each question's cheapest right path (AKBE).

    An episode with no search is preferred.
    """
    costs = {"tokens": lambda e: len(e.ids), "calls": lambda e: len(e.calls or ())}
    if by not in costs:
        raise unknown("rollout.method.by", by, costs)
    groups = actor.attempts(prompts, key)
    direct = answer_unaided(actor, prompts, jax.random.fold_in(key, 1), tries, template)
    lessons = []
    for paths in zip(direct, groups, strict=True):
        right = next(filter(None, ([e for e in path if e.verdict.correct] for path in paths)), None)
        if right:
            lessons.append(
                dataclasses.replace(as_taught(min(right, key=costs[by])), verdict=Verdict())
            )
    actor.notes.metrics["unaided_lessons"] = sum(lesson.calls is None for lesson in lessons)
    return [*itertools.chain(*groups), *lessons, *as_spare(direct)]


@PIECES.add("subset")
@pieces.piece(interactive=True)
def half_known(
    evaluator: Evaluator, prompts: Sequence[Prompt], *, tries: int = 4, template: str = UNAIDED
) -> np.ndarray:
    """Keeps equal numbers of questions that the policy can and cannot answer unaided (IKEA)."""
    groups = answer_unaided(evaluator.actor, prompts, evaluator.key, tries, template)
    evaluator.spent.append(sum(episode.sampled for group in groups for episode in group))
    known, rng = (
        np.array([any(e.verdict.correct for e in group) for group in groups]),
        evaluator.rng(),
    )
    sides = [rng.permutation(np.flatnonzero(side)) for side in (known, ~known)]
    return np.isin(np.arange(len(known)), [side[: min(map(len, sides))] for side in sides])


@PIECES.add("reward")
def knowledge_boundary(
    episodes: Sequence[Episode], *, thrift: float = 0.6, trying: float = 0.05, most: int = 3
) -> list[Fields]:
    """Rewards a right answer more for fewer searches, and a wrong one a little for any (IKEA)."""

    def reward(correct: float, well_formed: bool, searches: float) -> float:
        earned = 1 + thrift * max(0, 1 - searches / most) if correct else trying * (searches > 0)
        return earned if well_formed else -1.0

    return [fields | {"reward": reward(**fields)} for fields in map(answer_fields, episodes)]


_KNOWN: Settings = {"task.known": 4, "task.entities": 600}


@wiki_paper(258, demo_settings=_KNOWN | {"subset.known.template": "{prompt}"})
def ikea(config: Mapping[str, Any]) -> Settings:
    """Rewards right answers more for fewer searches, on as many known questions as unknown."""
    return search_environment(config) | {
        "reward": dict(name="knowledge_boundary"),
        "subset.known.name": "half_known",
    }


@wiki_paper(74, demo_settings=_KNOWN | {"rollout.method.template": "{prompt}"})
def akbe(config: Mapping[str, Any]) -> Settings:
    """Samples with and without search, and imitates each question's cheapest right episode."""
    return search_environment(config) | {
        "rollout.method.name": "dual_paths",
        "replay": dict(name="imitated"),
        "loss.imitation": dict(name="likelihood", weight=0.05, normalizer="seq_mean_token_mean"),
    }
