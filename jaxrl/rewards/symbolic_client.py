"""Asks a helper process whether two formulas are equal.

math-verify limits its time with a signal, which works only on the main thread and cannot stop a
huge power being computed. A process can be stopped whatever it is doing.
"""

import atexit
import json
import subprocess
import sys
import threading
from pathlib import Path

from jaxrl.errors import JaxrlError

_lock = threading.Lock()
_helper: "subprocess.Popen[str] | None" = None


def equal(given: str, reference: str) -> bool:
    global _helper
    with _lock:
        if _helper is None or _helper.poll() is not None:
            _stop()
            _helper = subprocess.Popen(
                # -P keeps this folder off its path, where our modules would shadow others.
                [sys.executable, "-P", str(Path(__file__).with_name("symbolic_server.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,  # Ctrl-C is for the run, which finishes its step first.
            )
        assert _helper.stdin and _helper.stdout
        reply = ""
        try:
            print(json.dumps([given, reference]), file=_helper.stdin, flush=True)
            reply = _helper.stdout.readline()
        finally:
            # After an interruption, the unread reply would be taken for the next question's.
            if not reply:
                _stop()
        if not reply:
            raise JaxrlError("The maths checker stopped. Check that math-verify is installed.")
        return json.loads(reply)


@atexit.register
def _stop() -> None:
    global _helper
    if _helper is not None:
        _helper.kill()
        _helper.communicate()
        _helper = None
