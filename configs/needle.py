"""A test bed for curricula and filters: of 16 sources, only 2 can be learned."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.default_config()
    config.model.builtin = dict(layers=2, width=32, heads=2)
    config.model.dtype = "float32"
    config.task = dict(name="needle")
    config.reward = dict(name="exact_match")

    warm_start = jaxrl.supervised_stage(steps=160, prompts=64, learning_rate=1e-2, max_new_tokens=8)
    warm_start.rollout.method = dict(name="habits")
    warm_start.optimizer.b2 = 0.95
    warm_start.schedule = dict(name="cosine", warmup=10)
    warm_start.learner.micro_tokens = 1024
    config.stages = [warm_start]

    config.steps = 50
    config.rollout.prompts = 8
    config.rollout.group = 8
    config.rollout.max_new_tokens = 4
    config.optimizer.learning_rate = 1e-3
    config.critic.optimizer.learning_rate = 3e-3
    config.learner.micro_tokens = 1024
    config.sampler.slots = 64
    config.eval.every = 10
    config.checkpoint.every = 0
    return config
