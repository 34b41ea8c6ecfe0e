"""A test bed for off-policy objectives: samples are 16 steps old, and are used twice."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.load_config("needle")
    config.task = dict(name="cipher")
    config.overlap.staleness = 16
    config.learner.minibatches = config.learner.epochs = 2
    config.steps, config.eval.every = 30, 5
    return config
