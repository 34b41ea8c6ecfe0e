"""A tiny built-in model solves Knights and Knaves for 2 to 6 people, written tersely."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.load_config("reversal")
    config.task = dict(name="knights_knaves", fewest=2, most=6, train=280, heldout=100, terse=True)
    config.reward = dict(name="exact_match")
    config.stages[0].steps = 100
    config.rollout.max_new_tokens = 8
    return config
