"""Runs a process until it ends or its time is up."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

ROOT = Path(__file__).absolute().parents[2]


def run_python(
    words: Sequence[str], environment: Mapping[str, str], seconds: float, log: Path
) -> int | None:
    """Returns the exit status, or None if it was killed for time. It prints here and to `log`."""
    variables = os.environ | {"PYTHONUNBUFFERED": "1", "HF_HUB_OFFLINE": "1", **environment}
    if "XLA_FLAGS" in environment:
        variables["XLA_FLAGS"] += " " + os.environ.get("XLA_FLAGS", "")
    child = subprocess.Popen(
        [sys.executable, *words],
        cwd=ROOT,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        process_group=0,
    )
    copier = threading.Thread(target=_copy, args=(child.stdout, log))
    copier.start()
    try:
        return child.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        # Its whole group, or a process that it started could keep the card.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
        copier.join()


def _copy(output: IO[str], log: Path) -> None:
    with output, log.open("a", buffering=1) as file:
        for line in output:
            file.write(line)
            print(line, end="", flush=True)
