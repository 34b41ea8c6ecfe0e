"""The Linux calls that the standard library lacks."""

import contextlib
import ctypes
import os
import signal
import struct

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 1, 4, 38
_CAPABILITY_VERSION_3 = 0x20080522
_ADDR_NO_RANDOMIZE = 0x40000
_libc = ctypes.CDLL(None, use_errno=True) if os.name == "posix" else None


def look_up(*names: str) -> None:
    """Finds functions of the C library now, which ctypes then remembers."""
    for name in names:
        getattr(_libc, name)


def call(name: str, *arguments: int | bytes | None) -> int:
    """Calls a function of the C library, and raises OSError if it fails."""
    # Variadic functions read whole words, and ctypes would pass a bare int as half of one.
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result = getattr(_libc, name)(*words)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


def drop_privileges() -> None:
    """Gives up root's powers for good, and core dumps, which a system service would store."""
    call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)


def die_with(parent: int) -> None:
    call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)


def fix_addresses() -> bool:
    """Turns address randomization off from the next exec. Returns whether that is a change."""
    with contextlib.suppress(OSError):  # Containers often forbid it.
        before = call("personality", 0xFFFFFFFF)
        call("personality", before | _ADDR_NO_RANDOMIZE)
        return call("personality", 0xFFFFFFFF) != before
    return False
