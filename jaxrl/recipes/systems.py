"""Papers on sampling while the learner works."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes.base import Settings, paper, recipe


@paper(
    6,
    departs="The learner takes whole batches, and stale tokens are corrected for, where the paper "
    "has no correction.",
)
def asyncflow(config: Mapping[str, Any]) -> Settings:
    """Samples one step ahead, and rewards each group as soon as it is whole."""
    return {"overlap.staleness": 1}


@paper(
    104,
    departs="From a secondary account. A script places the progress markers, and no prompt asks to "
    "improve an earlier program. The paper weighs by duration to undo a collector that sees quick "
    "programs more often. This loop trains on every episode that it begins, so here the weights "
    "favour slow programs. They come from the clock, so the run is not repeatable.",
    needs=("answers that are lists of numbers",),
    demo="line_fits",
)
def mle_agents(config: Mapping[str, Any]) -> Settings:
    """Weighs a program by how long it ran, and pays a failed one for how far it got."""
    return {
        "overlap.staleness": 1,
        "adjustments.duration": dict(name="duration_weighting"),
        "reward": dict(name="program_score"),
    }


@recipe("Truncated importance sampling")
def truncated_is(config: Mapping[str, Any]) -> Settings:
    """Corrects every token for the sampler's numerics, and not only the stale ones."""
    return {"correction": dict(name="truncated_is", cap=2.0, drop=False, stale_only=False)}


@recipe("Decoupled PPO")
def decoupled_ppo(config: Mapping[str, Any]) -> Settings:
    """Corrects every token, and drops those that have grown over five times likelier."""
    return {"correction": dict(name="truncated_is", cap=5.0, drop=True, stale_only=False)}
