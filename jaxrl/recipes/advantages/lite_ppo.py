"""Part I: Tricks or Traps? A Deep Dive into RL for LLM Reasoning."""

from collections.abc import Mapping
from typing import Any

from jaxrl.config.dotted import Settings
from jaxrl.demos import settings as demos
from jaxrl.recipes.base import paper


@paper(
    34,
    demo_settings=demos.WARM,
    departs="The loss is a token mean, as the paper's text says, although its config differs.",
)
def lite_ppo(config: Mapping[str, Any]) -> Settings:
    """Centres rewards within each group, and divides by the whole batch's standard deviation."""
    return {
        "advantage": dict(name="normalized", scale="batch"),
        "normalizer": dict(name="token_mean"),
    }
