"""ReTool's own experiment: Qwen2.5-32B on competition maths. Add --recipe=retool.

Set `data.path` to the problems (DAPO-Math-17k in the paper) and `stages[0].data` to the traces.
The paper leaves out some sizes, which follow verl's reproduction. It has not been run here.
"""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.default_config()
    config.model.path = "Qwen/Qwen2.5-32B-Instruct"
    config.data.chat = True
    config.tools.turns = 8

    # Two epochs of 2,000 traces. The batch size and the learning rate are our choice.
    cold_start = jaxrl.supervised_stage(
        steps=125, prompts=32, learning_rate=1e-5, max_new_tokens=16384
    )
    config.stages = [cold_start]

    config.steps = 400
    config.rollout.prompts = 1024
    config.rollout.group = 1
    config.rollout.max_new_tokens = 16384
    config.advantage = dict(name="gae", gamma=1.0, lam=1.0)
    config.loss.policy = dict(name="clipped_surrogate", low=0.2, high=0.28, dual_clip=10.0)
    config.optimizer.learning_rate = 1e-6
    config.critic.optimizer.learning_rate = 2e-6
    config.critic.warmup = 20
    config.learner.minibatches = 2
    config.eval.every = 10
    config.checkpoint.every = 10
    return config
