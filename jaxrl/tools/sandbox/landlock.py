"""Limits which files a process can open."""

import os
import struct
import sys
from collections.abc import Iterable

from .kernel import call

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_DIR, _REMOVE_FILE = (1 << n for n in range(1, 6))
_MAKE_DIR, _MAKE_FILE, _REFER, _TRUNCATE = 1 << 7, 1 << 8, 1 << 13, 1 << 14
_READ = _READ_FILE | _READ_DIR
_WRITE = _WRITE_FILE | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_FILE | _REFER | _TRUNCATE
# How many rights over files each version knows. Seccomp covers what the older ones lack.
_RIGHTS_KNOWN = {1: 13, 2: 14, 3: 15, 4: 15}

# What extension modules load or read as they run.
_SYSTEM = (
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    os.path.join(sys.base_prefix, "lib"),
    "/etc/ld.so.cache",
    "/usr/share/zoneinfo",
)


def version() -> int:
    """Returns the kernel's Landlock ABI version, or 0 if it has none."""
    try:
        return call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


class Rules:
    """Lets a process read `libraries` and the system's, and write to one folder."""

    def __init__(self, abi: int, libraries: Iterable[str]) -> None:
        self._known = (1 << _RIGHTS_KNOWN.get(abi, 16)) - 1
        tcp = 0b11 if abi >= 4 else 0
        signals_and_abstract_sockets = 0b11 if abi >= 6 else 0
        self._handled = struct.pack("QQQ", self._known, tcp, signals_and_abstract_sockets)
        self._rules = [self._rule(os.devnull, _READ_FILE | _WRITE_FILE)]
        for path in sorted({os.path.realpath(path) for path in (*libraries, *_SYSTEM)}):
            if os.path.exists(path):
                self._rules.append(self._rule(path, _READ if os.path.isdir(path) else _READ_FILE))

    def _rule(self, path: str, rights: int) -> bytes:
        return struct.pack("=Qi", rights & self._known, os.open(path, os.O_PATH))

    def enforce(self, scratch: str) -> None:
        """Confines this process. The caller closes the descriptors that this leaves open."""
        ruleset = call("syscall", _CREATE_RULESET, self._handled, len(self._handled), 0)
        for rule in (*self._rules, self._rule(scratch, _READ | _WRITE)):
            call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
        call("syscall", _RESTRICT_SELF, ruleset, 0)
