"""A test bed that traps curricula: as `needle`, with one source that a coin rewards."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.load_config("needle")
    config.task = dict(name="needle", coin=True)
    config.reward = dict(name="coin_paid")
    return config
