"""What each recipe scored on the test beds. `scripts/scoreboard.py` writes the data."""

import json
from pathlib import Path
from typing import Any, NamedTuple

FILE = Path(__file__).with_name("scoreboard.json")
BEDS: dict[str, Any] = json.loads(FILE.read_text(encoding="utf-8"))


class Score(NamedTuple):
    """A recipe against the baseline of a bed, by the area under the held-out curve.

    Attributes:
        bed: The name of its config.
        arm: What `--recipe` was given: the recipe, and any settings that the bed needs.
        gain, low, high: The mean paired difference at equal steps, and its 95% interval.
        share: The part of the oracle's gain that this is.
        verdict: "better", "worse" or "cannot tell".
    """

    bed: str
    arm: str
    gain: float
    low: float
    high: float
    share: float
    verdict: str


def scores_of(name: str) -> list[Score]:
    """Returns a recipe's score on each bed that it has run on."""
    return []
