"""Finding and parsing the Python in a completion, on any thread."""

import ast
import re
import threading
from typing import Any

UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
_FENCED = re.compile(r"```(?:python3?|py)?[ \t]*\r?\n(.*?)```", re.DOTALL)
# In some releases of Python 3.11, two threads that parse at once get a SystemError.
_PARSING = threading.Lock()


def code_of(completion: str) -> str:
    """Its last fenced block, or else all of it."""
    return (_FENCED.findall(completion) or [completion])[-1]


def tree_of(code: str, mode: str = "exec") -> Any:
    with _PARSING:
        return ast.parse(code, mode=mode)


def parses(code: str) -> bool:
    try:
        return bool(tree_of(code).body)
    except UNPARSABLE:
        return False
