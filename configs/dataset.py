"""GRPO on your own model and data: set `model.path` and `data.path`."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    return jaxrl.default_config()
