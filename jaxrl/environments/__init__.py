"""Environments: classes with `reset` and `step`, of which each episode gets one."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

from jaxrl import pieces
from jaxrl.environments import gymnasium, looking, miniwob, openenv, search, textarena
from jaxrl.environments.base import Environment
from jaxrl.errors import JaxrlError


def none(*, needed: str | None = None) -> None:
    """Uses no environment.

    A recipe that needs the user's own describes it in `needed`, which the refusal then quotes.
    """
    raise JaxrlError("This needs an environment. Set --config.environment.")


ENVIRONMENTS: pieces.Library = {
    "none": none,
    "gymnasium": gymnasium.GymnasiumEnvironment,
    "miniwob": miniwob.MiniWoB,
    "openenv": openenv.OpenEnv,
    "textarena": textarena.TextArena,
    "search": search.Search,
    "frame_search": looking.FrameSearch,
    "zoom": looking.Zoom,
}


def _spec(given: Any) -> Mapping[str, Any]:
    return given if hasattr(given, "keys") else {"name": given}


def make(spec: Any, **offered: Any) -> Environment:
    """Returns a new instance. An environment that wraps another is offered `make` to build it."""
    inner = functools.partial(make, **offered)
    made = pieces.build(_spec(spec), ENVIRONMENTS, make=inner, **offered)()
    return Environment(made, offered["seed"], offered["problem"])


def _factories(spec: Any) -> list[Any]:
    """Returns an environment's class, followed by those of the environments inside it."""
    factory, inner = pieces.resolve(_spec(spec)["name"], ENVIRONMENTS, ""), _spec(spec).get("inner")
    return [factory, *_factories(inner)] if inner else [factory]


def usual_reward(spec: Any) -> str:
    """Returns what `reward=auto` means here. A wrapper may leave that to the inner one."""
    stated = (made.usual_reward for made in _factories(spec) if hasattr(made, "usual_reward"))
    return next(stated, "environment")


def follows_progress(spec: Any) -> bool:
    return any("progress" in inspect.signature(made).parameters for made in _factories(spec))
