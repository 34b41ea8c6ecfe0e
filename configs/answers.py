"""A test bed for diversity: every problem has nine right answers, and RL settles on one."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.load_config("needle")
    config.task = dict(name="many_answers")
    config.eval.probes.coverage = dict(name="coverage")
    config.steps, config.eval.every = 30, 5
    return config
