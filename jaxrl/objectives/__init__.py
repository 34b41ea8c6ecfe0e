"""How a batch becomes a loss: per-token terms, and a normalizer that weighs the tokens."""

from jaxrl.objectives import corrections, normalizers, terms, value
from jaxrl.pieces import Library

TERMS: Library = {
    "clipped_surrogate": terms.clipped_surrogate,
    "kl_penalty": terms.kl_penalty,
    "entropy_bonus": terms.entropy_bonus,
    "target_entropy": terms.target_entropy,
    "likelihood": terms.likelihood,
}
NORMALIZERS = {
    "token_mean": normalizers.token_mean,
    "seq_mean_token_mean": normalizers.seq_mean_token_mean,
    "seq_mean_token_sum": normalizers.seq_mean_token_sum,
    "fixed_length": normalizers.fixed_length,
}
CORRECTIONS: Library = {"truncated_is": corrections.truncated_is, "none": corrections.none}
VALUE_LOSSES = {"clipped_value": value.clipped_value}
