"""Changes to the quickstart that several recipes' demos share."""

from typing import Any

from jaxrl.recipes.base import Settings
from jaxrl.tasks.annotated import TAGS
from jaxrl.training.defaults import supervised_settings

# Few enough problems that all of them can be surveyed, or seen several times.
SMALL: Settings = {"task": dict(name="distinct_digits", train=40, heldout=50)}
SUPERVISED: Settings = SMALL | supervised_settings() | {"optimizer.learning_rate": 1e-3}
TAGGED: Settings = {"model.builtin.words": TAGS}


def on_task(name: str, warm_start: int, reward: str = "exact_match", **settings: Any) -> Settings:
    """Another task, after `warm_start` supervised steps."""
    return {
        "task": dict(name=name, **settings),
        "reward": dict(name=reward),
        "stages[0].steps": warm_start,
    }


DOMAINS = on_task("domains", 80)
FORMATS = on_task("question_formats", 40)
MAZES = on_task("mazes", 100, "maze_path", size=3, longest=6, terse=True, train=1500, heldout=510)
STEPS = (
    on_task("digit_steps", 100) | TAGGED | {"subset.digits": dict(name="where", values="digits")}
)
TIMELINES = on_task("timelines", 60, "interval_iou")
