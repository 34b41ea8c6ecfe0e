"""A base for wrapper environments, and the helpers that the recipes on environments share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from jaxrl.config.dotted import Settings
from jaxrl.environments.base import Environment
from jaxrl.errors import JaxrlError
from jaxrl.recipes.base import paper

Make = Callable[[Any], Environment]


class Wrapper:
    """A base for environments that wrap another, and pass on its instruction and settings."""

    def _wrap(self, inner: Environment | None, instruction: str = "") -> None:
        self._inner: Any = inner
        self.instruction = (inner.instruction if inner else "") + instruction
        self.instant = inner.instant if inner else True
        if inner:
            self.stop_strings = inner.stop_strings
            self.inline, self.outside = inner.inline, inner.outside
            self.opens_prompt = inner.opens_prompt
            if inner.players > 1:
                raise JaxrlError(
                    "This recipe wraps a game for one side. Give the environment an opponent in "
                    "place of self-play."
                )

    def _parse_action(self, action: str) -> tuple[str, str] | None:
        """Returns an action's kind and argument, by the inner `parse` or at its first space."""
        if self._inner and hasattr(self._inner.made, "parse"):
            return self._inner.made.parse(action)
        return action.strip().partition(" ")[::2] if action.strip() else None

    def inner_moves(self) -> Sequence[str]:
        return getattr(self._inner and self._inner.made, "moves", ())

    def close(self) -> None:
        if self._inner:
            self._inner.close()


def make_inner(make: Make, inner: Any) -> Environment:
    """Makes the inner environment, or raises if the config has none."""
    if not inner:
        raise JaxrlError("This recipe needs an environment to wrap. Set --config.environment.")
    return make(inner)


stop = jax.lax.stop_gradient

MENU_DEMO = "The demo is a tree of menus, and `environment=miniwob` is a real browser."


def game_demo(
    name: str, turns: int, tokens: int, mistakes: float, steps: int = 60, **settings: Any
) -> Settings:
    """Returns demo settings for a terse game, after a warm start on a faulty expert."""
    return {
        "environment": dict(name=name, terse=True, **settings),
        "tools.turns": turns,
        "tools.turn_tokens": tokens,
        "stages[0].rollout.method.mistakes": mistakes,
        "stages[0].steps": steps,
    }


ROOMY: Settings = {"rollout.max_new_tokens": 64, "stages[0].rollout.max_new_tokens": 64}
MENUS = game_demo("menu_tree", 9, 1, 0.3, 50)
QUESTIONS = game_demo("twenty_questions", 11, 1, 0.3)
DESK = game_demo("order_desk", 5, 2, 0.2, 100)


def game_paper(number: int, settings: Settings, *needs: str, **details: Any) -> Any:
    """Registers a paper's recipe whose demo is the config `game`."""
    return paper(number, needs=needs, demo="game", demo_settings=settings, **details)


def set_environment(config: Mapping[str, Any], name: str, **settings: Any) -> Settings:
    """Sets an environment that plays the data's problems, keeping the config's settings for it."""
    given = config.get("environment")
    kept = given if isinstance(given, dict) and given.get("name") == name else {}
    return {"environment": kept | dict(name=name, **settings)} | _play_in_warm_start(config)


def keep_environment(
    config: Mapping[str, Any], needed: str, game: str, **settings: Any
) -> Settings:
    """Keeps the config's environment, and adds the settings if it is the built-in `game`."""
    given = config.get("environment") or "none"
    name = given["name"] if isinstance(given, dict) else given
    if name == game:
        return set_environment(config, game, **settings)
    unset = dict(name="none", needed=f"{needed}, as the built-in {game} is")
    return {"environment": unset if name == "none" else given} | _play_in_warm_start(config)


def wrap_environment(config: Mapping[str, Any], name: str, **settings: Any) -> Settings:
    """Wraps the config's environment, if it has one and that is not the wrapper already."""
    given = config.get("environment")
    given = given if isinstance(given, dict) else {"name": given or "none"}
    inner = {} if given["name"] in (name, "none") else {"inner": given}
    kept = given if given["name"] == name else {}
    return {"environment": dict(name=name, **settings) | kept | inner} | _play_in_warm_start(config)


def _play_in_warm_start(config: Mapping[str, Any]) -> Settings:
    """Turns a warm start on solutions into one on the environment's expert."""
    methods = (stage.get("rollout", {}).get("method") for stage in config.get("stages", ()))
    return {
        f"stages[{number}].rollout.method": dict(name="played")
        for number, method in enumerate(methods)
        if method in ("solutions", {"name": "solutions"})
    }


def wrap_demo(settings: Settings, name: str, **own: Any) -> Settings:
    """Returns the demo settings with their environment inside the wrapper `name`."""
    return settings | {"environment": dict(name=name, inner=settings["environment"], **own)}
