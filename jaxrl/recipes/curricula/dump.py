"""DUMP: Automated Distribution-Level Curriculum Learning for RL-based LLM Post-training."""

from collections.abc import Mapping
from typing import Any

from jaxrl.config.dotted import Settings
from jaxrl.recipes.base import paper


@paper(
    2,
    departs="It counts completions, as the authors' code does. Unlike in that code, evaluations "
    "never feed the bandit. With one source, the arms are bands of difficulty.",
)
def dump(config: Mapping[str, Any]) -> Settings:
    """Samples sources with a bandit that favours those with large advantages.

    The curriculum is eq. 3 of Wang et al. (2025), and the reward `knights_knaves` their
    section 4.1.
    """
    return {"curriculum": dict(name="dump")}
