"""Refuses every system call that computing does not need."""

import ctypes
import errno
import os
import struct

from .kernel import call
from .syscalls import FREE, GUARDED

# Each machine's audit code, in the order of the columns in `syscalls`.
MACHINES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

_PR_SET_SECCOMP, _MODE_FILTER = 22, 2
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _MACHINE, _ARGUMENTS = 0, 4, 16
_KILL, _FAIL, _ALLOW = 0x80000000, 0x50000, 0x7FFF0000
_FIRST_RECENT_CALL = 424
_OWN_PID = 0x7EADBEEF  # Replaced as the filter is installed.
_PTHREAD_FLAGS, _CLONE_DETACHED = 0x3D0F00, 0x400000
_SHARED_ANONYMOUS = 0x21
_STREAM, _SOCKET_TYPE = 1, 0xF
_DUPLICATE_AND_FLAGS = (0, 1, 2, 3, 4, 1030)  # F_DUPFD, F_[GS]ETFD, F_[GS]ETFL, F_DUPFD_CLOEXEC
_BLOCKING_AND_INHERITING = (0x5421, 0x5450, 0x5451)  # FIONBIO, FIONCLEX, FIOCLEX


def available() -> bool:
    try:
        call("prctl", _PR_SET_SECCOMP, _MODE_FILTER, None, 0, 0)
    except OSError as error:
        return error.errno == errno.EFAULT  # It got as far as looking for the filter.
    return False


def _step(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", operation, skip_if_true, skip_if_false, value & 0xFFFFFFFF)


def _only(argument: int, *values: int, mask: int = -1, error: int = errno.EPERM) -> list[bytes]:
    """Returns steps that allow a call if the masked low half of an argument is among `values`."""
    return [
        _step(_LOAD, _ARGUMENTS + 8 * argument),
        _step(_AND, mask),
        *(_step(_IF_EQUAL, value, len(values) - n) for n, value in enumerate(values)),
        _step(_RETURN, _FAIL | error),
        _step(_RETURN, _ALLOW),
    ]


def _guards() -> dict[str, list[bytes]]:
    # Before version 3, Landlock misses O_TRUNC on a file that is not opened for writing.
    writing = (os.O_WRONLY, os.O_RDWR)
    modes = (os.O_RDONLY, *writing, *(mode | os.O_TRUNC for mode in writing))
    return {
        "open": _only(1, *modes, mask=os.O_ACCMODE | os.O_TRUNC),
        "openat": _only(2, *modes, mask=os.O_ACCMODE | os.O_TRUNC),
        # Shared anonymous pages outlive their mapping, and so would escape the memory limit.
        "mmap": _only(3, 0x00, 0x01, 0x20, mask=_SHARED_ANONYMOUS),
        # Threads but no processes: RLIMIT_NPROC counts all of a user's, and exempts root.
        "clone": _only(0, _PTHREAD_FLAGS, mask=~_CLONE_DETACHED),
        "kill": _only(0, _OWN_PID),
        "tgkill": _only(0, _OWN_PID),
        "prlimit64": _only(0, 0),
        # Other commands lock files, signal processes and set the flags of files.
        "fcntl": _only(1, *_DUPLICATE_AND_FLAGS),
        "ioctl": _only(1, *_BLOCKING_AND_INHERITING, error=errno.ENOTTY),
        # asyncio needs a pair. Unlike datagrams, a stream reaches only its other end.
        "socketpair": _only(1, _STREAM, mask=_SOCKET_TYPE),
    }


def build(machine: str) -> bytes:
    column = list(MACHINES).index(machine)
    allowed = {name: [_step(_RETURN, _ALLOW)] for name in FREE} | _guards()
    by_number = {numbers[column]: allowed[name] for name, numbers in (FREE | GUARDED).items()}
    spans: list[tuple[int, list[bytes]]] = []
    for number in range(max(_FIRST_RECENT_CALL, *filter(None, by_number)) + 2):
        # Told that a recent call such as clone3 does not exist, the C library uses an older one.
        error = errno.ENOSYS if number >= _FIRST_RECENT_CALL else errno.EPERM
        verdict = by_number.get(number, [_step(_RETURN, _FAIL | error)])
        if not spans or verdict != spans[-1][1]:
            spans.append((number, verdict))
    steps = [
        _step(_LOAD, _MACHINE),
        _step(_IF_EQUAL, MACHINES[machine], 1),
        _step(_RETURN, _KILL),
        _step(_LOAD, _NUMBER),
        *_search(spans),
    ]
    return b"".join(steps)


def _search(spans: list[tuple[int, list[bytes]]]) -> list[bytes]:
    """Bisects the numbers: the kernel tries each as it installs a filter, so a list is slow."""
    if len(spans) == 1:
        return spans[0][1]
    middle = len(spans) // 2
    below = _search(spans[:middle])
    return [_step(_IF_AT_LEAST, spans[middle][0], len(below)), *below, *_search(spans[middle:])]


def enforce(steps: bytes) -> None:
    steps = steps.replace(struct.pack("I", _OWN_PID), struct.pack("I", os.getpid()))
    address = ctypes.c_void_p.from_buffer_copy(ctypes.c_char_p(steps)).value
    call("prctl", _PR_SET_SECCOMP, _MODE_FILTER, struct.pack("HP", len(steps) // 8, address), 0, 0)
