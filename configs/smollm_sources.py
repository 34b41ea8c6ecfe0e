"""SmolLM2-135M-Instruct names the smallest of 2 to 8 numbers. Each length of list is a source."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.load_config("smollm")
    config.lora.rank = 8
    config.task = dict(name="smallest_number", shortest=2, longest=8, train=1000, heldout=24)
    config.steps = 24
    config.rollout.prompts = 8
    # At 1, about 4% of the first samples are right.
    config.rollout.temperature = 0.5
    config.optimizer.learning_rate = 3e-4
    config.sampler.slots = 64
    config.eval.every = 6
    config.checkpoint.every = 0
    return config
