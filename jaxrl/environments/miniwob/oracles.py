"""The actions that solve some of the tasks, read from their first page."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Elements = Sequence[Mapping[str, Any]]


def _quoted(task: str) -> list[str]:
    return re.findall(r'"([^"]*)"', task)


def _submit(elements: Elements) -> str:
    return f"click {[x['ref'] for x in elements if x['tag'] == 'button'][-1]}"


def _click_named(task: str, elements: Elements) -> list[str]:
    named = (x for x in elements if x["text"] == _quoted(task)[0] and x["ref"] > 0)
    return [f"click {next(named)['ref']}"]


def _fill_in(task: str, elements: Elements) -> list[str]:
    inputs = [x["ref"] for x in elements if x["tag"].startswith("input")]
    # A password that is asked for twice is quoted once.
    pairs = zip(inputs, _quoted(task) * len(inputs), strict=False)
    return [*(f"type {ref} {text}" for ref, text in pairs), _submit(elements)]


def _tick(task: str, elements: Elements) -> list[str]:
    wanted = task.removeprefix("Select ").rpartition(" and click")[0].split(", ")
    boxes = zip(elements, elements[1:], strict=False)
    refs = [
        x["ref"] for x, name in boxes if x["tag"].startswith("input") and name["text"] in wanted
    ]
    return [*(f"click {ref}" for ref in refs), _submit(elements)]


# The last action ends the episode, and the others can come in any order.
ORACLES: dict[str, Callable[[str, Elements], list[str]]] = {
    "click-button": _click_named,
    "click-checkboxes": _tick,
    "click-link": _click_named,
    "click-option": _tick,
    "enter-password": _fill_in,
    "enter-text": _fill_in,
    "enter-text-dynamic": _fill_in,
    "login-user": _fill_in,
}
