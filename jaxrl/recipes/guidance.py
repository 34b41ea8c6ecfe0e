"""Papers in which a teacher helps: by its distribution, solutions, hints or critique."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes import demos
from jaxrl.recipes.base import Settings, paper, recipe

# These act on groups that failed, or on rows with no advantage, which a gate would drop.
_SOLVED: dict[str, Any] = dict(needs=("solutions or a teacher",), excludes=("selection.gates",))
_TAUGHT: dict[str, Any] = dict(needs=("a teacher",), demo_settings=demos.TEACHER)
_IMITATION = {"loss.imitation": dict(name="likelihood", over="taught", normalizer="token_mean")}
_CONSTANT = {"advantage": dict(name="centred"), "normalizer": dict(name="fixed_length")}
_CRITIC = "The demo's critic is a script."


def _distilled(config: Mapping[str, Any]) -> Settings:
    return {
        "reward": dict(name="where_answered", verifier=config.get("reward")),
        "rollout.group": 1,
        "eval.probes.teacher.name": "teacher_kl",
    }


@recipe("On-policy distillation", **_TAUGHT)
def distill(config: Mapping[str, Any]) -> Settings:
    """KL to the teacher over the whole vocabulary, on the policy's own samples."""
    loss = {"advantage": dict(name="none"), "loss.policy": dict(name="distillation")}
    return _distilled(config) | loss


@recipe("On-policy distillation from sampled tokens", **_TAUGHT)
def token_distill(config: Mapping[str, Any]) -> Settings:
    """A token's advantage is how much likelier the teacher finds it."""
    return _distilled(config) | {"advantage": dict(name="teacher_gap")}


@recipe(
    "On-Policy Distillation of Language Models: Learning from Self-Generated Mistakes", **_TAUGHT
)
def gkd(config: Mapping[str, Any]) -> Settings:
    """The Jensen-Shannon divergence, on the policy's samples and the teacher's in turn."""
    return distill(config) | {
        "loss.policy": dict(name="distillation", beta=0.5),
        "rollout.method": dict(name="sometimes_solutions"),
    }


@paper(
    175,
    **_TAUGHT,
    departs="From secondary accounts. `loss.teacher.gate` limits it to wrong or failed rows.",
)
def kdrl(config: Mapping[str, Any]) -> Settings:
    """Adds a fading pull towards a teacher to RL."""
    return {"loss.teacher": dict(name="teacher_penalty", weight=5e-3)}


@paper(
    142,
    **_SOLVED,
    departs="From a secondary account. The first step is supervised, and its gradient is the "
    "yardstick. The chance never falls below 0.05.",
)
def sasr(config: Mapping[str, Any]) -> Settings:
    """Each step is supervised or RL, at odds that follow the supervised gradient's size."""
    return _IMITATION | {"rollout.method": dict(name="gradient_switch")}


@paper(
    150,
    **_SOLVED,
    departs="Both kinds of update share one optimizer. Add `dr_grpo` for the authors' RL side.",
    status="shown",
)
def relift(config: Mapping[str, Any]) -> Settings:
    """Saves the problems that no rollout solves, for a supervised step on each batch of them."""
    return _IMITATION | {
        "rollout.method": dict(name="with_solutions", failures_only=True, scored=False),
        "replay": dict(name="unsolved"),
        "loss.spread": _IMITATION["loss.imitation"] | dict(name="entropy_bonus", weight=0.001),
    }


@paper(172, needs=_SOLVED["needs"])
def rl_plus(config: Mapping[str, Any]) -> Settings:
    """A solution in every group, with more weight on the tokens that the policy finds unlikely."""
    return _CONSTANT | {
        "rollout.method": dict(name="with_solutions"),
        "loss.policy": dict(name="with_teacher", form="mixture", low=1.0, high=1e6),
        "loss.entropy": dict(name="entropy_bonus", weight=0.001),
    }


@paper(
    158,
    needs=_SOLVED["needs"],
    departs="Several teachers' solutions come in a `solutions` column, and are ranked by the "
    "geometric mean, as in the paper. The loss is the script's. A solution earns what the reward "
    "gives it, and not always 1.",
)
def ampo(config: Mapping[str, Any]) -> Settings:
    """Fills a group that failed with the solutions that the policy follows best."""
    return _CONSTANT | {
        "rollout.method": dict(name="best_understood"),
        "loss.policy": dict(name="with_teacher", form="shaped", dual_clip=10.0),
    }


@paper(
    162,
    needs=("a teacher",),
    demo_settings=demos.WARM
    | {"reward": "final_answer", "rollout.method": dict(name="reflections", critic="scripted")},
    departs="Our reading of the abstract. " + _CRITIC,
)
def thinktuning(config: Mapping[str, Any]) -> Settings:
    """Early on, a teacher's reflection ends most rollouts, and is trained on with them."""
    return {
        "rollout.method.name": "reflections",
        "loss.policy": dict(name="with_teacher", form="ranked", constant=0.001),
    }


@paper(
    98,
    needs=("a teacher",),
    demo_settings=demos.RETRIES
    | {"rollout.method": dict(name="second_attempts", before=";", after=">", critic="scripted")},
    departs="Self-distillation. Feedback modelling is `rollout.method.distil=false` with a "
    "`likelihood` term over hints. The critique is within the assistant's turn, and the loss is "
    "the config's, with its clip. " + _CRITIC,
)
def rltf(config: Mapping[str, Any]) -> Settings:
    """Tries again after a critique, and teaches that second attempt as a first one."""
    return {"rollout.method.name": "second_attempts", "advantage": dict(name="two_attempts")}


@paper(
    149,
    needs=_SOLVED["needs"],
    demo_settings={"rollout.method": dict(name="escalating_hints", template="")},
    departs="In the demo, the hint begins the completion, since a tiny model cannot read one.",
    status="shown",
)
def ghpo(config: Mapping[str, Any]) -> Settings:
    """Samples a failed group again with a quarter, a half, then three quarters of a solution."""
    return {"rollout.method.name": "escalating_hints"}


@paper(
    259,
    needs=_SOLVED["needs"],
    demo_settings=demos.SMALL | {"stages[0].steps": 20},
    departs="The curve is fitted on a grid. The hint begins the completion.",
)
def seele(config: Mapping[str, Any]) -> Settings:
    """Finds for each problem the length of hint at which half of the completions succeed."""
    return {
        "rollout.method": dict(name="fitted_hints"),
        "loss.hints": dict(name="likelihood", over="hints", weight=0.001),
    }


@paper(
    154,
    needs=("a rubric column", "a judge"),
    demo_settings=demos.on_task("digit_rubrics", 24)
    | demos.judged_by("quoting")
    | {"rollout.method": dict(name="rubric_scaffold", template="{criteria}{prompt}")},
    departs="The criteria go in the user's message, and only those with positive points are shown. "
    + demos.SCRIPTED,
)
def ruscarl(config: Mapping[str, Any]) -> Settings:
    """Early on, shows each completion another share of the rubric that it is scored by."""
    return {"rollout.method.name": "rubric_scaffold", "reward": dict(name="rubric_points")}
