"""How a batch becomes a loss: terms, the tokens that each takes, and a normalizer to weigh them."""

from jaxrl.objectives import (
    corrections,
    guided,
    heads,
    normalizers,
    preferences,
    references,
    regressions,
    surrogates,
    terms,
    turns,
    value,
)
from jaxrl.pieces import Library

TERMS: Library = {
    term.__name__: term
    for term in (
        *(terms.likelihood, terms.kl_penalty, terms.anchored_kl, terms.relaxed_kl),
        *(terms.entropy_bonus, terms.target_entropy, terms.weighted_drift),
        *(heads.labelled_scores, heads.outcome_critic),
        *(surrogates.clipped_surrogate, surrogates.recentred_surrogate, surrogates.clipped_weight),
        *(surrogates.soft_surrogate, surrogates.negative_aware, surrogates.advantage_weighted),
        *(regressions.rover, regressions.soft_q, regressions.self_reward),
        *(guided.distillation, guided.teacher_penalty, guided.with_teacher, guided.contrast),
        *(preferences.dpo, preferences.ipo, preferences.kto, preferences.cpo, preferences.simpo),
        *(preferences.orpo, preferences.redi, preferences.bradley_terry),
        *(turns.success_critic, turns.utterance_critic, turns.ilql, turns.q_learning),
        *(turns.step_regression, turns.mixed_surrogate),
    )
}
NORMALIZERS = {
    "token_mean": normalizers.token_mean,
    "seq_mean_token_mean": normalizers.seq_mean_token_mean,
    "seq_mean_token_sum": normalizers.seq_mean_token_sum,
    "fixed_length": normalizers.fixed_length,
}
CORRECTIONS: Library = {"truncated_is": corrections.truncated_is, "none": corrections.none}
VALUE_LOSSES = {"clipped_value": value.clipped_value}
FOLLOWS: Library = {
    "fixed": references.fixed,
    "moving_average": references.moving_average,
    "resets": references.resets,
}
