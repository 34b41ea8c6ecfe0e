"""Ends the servers and browsers that a run started, when that run ends."""

import atexit
import contextlib
import threading
from collections.abc import Callable, Iterator

_LOCK = threading.Lock()
_RUNS: list[object] = []
_CLOSERS: dict[Callable[[], None], None] = {}


def close_with_run(close: Callable[[], None]) -> None:
    """Has `close` called once no run is under way. Outside a run, that is at the latest on exit."""
    with _LOCK:
        _CLOSERS[close] = None


@contextlib.contextmanager
def running() -> Iterator[None]:
    """Marks a run or an evaluation. One that runs within another leaves the closing to that."""
    with _LOCK:
        _RUNS.append(run := object())
    try:
        yield
    finally:
        with _LOCK:
            _RUNS.remove(run)
            last = not _RUNS
        if last:
            _close_all()


@atexit.register
def _close_all() -> None:
    with _LOCK:
        closers = list(_CLOSERS)
        _CLOSERS.clear()
    for close in closers:
        close()
