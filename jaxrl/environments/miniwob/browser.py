"""One Chromium for all episodes, which share a few tabs.

A page follows from its seed and its actions. So an episode whose tab has gone to another gets its
page back by taking its actions again.
"""

import asyncio
import contextlib
import dataclasses
import functools
import os
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl.errors import JaxrlError
from jaxrl.runtime import services
from jaxrl.tools import background
from jaxrl.tools.stopwatch import queueing

_TABS, _AT_ONCE = 32, 4
_CLOSING_SECONDS = 10.0
# How long the page's own clock runs after each action, for its animations to end.
_SETTLING_MILLISECONDS = 500
_TASK_AREA = dict(x=0, y=0, width=160, height=210)
_FLAGS = ("--disable-gpu", "--disable-quic", "--disable-sync", "--renderer-process-limit=4")


class Action(NamedTuple):
    """A click on the element `ref`, typing `text` into it, or a press of the key `text`."""

    kind: str
    ref: int = 0
    text: str = ""


class Position(NamedTuple):
    url: str
    seed: int
    actions: tuple[Action, ...] = ()

    def leads_to(self, other: "Position") -> bool:
        return self[:2] == other[:2] and other.actions[: len(self.actions)] == self.actions


@dataclasses.dataclass(eq=False)
class _Tab:
    page: Any
    position: Position | None = None
    state: Any = None


class Browser:
    """Starts `program` when first asked for a page. It ends with the run, or with this process."""

    def __init__(self, program: str):
        self._program, self._context = program, None
        self._open = contextlib.AsyncExitStack()
        self._starting, self._places = asyncio.Lock(), asyncio.Semaphore(_AT_ONCE)
        # Those that no episode is using, beginning with the one that has been idle longest.
        self._idle: list[_Tab] = []

    async def show(self, position: Position, picture: bool = False) -> dict[str, Any]:
        """Returns the task, the elements and the reward at a position, and perhaps a PNG."""
        with queueing():
            await self._places.acquire()
        try:
            with queueing():
                tab = await self._take(position)
            try:
                await _go_to(tab, position)
                png = await tab.page.screenshot(clip=_TASK_AREA) if picture else None
            except BaseException:
                background.submit(tab.page.close())
                raise
            self._idle.append(tab)
            return tab.state | {"png": png}
        finally:
            self._places.release()

    async def start(self) -> Any:
        """Returns the context of the tabs. A browser that has died is started again."""
        async with self._starting:
            if not (self._context and self._context.browser.is_connected()):
                await self._stop()
                self._context = await self._launch()
            return self._context

    def close(self) -> None:
        with contextlib.suppress(Exception):
            background.submit(self._stop()).result(_CLOSING_SECONDS)

    async def _take(self, position: Position) -> _Tab:
        context = await self.start()
        begun = [t for t in self._idle if t.position and t.position.leads_to(position)]
        ended = [tab for tab in self._idle if tab.state["done"]]
        if not (begun or ended or len(self._idle) >= _TABS):
            return _Tab(await context.new_page())
        begun.sort(key=lambda tab: -len(tab.position.actions))  # type: ignore[union-attr]
        self._idle.remove(tab := (begun or ended or self._idle)[0])
        return tab

    async def _launch(self) -> Any:
        from playwright.async_api import Error, async_playwright

        services.close_with_run(self.close)
        playwright = await self._open.enter_async_context(async_playwright())
        try:
            browser = await playwright.chromium.launch(
                executable_path=self._program,
                args=_FLAGS,
                # As root, Chromium does not start with its sandbox.
                chromium_sandbox=os.geteuid() != 0,
                # Ctrl-C reaches the run first, which still has to finish its step.
                handle_sigint=False,
                handle_sigterm=False,
            )
        except Error as error:
            raise JaxrlError(
                f"{self._program} did not start: {str(error)[:400]}. Name a Chromium or a Chrome "
                "in environment.browser."
            ) from error
        self._open.push_async_callback(browser.close)
        # The pages are files, and may reach nothing else.
        context = await browser.new_context(offline=True, locale="en-US", timezone_id="UTC")
        await context.add_init_script(path=Path(__file__).with_name("page.js"))
        return context

    async def _stop(self) -> None:
        self._context, self._idle = None, []
        await self._open.aclose()


async def _go_to(tab: _Tab, position: Position) -> None:
    page, taken = tab.page, tab.position
    if not (taken and taken.leads_to(position)):
        taken = position._replace(actions=())
        await page.goto(position.url)
        tab.state = await _run(page, "jaxrl.begin(given)", position.seed)
    for kind, ref, text in position.actions[len(taken.actions) :]:
        if kind == "press":
            await page.keyboard.press(text)
        elif kind == "type" and await page.evaluate("given => jaxrl.prepare(given)", [ref, text]):
            await (page.keyboard.type(text) if text else page.keyboard.press("Delete"))
        tab.state = await _run(page, "core.elementClick(given)" if kind == "click" else "", ref)
    tab.position = position


async def _run(page: Any, statement: str, given: int) -> Any:
    """Runs a statement of ours, lets the page settle, and reads it."""
    script = f"{statement}; jaxrl.wait({_SETTLING_MILLISECONDS}); return jaxrl.read()"
    return await page.evaluate(f"given => {{ {script} }}", given)


shared_browser = functools.cache(Browser)
