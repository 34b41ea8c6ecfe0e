"""Rows in the plain, TRL and verl layouts, preferences among them, as problems."""

import contextlib
import dataclasses
import gc
import math
import os.path
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl.errors import JaxrlError, excerpt, unknown
from jaxrl.models.hub import is_hub_name
from jaxrl.problem import Messages, Problem
from jaxrl.tasks import benchmarks, files, hubs

# Where each field is looked for, in order, when no column is named. A dot reaches into a struct.
_USUAL_COLUMNS = {
    "prompt": ("prompt", "question", "problem", "messages"),
    "answer": ("reward_model.ground_truth", "answer", "ground_truth", "solution", "completion"),
    "source": ("source", "data_source"),
    "solution": ("completion", "solution"),
}


def load_problems(
    path: str | os.PathLike[str],
    *,
    prompt_column: str = "",
    answer_column: str = "",
    source_column: str = "",
    solution_column: str = "",
    split: str = "train",
    subset: str = "",
) -> Sequence[Problem]:
    """Reads problems from a file or a named dataset.

    Args:
        path: A JSONL, JSON, CSV or parquet file, or a folder of them; `hf:NAME` or `owner/name`
            for a Hugging Face dataset; or `tfds:NAME`.
        prompt_column: Needed, like the next three, only if the column has an unusual name.
        answer_column: A number becomes text, spelled as in the file. With no such column, every
            answer is None.
        source_column: Its values are the arms of a curriculum.
        solution_column: Worked completions, for supervised stages.
        split: Of a named dataset or a folder.
        subset: Of a named dataset: its configuration.
    """
    named = dict(
        prompt=prompt_column, answer=answer_column, source=source_column, solution=solution_column
    )
    rows = _rows(str(path), subset, split)
    with _collector_paused():
        return _problems(path, list(rows), named)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Rows hold no cycles, and searching them for some takes a share that grows with the file."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _problems(path: Any, rows: list[tuple[str, Any]], named: dict[str, str]) -> list[Problem]:
    if not rows:
        raise JaxrlError(f"{path} has no rows. Give a file with at least one problem.")
    present: dict[str, None] = {}
    for origin, row in rows:
        if not isinstance(row, dict):
            raise JaxrlError(f"{origin}: a row must be an object of columns, not {excerpt(row)}.")
        for name, value in row.items():
            present[name] = None
            if isinstance(value, dict):
                present.update(dict.fromkeys(f"{name}.{field}" for field in value))
    spelled = _spellings(present)
    if aliases := {plain: name for plain, name in spelled.items() if plain not in present}:
        for _, row in rows:
            row.update({plain: row[name] for plain, name in aliases.items() if name in row})
    if (layout := benchmarks.layout_of(spelled)) and not (named["prompt"] or named["answer"]):
        given = {f: _find(path, f, name, list(present)) for f, name in named.items() if name}
        return [_known(origin, row, layout, given) for origin, row in rows]
    if {"chosen", "rejected"} <= spelled.keys():
        source = _find(path, "source", named["source"], list(present))
        prompt = _find(path, "prompt", named["prompt"], list(present), required=False)
        answer = _find(path, "answer", named["answer"], list(present))
        columns = dict(prompt=prompt, answer=answer, source=source)
        return [_pair(origin, row, columns) for origin, row in rows]
    columns = {field: _find(path, field, name, list(present)) for field, name in named.items()}
    return [_problem(origin, row, columns) for origin, row in rows]


def _rows(path: str, subset: str, split: str) -> Iterable[tuple[str, Any]]:
    """A named dataset is read at once, since its library's garbage must still be collected."""
    if path.startswith("tfds:"):
        return list(hubs.tfds_rows(path.removeprefix("tfds:"), subset, split))
    if path.startswith("hf:") or (is_hub_name(path) and not files.reader_for(Path(path))):
        return list(hubs.hugging_face_rows(path.removeprefix("hf:"), subset, split))
    return files.read_rows(Path(path).expanduser(), split)


def _spellings(names: Iterable[str]) -> dict[str, str]:
    """Each column's name in the file, by the lower-case name that layouts and methods look for."""
    return {name.strip().lower(): name for name in names}


def _find(
    path: Any, field: str, named: str, present: list[str], required: bool = True
) -> str | None:
    spelled = _spellings(present)
    for wanted in [named] if named else _USUAL_COLUMNS[field]:
        if found := wanted if wanted in present else spelled.get(wanted.lower()):
            return found
    if named or (field == "prompt" and required):
        raise JaxrlError(
            f"{path} has no {field} column. {unknown('column', named or field, present)} "
            f"Name it with --config.data.{field}_column=NAME."
        )
    return None


def _cell(row: Mapping[str, Any], column: str | None) -> Any:
    if column is None or column in row:
        return row.get(column)  # type: ignore[arg-type]
    outer, _, inner = column.partition(".")
    return row[outer].get(inner) if isinstance(row.get(outer), dict) else None


