"""A tiny built-in model reverses 3 to 12 digits. It is far from solved, so methods can differ."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.load_config("quickstart")
    config.task = dict(name="reverse_digits")
    config.stages[0].steps, config.steps = 170, 200
    config.optimizer.learning_rate = 1e-4
    config.eval.every = 50
    config.checkpoint.every = 0
    return config
