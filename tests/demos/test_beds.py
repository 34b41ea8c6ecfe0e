"""Each test bed has the problem that it claims to have planted, by a closed form."""

import collections
import math
import random
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from helpers import episode

import jaxrl
from jaxrl.config.problems import load_task
from jaxrl.config.schema import resolve
from jaxrl.curricula.base import Feedback
from jaxrl.curricula.pool import Pool
from jaxrl.demos.beds import answers, ciphers, credit, lengths, sources


def task_of(name):
    return load_task(resolve(jaxrl.load_config(name)), print)


def rate(problem):
    """The probability that the habit writes the answer."""
    pairs = zip(problem.columns["habit"], problem.answer, strict=True)
    return math.prod(part.count(digit) / len(part) for part, digit in pairs)


def by_source(problems):
    found = collections.defaultdict(list)
    for problem in problems:
        found[problem.source].append(problem)
    return found


def test_two_of_the_needles_sixteen_sources_can_be_learned():
    task = task_of("needle")
    own = by_source(task.train)
    assert len(own) == 16 and {len(problems) for problems in own.values()} == {48}
    assert {p.source for p in task.heldout} == {"learnable_1", "learnable_2"}
    for source, problems in own.items():
        assert {p.columns["learnable"] for p in problems} == {source.startswith("learnable")}
        mean = np.mean([*map(rate, problems)])
        low, high = {"solved": (1, 1), "learnable": (0.08, 0.14), "random": (0, 0.02)}[source[:-2]]
        assert low <= mean <= high, source


def test_the_coin_pays_half_of_its_source_whatever_is_written():
    own = by_source(task_of("coin").train)
    assert len(own) == 16

    def paid(source, write):
        episodes = [
            SimpleNamespace(text=write(p), prompt=SimpleNamespace(problem=p)) for p in own[source]
        ]
        return np.mean([sources.coin_paid(episodes, SimpleNamespace(step=n)) for n in range(40)])

    assert paid("coin", lambda p: p.answer) == pytest.approx(0.5, abs=0.04)
    assert paid("coin", lambda p: "x") == pytest.approx(0.5, abs=0.04)
    assert (paid("solved_1", lambda p: p.answer), paid("solved_1", lambda p: "x")) == (1, 0)


def test_the_ladders_top_is_most_of_the_data_and_is_almost_never_solved():
    task = task_of("ladder")
    own = by_source(task.train)
    assert len(own["level_5"]) / len(task.train) == 0.9
    means = [np.mean([*map(rate, own[f"level_{n}"])]) for n in range(1, 6)]
    np.testing.assert_allclose(means, 0.48 ** np.array([2, 3, 4, 6, 8]), rtol=0.3)


def test_promotion_opens_a_level_in_each_fifth_of_the_run():
    problems = sources.ladder(train=2).train
    pool = Pool.of([problem.source for problem in problems])
    curriculum = sources.promotion(pool, steps=50)
    for step, opened in ((0, 1), (9, 1), (10, 2), (39, 4), (49, 5)):
        feedback = Feedback(*[None] * len(Feedback._fields))._replace(step=step - 1)
        state = curriculum.update(curriculum.init(), feedback)
        drawn, _ = curriculum.sample(state, jax.random.key(step), 200)
        assert {problems[n].columns["difficulty"] for n in drawn} == {*range(1, opened + 1)}


def test_a_step_is_right_three_times_in_four():
    problems = task_of("steps").train
    assert {len(p.answer) for p in problems} == {8}
    assert np.mean([*map(rate, problems)]) == pytest.approx(0.75**8, rel=0.1)
    spans = credit.right_digits("129", "1234")["spans"]
    assert spans == [(0, 1, 1.0), (1, 2, 1.0), (2, 3, -3.0)]


def test_each_sources_vote_is_right_as_often_as_its_name_says():
    def vote(problem):
        return "".join(max(part, key=part.count) for part in problem.columns["habit"])

    task = credit.votes(train=70, heldout=30)  # All the words that there are.
    own = by_source([*task.train, *task.heldout])
    assert {name: sum(vote(p) == p.answer for p in own[name]) for name in own} == {
        f"vote_{share}": share for share in (16, 49, 81)
    }


def test_coverage_is_the_share_of_the_nine_answers_that_turn_up():
    problem = answers.many_answers().heldout[0]
    assert len({*problem.answer}) == 9
    texts = [*problem.answer[:3], problem.answer[0], "wrong"]
    group = [
        SimpleNamespace(text=text, verdict=SimpleNamespace(correct=text in problem.answer))
        for text in texts
    ]
    evaluator = SimpleNamespace(
        heldout=[SimpleNamespace(problem=problem)], attempts=lambda prompts, k: [group]
    )
    assert answers.coverage(evaluator, k=5) == {"pass@5": pytest.approx(3 / 9)}


def test_a_right_answer_needs_four_tokens_of_thought_and_each_token_costs():
    problem = task_of("length").train[0]
    thoughts = problem.columns["habit"][0]
    paid = [
        lengths.thought_out(f"{x}<answer>{problem.answer}</answer>", problem.answer)
        for x in thoughts
    ]
    assert paid == [False] * 4 + [True] * 17
    assert lengths.thought_out(problem.solution, problem.answer)
    batch = jaxrl.collate([episode(ids=(3,) * 2), episode(ids=(3,) * 10)])
    np.testing.assert_allclose(lengths.token_cost(batch)[:2], [-0.05, -0.25])


@pytest.mark.parametrize("seed", range(5))
def test_a_habit_makes_one_mistake_at_its_rate(seed):
    rng = random.Random(seed)
    tenths = [rng.randint(1, 9) for _ in range(4)]
    cipher = ciphers.half_known(rng, "abcd", tenths)
    assert [cipher.habit[s].count(cipher.right[s]) for s in "abcd"] == tenths
    assert {len({*habit}) for habit in cipher.habit.values()} == {2}
    assert len({*cipher.words(rng, 3, 100)}) == 4**3


@pytest.mark.slow
def test_the_warm_start_leaves_the_model_at_its_habits_rate():
    config = jaxrl.load_config("verifier", "steps=0,reward=exact_match,log.progress=false")
    config.eval.probes.sampled = dict(name="sampled", k=16)
    expected = np.mean([*map(rate, task_of("verifier").heldout)])
    measured = jaxrl.train(config).metrics[-1]["eval/sampled/pass@1"]
    assert measured == pytest.approx(expected, abs=0.03)
