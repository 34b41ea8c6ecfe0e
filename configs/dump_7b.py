"""DUMP's own experiment: Qwen2.5-7B on Knights and Knaves. Add --recipe=dump for its curriculum.

These are the paper's settings, which need a pod. They have not been run here.
"""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.default_config()
    config.model.path = "Qwen/Qwen2.5-7B-Instruct-1M"
    config.task = dict(name="knights_knaves", fewest=3, most=14, train=900, heldout=100)
    config.reward = dict(name="knights_knaves")
    config.data.max_prompt_tokens = 4096

    config.steps = 168
    config.rollout.prompts = 128
    config.rollout.group = 16
    config.rollout.max_new_tokens = 20480
    config.loss.kl = dict(name="kl_penalty", weight=0.001, estimator="k3", cap=10.0)
    config.loss.entropy.weight = 0.001
    config.optimizer = dict(name="adamw", learning_rate=1e-6, b1=0.9, b2=0.999, weight_decay=0.01)
    config.learner.minibatches = 4
    config.eval.every = 10
    config.checkpoint.every = 10
    return config
