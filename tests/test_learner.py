import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import episode, family_folder, sampler_of

import jaxrl
from jaxrl.batch import collate
from jaxrl.episode import Finish
from jaxrl.models.attention import Prefill
from jaxrl.models.scoring import Policy
from jaxrl.models.transformer import output_matrix, run
from jaxrl.objectives import NORMALIZERS
from jaxrl.sampling.decode import Decoding
from jaxrl.selection.gates import finished
from jaxrl.training.learner import Learner
from jaxrl.training.micro_batches import Limits, cut
from jaxrl.training.objective import Objective
from jaxrl.training.state import Trained

WHOLE, ONE_ROW = Limits(4096, prompts=3, group=3, shards=1), Limits(1, prompts=3, group=3, shards=1)
POLICY = dict(name="clipped_surrogate", weight=1.0)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return jaxrl.load_model(family_folder(tmp_path_factory.mktemp("model"), "mistral"))


def learner_of(model, limits=WHOLE, normalizer="token_mean", temperature=1.0, **terms):
    objective = Objective.build({"policy": POLICY} | terms)
    parts = objective, NORMALIZERS[normalizer], optax.sgd, limits
    return Learner(Policy(model._network, temperature), model._mesh, *parts)


def ragged_batch(seed=0):
    rng = np.random.default_rng(seed)
    prompts = [rng.integers(0, 257, length) for length in (1, 5, 14)]
    rows = [
        episode(prompt, rng.integers(0, 257, rng.integers(1, 9)), group=group)
        for group, prompt in enumerate(prompts)
        for _ in range(3)
    ]
    batch = collate([rows[index] for index in rng.permutation(9)], budget=8)
    return batch.updated(columns={"advantage": rng.normal(size=batch.tokens.shape).astype("f")})


def test_sharing_prompts_gives_the_gradient_of_separate_rows(model):
    batch = ragged_batch()

    def separate_rows(params):
        layout = Prefill(jnp.zeros(9, int), batch.tokens.shape[1])
        hidden, _ = run(model._network, params, batch.tokens, layout)
        logp = jax.nn.log_softmax(hidden[:, :-1] @ output_matrix(params).T)
        picked = jnp.take_along_axis(logp, batch.tokens[:, 1:, None], -1)[..., 0]
        losses = -batch.columns["advantage"][:, 1:] * picked + 0.1 * (jnp.exp(logp) * logp).sum(-1)
        return losses.mean(where=batch.actions[:, 1:])

    learner = learner_of(model, entropy=dict(name="entropy_bonus", weight=0.1))
    expected = jax.jit(jax.grad(separate_rows))(model.params)
    chex.assert_trees_all_close(learner.gradient(model.params, batch)[0], expected, atol=1e-5)


@pytest.mark.parametrize("normalizer", NORMALIZERS)
def test_micro_batches_leave_the_gradient_unchanged(model, normalizer):
    whole, split = (
        learner_of(model, limits, normalizer).gradient(model.params, ragged_batch())
        for limits in (WHOLE, ONE_ROW)
    )
    chex.assert_trees_all_close(whole, split, atol=1e-5, rtol=1e-5)


def test_rematerialization_and_the_pallas_kernel_leave_it_unchanged(model):
    learner = learner_of(model)
    other = dataclasses.replace(
        learner, network=Policy(model._network.clone(remat=True), kernels="pallas")
    )
    found = [one.gradient(model.params, ragged_batch()) for one in (learner, other)]
    chex.assert_trees_all_close(*found, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("limits", [WHOLE, ONE_ROW])
def test_the_token_mean_is_over_the_whole_update(model, limits):
    def loss(rows, losses):
        batch = collate(rows, budget=8)
        advantage = -np.array(losses, "f")[:, None] * batch.actions
        weights = batch.weights["default"] * finished(batch)[:, None]
        batch = batch.updated(columns={"advantage": advantage}, weights={"default": weights})
        return learner_of(model, limits).gradient(model.params, batch)[1]["loss"]

    assert loss([episode(ids=[3]), episode(ids=[3] * 3)], [6, 2]) == pytest.approx(3)
    cut_off = episode(ids=[3] * 6, finish=Finish.TRUNCATED)
    assert loss([episode(ids=[3] * 2), cut_off], [1.5, 9]) == pytest.approx(1.5)
    assert loss([cut_off], [9]) == 0


@pytest.mark.parametrize("limits", [WHOLE, ONE_ROW])
def test_the_learner_agrees_with_the_sampler_at_its_temperature(model, limits):
    prompts = [[5], [4, 2, 6], list(range(20)), [8] * 9]
    decoding = Decoding(16, temperature=0.5, top_p=0.8)
    sampled = sampler_of(model).generate(model.params, prompts, 2, decoding, jax.random.key(0))
    rows = [
        dataclasses.replace(episode(prompts[row // 2], group=row // 2), spans=done.spans)
        for row, done in enumerate(sampled)
    ]
    batch = collate(rows, budget=16)
    logp = learner_of(model, limits, temperature=0.5).score(model.params, batch)
    np.testing.assert_allclose(logp, batch.behavior_logp, atol=1e-4)


def test_small_updates_do_not_vanish_under_bfloat16_products(model):
    learner = dataclasses.replace(
        learner_of(model), network=Policy(model._network.clone(dtype=jnp.bfloat16))
    )
    params, gradient = {"w": jnp.array([0.5])}, {"w": jnp.ones(1)}
    state = optax.sgd(1.0).init(params)
    with jax.set_mesh(model._mesh):
        for _ in range(1000):
            params, state = learner.apply(Trained(params, state), gradient, 1e-5)
    assert params["w"][0] == pytest.approx(0.49, abs=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_every_token_lands_in_exactly_one_block_of_one_shape(seed):
    rng, batch = np.random.default_rng(seed), ragged_batch(seed)
    limits = Limits(int(rng.integers(24, 150)), *rng.integers(1, 5, 3).tolist())
    seen, shapes = np.zeros(batch.tokens.shape, int), set()
    for micro in cut(batch, np.arange(9), limits):
        np.add.at(seen, (micro.rows[micro.real], micro.places[micro.real]), 1)
        np.testing.assert_array_equal(
            micro.take(batch.tokens), micro.block.tokens[..., 1:] * micro.real
        )
        assert micro.block.prefix.size + micro.real.size <= limits.tokens * limits.shards
        shapes.add(micro.real.shape)
    np.testing.assert_array_equal(seen, batch.actions)
    assert len(shapes) == 1
