"""SmolLM2-135M-Instruct learns TextArena's GuessTheNumber, from its rewards alone."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.default_config()
    config.model.path = "HuggingFaceTB/SmolLM2-135M-Instruct"
    asked = "Answer with only your guess, such as [12]. "
    config.environment = dict(name="textarena", id="GuessTheNumber-v0", instruction=asked)
    config.task = dict(name="seeds", heldout=48)
    config.tools.update(turns=12, turn_tokens=6)
    config.rollout.update(prompts=2, group=8, max_new_tokens=384)
    config.optimizer.learning_rate = 2e-5
    config.steps = config.eval.every = 20
    return config
