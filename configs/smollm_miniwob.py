"""SmolLM2-135M-Instruct learns to fill in and submit a MiniWoB form, in Chromium."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.default_config()
    config.model.path = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.lora.rank = 8
    config.environment = dict(name="miniwob", id="enter-text")
    config.task = dict(name="seeds", heldout=100)
    config.tools.update(turns=1, turn_tokens=10)
    config.rollout.update(prompts=4, group=8, max_new_tokens=96)
    # Untaught, it writes no action. Most of these are random clicks, and the rest the oracle's.
    warm_start = jaxrl.supervised_stage(steps=16, prompts=4, learning_rate=1e-3, max_new_tokens=96)
    warm_start.rollout.method = dict(name="played", mistakes=0.6)
    config.stages = [warm_start]
    config.optimizer.learning_rate = 3e-4
    config.steps = config.eval.every = 15
    return config
