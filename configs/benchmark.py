"""Workload W, as `jaxrl benchmark` runs it."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.default_config()
    config.model.path = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.task = dict(name="jaxrl.evaluation.benchmark:fixed_length_prompts", tokens=96)
    config.data.chat = False
    config.reward = dict(name="jaxrl.evaluation.benchmark:share_of_letters")
    config.steps = 4
    config.rollout.method = dict(name="jaxrl.evaluation.benchmark:scripted_lengths", median=0)
    config.rollout.prompts = 4
    config.rollout.group = 8
    config.rollout.max_new_tokens = 64
    config.loss.kl.weight = 0.04
    config.normalizer = dict(name="seq_mean_token_mean")
    return config
