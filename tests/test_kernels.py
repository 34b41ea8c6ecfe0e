import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.kernels.logprob import token_logprobs
from jaxrl.kernels.products import project
from jaxrl.kernels.softmax_tiles import Head


def plain_logprobs(hidden, table, targets, head):
    logits = hidden @ table.T
    if head.softcap:
        logits = head.softcap * jnp.tanh(logits / head.softcap)
    logp = jax.nn.log_softmax(logits / head.temperature)
    return logp[jnp.arange(len(targets)), targets], -(jnp.exp(logp) * logp).sum(-1)


def values_and_gradients(function, tokens, vocabulary):
    rng = np.random.default_rng(tokens)
    hidden, table = (rng.normal(size=(n, 16)).astype("f") / 2 for n in (tokens, vocabulary))
    targets = np.append(rng.integers(0, vocabulary, tokens - 1), vocabulary - 1)

    @jax.jit
    def both(hidden, table, *cotangents):
        values, pull_back = jax.vjp(lambda h, t: function(h, t, targets), hidden, table)
        return *values, *pull_back(cotangents)

    return both(hidden, table, *rng.normal(size=(2, tokens)).astype("f"))


@pytest.mark.parametrize("implementation", ["xla", "tpu"])
@pytest.mark.parametrize(
    ("tokens", "vocabulary", "block", "head"),
    [
        (1, 1003, 64, Head()),
        (63, 1003, 64, Head(0.7)),
        (65, 1003, 64, Head(0.7, softcap=2.0)),
        (100, 1003, 64, Head()),
        (37, 48, 16, Head()),
        (5, 7, 64, Head()),
    ],
)
def test_values_and_gradients_match_plain_softmax(implementation, tokens, vocabulary, block, head):
    found = values_and_gradients(
        lambda *x: token_logprobs(*x, head, implementation, block), tokens, vocabulary
    )
    expected = values_and_gradients(lambda *x: plain_logprobs(*x, head), tokens, vocabulary)
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_temperature_is_part_of_the_log_probability():
    table = jnp.array([[1.0], [0.0], [-1.0]])
    logp, _ = token_logprobs(jnp.ones((1, 1)), table, jnp.array([0]), Head(0.5))
    assert logp[0] == pytest.approx(-0.142932, abs=1e-6)


def test_the_logits_are_never_held_whole():
    def loss(hidden, table, targets):
        return sum(part.sum() for part in token_logprobs(hidden, table, targets, Head()))

    shapes = [((8, 2048, 256), "float32"), ((150_000, 256), "float32"), ((8, 2048), "int32")]
    lowered = jax.jit(jax.value_and_grad(loss, (0, 1))).lower(
        *(jax.ShapeDtypeStruct(*s) for s in shapes)
    )
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 8 * 2048 * 150_000 * 4 / 16


@pytest.mark.parametrize("rows", [3, 100])
def test_bfloat16_products_round_their_operands_and_nothing_else(rows):
    rng = np.random.default_rng(0)
    x, weight, cotangent = (rng.normal(size=s).astype("f") for s in ((rows, 8), (5, 8), (rows, 5)))
    y, pull_back = jax.vjp(jax.jit(lambda x, w: project(x, w, jnp.bfloat16)), x, weight)
    found = y, *pull_back(cotangent)
    x, weight, cotangent = (a.astype(jnp.bfloat16).astype("f") for a in (x, weight, cotangent))
    for got, wanted in zip(found, (x @ weight.T, cotangent @ weight, cotangent.T @ x), strict=True):
        assert got.dtype == jnp.float32
        np.testing.assert_allclose(got, wanted, atol=1e-5)
