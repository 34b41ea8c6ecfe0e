"""A test bed for rewards without answers: the vote starts right 16%, 49% or 81% of the time."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.load_config("needle")
    config.task = dict(name="votes")
    config.eval.probes.sampled = dict(name="sampled", k=2)
    config.steps, config.eval.every = 30, 5
    return config
