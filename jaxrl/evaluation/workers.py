"""Where a comparison's runs happen: in this process, or in workers that live from run to run.

A worker is a new interpreter. It never imports the user's script, so that needs no guard.
"""

import contextlib
import dataclasses
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import jax

from jaxrl.errors import JaxrlError
from jaxrl.runtime import stopping

# Of the 65,530 that Linux gives a process. Each compiled program holds some.
_MOST_MEMORY_MAPS = 35_000
_POLL_SECONDS = 1.0
# The first message comes once the worker is pinned. `jaxrl.api` registers the recipes' pieces.
_BOOT = """
import sys
from multiprocessing.connection import Connection
parent = Connection(int(sys.argv[1]))
sys.path[:] = parent.recv()
import jaxrl.api
from jaxrl.evaluation.workers import serve
serve(parent)
"""


class WorkerDied(JaxrlError):
    """A worker's process ended before it answered."""


@dataclasses.dataclass(frozen=True)
class Place:
    """A worker's part of the machine: its cores, and the variables that give it its devices."""

    cores: Sequence[int] = ()
    environment: dict[str, str] = dataclasses.field(default_factory=dict)


class ThisProcess:
    """Stands in for a worker. It does the work when it is asked for the result."""

    def submit(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def result(self) -> Any:
        return _call(*self._call)


class Worker:
    """A process that calls one function at a time. It starts, or starts again, when needed."""

    def __init__(self, place: Place):
        self._place = place
        self._process: subprocess.Popen[bytes] | None = None

    def submit(self, function: Callable[..., Any], *arguments: Any) -> None:
        with contextlib.suppress(ConnectionError):  # `result` reports a death.
            if not self.alive:
                self._start()
            self.connection.send((function, arguments))

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def result(self) -> Any:
        """Waits for what the function returns, and raises its JaxrlError."""
        assert self._process
        with contextlib.suppress(EOFError, ConnectionError):
            while self.alive and not self.connection.poll(_POLL_SECONDS):
                pass
            if self.connection.poll():
                if isinstance(answer := self.connection.recv(), JaxrlError):
                    raise answer
                return answer
        status = self._process.wait()
        how = f"by signal {-status}" if status < 0 else f"with status {status}"
        raise WorkerDied(f"Its worker ended {how}. If memory ran out, lower --jobs.")

    def stop(self, interrupt: bool) -> None:
        """Has it end, which it does at once if idle. Interrupted, a run first saves its step."""
        if self._process:
            self.connection.close()
            if interrupt:
                self._process.terminate()

    def join(self, kill: bool = False) -> None:
        if self._process:
            if kill:
                self._process.kill()
            self._process.wait()

    def _start(self) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        with theirs:
            # In a session of its own, it hears Ctrl-C once, from us. A second would stop it saving.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOT, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                env=os.environ | self._place.environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        if self._place.cores and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(self._process.pid, self._place.cores)
        self.connection.send(sys.path)
        plain = str | int | float
        self.connection.send({k: x for k, x in jax.config.values.items() if isinstance(x, plain)})


Runner = ThisProcess | Worker


@contextlib.contextmanager
def open_runners(places: Sequence[Place]) -> Iterator[Sequence[Runner]]:
    """Gives a worker for each place or, with no places, this process. None outlives the block."""
    if not places:
        yield [ThisProcess()]
        return
    workers, interrupt = [Worker(place) for place in places], True
    try:
        with _raising_on_sigterm():
            yield workers
        interrupt = False
    finally:
        try:
            for worker in workers:
                worker.stop(interrupt)
            for worker in workers:
                worker.join()
        finally:  # After a second Ctrl-C.
            for worker in workers:
                worker.join(kill=True)


def ready(busy: Sequence[Runner]) -> list[Runner]:
    """Returns those whose `result` is due, after waiting a second at most for one."""
    workers = [runner for runner in busy if isinstance(runner, Worker)]
    if not workers:
        return list(busy)
    answered = wait([worker.connection for worker in workers], _POLL_SECONDS)
    return [worker for worker in workers if worker.connection in answered or not worker.alive]


def serve(parent: Connection) -> None:
    """A worker's life: it takes the parent's JAX settings, and then answers until it is closed."""
    os.set_inheritable(parent.fileno(), False)
    threading.Thread(target=_follow, args=[os.getppid()], daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        ours = jax.config.values
        for name, value in parent.recv().items():
            if ours.get(name, value) != value:
                jax.config.update(name, value)
        gc.freeze()  # The collector need not walk the modules' objects again and again.
        while True:
            function, arguments = parent.recv()
            try:
                answer = _call(function, arguments)
            except JaxrlError as error:
                answer = JaxrlError(str(error))
            parent.send(answer)


def _call(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > _MOST_MEMORY_MAPS:
        jax.clear_caches()
        gc.collect()
    return function(*arguments)


def _follow(parent: int) -> None:
    """Stops this worker if its parent is killed, so that its run is not left locked."""
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    if not stopping.received():
        os.kill(os.getpid(), signal.SIGTERM)


@contextlib.contextmanager
def _raising_on_sigterm() -> Iterator[None]:
    """Has SIGTERM unwind as Ctrl-C does, so that we wait for the workers to save."""

    def stop(number: int, _: Any) -> None:
        raise stopping.exit_for(number)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, stop) or signal.SIG_DFL
            stack.callback(signal.signal, signal.SIGTERM, previous)
        yield
