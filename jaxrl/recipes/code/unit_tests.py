"""Unit tests as the reward: the baseline, and EffiReasonTrans."""

from collections.abc import Mapping
from typing import Any

from jaxrl.config.dotted import Settings
from jaxrl.recipes.base import paper, recipe, warm_stages
from jaxrl.recipes.code.shared import PADDED, TESTED


@recipe("Unit tests as the reward", needs=TESTED, demo="programs")
def unit_tests(config: Mapping[str, Any]) -> Settings:
    """Gives 1 to a program that passes every test in the sandbox."""
    return {"reward": dict(name="unit_tests")}


@paper(
    7,
    needs=(*TESTED, "worked solutions"),
    demo_settings=PADDED,
    departs="Our reading of the abstract. Only Python is run. The warm start takes the data's "
    "solutions.",
)
def effireasontrans(config: Mapping[str, Any]) -> Settings:
    """Warm-starts, then rewards passing every test, with a penalty for needless length."""
    return {
        "stages": warm_stages(config),
        "reward": dict(name="unit_tests"),
        "shaping.shortest": dict(name="shortest_correct"),
    }
