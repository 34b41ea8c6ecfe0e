"""Papers whose method is a reward: a learned one, a bonus, or a way to combine several."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes import demos
from jaxrl.recipes.base import Settings, paper, recipe
from jaxrl.recipes.preferences import demo_reward_model

_JUDGED = demo_reward_model(dict(name="digit_pairs"))


@recipe(
    "Training language models to follow instructions with human feedback",
    needs=("a reward model",),
    demo_settings=demos.on_task("digit_pairs", 22) | _JUDGED,
    departs="The demo's tiny reward model is easy to fool, so accuracy falls as scores rise.",
)
def rlhf(config: Mapping[str, Any]) -> Settings:
    """PPO on a reward model's score, less KL from the reference."""
    return {
        "reward": dict(name="reward_model", verifier=config.get("reward")),
        "advantage": dict(name="gae"),
        "shaping.kl": dict(name="kl_reward", beta=0.05),
    }


@paper(
    176,
    needs=("a reward model",),
    demo_settings=demos.THOUGHTS
    | {"stages[0].steps": 34}
    | demo_reward_model(dict(name="digit_pairs", boxed=True)),
    departs="The thought ends at `reward.after`. Add `ppo`, or `--config.loss.policy=dpo`, for its "
    "other two algorithms.",
)
def rlmt(config: Mapping[str, Any]) -> Settings:
    """The reward model sees only the reply, and both the thought and the reply are trained."""
    return {"reward": dict(name="reward_model", after="</think>", verifier=config.get("reward"))}


@paper(
    202,
    status="text only",
    needs=("a reward model", "a format column"),
    demo_settings=demos.FORMATS | _JUDGED,
    departs="From a secondary account; the slope of the open reward is ours. `--config.stages=[]` "
    "is its RL without SFT.",
)
def vlaa_thinking(config: Mapping[str, Any]) -> Settings:
    """Rules for closed answers, overlap for boxes, and a reward model for open answers."""
    return {"reward": dict(name="by_format", verifier=config.get("reward"))}


@paper(
    224,
    needs=("solutions that are people's replies",),
    demo_settings=demos.on_task("dialogues", 40)
    | demo_reward_model(dict(name="dialogues"))
    | {"eval.probes.selected": dict(name="best_of", passing=True, problems=100)},
    departs="The detectors compare words. The demo's human replies are generated. Its choice among "
    "candidates is the probe `best_of`, with a reward model, as in the demo.",
)
def refine_imitate(config: Mapping[str, Any]) -> Settings:
    """PPO on sampled replies and the human one, with penalties for repeating and contradicting."""
    return {
        "reward": dict(name="dialogue_reply"),
        "rollout.method": dict(name="with_solutions"),
        "advantage": dict(name="gae"),
        "loss.kl": dict(name="kl_penalty", weight=0.02),
    }


@paper(
    13,
    status="text only",
    needs=("more rewards to combine",),
    demo_settings=demos.WARM | {"rewards.likeness": dict(name="likeness")},
    departs="Its way of combining rewards alone. Weights apply before the logarithm.",
)
def paco_rl(config: Mapping[str, Any]) -> Settings:
    """Takes the logarithm of whichever rewards fluctuate most."""
    return {"shaping.tamed": dict(name="log_tamed")}


@paper(
    78,
    status="text only",
    needs=("a model that writes </think>",),
    demo_settings=demos.THOUGHTS,
    departs="The answer is what follows `shaping.consistency.marker`. A completion without one "
    "gets no bonus, where the authors' code gives it the most.",
)
def grpo_care(config: Mapping[str, Any]) -> Settings:
    """In place of KL, a bonus where a moving reference finds that the answer follows."""
    return {
        "shaping.consistency": dict(name="consistency_bonus", marker="</think>"),
        "reference": dict(name="moving_average"),
        "loss.kl": dict(name="kl_penalty", weight=0.0),
    }


@paper(
    179,
    status="text only",
    demo_settings=demos.THOUGHTS,
    departs="The mean is our formula. It logs the entropy, and leaves the choice of a checkpoint "
    "to you. There is no connector to tune.",
)
def skywork_r1v3(config: Mapping[str, Any]) -> Settings:
    """Adds a format reward, and logs the entropy at words of reflection."""
    return {
        "rewards.format": dict(name="marked", weight=0.25),
        "eval.probes.reflection": dict(name="reflection_entropy"),
    }
