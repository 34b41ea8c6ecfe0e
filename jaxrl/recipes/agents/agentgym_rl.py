"""AgentGym-RL: Training LLM Agents for Long-Horizon Decision Making through Multi-Turn
Reinforcement Learning.
"""

from collections.abc import Mapping
from typing import Any

from jaxrl.config.dotted import Settings
from jaxrl.demos import settings as demos
from jaxrl.recipes.base import paper


@paper(
    210,
    needs=("tools or an environment",),
    demo="products",
    demo_settings=demos.TOOLS | {"tools.turns": 3},
    departs="Only its schedule, ScalingInter, is built, and none of its own environments. The demo "
    "runs code, and `environment=miniwob` is a real browser.",
)
def agentgym_rl(config: Mapping[str, Any]) -> Settings:
    """Raises the limit on turns in three stages."""
    return {"rollout.turn_schedule": dict(name="rising", shares=[1 / 3, 2 / 3, 1.0])}
