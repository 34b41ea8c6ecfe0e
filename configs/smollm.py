"""A real model on a CPU: SmolLM2-135M-Instruct learns to name the smallest of three numbers."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.default_config()
    config.model.path = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.task = dict(name="smallest_number")
    # Each prompt is a sentence for the model to finish.
    config.data.chat = False
    config.reward = dict(name="integer")
    config.steps = 60
    config.rollout.prompts = 16
    config.rollout.group = 8
    config.rollout.max_new_tokens = 3
    config.rollout.stop_strings = ["."]
    config.optimizer.learning_rate = 1e-5
    config.sampler.slots = 128
    config.eval.every = 10
    return config
