"""Exploring and Exploiting the Inherent Efficiency within Large Reasoning Models for Self-Guided
Efficiency Enhancement.
"""

from collections.abc import Mapping
from typing import Any

from jaxrl.config.dotted import Settings
from jaxrl.recipes.base import paper


@paper(
    265,
    demo="wordy",
    departs="The formula is our reading of the abstract. Its other method, steering along a hidden "
    "direction, is not built.",
)
def self_guided_efficiency(config: Mapping[str, Any]) -> Settings:
    """Penalizes a right answer for being longer than the shortest right one in its group."""
    return {"shaping.shortest": dict(name="shortest_correct")}
