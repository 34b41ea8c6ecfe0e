"""A MiniWoB task as text: the page's elements, and the three actions on them."""

import importlib.util
import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl import media
from jaxrl.environments.base import Step
from jaxrl.environments.miniwob.browser import Action, Position, shared_browser
from jaxrl.environments.miniwob.oracles import ORACLES
from jaxrl.errors import JaxrlError, unknown
from jaxrl.problem import Problem
from jaxrl.thoughts import after_thoughts
from jaxrl.tools import background
from jaxrl.tools.stopwatch import queueing

INSTRUCTION = (
    "Do the task on this page. Answer with one action: click N, type N TEXT or press KEY. "
)
_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "chrome")
_KEYS = "Enter|Tab|Backspace|Delete|Escape|Space|Arrow(?:Up|Down|Left|Right)"
_ACTION = re.compile(
    r"\b(?:(?i:(click)) (\d{1,6})|(?i:(type)) (\d{1,6}) ?(.{0,200})"
    rf"|(?i:(press)) ({_KEYS})\b)"
)


class MiniWoB:
    """Plays the MiniWoB++ task `id`, or that of a row's column `task`, in a headless Chromium.

    `browser` is its path, if it is not on PATH. With `pixels`, a screenshot goes with each page.
    """

    opens_prompt = True

    def __init__(
        self,
        problem: Problem,
        *,
        id: str = "",
        instruction: str = INSTRUCTION,
        browser: str = "",
        pixels: bool = False,
    ):
        self._name = id or str(problem.columns.get("task", ""))
        self._name = self._name.removeprefix("miniwob/").removesuffix("-v1")
        self._url = _page_of(self._name).as_uri()
        program = next(filter(None, map(shutil.which, [browser] if browser else _PROGRAMS)), None)
        if not program:
            raise JaxrlError(
                f"There is no {browser or 'chromium'} to run. Install Chromium, or give its path "
                "with --config.environment.browser=PATH."
            )
        self.instruction, self._pixels = instruction, pixels
        self._browser = shared_browser(program)
        with queueing():
            background.submit(self._browser.start()).result()

    async def reset(self, seed: int) -> Any:
        self._position = Position(self._url, seed % 2**32)
        self._first = self._page = await self._browser.show(self._position, self._pixels)
        return self._observation()

    async def step(self, action: str) -> Step:
        if (move := self._read(action)) is None:
            return Step("That is no action on this page.", info={"invalid": True, "success": False})
        self._position = self._position._replace(actions=(*self._position.actions, move))
        page = self._page = await self._browser.show(self._position, self._pixels)
        # MiniWoB's -1 for a failure would teach a policy to do nothing until its turns are over.
        reward, shown = max(page["reward"], 0), "" if page["done"] else self._observation()
        return Step(shown, reward, page["done"], info={"success": reward >= 1})

    def parse(self, action: str) -> tuple[str, str] | None:
        """Returns the kind of an action and its element or key, if it is one on this page."""
        return (move.kind, str(move.ref or move.text)) if (move := self._read(action)) else None

    @property
    def moves(self) -> list[str]:
        """A click on each control or, on a page that has none, on each element."""
        numbered = [x for x in self._page["elements"] if x["ref"] > 0]
        controls = [x for x in numbered if x["tag"].startswith(("button", "input", "select"))]
        return [f"click {element['ref']}" for element in controls or numbered]

    def parts(self) -> list[str]:
        """Returns the actions of a solution that are still to do, but for the one that submits."""
        return [x for x in self._solution()[:-1] if self._read(x) not in self._position.actions]

    def expert(self) -> str:
        return (self.parts() or self._solution()[-1:])[0]

    def _solution(self) -> list[str]:
        if self._name not in ORACLES:
            raise JaxrlError(f"{self._name} has no oracle, as {', '.join(ORACLES)} have")
        return ORACLES[self._name](self._first["task"], self._first["elements"])

    def _read(self, action: str) -> Action | None:
        if not (found := _ACTION.search(after_thoughts(action))):
            return None
        if found[6]:
            return Action("press", text=found[7])
        ref, text = int(found[2] or found[4]), (found[5] or "").strip()
        if text[1:] and text[0] == text[-1] == '"':
            text = text[1:-1]
        known = any(element["ref"] == ref for element in self._page["elements"])
        return Action("click" if found[1] else "type", ref, text) if known else None

    def _observation(self) -> Any:
        text = "\n".join([*map(_line, self._page["elements"]), f"Task: {self._page['task']}"])
        return [media.Image(self._page["png"]), text] if self._pixels else text


def _line(element: Mapping[str, Any]) -> str:
    """Describes an element. One with no text goes by its id or its class."""
    if element["ref"] < 0:
        return str(element["text"])
    words = [str(element["ref"]), element["tag"].replace("_", " ")]
    if text := element["text"]:
        words.append(json.dumps(text, ensure_ascii=False))
    elif element["label"]:
        words.append(f"#{element['label']}")
    if value := element["value"]:
        words.append("checked" if value is True else f"= {json.dumps(value, ensure_ascii=False)}")
    if element["options"]:
        words.append(f"of {json.dumps(element['options'], ensure_ascii=False)}")
    return " ".join(words)


def _page_of(task: str) -> Path:
    # Only the package's pages are used, so it is not imported.
    package = importlib.util.find_spec("miniwob")
    if not (package and package.origin and importlib.util.find_spec("playwright")):
        raise JaxrlError("For this environment, install the `miniwob` extra.")
    folder = Path(package.origin).parent / "html" / "miniwob"
    if not (re.fullmatch(r"[\w-]+", task) and (page := folder / f"{task}.html").is_file()):
        tasks = [path.stem for path in folder.glob("*.html")]
        raise unknown("MiniWoB task in environment.id", task, tasks)
    return page
