"""How prompts become episodes. A rollout is `function(actor, prompts, key, **settings)`."""

from jaxrl.pieces import Library
from jaxrl.rollouts import assistance, episodes, limits, retries, subproblems

ROLLOUTS: Library = {
    "sample": episodes.sample,
    "solutions": episodes.solutions,
    "traces": episodes.traces,
    "greedy_failures": retries.greedy_failures,
    "guided_retries": retries.guided_retries,
    "masked_distractors": assistance.masked_distractors,
    "shown_subgoals": assistance.shown_subgoals,
    "subproblems": subproblems.subproblems,
}
LIMITS: Library = {"fixed": limits.fixed, "rising": limits.rising, "cycling": limits.cycling}
