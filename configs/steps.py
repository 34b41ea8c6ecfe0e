"""A test bed for credit by step: 8 checkable steps at 75% each, and one reward at the end."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.load_config("needle")
    config.task = dict(name="cipher", length=8, tenths=[9, 9, 4, 9, 8, 9, 3, 9], letters=48)
    config.stages[0].rollout.max_new_tokens = config.rollout.max_new_tokens = 9
    config.search.separator, config.search.step_tokens = "", 2
    config.steps, config.eval.every = 30, 5
    return config
