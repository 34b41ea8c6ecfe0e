"""How prompts become episodes. A rollout is `function(actor, prompts, key, **settings)`."""

from jaxrl.rollouts.episodes import sample, solutions, traces

ROLLOUTS = {"sample": sample, "solutions": solutions, "traces": traces}
