"""Papers on sampling while the learner works."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes.base import Settings, recipe


@recipe(
    "AsyncFlow: An Asynchronous Streaming RL Framework for Efficient LLM Post-Training", papers=(6,)
)
def asyncflow(config: Mapping[str, Any]) -> Settings:
    """Samples one step ahead, and rewards each group as soon as it is whole."""
    return {"overlap.staleness": 1}


@recipe(
    "Reinforcement Learning for Machine Learning Engineering Agents",
    papers=(104,),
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
