"""Loading a config, and training on it."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jaxrl import pieces
from jaxrl.api.reporting import write_report
from jaxrl.config.defaults import Config, as_config
from jaxrl.config.launch import Run, execute
from jaxrl.config.overrides import assign, assign_all
from jaxrl.config.schema import plain
from jaxrl.errors import JaxrlError, unknown
from jaxrl.recipes import Recipe, apply_recipes, read_recipes
from jaxrl.runtime import hosts
from jaxrl.runtime.run_folder import RunFolder
from jaxrl.runtime.storage import location


def builtin_configs() -> dict[str, Path]:
    """Returns the file of each built-in config, by name."""
    # A wheel has them inside the package, and a checkout beside it.
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def load_config(name: str | os.PathLike[str], recipe: str | Sequence[str] = ()) -> Config:
    """Returns a config to edit and pass to `train`.

    Args:
        name: A built-in config, a .py file with `get_config()`, a run folder or its config.json,
            or "demo" for the recipes' own.
        recipe: Recipes to apply, as "dump,dapo" or as a list. Settings among them, as in
            "dump,curriculum.window=50", are made afterwards.
    """
    (recipes, settings), path = read_recipes(recipe), location(name)
    run = RunFolder(path.parent if path.name == "config.json" else path)
    if name == "demo":
        config = _demo(recipes)
    elif str(name) not in builtin_configs() and run.exists:
        config = run.config()
    else:
        path = builtin_configs().get(str(name), path)
        if path.suffix != ".py":
            raise JaxrlError(
                f"{unknown('config', str(name), builtin_configs())} Or give a .py file."
            )
        config = plain(pieces.resolve(f"{path}:get_config", {}, "config")())
        if not isinstance(config, dict):
            raise JaxrlError(f"get_config() in {path} must return the config.")
    apply_recipes(config, recipes)
    assign_all(config, settings.items())
    return as_config(config)


def _demo(recipes: Sequence[Recipe]) -> dict[str, Any]:
    """Returns the demo config of the recipe that is most particular about its task."""

    def particularity(entry: Recipe) -> tuple[int, ...]:
        own_task = entry.demo not in ("quickstart", "reversal") or "reward" in entry.demo_settings
        return own_task, len(entry.demo_settings), entry.demo != "quickstart"

    if (entry := max(recipes, key=particularity, default=None)) is None:
        return plain(load_config("quickstart"))
    config = plain(load_config(entry.demo))
    for key, value in entry.demo_settings.items():
        assign(config, key, plain(value))
    return config


def train(
    config: Any,
    workdir: str | os.PathLike[str] | None = None,
    callbacks: Sequence[Callable[[dict[str, Any]], object]] = (),
    *,
    accept_changes: bool = False,
) -> Run:
    """Trains to `config.steps`, and returns the run with its metrics and its model.

    Args:
        config: From `load_config` or `default_config`, a dict of the keys that differ from the
            defaults, or the name of a config.
        workdir: A folder or a gs:// URL, for logs, checkpoints and the report. A run that is
            already there is resumed. Without one, nothing is written.
        callbacks: Functions that get a step's metrics after each step, also of a warm start. If
            one returns true, the run is saved and stops. If one raises, it is saved first.
        accept_changes: Resumes even if the data, the code of a reward or another piece, a corpus
            or another model has changed since the run began.
    """
    config = load_config(config) if isinstance(config, str | os.PathLike) else config
    run = execute(config, workdir, callbacks, accept_changes=accept_changes)
    if workdir is not None and hosts.is_leader():
        write_report(workdir)
    return run
