"""CLPO: Curriculum Learning meets Policy Optimization for LLM Reasoning."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax

from jaxrl.config.dotted import Settings
from jaxrl.episode import Episode, Prompt, Role
from jaxrl.objectives.terms import Term, Tokens, kl_penalty
from jaxrl.pieces import piece
from jaxrl.problem import text_of
from jaxrl.recipes.base import PIECES, paper
from jaxrl.recipes.self_play.shared import templates, with_problem_pool
from jaxrl.rollouts.actor import Actor, keys_of
from jaxrl.rollouts.groups import pass_rate, renumber_groups
from jaxrl.rollouts.pool import Candidate
from jaxrl.rollouts.roles import derive_problem, fill_role_template, leaks, sample_role


@PIECES.add("loss")
@piece(reads=("ref_logp", "reward/hard"))
def relaxed_kl(tokens: Tokens, *, on_hard: float = 0.5) -> Term:
    """Scales the KL penalty by `on_hard` on episodes that the rollout reports as hard (CLPO)."""
    loss, metrics = kl_penalty(tokens)
    return (1 + (on_hard - 1) * tokens.columns["reward/hard"]) * loss, metrics


_SAME_ANSWER = ", with the same answer. Write the new problem alone.\n{prompt}"


def restructuring(rate: float, hard: float, medium: float) -> str | None:
    """Returns how to rewrite a problem with this pass rate, or None if it is easy."""
    return "simplify" if rate <= hard else "vary" if rate <= medium else None


@PIECES.add("rollout.method")
@piece(min_group=2, roles=("proposer",), grows=True)
def restructured(
    actor: Actor,
    prompts: Sequence[Prompt],
    key: jax.Array,
    *,
    simplify: str = "Rewrite this problem more simply" + _SAME_ANSWER,
    vary: str = "Rewrite this problem in other words" + _SAME_ANSWER,
    hard: float = 0.3,
    medium: float = 0.7,
) -> list[Episode]:
    """Has the policy simplify its hard problems and reword its medium ones (CLPO).

    Only groups of mixed outcome are kept. Nothing checks that a rewrite has the same answer. Each
    episode reports whether it is "hard".
    """
    keys, templates = keys_of(key), dict(simplify=simplify, vary=vary)
    groups = actor.attempts(prompts, next(keys))
    kinds = [restructuring(pass_rate(group), hard, medium) for group in groups]
    seeds = [(prompt, kind) for prompt, kind in zip(prompts, kinds, strict=True) if kind]
    asked = [fill_role_template(actor, prompt, templates[kind]) for prompt, kind in seeds]
    rewrites = sample_role(actor, Role.PROPOSER, asked, next(keys))

    def candidate(seed: Prompt, episode: Episode) -> Candidate:
        episode.spare, episode.graded, answer = True, True, seed.problem.answer
        if leaks(episode.text, answer) and not leaks(text_of(seed.problem.prompt), answer):
            return "leaking"
        return derive_problem(seed, episode.text.strip(), answer)

    found = [candidate(seed, e) for (seed, _), (e,) in zip(seeds, rewrites, strict=True)]
    admitted = zip(actor.problems.admit(found, actor.notes.metrics), seeds, strict=True)
    new = [(prompt, kind) for prompt, (_, kind) in admitted if isinstance(prompt, Prompt)]
    groups += actor.attempts([prompt for prompt, _ in new], next(keys))
    mixed = [0 < pass_rate(group) < 1 for group in groups]
    for number, (group, kind) in enumerate(zip(groups, kinds + [k for _, k in new], strict=True)):
        for episode in group:
            episode.note(hard=kind == "simplify")
            episode.spare = not (mixed[number] if any(mixed) else number < len(prompts))
    actor.notes.metrics |= {"mixed/originals": sum(mixed[: len(prompts)]), "mixed/all": sum(mixed)}
    return renumber_groups(groups + rewrites)


@paper(
    134,
    demo="rewrites",
    demo_settings=templates(name="restructured", simplify="{prompt}s", vary="{prompt}v"),
    departs="A rewrite that repeats a known problem or gives its answer away is dropped. The rest "
    "stay in the pool, from which the curriculum may draw them again.",
)
def clpo(config: Mapping[str, Any]) -> Settings:
    """Has the policy simplify its hard problems and reword its medium ones, under a looser KL."""
    return with_problem_pool(config, "restructured") | {
        "loss.kl": dict(name="relaxed_kl", weight=0.001)
    }
