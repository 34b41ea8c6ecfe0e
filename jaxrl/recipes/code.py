"""Papers on programs, tests, queries and circuits, whose rewards run what was written."""

import math
from collections.abc import Mapping
from typing import Any

from jaxrl.recipes import demos
from jaxrl.recipes.agents import warm_stages
from jaxrl.recipes.base import Settings, around, nested, paper, recipe, tuned
from jaxrl.recipes.preferences import reward_model
from jaxrl.recipes.staged import IMITATE_SUCCESSES
from jaxrl.recipes.unlabelled import exercise_demo, exercising

_TESTED = ("answers with unit tests",)
_REFERENCE = ("answers with a `reference` program",)
_PADDED, _TESTS = (
    demos.phrased("tiny_programs", 70, style="padded"),
    demos.phrased("tiny_tests", 70),
)
_RUNS = "predict_run,fill_code"


@recipe("Unit tests as the reward", needs=_TESTED, demo="programs", status="shown")
def unit_tests(config: Mapping[str, Any]) -> Settings:
    """1 if the program passes every test, in the sandbox."""
    return {"reward": dict(name="unit_tests")}


@paper(
    7,
    needs=(*_TESTED, "solutions"),
    demo_settings=_PADDED,
    departs="Our reading of the abstract. Only Python is run. The warm start takes the data's "
    "solutions.",
)
def effireasontrans(config: Mapping[str, Any]) -> Settings:
    """A warm start, then 1 for passing every test, and less for being longer than need be."""
    return {
        "stages": warm_stages(config),
        "reward": dict(name="unit_tests"),
        "shaping.shortest": dict(name="shortest_correct"),
    }


@paper(
    114,
    needs=_TESTED,
    demo="programs",
    departs="The critic is a linear head on the policy, and learns with it. There are no "
    "supervised steps between, and no repair while decoding.",
)
def coderl(config: Mapping[str, Any]) -> Settings:
    """Four grades of outcome, less the greedy program's, spread over tokens by a critic."""
    return {
        "reward": dict(name="unit_tests", mode="graded"),
        "rollout.method": dict(name="greedy_baseline"),
        "model.extras.projection": 4,
        "advantage": dict(name="critic_weighted"),
        "loss.critic": dict(name="outcome_critic", weight=0.1),
    }


@paper(
    116,
    needs=_REFERENCE,
    demo_settings=demos.phrased("tiny_programs", 70, style="helper"),
    departs="Our reading of the abstract, for Python. The config's reward stays, so passing "
    "the tests still pays.",
)
def extract_method(config: Mapping[str, Any]) -> Settings:
    """PPO, with a reward for parsing and for moving code into a new function."""
    return {"rewards.refactoring": dict(name="extracted_method"), "advantage": dict(name="gae")}


@paper(
    216,
    needs=_REFERENCE,
    demo_settings=_TESTS,
    departs="An assertion must compare one call on literals with a literal. Coverage is of lines.",
)
def pytester(config: Mapping[str, Any]) -> Settings:
    """PPO on writing assertions that the reference passes, and that cover it."""
    return {"reward": dict(name="covering_tests"), "advantage": dict(name="gae")}


@paper(
    29,
    needs=_REFERENCE,
    demo_settings=_TESTS,
    departs="Its measures of a suite are the reward for a policy that writes tests, where the "
    "paper prompts a strong model. Without `wrong` programs, mutants stand in.",
)
def saga(config: Mapping[str, Any]) -> Settings:
    """Logs and rewards how many wrong programs a suite of tests catches."""
    return {"reward": dict(name="detecting_tests")}


@paper(
    62,
    status="text only",
    needs=(*_TESTED, *_REFERENCE),
    demo_settings=_PADDED | {"rollout.method": dict(name="evolved", template="{prompt}")},
    departs="Our reading of the abstract. The cost is a program's size until `reward.cost` names "
    "another. The demo's model is too small to be shown the parent.",
)
def kernel_smith(config: Mapping[str, Any]) -> Settings:
    """Revises programs from an archive: it imitates clear gains, and then is paid for them."""
    gains = dict(
        selection=dict(gates=dict(gain=dict(name="high_reward", least=1 + math.log(1.05))))
    )
    phases = [dict(name="imitation", **IMITATE_SUCCESSES | gains), dict(name="rl")]
    return around(config, "improvement") | tuned("rollout.method", "evolved") | {"phases": phases}


@paper(
    16,
    needs=("prompts or solutions that are Python programs",),
    demo_settings=exercise_demo(demos.phrased("snippets", 70), _RUNS, 1.0)
    | {"eval.generate": False},
    departs="One line is hidden, and an error is its last line. Snippets are neither curated nor "
    "mutated.",
)
def codeboost(config: Mapping[str, Any]) -> Settings:
    """Predicts what bare code prints, or fills in a line so that it prints the same."""
    return around(config, "where_answered") | exercising(_RUNS)


@paper(
    240,
    needs=("answers with a `query` and a `database`",),
    demo_settings=demos.phrased("tables", 60),
    departs="From a secondary account. The terms are summed, and the penalty for length is DAPO's.",
)
def cognisql(config: Mapping[str, Any]) -> Settings:
    """2 for a query that gives the reference's rows, and more for its tags."""
    return {
        "reward": dict(name="valued", verifier="sql", right=2.0),
        "rewards.tags": dict(name="reasoning_tags"),
        "shaping.overlong": dict(name="overlong_penalty", factor=0.5),
    }


_PASS_RATE = dict(name="equivalent", fractional=True)
_RESCORED = reward_model({}) | {
    "rollout.method": dict(name="rescored_pairs"),
    "rollout.group": 10,
    "delayed": dict(name="fixed"),
    "reward": _PASS_RATE,
}
_DEMO_RANKER = {
    "rollout.method": dict(name="rescored_pairs", template="{prompt}"),
    "rollout.prompts": 8,
    "optimizer.learning_rate": 1e-3,
}


@paper(
    115,
    needs=("answers that are Verilog modules or Boolean expressions",),
    demo_settings=demos.on_task("circuits", 35, "equivalent", noise=0.0)
    | {"models.reward": demos.helper(10, _RESCORED | _DEMO_RANKER)},
    departs="From a secondary account. The pass rate is over inputs. Without `models.reward`, one "
    "is trained first. It has one round of RL. The demo writes Boolean expressions.",
)
def verirl(config: Mapping[str, Any]) -> Settings:
    """A reward model learns from pass rates that repairs have rescored, and weighs each sample."""
    ranker = (
        {}
        if "reward" in config.get("models", {})
        else {"models.reward": {"train": nested(_RESCORED)}}
    )
    return ranker | {
        "reward": dict(name="reward_model", verifier="equivalent"),
        "advantage": dict(name="returns"),
        "adjustments.samples": dict(name="sample_weighting"),
        "loss.drift": dict(name="weighted_drift"),
    }
