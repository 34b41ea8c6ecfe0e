"""Schedules for the limit on tokens or turns: `function(step, **settings) -> a share of it`."""

import math
from collections.abc import Sequence

from jaxrl.errors import unknown


def fixed(step: int, *, share: float = 1.0) -> float:
    return share


def rising(step: int, steps: int, *, shares: Sequence[float] = (0.25, 0.5, 1.0)) -> float:
    """Each of `shares` for an equal part of the steps."""
    return shares[min(step * len(shares) // max(steps, 1), len(shares) - 1)]


def cycling(
    step: int, steps: int, *, shape: str = "cosine", low: float = 0.5, cycles: float = 3.0
) -> float:
    """SIRI: from the whole limit down to `low` and back, as a cosine, a stair or a mix of both."""
    turn = step * cycles / max(steps, 1) % 1
    away = min(turn, 1 - turn)
    heights = {
        "cosine": math.cos(2 * math.pi * turn),
        "stair": 1.0 if turn < 0.5 else -1.0,
        "stair_cosine": math.cos(4 * math.pi * min(max(away - 1 / 8, 0), 1 / 4)),
    }
    if shape not in heights:
        raise unknown("shape of a limit's schedule", shape, heights)
    return low + (1 - low) * (1 + heights[shape]) / 2
