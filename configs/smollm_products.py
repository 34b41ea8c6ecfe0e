"""SmolLM2-135M-Instruct multiplies numbers of several sizes, with or without an interpreter."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.default_config()
    config.model.path = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.lora.rank = 8
    config.task = dict(name="mixed_products", heldout=16)
    config.reward = dict(name="boxed")
    # The chat template and the instruction would be most of each episode's tokens.
    config.data.chat = False
    config.tools.instruction = ""

    cold_start = jaxrl.supervised_stage(steps=24, prompts=8, learning_rate=1e-3, max_new_tokens=48)
    # At a constant rate, the last few traces decide how often the model calls the tool.
    cold_start.schedule = dict(name="cosine")
    cold_start.learner.micro_tokens = 256
    config.stages = [cold_start]

    config.steps = 20
    config.rollout.prompts = 16
    config.rollout.group = 1
    config.rollout.max_new_tokens = 48
    config.optimizer.learning_rate = 1e-4
    config.critic.optimizer.learning_rate = 3e-4
    config.learner.micro_tokens = 256
    config.sampler.slots = 32
    config.eval.every = 3
    config.log.eval_samples = 64
    config.checkpoint.every = 0
    return config
