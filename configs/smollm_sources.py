"""SmolLM2-135M-Instruct names the smallest of 2 to 8 numbers. Each length of list is a source."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.default_config()
    config.model.path = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.lora.rank = 8
    config.task = dict(name="smallest_number", shortest=2, longest=8, train=1000, heldout=24)
    # Each prompt is a sentence for the model to finish.
    config.data.chat = False
    config.reward = dict(name="integer")
    config.steps = 24
    config.rollout.prompts = 8
    config.rollout.group = 8
    # At 1, about 4% of the first samples are right.
    config.rollout.temperature = 0.5
    config.rollout.max_new_tokens = 3
    config.rollout.stop_strings = ["."]
    config.optimizer.learning_rate = 3e-4
    config.sampler.slots = 64
    config.eval.every = 6
    config.checkpoint.every = 0
    return config
