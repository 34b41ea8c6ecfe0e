"""Advantages: `function(batch, **settings)` under jit, returning f32[N] or f32[N, T]."""

from jaxrl.advantages.groups import centred, grpo, none, rloo

ADVANTAGES = {"grpo": grpo, "centred": centred, "rloo": rloo, "none": none}
