"""A tiny built-in model learns to list the digits that a string uses: 907713= gives 01379."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.default_config()
    config.model.builtin = dict(layers=2, width=64, heads=4)
    config.model.dtype = "float32"
    config.task = dict(name="distinct_digits")
    config.reward = dict(name="integer")

    # Right answers in the final format, stopped while the skill is still weak.
    warm_start = jaxrl.supervised_stage(steps=20, prompts=64, learning_rate=3e-3, max_new_tokens=16)
    warm_start.learner.micro_tokens = 4096
    config.stages = [warm_start]

    config.steps = 300
    config.rollout.prompts = 16
    config.rollout.group = 8
    config.rollout.max_new_tokens = 14
    config.optimizer.learning_rate = 3e-4
    config.critic.optimizer.learning_rate = 1e-3
    config.critic.warmup = 10
    config.learner.micro_tokens = 4096
    config.sampler.slots = 256
    config.eval.every = 25
    config.checkpoint.every = 100
    return config
