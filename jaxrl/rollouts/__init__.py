"""How prompts become episodes. A rollout is `function(actor, prompts, key, **settings)`."""

from jaxrl.rollouts.single_turn import sample, solutions

ROLLOUTS = {"sample": sample, "solutions": solutions}
