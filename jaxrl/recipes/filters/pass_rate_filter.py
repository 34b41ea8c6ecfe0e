"""Online Difficulty Filtering for Reasoning Oriented Reinforcement Learning."""

from collections.abc import Mapping
from typing import Any

from jaxrl.config.dotted import Settings
from jaxrl.demos import settings as demos
from jaxrl.recipes.base import paper


@paper(
    147,
    demo_settings=demos.WARM,
    departs="From a secondary account. It gives up after 10 rounds.",
)
def pass_rate_filter(config: Mapping[str, Any]) -> Settings:
    """Fills each batch with groups whose pass rate is from 0.3 to 0.7."""
    return {"selection.gates.band": dict(name="pass_rate_band"), "selection.rounds": 10}
