"""One run of the user's function, on a thread or on the shared event loop."""

import concurrent.futures
import copy
import dataclasses
import inspect
import numbers
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxrl.errors import JaxrlError, excerpt
from jaxrl.problem import Problem
from jaxrl.tools import background
from jaxrl.tools.functions import FLOOD

Agent = Callable[[Problem, str, str], Any]


class Ending(NamedTuple):
    """What an agent returned, or else what went wrong."""

    result: float | str | None = None
    fault: str = ""
    raised: bool = False


def check_agent(agent: Callable[..., Any]) -> Agent:
    try:
        inspect.signature(agent).bind(None, "", "")
    except TypeError as error:
        raise JaxrlError(
            f"rollout.agent is called with (problem, base_url, api_key), and this one refuses "
            f"that: {error}. Give it those three parameters."
        ) from error
    return agent


class AgentProcess:
    """Starts an agent, and calls `done` with its `Ending`."""

    def __init__(
        self, agent: Agent, problem: Problem, url: str, key: str, done: Callable[[Ending], None]
    ):
        self._awaited: concurrent.futures.Future[Any] | None = None
        self._cancelled = False
        # Agents append to the messages that they are given, and a group shares its problem.
        own: Any = {n: copy.deepcopy(getattr(problem, n)) for n in ("prompt", "answer", "columns")}
        arguments = dataclasses.replace(problem, **own), url, key

        def run() -> None:
            try:
                result = agent(*arguments)
                if inspect.isawaitable(result):
                    self._awaited = background.submit(result)
                    if self._cancelled:
                        self._awaited.cancel()
                    result = self._awaited.result()
                done(_ending(result))
            except BaseException as error:
                said = str(error).replace(key, "[key]")[:400]
                done(Ending(fault=f"the agent raised {type(error).__name__}: {said}", raised=True))

        threading.Thread(target=run, name="jaxrl-agent", daemon=True).start()

    def cancel(self) -> None:
        """Cancels an async agent. A thread cannot be stopped, so a sync one is left behind."""
        self._cancelled = True
        if self._awaited:
            self._awaited.cancel()


def _ending(result: Any) -> Ending:
    result = result.item() if getattr(result, "shape", None) == () else result
    if isinstance(result, str) and len(result) <= FLOOD:
        return Ending(result.encode(errors="replace").decode())
    if isinstance(result, numbers.Real) and abs(float(result)) < 1e30:
        return Ending(float(result))
    return Ending(
        fault=f"the agent returned {excerpt(result)}, and not a finite reward or a text to score"
    )
