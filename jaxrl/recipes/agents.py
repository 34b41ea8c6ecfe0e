"""Papers on policies that use tools."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes.base import Settings, paper
from jaxrl.training.defaults import supervised_stage
from jaxrl.training.schema import plain


@paper(
    1,
    departs="The demo multiplies numbers, and its traces come from the task's generator.",
    needs=("solutions that run code",),
    demo="products",
)
def retool(config: Mapping[str, Any]) -> Settings:
    """A cold start on traces that run code, then PPO with an interpreter on the outcome alone."""
    first, *others = config.get("stages") or [
        plain(supervised_stage(steps=100, prompts=16, learning_rate=1e-5, max_new_tokens=1024))
    ]
    cold_start = first | {"rollout": first["rollout"] | {"method": dict(name="traces")}}
    return {
        "stages": [cold_start, *others],
        "tools.format": "code",
        "reward": dict(name="boxed"),
        "advantage": dict(name="gae"),
    }
