"""Papers on which problems to ask next."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes import demos
from jaxrl.recipes.base import Settings, paper, recipe


@paper(
    2,
    status="shown",
    departs="Counts completions, as the authors' code does. Unlike it, evaluations never feed the "
    "bandit. With one source, its arms are bands of difficulty.",
)
def dump(config: Mapping[str, Any]) -> Settings:
    """A bandit over sources that favours those with large advantages."""
    return {"curriculum": dict(name="dump")}


@paper(
    128,
    demo="reversal",
    status="shown",
    departs="A source's problems are drawn with replacement, not queued. With one source, its "
    "arms are bands of difficulty.",
)
def sec(config: Mapping[str, Any]) -> Settings:
    """A softmax over each source's moving average of absolute advantage."""
    return {"curriculum": dict(name="sec")}


@recipe("A fixed order from easy to hard", status="shown", suits=("sft",))
def easy_to_hard(config: Mapping[str, Any]) -> Settings:
    """The problems by rising difficulty. A short run skips evenly, and a long one starts again."""
    return {"curriculum": dict(name="data_order", order="curriculum")}


@paper(
    124,
    demo="reversal",
    status="shown",
    departs="Its tasks are text, not walkers. A task is one group, and is the problem nearest to "
    "the drawn point. The nearest earlier task is sought among the last 2,048. "
    "`--config.curriculum=riac` is its baseline.",
)
def alp_gmm(config: Mapping[str, Any]) -> Settings:
    """Draws task parameters from the Gaussians in which reward has been changing."""
    return {"curriculum": dict(name="alp_gmm")}


@paper(
    125,
    status="text only",
    demo_settings=demos.WARM,
    departs="Its other teachers are the curricula `alp_gmm` (Covar-GMM with `signal=covariance`), "
    "`riac` and `self_paced`, whose defaults are ours, for pass rates. GoalGAN, Setter-Solver "
    "and its walkers are not built.",
)
def teach_my_agent(config: Mapping[str, Any]) -> Settings:
    """ADR: a box of task parameters grows wherever the policy does well on its face."""
    return {"curriculum": dict(name="adr")}


@paper(
    89,
    demo_settings=demos.SMALL,
    departs="Follows the paper's definition of the angle signal, and not the released scorer. The "
    "window's stride and width scale with the data.",
)
def gain_rl(config: Mapping[str, Any]) -> Settings:
    """Slides a window along prompts ranked by how alike their hidden states are."""
    return {"curriculum": dict(name="gain")}


@paper(
    127,
    demo="reversal",
    departs="From a secondary account. The value model is a linear head on the policy's hidden "
    "states and the prompt's length, and not a second language model.",
)
def pcl(config: Mapping[str, Any]) -> Settings:
    """Picks the prompts that a value model expects to be solved half of the time."""
    return {"curriculum": dict(name="pcl")}


@paper(
    152,
    demo_settings=demos.WARM,
    departs="Samples as the paper says, where the code is nearly uniform. The allocation uses "
    "gradient norms, as the code does, but of all trained weights. A round's shard is four "
    "batches of problems, drawn at random.",
)
def cures(config: Mapping[str, Any]) -> Settings:
    """Favours uncertain prompts, and gives noisier ones more of the completions."""
    return {"curriculum": dict(name="cures")}


@paper(
    193,
    needs=("several sources",),
    status="text only",
    demo_settings=demos.DOMAINS,
    departs="Our reading of the abstract. Pilots are scored on training problems.",
)
def modomodo(config: Mapping[str, Any]) -> Settings:
    """Fits a quadratic to pilot runs, and trains on the mixture of sources that it prefers."""
    return {"curriculum": dict(name="searched_mixture")}


@paper(
    155,
    suits=("sft",),
    demo_settings=demos.SUPERVISED,
    departs="The scoring model is a pilot as long as the run. Without solutions, the loss is on "
    "the answers.",
)
def cyclical(config: Mapping[str, Any]) -> Settings:
    """Epochs that grow and shrink, where small ones favour problems of low loss."""
    return {"curriculum": dict(name="cyclical")}


@paper(
    156,
    needs=("several sources",),
    suits=("sft",),
    demo_settings=demos.SUPERVISED | {"task": dict(name="domains"), "stages[0].steps": 20},
    departs="`curriculum.order` gives its other five orders. Categories are the sources.",
)
def human_order(config: Mapping[str, Any]) -> Settings:
    """Takes turns between sources, going from easy to hard within each."""
    return {"curriculum": dict(name="data_order", order="interleaved_curriculum")}


@paper(
    196,
    suits=("sft",),
    demo_settings=demos.SUPERVISED,
    departs="Its data curriculum alone, on a causal model. Those over the vocabulary and the "
    "objective are for masked models, and are not built. The loss is measured every 100 steps, "
    "on the solutions or else the answers.",
)
def climb(config: Mapping[str, Any]) -> Settings:
    """Admits problems by the model's own loss, which is measured again as it learns."""
    return {"curriculum": dict(name="pacing", by="loss", refresh=100)}


@paper(
    133,
    status="text only",
    demo_settings=demos.GRADED,
    departs="Our reading of the abstract. The supervised stage is the config's warm start.",
)
def sari(config: Mapping[str, Any]) -> Settings:
    """Admits problems from easy to hard, by the starting model's pass rates."""
    return {"curriculum": dict(name="pacing", by="pass_rate")}


@paper(
    119,
    status="text only",
    demo_settings=demos.GRADED,
    departs="The paper gives no formula for its tiers, nor the decay of its estimate. Those are "
    "ours.",
)
def glm_thinking(config: Mapping[str, Any]) -> Settings:
    """Favours middling prompts, samples extra ones, and keeps the most balanced groups."""
    return {
        "curriculum": dict(name="tiers"),
        "selection.gates.mixed": dict(name="mixed_outcomes"),
        "selection.refill": dict(name="running_share"),
        "selection.keep": "balanced",
    }


@paper(
    151,
    status="text only",
    needs=("family and variant columns",),
    demo_settings=demos.on_task("digit_variants", 40),
    departs="From a secondary account. A rung is passed at a pass rate of one half.",
)
def we_math(config: Mapping[str, Any]) -> Settings:
    """Shares rewards among a problem's variants, and then climbs them with detours."""
    together = dict(
        curriculum=dict(name="whole_families"), shaping=dict(mean=dict(name="family_mean"))
    )
    return {
        "curriculum": dict(name="ladder"),
        "phases": [dict(name="together", share=1, **together), dict(name="climbing", share=2)],
    }
