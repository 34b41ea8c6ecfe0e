"""From the config's data or task to problems, some of them held out."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from ml_collections import ConfigDict

from jaxrl import pieces
from jaxrl.errors import JaxrlError
from jaxrl.problem import Problem, Task
from jaxrl.tasks import TASKS
from jaxrl.tasks.layouts import load_problems
from jaxrl.tasks.split import hold_out, prompt_digest
from jaxrl.training.schema import plain


def read_problems(data: ConfigDict, path: str, split: str) -> Sequence[Problem]:
    columns = {
        key: value
        for key, value in data.items()
        if key.endswith("_column") and not key.startswith("eval_")
    }
    return load_problems(path, split=split, subset=data.subset, **columns)


def load_task(config: ConfigDict, note: Callable[[str], None]) -> Task:
    data = config.data
    found = (
        read_problems(data, data.path, data.split)
        if data.path
        else pieces.build(plain(config.task), TASKS)()
    )
    train = found.train if isinstance(found, Task) else list(found)
    if not train or not all(isinstance(problem, Problem) for problem in train):
        raise JaxrlError(
            "The task must return a jaxrl.Task, or a list of jaxrl.Problem, to train on."
        )
    if data.eval_path or data.eval_split:
        if not data.eval_path and Path(data.path).is_file():
            raise JaxrlError(
                "A file has no splits. Set data.eval_path in place of data.eval_split."
            )
        heldout = read_problems(data, data.eval_path or data.path, data.eval_split or data.split)
        warn_of_leaks(train, heldout, note)
        return Task(train, heldout)
    return found if isinstance(found, Task) else hold_out(train, data.holdout, data.holdout_limit)


def warn_of_leaks(
    train: Sequence[Problem], heldout: Sequence[Problem], note: Callable[[str], None]
) -> None:
    trained = set(map(prompt_digest, train))
    if leaked := sum(prompt_digest(problem) in trained for problem in heldout):
        note(f"Warning: {leaked} of {len(heldout)} evaluation prompts are also trained on.")


def fingerprint(problems: Sequence[Problem]) -> str:
    digest = hashlib.sha256()
    for p in problems:
        fields = [p.prompt, p.answer, p.source, p.solution, p.columns, p.rejected]
        digest.update(json.dumps(fields, default=str).encode())
    return digest.hexdigest()