def raw_answer(problem: Problem) -> Any:
    """The answer with the type that it has in a verl file, as verl's rewards expect it."""
    stored = _cell(problem.columns, _USUAL_COLUMNS["answer"][0])
    return stored if stored is not None and _as_text(stored) == problem.answer else problem.answer


def _as_text(value: Any) -> Any:
    """Scalars as text. Lists and mappings stay as they are."""
    if isinstance(value, list | dict | None):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float) and math.isnan(value):
        return None
    return value.spelling if isinstance(value, files.SpelledFloat) else str(value)


def _problem(origin: str, row: dict[str, Any], columns: dict[str, str | None]) -> Problem:
    values = {field: _as_text(_cell(row, column)) for field, column in columns.items()}
    for field in ("prompt", "answer", "source"):
        if columns[field] and values[field] in (None, ""):
            raise JaxrlError(f"{origin}: '{columns[field]}' is empty. Fill it or remove the row.")
    if not isinstance(values["source"], str | None):
        raise JaxrlError(f"{origin}: '{columns['source']}' must be a name or a number.")
    prompt, answer, solution = (
        values["prompt"],
        _reply(values["answer"]),
        _reply(values["solution"]),
    )
    if not isinstance(prompt, str):
        prompt = _messages(origin, prompt)
        if columns["prompt"] == "messages" and prompt[1:] and prompt[-1]["role"] == "assistant":
            prompt, solution = prompt[:-1], prompt[-1]["content"]
    return Problem(
        prompt=prompt,
        answer=solution if answer is None else answer,
        source=values["source"] or "default",
        solution=solution if isinstance(solution, str) else None,
        columns=row,
        origin=origin,
    )


def _known(origin: str, row: dict[str, Any], layout: Any, given: dict[str, Any]) -> Problem:
    try:
        fields = layout(row) | {field: _cell(row, column) for field, column in given.items()}
    except (KeyError, IndexError, TypeError) as error:
        raise JaxrlError(
            f"{origin}: a value is missing or malformed ({error!r}). Correct or remove the row."
        ) from error
    columns = {field: field if field in fields else None for field in _USUAL_COLUMNS}
    return dataclasses.replace(_problem(origin, fields, columns), columns=row)


def _pair(origin: str, row: dict[str, Any], columns: dict[str, str | None]) -> Problem:
    """Where the two sides hold the prompt too, it is what they begin with in common."""
    chosen, rejected = (_as_text(row.get(side)) or "" for side in ("chosen", "rejected"))
    prompt = None if columns["prompt"] == "messages" else _as_text(_cell(row, columns["prompt"]))
    if isinstance(chosen, list) and isinstance(rejected, list):
        chosen, rejected = _messages(origin, chosen), _messages(origin, rejected)
        before = chosen[:-1]
        if before != rejected[:-1] or {chosen[-1]["role"], rejected[-1]["role"]} != {"assistant"}:
            raise JaxrlError(
                f"{origin}: 'chosen' and 'rejected' must differ only in a last message of the "
                "assistant's. Correct or remove the row."
            )
        if isinstance(prompt, list) and before[: len(prompt)] != prompt:
            before = prompt + before
        asked = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        prompt, chosen, rejected = before or asked, chosen[-1]["content"], rejected[-1]["content"]
    elif not (isinstance(chosen, str) and isinstance(rejected, str)):
        raise JaxrlError(f"{origin}: 'chosen' and 'rejected' must both be text, or both messages.")
    elif not prompt:
        # Up to the last space, so that no word is cut in two.
        common = os.path.commonprefix([chosen, rejected])
        prompt = common[: max(common.rfind(" "), common.rfind("\n") + 1, 0)] or common
        chosen, rejected = chosen[len(prompt) :], rejected[len(prompt) :]
    fields = {"prompt": prompt, "solution": chosen}
    named = columns | {"prompt": "prompt", "solution": "solution"}
    problem = _problem(origin, {**row, **fields}, named)
    return dataclasses.replace(problem, columns=row, rejected=rejected)


def _reply(value: Any) -> Any:
    """The text of a completion that is stored as one assistant message."""
    match value:
        case [{"role": "assistant", "content": str(text)}]:
            return text
    return value


def _messages(origin: str, prompt: Any) -> Messages:
    def is_message(item: Any) -> bool:
        fields = ("role", "content")
        return isinstance(item, dict) and all(isinstance(item.get(f), str) for f in fields)

    if not (prompt and isinstance(prompt, list) and all(map(is_message, prompt))):
        raise JaxrlError(
            f"{origin}: a prompt must be text, or a list of messages that each have a text `role` "
            f"and `content`, not {excerpt(prompt)}."
        )
    return prompt
