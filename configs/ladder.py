"""A test bed for pacing and hints: 90% of the data is almost never solved."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.load_config("needle")
    config.task = dict(name="ladder")
    config.stages[0].curriculum = dict(name="mixture")
    config.stages[0].rollout.max_new_tokens = config.rollout.max_new_tokens = 9
    return config
