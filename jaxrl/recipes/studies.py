"""Papers on evaluation, and on tasks that probe what RL does. Each logs its own result."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes import demos
from jaxrl.recipes.base import Settings, paper

_BEFORE_AND_AFTER = {"eval.every": 0}


@paper(
    160,
    evaluates=True,
    demo="reversal",
    demo_settings=_BEFORE_AND_AFTER | {"eval.probes.boundary.problems": 100},
    departs="k is 64, at the training temperature.",
)
def limit_of_rlvr(config: Mapping[str, Any]) -> Settings:
    """Logs pass@k before and after RL, and which problems came within reach."""
    return {"eval.probes.boundary.name": "boundary"}


@paper(
    191,
    evaluates=True,
    demo="reversal",
    demo_settings=_BEFORE_AND_AFTER | {"eval.probes.beyond.problems": 50},
    departs="The hard set is drawn from the run's own held-out problems, at k of 128, and a second "
    "draw from the starting model is its control.",
)
def math_beyond(config: Mapping[str, Any]) -> Settings:
    """Logs how much is solved of what the starting model never solves."""
    return {"eval.probes.beyond.name": "boundary", "eval.probes.beyond.k": 128}


@paper(
    192,
    evaluates=True,
    demo_settings=demos.STEPS
    | {"eval.probes.self.template": "{prompt}{completion}?"}
    | {"eval.probes.self.yes": "y", "eval.probes.self.no": "n"},
    departs="Our reading of the abstract. The model judges whole solutions, and not their steps.",
)
def self_prm(config: Mapping[str, Any]) -> Settings:
    """Logs how well the policy judges its own samples, and what reranking by that gains."""
    return {"eval.probes.self.name": "self_verification"}


@paper(
    187,
    evaluates=True,
    needs=("a plan, facts or parts column",),
    demo_settings=demos.STEPS,
    departs="Our reading of the abstract.",
)
def beyond_accuracy(config: Mapping[str, Any]) -> Settings:
    """Logs what a plan, some facts or a chain of subproblems adds to accuracy."""
    return {"eval.probes.assisted": dict(name="assisted")}


@paper(
    55,
    evaluates=True,
    demo_settings=demos.SMALL,
    departs="Its statistics, over pilots. `jaxrl compare` applies them to whole runs. It has no "
    "store of others' runs.",
)
def open_rl_benchmark(config: Mapping[str, Any]) -> Settings:
    """Logs the interquartile mean of several pilots, with a stratified bootstrap interval."""
    return {"eval.probes.replicates": dict(name="replicates")}


@paper(
    261,
    evaluates=True,
    demo_settings=demos.SMALL,
    departs="Our reading of the abstract, with random search on pilots. `jaxrl compare --sweep` "
    "does it for whole runs.",
)
def tune_and_test(config: Mapping[str, Any]) -> Settings:
    """Logs how much better a tuned learning rate looks on the runs that it was tuned on."""
    return {"eval.probes.tuning": dict(name="tuning")}


@paper(
    167,
    needs=("the composition task",),
    demo="composition",
    departs="Chains of one-argument functions. The skills are taught from right solutions, and not "
    "from the model's own. The demo has 8 functions and a few worked chains.",
)
def compose(config: Mapping[str, Any]) -> Settings:
    """RL on chains of two functions, tested on deeper ones and on other functions."""
    return {
        "reward": dict(name="composed_output"),
        "subset.level": dict(name="where", values="level_2"),
    }


@paper(
    174,
    status="text only",
    needs=("the mazes task",),
    demo_settings=demos.MAZES | _BEFORE_AND_AFTER | {"eval.probes.mazes.problems": 100},
    departs="Partial paths are paid as the authors' code does, without their turns.",
)
def ariadne(config: Mapping[str, Any]) -> Settings:
    """Pays for a maze's path by moves and turns, and logs which mazes came within reach."""
    return {
        "reward": dict(name="maze_path"),
        "eval.probes.mazes.name": "boundary",
        "eval.probes.mazes.k": 8,
    }


@paper(
    145,
    evaluates=True,
    needs=("the esoteric task",),
    demo_settings=demos.on_task("esoteric", 150, terse=True),
    departs="Our reading of the abstract, with a tape machine of our own. Programs are read, not "
    "written.",
)
def get_go(config: Mapping[str, Any]) -> Settings:
    """Logs how much accuracy falls when the same programs have their symbols renamed."""
    return {"eval.probes.syntax": dict(name="source_gap")}
