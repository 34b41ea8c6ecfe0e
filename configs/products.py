"""A tiny built-in model multiplies numbers of 4 digits. The demo of --recipe=retool."""

from ml_collections import ConfigDict

import jaxrl

# Each is one token, as it nearly is for a real model.
WORDS = [
    "<code>\n```python\n",
    "print(",
    "\n```\n</code>",
    "\n<interpreter>\n",
    "</interpreter>\n\n",
    "<answer>\\boxed{",
    "}</answer>",
]


def get_config() -> ConfigDict:
    config = jaxrl.default_config()
    config.model.builtin = dict(layers=2, width=64, heads=4, words=WORDS)
    config.model.dtype = "float32"
    # One length. With two, some seeds miscopy the interpreter's output for the shorter.
    config.task = dict(name="products", shortest=4, train=10000, heldout=500)
    config.reward = dict(name="boxed")
    config.tools.instruction = ""

    cold_start = jaxrl.supervised_stage(
        steps=700, prompts=32, learning_rate=3e-3, max_new_tokens=40
    )
    cold_start.schedule = dict(name="cosine", warmup=20)
    cold_start.learner.micro_tokens = 4096
    config.stages = [cold_start]

    config.steps = 80
    config.rollout.prompts = 32
    config.rollout.group = 2
    config.rollout.max_new_tokens = 40
    config.optimizer.learning_rate = 1e-4
    config.critic.optimizer.learning_rate = 1e-3
    config.critic.warmup = 5
    config.learner.micro_tokens = 4096
    config.sampler.slots = 256
    config.eval.every = 20
    config.checkpoint.every = 400
    return config
