"""Papers on which problems to train on."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes.base import Settings, recipe


@recipe(
    "DUMP: Automated Distribution-Level Curriculum Learning for RL-based LLM Post-training",
    papers=(2,),
)
def dump(config: Mapping[str, Any]) -> Settings:
    """A bandit over sources that favours those with large advantages."""
    return {"curriculum": dict(name="dump")}
