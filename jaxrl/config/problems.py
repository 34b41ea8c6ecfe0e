"""From the config's data or task to problems, some of them held out."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxrl import pieces
from jaxrl.config.schema import plain
from jaxrl.data import layouts
from jaxrl.data.columns import Naming
from jaxrl.data.duplicates import without_duplicates
from jaxrl.data.in_memory import InMemory
from jaxrl.data.media_cells import Limits
from jaxrl.data.messages import stored_prompt
from jaxrl.data.split import hold_out, hold_out_exactly
from jaxrl.data.tasks import TASKS
from jaxrl.errors import JaxrlError, excerpt, printable
from jaxrl.media import Media
from jaxrl.problem import Problem, Task

Note = Callable[[str], None]


def _named(data: ConfigDict, prefix: str = "") -> dict[str, str]:
    fields = ("prompt", "answer", "source", "solution")
    return {field: data.get(f"{prefix}{field}_column", "") for field in fields}


def _read(data: ConfigDict, path: str, naming: Naming, split: str, subset: str) -> list[Problem]:
    naming = dataclasses.replace(
        naming, media=dict(image=data.image_column, audio=data.audio_column)
    )
    limits = Limits(data.max_pixels, data.fetch_urls)
    return layouts.read_problems(path, naming, split, subset, limits)


def read_problems(data: ConfigDict, path: str, split: str) -> Sequence[Problem]:
    return _read(data, path, Naming(_named(data), data.ignore_columns), split, data.subset)


def read_heldout(data: ConfigDict) -> Sequence[Problem]:
    """Reads the problems of `data.eval_path` or `data.eval_split`."""
    if not data.eval_path and Path(data.path).is_file():
        raise JaxrlError("A file has no splits. Set data.eval_path in place of data.eval_split.")
    if not data.eval_path and isinstance(data.path, InMemory) and not data.path.has_splits:
        raise JaxrlError(
            "data.path has no splits. Give a DatasetDict, or set data.eval_path in place of "
            "data.eval_split."
        )
    naming = Naming(_named(data, "eval_"), data.ignore_columns, _named(data), "data.eval_")
    path, split = data.eval_path or data.path, data.eval_split or data.split
    return _read(data, path, naming, split, data.subset)


def load_task(config: ConfigDict, note: Note, stored: Mapping[str, str] = {}) -> Task:
    """Loads the training and held-out problems.

    `stored` has the fingerprints of a run that is being resumed, which keeps its problems.
    """
    data, task = config.data, plain(config.task)
    found = read_problems(data, data.path, data.split) if data.path else pieces.build(task, TASKS)()
    train = found.train if isinstance(found, Task) else list(found)
    if not train or not all(isinstance(problem, Problem) for problem in train):
        raise JaxrlError(
            "The task must return a jaxrl.Task, or a list of jaxrl.Problem, to train on."
        )
    known = stored.get("data.path")
    built_in = not data.path and task["name"] in TASKS
    if data.eval_path or data.eval_split:
        heldout = read_heldout(data)
    elif not isinstance(found, Task):
        split = hold_out_exactly(train, data.holdout, data.holdout_limit) if known else None
        if not split or fingerprint(split.train) != known:
            split = hold_out(train, data.holdout, data.holdout_limit)
        train, heldout = split.train, split.heldout
    elif built_in:
        return found
    elif list(heldout := found.heldout) == list(train):
        note("Warning: the task evaluates on the very problems that it trains on.")
        return found
    return Task(
        _drop_heldout(config, train, heldout, data.path or "the task", note, known), heldout
    )


def load_stage_data(
    config: ConfigDict, path: str, heldout: Sequence[Problem], note: Note, known: str | None = None
) -> Sequence[Problem]:
    """Loads a stage's own problems. `known` is their fingerprint, if the run is resuming."""
    data = config.data
    inherited = {"prompt": data.prompt_column, "solution": data.solution_column}
    own = _read(data, path, Naming({}, data.ignore_columns, inherited), "train", "")
    return _drop_heldout(config, own, heldout, path, note, known)


def _drop_heldout(
    config: ConfigDict,
    train: Sequence[Problem],
    heldout: Sequence[Problem],
    name: str,
    note: Note,
    known: str | None,
) -> Sequence[Problem]:
    """Drops training problems that are held out, unless a resumed run began with them."""
    kept = _not_heldout(config, train, heldout)
    if len(kept) == len(train):
        return train
    if known and fingerprint(train) == known:
        note(
            f"Warning: this run began with {len(train) - len(kept):,} training problems whose "
            "prompts are held out, and goes on with them. A new run would leave them out."
        )
        return train
    if not kept:
        raise JaxrlError(
            f"Every prompt of {name} is also held out, which leaves nothing to train on. Give "
            "other problems as data.eval_path or data.eval_split, or set neither, and "
            "data.holdout of the data is held out."
        )
    staying = set(map(id, kept))
    first = next(problem for problem in train if id(problem) not in staying)
    note(
        f"Left {len(train) - len(kept):,} of {len(train):,} problems out of training, because "
        f"their prompts are held out. The first is "
        f"{printable(first.origin) or excerpt(first.prompt)}."
    )
    return kept


def _not_heldout(
    config: ConfigDict, train: Sequence[Problem], heldout: Sequence[Problem]
) -> Sequence[Problem]:
    if plain(config.environment)["name"] == "none" and not config.rollout.agent:
        return without_duplicates(train, heldout)
    # Another seed is another game. So is another row, under one prompt for all.
    one_prompt = all(problem.prompt == train[0].prompt for problem in train)
    sides: dict[str, tuple[list[Problem], list[Problem]]] = {}
    for side, problems in enumerate((train, heldout)):
        for problem in problems:
            game = problem.columns if one_prompt else problem.columns.get("seed")
            sides.setdefault(str(game), ([], []))[side].append(problem)
    kept = {id(problem) for both in sides.values() for problem in without_duplicates(*both)}
    return [problem for problem in train if id(problem) in kept]


def fingerprint(problems: Sequence[Problem]) -> str:
    digest = hashlib.sha256()
    for p in problems:
        fields = [stored_prompt(p), p.answer, p.source, p.solution, p.columns, p.rejected]
        digest.update(json.dumps(fields, default=_spelled).encode())
    return digest.hexdigest()


def _spelled(value: Any) -> str:
    # `str` would keep an image for good.
    return value.tag if isinstance(value, Media) else str(value)
