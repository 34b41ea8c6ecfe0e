"""What a line of metrics counts towards a budget."""

from collections.abc import Mapping
from typing import Any


def tokens_of(line: Mapping[str, Any]) -> int:
    """All that the policy sampled for training: rejected groups, surveys and pilots too."""
    return line.get("tokens/sampled", 0)


def seconds_of(line: Mapping[str, Any]) -> float:
    """Leaves out the warm start, and steps that compiled, whose time the next run is spared."""
    if line["step"] < 0:
        return 0.0
    prefix = "sft/" if "sft/seconds" in line else ""
    surveying = line.get("seconds/subset", 0.0)
    if line.get(f"{prefix}compiles"):
        return surveying + line.get(f"{prefix}seconds/survey", 0.0)
    return surveying + line.get(f"{prefix}seconds", 0.0)
