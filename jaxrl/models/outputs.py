"""Outputs: `function(view, **settings)`, returning something for each token that is scored.

A loss term that declares one gets it with its gradient. Any piece can read one as a column, such as
"old_entropy" or "ref_soft_value". An output that nothing asks for is never computed.
"""

import inspect
import math

import jax
import jax.numpy as jnp

from jaxrl.kernels.matmul import project
from jaxrl.models.scoring import View
from jaxrl.pieces import Bound, Library, resolve


def mean_logp(view: View) -> jax.Array:
    """Returns the mean log-probability over the vocabulary at each position."""
    return view.over_logits(lambda _, logits: jax.nn.log_softmax(logits).mean(-1))


def soft_value(view: View) -> jax.Array:
    """Returns the log-sum-exp of the logits at each position."""
    return view.over_logits(lambda _, logits: jax.nn.logsumexp(logits, axis=-1))


def logit(view: View) -> jax.Array:
    """Returns the logit of each token."""
    return view.over_logits(lambda ids, logits: jnp.take_along_axis(logits, ids[..., None], -1))


def best_logp(view: View) -> jax.Array:
    """Returns the log-probability of the likeliest token at each position."""
    return view.over_logits(lambda _, logits: jax.nn.log_softmax(logits).max(-1))


def logp_and_greedy(view: View) -> jax.Array:
    """Returns two numbers for each token: its log-probability, and 1 if it is the likeliest."""

    def both(ids: jax.Array, logits: jax.Array) -> tuple[jax.Array, jax.Array]:
        own = jnp.take_along_axis(jax.nn.log_softmax(logits), ids[..., None], -1)
        return own, logits.argmax(-1) == ids

    return jnp.stack(view.over_logits(both), -1)


def jensen_shannon(student: jax.Array, teacher: jax.Array, beta: float) -> jax.Array:
    """Returns the generalized Jensen-Shannon divergence between two sets of logits [..., V].

    A `beta` of 0 means KL(teacher || student), and 1 means the reverse.
    """
    ours, theirs = jax.nn.log_softmax(student), jax.nn.log_softmax(teacher)

    def kl(first: jax.Array, second: jax.Array) -> jax.Array:
        return (jnp.exp(first) * (first - second)).sum(-1)

    if beta in (0, 1):
        return kl(ours, theirs) if beta else kl(theirs, ours)
    mixture = jnp.logaddexp(theirs + math.log(beta), ours + math.log1p(-beta))
    return beta * kl(theirs, mixture) + (1 - beta) * kl(ours, mixture)


def divergence(view: View, *, beta: float = 1.0) -> jax.Array:
    """Returns the Jensen-Shannon or KL divergence from the teacher, over the whole vocabulary."""
    return view.over_logits(lambda _, *pair: jensen_shannon(*pair, beta), "teacher")  # type: ignore[call-arg]


def score(view: View) -> jax.Array:
    """Returns a reward model's score of the context before each token."""
    return project(view.states, view.params["extras"]["score"]["weight"], jnp.float32)[..., 0]


def projection(view: View) -> jax.Array:
    """Returns a learned linear embedding of the hidden state before each token."""
    return project(view.states, view.params["extras"]["projection"]["weight"], jnp.float32)


def logp(view: View) -> jax.Array:
    """Returns the log-probability of each token."""
    return view.distribution[0]


def entropy(view: View) -> jax.Array:
    """Returns the entropy of the next-token distribution at each position."""
    return view.distribution[1]


OUTPUTS: Library = {
    "logp": logp,
    "entropy": entropy,
    "mean_logp": mean_logp,
    "soft_value": soft_value,
    "divergence": divergence,
    "score": score,
    "projection": projection,
    "logit": logit,
    "best_logp": best_logp,
    "logp_and_greedy": logp_and_greedy,
}


def output_for(name: object, piece: Bound) -> Bound:
    """Returns an output of the network, bound to the piece's settings that it also takes."""
    function = resolve(name, OUTPUTS, "output")
    shared = piece.keywords.keys() & inspect.signature(function).parameters
    return Bound(function, **{key: piece.keywords[key] for key in sorted(shared)})
