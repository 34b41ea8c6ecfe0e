"""The life of one program, in a process forked for it."""

import atexit
import builtins
import contextlib
import gc
import importlib
import os
import random
import resource
import signal
import site
import sys
import traceback
import types
from typing import Any, NoReturn

from . import kernel, landlock, seccomp
from .protocol import CONFINED, MAX_OPEN_FILES, MAX_SCRATCH_MB

_REPORT = 3


class Launcher:
    """Does once, in the worker, everything that its programs can share."""

    def __init__(self, abi: int, preload: list[str], scratch: str) -> None:
        self._scratch = scratch
        self._worker = os.getpid()
        self._libraries = [path for path in sys.path if os.path.exists(path)]
        self._rules = landlock.Rules(abi, self._libraries) if abi else None
        self._filter = seccomp.build(os.uname().machine) if abi else b""
        os.environ.update(HOME=scratch, TMPDIR=scratch)
        sys.argv = ["<program>"]
        site.setquit()
        _fix_randomness()
        for name in preload:
            with contextlib.suppress(ImportError):  # A program that needs it gets the error.
                importlib.import_module(name)
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed(0)
        # First uses are slow: they would be half the cost of every short program.
        compile("", "<program>", "exec")
        if abi:
            kernel.look_up("capset", "prctl", "syscall")
        self._own_bytes = _address_space()
        gc.collect()
        gc.freeze()  # Or each program's collector would copy the worker's pages.

    def launch(self, pipes: list[int], memory_mb: int, size: int) -> NoReturn:
        source, stdout, stderr, report = pipes
        exit_code = 1
        try:
            try:
                with open(source, "rb") as file:
                    code = file.read(size).decode(errors="surrogatepass")
                self._confine(memory_mb)
                os.dup2(stdout, 1)
                os.dup2(stderr, 2)
                report = os.dup2(report, _REPORT)
                os.closerange(_REPORT + 1, max(pipes) + 1024)
                _lower(resource.RLIMIT_NOFILE, MAX_OPEN_FILES)
                if self._rules:
                    seccomp.enforce(self._filter)
            except Exception as error:
                os.write(report, _last_line(error))
            else:
                os.write(_REPORT, CONFINED)
                exit_code = _execute(code)
        finally:
            os._exit(exit_code)

    def _confine(self, memory_mb: int) -> None:
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        os.setsid()
        os.chdir(self._scratch)
        random.seed(0)  # Forking reseeds it.
        _lower(resource.RLIMIT_CORE, 0)
        _lower(resource.RLIMIT_FSIZE, MAX_SCRATCH_MB << 20)
        if self._rules:
            kernel.drop_privileges()
            self._rules.enforce(self._scratch)
            for path in self._libraries:
                os.stat(path)  # If only root's powers could reach it, the fault is not the code's.
        if sys.platform == "linux":
            kernel.die_with(self._worker)
            _lower(resource.RLIMIT_AS, self._own_bytes + (memory_mb << 20))


def _lower(limit: int, value: int) -> None:
    if (ceiling := resource.getrlimit(limit)[1]) != resource.RLIM_INFINITY:
        value = min(value, ceiling)
    resource.setrlimit(limit, (value, value))


def _address_space() -> int:
    with contextlib.suppress(OSError), open("/proc/self/statm") as file:
        return int(file.read().split()[0]) * resource.getpagesize()
    return 0


def _fix_randomness() -> None:
    """Makes generators that are given no seed, numpy's and sympy's too, draw on a fixed stream."""
    stream = random.Random("entropy")
    seed = random.Random.seed

    def seed_from_stream(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed(self, stream.getrandbits(128) if a is None else a, version)

    random.Random.seed = seed_from_stream  # type: ignore[method-assign]
    shared = vars(random)["_inst"]
    vars(random).update(seed=shared.seed, _urandom=stream.randbytes)
    vars(os).update(urandom=stream.randbytes)
    random.seed(0)


def _execute(code: str) -> int:
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    failure: BaseException | None = None
    try:
        exec(compile(code, "<program>", "exec", dont_inherit=True), vars(main))
    except SystemExit as error:
        failure = None if error.code in (None, 0) else error
    except BaseException as error:
        failure = error.with_traceback(None)
    if isinstance(failure, MemoryError):
        vars(main).clear()  # Reporting it needs some room.
    # The parts of an interpreter's exit that can print; the rest is slow.
    if failure is None and (threading := sys.modules.get("threading")):
        threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.__stdout__, sys.stderr):
        with contextlib.suppress(Exception):
            if stream:
                stream.flush()
    if failure is None:
        return 0
    os.write(_REPORT, _last_line(failure))
    return 1


def _last_line(error: BaseException) -> bytes:
    text = "".join(traceback.format_exception_only(error))
    return text.rstrip().rpartition("\n")[2].encode(errors="replace")
