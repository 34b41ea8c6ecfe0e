"""Admission gates: `function(batch, **settings)` under jit, returning the rows to train on.

A rejected row still counts in its group's baseline, and still reaches the curriculum.
"""

from jaxrl.selection.gates import finished, mixed_outcomes

GATES = {"mixed_outcomes": mixed_outcomes, "finished": finished}
