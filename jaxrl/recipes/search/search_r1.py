"""Search-R1: Training LLMs to Reason and Leverage Search Engines with Reinforcement Learning."""

from collections.abc import Mapping
from typing import Any

from jaxrl.config.dotted import Settings
from jaxrl.recipes.base import recipe
from jaxrl.recipes.search.shared import CORPUS, search_environment


@recipe(
    "Search-R1: Training LLMs to Reason and Leverage Search Engines with Reinforcement Learning",
    needs=CORPUS,
    demo="wiki",
    departs="Only the policy's own words are scored, and sampled text is never tokenized again.",
)
def search_r1(config: Mapping[str, Any]) -> Settings:
    """Runs GRPO on exact match, with searches between tags whose results take no loss."""
    return search_environment(config) | {"reward": dict(name="short_answer")}
