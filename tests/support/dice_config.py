"""Self-play at TextArena's PigDice, by a random model that often says one of its two moves."""

from tiny_config import get_config as tiny

MOVES = [f"[{move}]{n}" for move in ("roll", "hold") for n in range(200)]


def get_config():
    config = tiny()
    config.model.builtin.words = MOVES
    config.task, config.reward = dict(name="seeds", train=16, heldout=2), "auto"
    config.environment = dict(name="textarena", id="PigDice-v0", arguments=dict(winning_score=6))
    config.tools.update(turns=3, turn_tokens=1)
    config.rollout.update(prompts=2, group=2, max_new_tokens=2048)
    return config
