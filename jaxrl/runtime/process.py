"""What this process runs on, what it has used, and how it is asked to stop."""

import contextlib
import functools
import os
import re
import resource
import signal
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def product_dtype(name: str, backend: str = "") -> str:
    """Resolves "auto": bfloat16, except on a CPU that would have to emulate it."""
    import jax

    if name != "auto":
        return name
    info = Path("/proc/cpuinfo")
    native = info.exists() and "avx512_bf16" in info.read_text()
    return "bfloat16" if native or (backend or jax.default_backend()) != "cpu" else "float32"


def keep_compilations() -> None:
    """Turns on JAX's persistent cache, unless the user has given it a folder or cannot write."""
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] or not settings["jax_enable_compilation_cache"]:
        return
    with contextlib.suppress(OSError, RuntimeError):
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxrl"
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
            compilation_cache.reset_cache()


def peak_rss_gib() -> float:
    # On Linux, `getrusage` starts from the peak of whatever launched this process.
    status = Path("/proc/self/status")
    if status.exists() and (found := re.search(rb"VmHWM:\s*(\d+) kB", status.read_bytes())):
        return int(found[1]) / 2**20
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30


@functools.cache
def _compilations() -> list[int]:
    import jax.monitoring

    count = [0]

    def listen(event: str, *_: Any, **__: Any) -> None:
        count[0] += event == "/jax/core/compile/backend_compile_duration"

    jax.monitoring.register_event_duration_secs_listener(listen)
    return count


class Meter:
    """Seconds, also by phase, and compilations since it was made; `flops` and `tokens` as told."""

    def __init__(self) -> None:
        self._started, self._compiled = time.perf_counter(), _compilations()[0]
        self._phases: dict[str, float] = {}
        self.flops, self.tokens = 0.0, 0

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._phases[name] = self._phases.get(name, 0.0) + time.perf_counter() - started

    def read(self) -> dict[str, float]:
        return {
            "seconds": time.perf_counter() - self._started,
            **{f"seconds/{name}": seconds for name, seconds in self._phases.items()},
            "compiles": _compilations()[0] - self._compiled,
        }


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Notes the first SIGTERM or Ctrl-C in the list that it yields. A second acts at once."""
    received: list[int] = []
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if on_main_thread else ()
    previous = {number: signal.getsignal(number) or signal.SIG_DFL for number in numbers}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def note(number: int, _: Any) -> None:
        received.append(number)
        restore()

    for number in numbers:
        signal.signal(number, note)
    try:
        yield received
    finally:
        restore()
