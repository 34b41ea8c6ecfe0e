"""The quickstart's task with only 200 problems, after a warm start that also rewrites some."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.load_config("quickstart")
    config.task = dict(name="digit_roles", part="rewriting", train=200)
    config.subset.digits = dict(name="where", values="digits")
    config.stages[0].steps, config.steps, config.eval.every = 200, 100, 0
    return config
