"""A test bed for rewards on length: replies think for up to 20 tokens, and need 4."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.load_config("needle")
    config.model.builtin.words = ["<answer>", "</answer>"]
    config.task, config.reward = dict(name="padded"), dict(name="thought_out")
    config.stages[0].rollout.max_new_tokens = config.rollout.max_new_tokens = 28
    config.eval.probes.net = dict(name="net_of_length")
    config.steps, config.eval.every = 30, 5
    return config
