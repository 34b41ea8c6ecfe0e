"""Papers that reward steps and spans, and the models that score them."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes import demos
from jaxrl.recipes.base import Settings, around, paper, recipe, tuned, unpaid
from jaxrl.recipes.baselines import SAMPLING_KEYS

_PPO = {"advantage": dict(name="gae")}
_HEAD: Settings = {
    "model.extras.score": True,
    "advantage": dict(name="none"),
    "loss.policy": dict(name="labelled_scores"),
    "eval.generate": False,
}
_QUICK = {"rollout.prompts": 32, "optimizer.learning_rate": 1e-3}
_LABELLED = {"task": dict(name="counting", labelled=True)}
_REACTIONS = demos.phrased("digit_reactions", 40, "exact_match")


@recipe(
    "An outcome reward model",
    needs=("completions with a label",),
    excludes=SAMPLING_KEYS,
    demo_settings=_REACTIONS | _QUICK,
)
def outcome_model(config: Mapping[str, Any]) -> Settings:
    """Trains a score head on good and bad completions. The run then serves as `models.reward`."""
    return (
        _HEAD
        | tuned("rollout.method", "ratings")
        | tuned("eval.probes.labels", "label_accuracy")
        | {"name": "scores", "rollout.group": 1}
    )


@recipe(
    "A process reward model",
    needs=("steps with labels",),
    excludes=SAMPLING_KEYS,
    demo_settings=demos.COUNTING | _LABELLED | _QUICK,
)
def process_model(config: Mapping[str, Any]) -> Settings:
    """Trains a score head on good and bad steps. The run then serves as `models.process`."""
    return outcome_model(config)


@recipe(
    "Values of steps, from sampled outcomes",
    excludes=SAMPLING_KEYS,
    demo_settings=demos.COUNTING | _QUICK,
)
def value_model(config: Mapping[str, Any]) -> Settings:
    """Trains a score head to give the starting model's chance of success after any step."""
    return _HEAD | tuned("rollout.method", "prefix_outcomes") | {"delayed": dict(name="fixed")}


@paper(
    75,
    needs=("a reward model of users' reactions",),
    demo_settings=_REACTIONS | {"models.reward": demos.helper(60, outcome_model({}) | _QUICK)},
    departs="Our reading of the abstract. The config's reward stands for helpfulness. The demo's "
    "users are simulated. `rewards.feedback.shift` corrects for oversampled reactions.",
)
def rluf(config: Mapping[str, Any]) -> Settings:
    """Adds the chance of a positive reaction to the reward, under PPO."""
    return _PPO | {
        "rewards.feedback": dict(name="reward_model", chance=True, weight=0.5, verifier=False)
    }


@paper(
    4,
    needs=("a value model as `models.process`",),
    demo_settings=demos.COUNTING | {"models.process": demos.helper(100, value_model({}) | _QUICK)},
    departs="The prover is the best of 4 tries of the model that `value_model` measured, and the "
    "baseline is the group's mean. Progress has the weight 1, as in its toy task, and not 3 to 5. "
    "It guides no beam search.",
    status="shown",
)
def pav(config: Mapping[str, Any]) -> Settings:
    """Each step's advantage gains how far it raises a prover's chance of success."""
    return tuned("rewards.progress", "step_progress") | {"advantage": dict(name="stepwise")}


@paper(
    169,
    needs=("a process reward model",),
    demo_settings=demos.COUNTING
    | {"models.process": demos.helper(150, process_model({}) | _QUICK | _LABELLED)},
    departs="From secondary accounts. The outcome is worth 1 and the steps a fifth, where it has "
    "5 and 1.",
)
def prm_clip_delta(config: Mapping[str, Any]) -> Settings:
    """Clips and differences the steps' scores, so that more steps earn nothing."""
    return _PPO | tuned("rewards.steps", "step_rewards", clip=True, delta=True, weight=0.2)


@paper(
    234,
    needs=("a judge",),
    demo_settings=demos.COUNTING | demos.judged_by("rating"),
    departs="Without tools, each line is a turn. The judge has a fixed scale, and a verdict that "
    "cannot be read leaves the row unscored. " + demos.SCRIPTED,
)
def renorm(config: Mapping[str, Any]) -> Settings:
    """A judge scores each turn, and the outcome decides the sign."""
    return _PPO | around(config, "judged_turns")


@paper(
    112,
    needs=("a judge",),
    demo_settings=demos.judged_by("critic"),
    departs="Tokens are scored, and not words. Where no quotation is found, nothing is earned. "
    + demos.SCRIPTED,
)
def text2grad(config: Mapping[str, Any]) -> Settings:
    """A critic quotes good and poor spans, which become the rewards of their tokens."""
    return unpaid(config) | {
        "rewards.spans": dict(name="span_critique"),
        "advantage": dict(name="gae", lam=0.95),
    }


@paper(
    93,
    needs=("solutions",),
    demo_settings=demos.COUNTING,
    departs="From a secondary account. The discriminator is a score head on the policy, which "
    "gives no reasons and follows its objective's gradient.",
)
def adversarial_reasoner(config: Mapping[str, Any]) -> Settings:
    """A discriminator learns beside the policy, and its verdicts on slices add to the reward."""
    return tuned("rollout.method", "discriminated") | {
        "model.extras.score": True,
        "loss.policy.over": "sampled",
        "loss.discriminator": dict(name="labelled_scores"),
    }


@paper(
    71,
    status="text only",
    needs=("solutions that state a confidence after each step",),
    demo_settings=demos.phrased("counting", 70, "final_answer", confident=True)
    | {"rewards.confidence.levels": list("abcde")},
    departs="From secondary accounts. Inner confidence is the tokens' mean probability, and the "
    "warm start takes the data's own statements.",
)
def mmboundary(config: Mapping[str, Any]) -> Settings:
    """Pays for confidence that fits whether a step is right, and how likely its tokens were."""
    return _PPO | unpaid(config) | tuned("rewards.confidence", "step_confidence")
