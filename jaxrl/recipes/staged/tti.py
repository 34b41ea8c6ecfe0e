"""Thinking vs. Doing: Agents that Reason by Scaling Test-Time Interaction."""

from collections.abc import Mapping
from typing import Any

from jaxrl.config.dotted import Settings
from jaxrl.demos.clips import settings as demos
from jaxrl.recipes.base import paper


@paper(
    144,
    needs=("tools or an environment",),
    demo="game",
    demo_settings=demos.phone(),
    departs="It imitates each step's successes once, and each of the three limits holds for a "
    "third of the run. The demo works a phone, and `environment=miniwob` is a real browser.",
)
def tti(config: Mapping[str, Any]) -> Settings:
    """Imitates its own successful episodes, while the limit on turns grows."""
    return {
        "selection.gates.successful": dict(name="successful"),
        "advantage": dict(name="none"),
        "loss.policy": dict(name="likelihood", weight=1.0),
        "rollout.turn_schedule": dict(name="rising", shares=[1 / 3, 2 / 3, 1.0]),
    }
