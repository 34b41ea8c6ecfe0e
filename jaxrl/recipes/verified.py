"""Papers whose reward is a rule: on structure, numbers, boxes, keywords or evidence."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes import demos
from jaxrl.recipes.base import Settings, around, paper, tuned


def routed_by_format(config: Mapping[str, Any], **verifiers: str) -> Settings:
    """A verifier for some values of the `format` column, and the config's for the others."""
    otherwise = config.get("reward") or "auto"
    return {
        "reward": dict(name="by_source", column="format", verifiers=verifiers, otherwise=otherwise)
    }


@paper(
    8,
    needs=("answers that are JSON objects",),
    demo_settings=demos.phrased("records", 30),
    departs="From secondary accounts; each term's form is ours. Add `lora.rank` for its adapter.",
)
def rl_struct(config: Mapping[str, Any]) -> Settings:
    """Pays for valid JSON, its keys, a fence, its content and its length."""
    return {"reward": dict(name="json_structure")}


@paper(
    85,
    status="text only",
    demo_settings=demos.phrased("sums", 40),
    departs="For its reward for the format, add `marked` to `rewards`.",
)
def bigcharts_r1(config: Mapping[str, Any]) -> Settings:
    """A number earns more the nearer it is."""
    return {"reward": dict(name="relative_error")}


@paper(
    95,
    needs=("a key_points column",),
    demo_settings=demos.FORMS,
    departs="A `style` is a range for a count, where the authors run code from the data.",
)
def rlvrr(config: Mapping[str, Any]) -> Settings:
    """Pays for a reference's keywords in its order, and for its style."""
    return {"reward": dict(name="reference_chain")}


@paper(
    63,
    status="text only",
    needs=("a mode column",),
    demo_settings=demos.phrased("digit_modes", 70, "final_answer"),
    departs="Our reading of the abstract. The code is not run.",
)
def code_as_thought(config: Mapping[str, Any]) -> Settings:
    """Pays for choosing well between code and a direct answer, and for faithful values."""
    return around(config, "mode_choice")


@paper(
    208,
    status="text only",
    needs=("a format column",),
    demo_settings=demos.phrased("boxes", 70, "exact_match"),
    departs="One box for each problem. Add `guru` for the matrix of domains.",
)
def v_triune(config: Mapping[str, Any]) -> Settings:
    """Each kind of problem has its verifier, and the overlap that a box needs rises."""
    return routed_by_format(config, box="tightening_iou")


@paper(
    100,
    evaluates=True,
    needs=("several sources",),
    demo="three_verifiers",
    demo_settings={"curriculum": dict(name="uniform")},
    departs="Our reading of the abstract. The matrix is from pilots. Its filter is the subset "
    "`pass_rate_band`.",
)
def guru(config: Mapping[str, Any]) -> Settings:
    """Logs what RL on each source, and on all, gains on every other."""
    return tuned("eval.probes.domains", "cross_domain")


@paper(
    247,
    status="text only",
    needs=("tools",),
    demo_settings=demos.phrased("lookups", 80, "final_answer")
    | {"tools.format": "code", "tools.instruction": ""}
    | {"rollout.method": dict(name="rechecked", template="{prompt}{evidence}>")},
    departs="The demo looks up prices by running code.",
)
def timesearch_r(config: Mapping[str, Any]) -> Settings:
    """Half of the reward needs the same answer again, from only what the tools returned."""
    return tuned("rollout.method", "rechecked") | {
        "rewards.format": dict(name="marked"),
        "advantage": dict(name="centred"),
    }


@paper(
    77,
    needs=("a table of features and a target",),
    demo_settings=demos.phrased("formulas", 40)
    | {"eval.generate": False, "reward": dict(name="pool_contribution", table="synthetic")},
    departs="Formulas have no operators over time. `reward.table` names a CSV file, and the "
    "demo's is generated. Only a step's best formula joins the pool.",
)
def alphagen(config: Mapping[str, Any]) -> Settings:
    """PPO on formulas, each paid with the quality of a linear pool once it has joined."""
    given = config.get("reward")
    kept = given if isinstance(given, dict) and given.get("name") == "pool_contribution" else {}
    return {
        "reward": kept | dict(name="pool_contribution"),
        "advantage": dict(name="gae"),
        "loss.entropy": dict(name="entropy_bonus", weight=0.01),
    }
