"""The baseline for turn-level credit assignment."""

from collections.abc import Mapping
from typing import Any

from jaxrl.config.dotted import Settings
from jaxrl.recipes.base import recipe


@recipe("Turn-level credit", needs=("a reward for each turn",), demo="game")
def turn_credit(config: Mapping[str, Any]) -> Settings:
    """Computes GRPO advantages for each turn, from the rewards from that turn on."""
    return {"advantage": dict(name="turn_returns")}
