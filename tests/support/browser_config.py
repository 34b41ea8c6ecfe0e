"""A random model on a MiniWoB form."""

from tiny_config import get_config as tiny


def get_config():
    config = tiny()
    config.task, config.reward = dict(name="seeds", train=16, heldout=2), "auto"
    config.environment, config.steps = dict(name="miniwob", id="login-user"), 3
    config.tools.update(turns=3, turn_tokens=4, call_seconds=60)
    config.rollout.update(prompts=2, group=2, max_new_tokens=640)
    return config
