"""A test bed for noisy rewards: the verifier rejects 40% of the right answers."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.load_config("needle")
    config.task = dict(name="cipher")
    config.reward = dict(name="noisy", verifier="exact_match", false_rejects=0.4, false_accepts=0.1)
    config.steps, config.eval.every = 50, 10
    return config
