"""Advantages: `function(batch, **settings)` under jit.

One returns f32[N] or f32[N, T], or a dict of such columns with "advantage" among them.
"""

from jaxrl.advantages import adjustments, gae, groups
from jaxrl.pieces import Library

ADVANTAGES: Library = {
    "grpo": groups.grpo,
    "centred": groups.centred,
    "rloo": groups.rloo,
    "by_turn": groups.by_turn,
    "gae": gae.gae,
    "none": groups.none,
}
ADJUSTMENTS: Library = {
    "duration_weighting": adjustments.duration_weighting,
    "difficulty_weighting": adjustments.difficulty_weighting,
}
