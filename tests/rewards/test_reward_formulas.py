"""Worked examples of the core's rewards."""

import functools

import pytest
from grading import earned, group_of, near, verdicts
from worked_examples import about, rewards, searched

from jaxrl.batch import collate
from jaxrl.recipes import RECIPES
from jaxrl.rewards import answers, learned, lengths
from jaxrl.rewards.grader import Grader, RewardContext


def test_short_answers():
    assert answers.exact("the Old Port, Zarvik", "Zarvik") == 0
    assert answers.f1("the Old Port, Zarvik", "Zarvik") == 0.5
    assert answers.exact("The  ZARVIK.", "zarvik") == 1 and answers.exact("", "?") == 0
    assert answers.spans("a;x", "A;B") == 0.5 and answers.spans("x;y;z;w", "x") == 0.25
    cases = [searched(answer, ok=ok) for answer in ("Zarvik", "Ulm") for ok in (True, False)]
    assert rewards(dict(name="short_answer", form=0.1), *cases) == about([1, 0.9, 0.1, 0])
    assert rewards(dict(name="short_answer", strict=True), *cases) == [1, 0, 0, 0]


def test_the_runs_state_does_not_replace_a_setting_that_is_left_at_its_default():
    """A search's usual reward is built from its name alone."""
    grader = Grader(functools.partial(answers.short_answer))
    found = grader.verdicts([searched("Zarvik"), searched("Ulm")], RewardContext())
    assert [verdict.reward for verdict in found] == [1, 0]


def test_the_reward_model_sees_no_thought():
    found = [
        learned.response_of(text, "</t>", strict) for text in ("a</t>b", "c") for strict in (1, 0)
    ]
    assert found == ["b", "b", "(no response)", "c"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (dict(clip=True), [0, -0.2, 0, -0.4]),
        (dict(delta=True), [0.5, -0.3, 0.7, 0]),
        (dict(clip=True, delta=True), [0.2, -0.2, 0, 0]),
    ],
)
def test_clip_and_delta(settings, expected):
    scores = {"a": 0.9, "ab": 0.4, "abc": 0.7, "abcd": 0.2, "x": 0.8}  # Their mean is 0.6.
    reward = dict(name="step_rewards", separator="", model=lambda _, text: scores[text], **settings)
    long, short, empty = verdicts(reward, group_of(["abcd", "x", ""]))
    near(long.tokens, expected)
    assert short.tokens == [0] and not empty.tokens


def test_a_long_right_program_beats_one_that_is_nearly_right():
    tests = [f"assert f({x}) == {abs(x)}" for x in (1, 2, 3, -4)]
    texts = ["f = abs", "f = abs  # " + "x" * 17, "f = int"]
    verdicts(RECIPES["effireasontrans"].changes({})["reward"], episodes := group_of(texts, tests))
    batch = collate(episodes, 28)
    near(batch.reward + lengths.shortest_correct(batch), [1, 0.625, 0])


def test_a_judges_scale():
    reward = dict(name="llm_judge", high=100.0, judge=lambda question: question.split('"')[-6])
    assert earned(reward, ["35", "60", "95", "good", "101"]) == [0.35, 0.6, 0.95, None, None]
