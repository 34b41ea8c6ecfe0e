"""Advantages: `function(batch, **settings)` under jit, or a factory of a `Stateful`.

One returns f32[N] or f32[N, T], or a dict of such columns with "advantage" among them.
"""

from jaxrl.advantages import adjustments, gae, groups, outcomes, splits, steps, turns
from jaxrl.pieces import Library

ADVANTAGES: Library = {
    advantage.__name__: advantage
    for advantage in (
        *(groups.grpo, groups.centred, groups.normalized, groups.rloo, groups.none),
        *(steps.node_values, steps.stepwise, steps.dual_granularity, steps.by_turn),
        *(gae.gae, gae.returns, gae.over_greedy, splits.canon, splits.two_attempts),
        *(outcomes.signed, outcomes.noise_corrected, outcomes.teacher_gap, outcomes.measured),
        *(outcomes.raw, outcomes.critic_weighted),
        *(turns.turn_returns, turns.semi_online, turns.filtered_steps, turns.feasible_steps),
        *(turns.utterance_values, turns.bootstrapped),
    )
}
ADJUSTMENTS: Library = {
    adjustment.__name__: adjustment
    for adjustment in (
        *(adjustments.duration_weighting, adjustments.difficulty_weighting),
        *(adjustments.sample_weighting, adjustments.probe_mixture),
        *(adjustments.attention_weighting, adjustments.covariance_clip, adjustments.self_reward),
    )
}
