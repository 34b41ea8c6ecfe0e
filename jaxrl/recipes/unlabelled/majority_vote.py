"""TTRL: Test-Time Reinforcement Learning."""

from collections.abc import Mapping
from typing import Any

from jaxrl.config.dotted import Settings
from jaxrl.demos import settings as demos
from jaxrl.recipes.base import recipe, unpaid


@recipe(
    "TTRL: Test-Time Reinforcement Learning",
    demo_settings=demos.WARM,
    departs="It trains on every vote.",
)
def majority_vote(config: Mapping[str, Any]) -> Settings:
    """Uses the most common answer of each group as its label."""
    return unpaid(config) | {"rewards.vote": dict(name="majority_vote")}
