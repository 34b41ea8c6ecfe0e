"""Advantages: `function(batch, **settings)` under jit.

One returns f32[N] or f32[N, T], or a dict of such columns with "advantage" among them.
"""

from jaxrl.advantages import adjustments, gae, groups

ADVANTAGES = {
    "grpo": groups.grpo,
    "centred": groups.centred,
    "rloo": groups.rloo,
    "gae": gae.gae,
    "none": groups.none,
}
ADJUSTMENTS = {"duration_weighting": adjustments.duration_weighting}
