"""A tiny built-in model learns 8 string functions, then chains them: abc|AB= gives A:cba;B:bac."""

from ml_collections import ConfigDict

import jaxrl


def get_config() -> ConfigDict:
    config = jaxrl.load_config("quickstart")
    config.task = dict(
        name="composition",
        functions=8,
        trained=4,
        deepest=3,
        longest=3,
        worked=100,
        terse=True,
        train=2000,
        heldout=200,
    )
    config.reward = dict(name="composed_output")
    skills = config.stages[0]
    skills.subset = dict(skills=dict(name="where", values="skills,worked"))
    skills.steps, skills.rollout.max_new_tokens = 600, 18
    skills.schedule = dict(name="cosine", warmup=20)
    config.subset = dict(level=dict(name="where", values="level_2"))
    config.rollout.max_new_tokens = 18
    config.optimizer.learning_rate = 1e-4
    config.steps, config.eval.every = 150, 50
    return config
