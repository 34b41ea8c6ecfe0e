"""Losses that teach a head on the network to judge a completion."""

import chex
import jax
import jax.numpy as jnp

from jaxrl.objectives.terms import Term, Tokens
from jaxrl.pieces import piece


@piece(
    reads=("reward",),
    outputs=("score",),
    extras=("score",),
    after_end=True,
    over="after_taught",
    normalizer="token_mean",
)
def labelled_scores(tokens: Tokens) -> Term:
    """Cross-entropy between the sigmoid of a row's score and its reward, from 0 to 1."""
    score, label = tokens.outputs["score"], tokens.columns["reward"]
    loss = jax.nn.softplus(score) - label * score
    return loss, {"scores/loss": loss, "scores/accuracy": (score > 0) == (label > 0.5)}


@piece(
    reads=("reward/kind",),
    outputs=("projection",),
    extras=("projection",),
    normalizer="seq_mean_token_mean",
)
def outcome_critic(tokens: Tokens) -> Term:
    """CodeRL: each kind of outcome has a logit at each token, and its highest is the row's."""
    logits = tokens.outputs["projection"]
    chex.assert_rank(logits, 3)
    logp = jax.nn.log_softmax(jnp.where(tokens.mask[..., None], logits, -1e9).max(1))
    outcome = jax.nn.one_hot(tokens.of_rows("reward/kind").astype(int), logp.shape[-1])
    loss = jnp.broadcast_to(-(logp * outcome).sum(-1, keepdims=True), tokens.mask.shape)
    return loss, {"outcome_critic": loss}
