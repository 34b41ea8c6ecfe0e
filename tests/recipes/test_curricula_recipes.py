"""Worked examples of the methods in jaxrl/recipes/curricula."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import batch_of, tiny_config
from numpy.testing import assert_allclose
from worked_examples import build, heard, pool_of, taught, told

import jaxrl
from jaxrl.advantages.groups import grpo
from jaxrl.curricula import Feedback, Pool
from jaxrl.recipes.curricula import cures, cyclical, gain_rl, glm_thinking, pcl, regions, teachers
from jaxrl.recipes.curricula.gaussians import best_mixture
from jaxrl.recipes.curricula.history import History, proportional
from jaxrl.recipes.curricula.we_math import VARIANTS, family_mean
from jaxrl.recipes.filters import codev_r1
from jaxrl.recipes.staged import vision_g1
from jaxrl.statistics.runs import quadratic_fit

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("settings", "chances"),
    [
        ({}, [0.3858, 0.3640, 0.2502]),
        (dict(temperature=0.4), [0.4538, 0.3925, 0.1537]),
        (dict(decay_absent=False), [0.3655, 0.3449, 0.2895]),
    ],
)
def test_sec(settings, chances):
    pool, batch = Pool.of("abc"), batch_of([1, 1, 0, 0], [1, 0, 0, 0])
    feedback = Feedback.of(batch.updated(columns={"advantage": grpo(batch)[:, None]}), pool)
    curriculum = build("sec", pool, **settings)
    values = curriculum.update(jnp.full(3, 0.4), feedback)
    assert_allclose(values[:2], [0.6330, 0.5750], atol=1e-4)
    assert_allclose(curriculum.probabilities(values), chances, atol=1e-4)


def test_gains_window():
    assert 500 * gain_rl.window_move(0.6, 0.3, 2.0, 0.5) == pytest.approx(367.2124, abs=1e-3)
    pool = Pool.of("abcd")
    curriculum = build("gain", pool, prompts=2, stride=1.0, width=1.0)
    state = told(curriculum, curriculum.init(), [0.0, 1.0, 2.0, 3.0])
    chances = curriculum.probabilities(state._replace(centre=jnp.float32(1)))
    assert_allclose(chances, [0.0576, 0.2583, 0.4258, 0.2583], atol=1e-4)
    state = curriculum.update(state, heard(pool, [3, 1], [1.0, 0.0]))
    assert curriculum.probe.wanted(state).tolist() == [3, 1, -1, -1]
    assert told(curriculum, state, [0.2, 0.4, 9, 9]).centre == pytest.approx(np.tanh(0.6))


def test_learning_progress_is_against_the_nearest_earlier_task():
    pool = pool_of([0, 1, 9, 10])
    history = History.empty(8, pool).add_feedback(
        pool, heard(pool, [0] + [3] * 5, [0.4] + [0.9] * 5)
    )
    assert not history.progress.any()
    history = history.add_feedback(pool, heard(pool, [1, 2], [0.7, 0.8]))
    assert_allclose(history.progress[:2], [0.1, 0.3], atol=1e-6)
    assert_allclose(proportional(jnp.array([0.3, 0.1, 0]), jnp.ones(3, bool)), [0.75, 0.25, 0])


def test_aic_finds_three_clusters():
    centres = np.array([[0.1, 0.1], [0.5, 0.9], [0.9, 0.2]])
    points = np.repeat(centres, 80, 0) + np.random.default_rng(0).normal(0, 0.03, (240, 2))
    mixture = jax.jit(best_mixture, static_argnums=(2, 3))(KEY, jnp.asarray(points), 2, 6)
    nearest = np.square(np.asarray(mixture.means)[:, None] - centres).sum(-1).argmin(-1)
    assert_allclose(np.bincount(nearest, mixture.weights), 1 / 3, atol=0.02)
    assert jax.nn.logsumexp(mixture.joint(points), axis=0).mean() > 2.9  # 3.08 for the true one.


@pytest.mark.parametrize(
    ("name", "settings"),
    [("alp_gmm", {}), ("alp_gmm", dict(signal="covariance")), ("riac", dict(size=100))],
)
def test_teachers_find_the_only_region_that_improves(name, settings):
    pool = pool_of([[x, y] for x in range(20) for y in range(5)])
    rate = lambda points, step: (points[:, 0] < 0.3) * step / 40  # noqa: E731
    _, problems = taught(build(name, pool, **settings), pool, rate, 40)
    inside = pool.parameters[np.asarray(problems), 0] < 0.3
    assert inside[:3].mean() < 0.45 and inside[-15:].mean() > 0.5


def test_riacs_progress():
    newest_first = jnp.array([0.8, 7.0, 0.5, 0.2, 0.1, 9.0])
    members = jnp.array([1, 0, 1, 1, 1, 1], bool)
    assert regions.progress(newest_first, members, 4) == pytest.approx(0.5)
    assert regions.progress(newest_first, members, 2) == 0


@pytest.mark.parametrize(("mean", "upper"), [(200, 1.1), (100, 1.0), (-5, 0.9)])
def test_adr_moves_a_bound_by_its_queue(mean, upper):
    pool = pool_of(np.arange(21) / 10)
    curriculum = build("adr", pool, low=0.0, high=180.0, step=0.05)
    state = curriculum.init()._replace(bounds=jnp.array([[0.0], [0.5]]))
    waiting = curriculum.update(state, heard(pool, [10] * 9 + [4], [mean] * 10))
    chex.assert_trees_all_equal(waiting.bounds, state.bounds)
    state = curriculum.update(waiting, heard(pool, [10], [mean]))
    assert 2 * state.bounds[1, 0] == pytest.approx(upper) and not state.tasks.any()


def test_the_self_paced_teacher_moves_only_as_far_as_there_is_reward():
    assert teachers.pull(2.0, 0.5, 0.05) == pytest.approx(0.2)
    pool = pool_of(range(21))
    curriculum = build("self_paced", pool, every=32)
    means = [
        taught(curriculum, pool, lambda x, _, r=reach: 1.0 * (x[:, 0] < r), 25)[0].gaussian[0, 0]
        for reach in (-1, 0.4, 2)
    ]
    assert means[0] == 0 < means[1] < means[2] == pytest.approx(1, abs=0.05)


def test_pcl_picks_values_near_a_half_and_learns_them():
    values = jnp.array([0.1, 0.45, 0.9, 0.6])
    chosen = pcl.nearest_target(values, 0.5, 2)
    loss = pcl.value_loss(values[chosen], jnp.array([0.25, 0.75]), jnp.ones(2, bool))
    assert chosen.tolist() == [1, 3] and loss == pytest.approx(0.0625)

    pool, rates = pool_of(range(3)), jnp.array([0.0, 0.5, 1.0])
    curriculum = build("pcl", pool, features=3, candidates=8, learning_rate=0.05)

    def step(state, key):
        state = told(curriculum, state, jnp.eye(3)[curriculum.probe.wanted(state)])
        problems, state = curriculum.sample(state, key, 4)
        return curriculum.update(state, heard(pool, problems, rates[problems])), problems

    problems = jax.lax.scan(step, curriculum.init(), jax.random.split(KEY, 60))[1]
    assert (problems[-20:] == 1).mean() > 0.9


def test_cures():
    logits = cures.uncertainty_logits(jnp.array([0, 1, 2, 4]), jnp.full(4, 4), 0.1)
    assert_allclose(jax.nn.softmax(logits), [0.1211, 0.3251, 0.4327, 0.1211], atol=1e-4)
    assert cures.apportion(jnp.array([0.75, 0.7578, 0]), 16).tolist() == [8, 8, 0]
    assert cures.apportion(jnp.zeros(4), 16).tolist() == [4] * 4


def test_each_seed_has_its_own_shards_in_cures():
    pool, seeds = Pool.of("a" * 100), []
    shards = [{*cures.cures(pool, 4, seed).init().problems.tolist()} for seed in (0, 0, 1)]
    assert shards[0] == shards[1] != shards[2]

    def curriculum(pool, run_seed):
        seeds.append(run_seed)
        raise jaxrl.JaxrlError("Seen.")

    with pytest.raises(jaxrl.JaxrlError, match="Seen"):
        jaxrl.train(tiny_config(seed=7, stages=[], curriculum=dict(name=curriculum)))
    assert seeds == [7]


@pytest.mark.parametrize(
    ("settings", "rates", "chances"),
    [
        ({}, [0, 0.5, 0.9], [0.0331, 0.6954, 0.2715]),
        (dict(prefer="hard", floor=1 / 16), [0.5, 0.25, 0], [0.0909, 0.1818, 0.7273]),
    ],
)
def test_tiers(settings, rates, chances):
    pool = Pool.of("abc")
    curriculum = build("tiers", pool, **settings)
    state = told(curriculum, curriculum.init(), rates)
    assert_allclose(curriculum.probabilities(state), chances, atol=1e-4)
    assert curriculum.update(state, heard(pool, [1], [1.0])).values[1] == (rates[1] + 1) / 2


def test_cyclical_epochs():
    assert np.resize(cyclical.cycle(0.25, 1, 0.5), 7).tolist() == [0.25, 0.5, 1, 0.5, 0.25, 0.5, 1]
    curriculum = build("cyclical", pool_of(range(3)))
    state = told(curriculum, curriculum.init(), [0.5, 1, 2])
    firsts = jax.vmap(lambda key: curriculum.sample(state, key, 1)[0][0])(
        jax.random.split(KEY, 20_000)
    )
    assert_allclose(np.bincount(firsts) / 20_000, [0.5714, 0.2857, 0.1429], atol=0.01)
    pool = pool_of(range(8))
    problems = taught(build("cyclical", pool), pool, lambda x, _: x[:, 0], 9, n=2)[1].ravel()
    assert [len(set(part.tolist())) for part in np.split(problems, [2, 6, 14])] == [2, 4, 8, 4]


def test_the_ladder_takes_a_detour_after_a_failure():
    pool = Pool.of(VARIANTS, [dict(family="f", variant=name) for name in VARIANTS])
    curriculum, asked = build("ladder", pool), []
    state = curriculum.init()
    for rate in (0, 1, 1, 0, 1, 1, 0, 0, 1, 1, 1):
        problems, state = curriculum.sample(state, KEY, 1)
        asked.append(VARIANTS[problems[0]])
        state = curriculum.update(state, heard(pool, problems, [rate]))
    assert " ".join(asked) == "base base s sv v sv sc c sc svc svc"


def test_refills():
    codev, glm = codev_r1.lowest_share(), glm_thinking.running_share()
    assert codev.ask(codev.init(), 128, 128) == 128
    state = codev.hear(codev.init(), 128, 80, False)
    assert np.ceil(codev.ask(state, 48, 128)) == 77
    assert codev.ask(codev.hear(state, 72, 70, True), 128, 128) == pytest.approx(128 / 0.75)
    assert codev.ask(codev.hear(state, 77, 0, False), 48, 128) == 8 * 48
    expansion = glm.hear(glm.init(), 100, 40, True)
    assert expansion == pytest.approx(1.15) and np.ceil(glm.ask(expansion, 128, 128)) == 148


def test_variants_share_their_rewards():
    batch = batch_of([1, 0, 1, 0], [1, 1, 0, 0], [0, 0, 0, 1])
    shaped = batch.reward + family_mean(batch, pool=Pool.of("aaa", [{"family": n} for n in "xxy"]))
    assert shaped.tolist() == [1, 0.5, 0.5, 0] * 2 + [0, 0, 0, 1]


def test_measures():
    states = np.array([[1, 0], [1, 1], [0, 1], [1, 2]])
    assert gain_rl.concentration(states, 2) == pytest.approx(1.4730, abs=1e-4)
    assert gain_rl.concentration(states[2:], 0) == pytest.approx(0.9472, abs=1e-4)
    norms = [([2, 2], [1, 1]), ([2], [1, 1, 1]), ([], [1] * 4)]
    assert_allclose(
        [cures.spread(*map(np.array, pair)) for pair in norms], [0.75, 0.7578, 0], atol=1e-4
    )
    directions = (vision_g1.unit({"w": jnp.array(g)}) for g in ([1.0, 2], [2.0, 1]))
    assert vision_g1.inner(*directions) == pytest.approx(0.8)


def test_the_mixture_surrogate():
    def mixtures(*firsts):
        return np.array([[first, 1 - first] for first in firsts])

    predict = quadratic_fit(mixtures(1, 0, 0.5, 0.25), np.array([0.3, 0.4, 0.5, 0.49]))
    assert_allclose(predict(mixtures(0.2, 0.4, 0.6)), [0.4768, 0.5046, 0.4844], atol=1e-4)
