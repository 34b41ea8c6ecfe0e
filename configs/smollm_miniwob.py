"""SmolLM2-135M-Instruct learns to click the button that a MiniWoB page asks for, in Chromium."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.default_config()
    config.model.path = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.environment = dict(name="miniwob", id="click-button")
    config.task = dict(name="seeds", heldout=100)
    config.tools.update(turns=0, turn_tokens=5)
    config.rollout.update(prompts=6, group=8, max_new_tokens=8)
    # Clicks on buttons at random teach the form of an action, and not which button is right.
    warm_start = jaxrl.supervised_stage(steps=20, prompts=4, learning_rate=1e-4, max_new_tokens=8)
    warm_start.rollout.method = dict(name="played", mistakes=1.0)
    config.stages = [warm_start]
    config.optimizer.learning_rate = 2e-5
    config.steps = config.eval.every = 50
    return config
