"""The functions behind the commands, which notebooks call too."""

from jaxrl.api.comparing import compare
from jaxrl.api.training import builtin_configs, load_config, train

__all__ = ["builtin_configs", "compare", "load_config", "train"]
