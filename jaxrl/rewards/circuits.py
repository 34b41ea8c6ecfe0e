"""Equivalence on every input, for Boolean expressions: a stand-in for a Verilog simulator."""

import ast
import operator
from typing import Any

from jaxrl.errors import JaxrlError, excerpt
from jaxrl.rewards.text import given_answer

_GATES = {ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor}
_LONGEST = 400
_INPUTS = "abcdefghij"
# Bit n of a wire is its value on input n, so that one operation tries them all.
_CASES = 2 ** len(_INPUTS)
_WIRES = {name: sum((n >> bit & 1) << n for n in range(_CASES)) for bit, name in enumerate(_INPUTS)}


def _outputs(node: ast.expr) -> int:
    match node:
        case ast.Name(name):
            return _WIRES[name]
        case ast.UnaryOp(ast.Invert(), operand):
            return ~_outputs(operand)
        case ast.BinOp(left, gate, right):
            return _GATES[type(gate)](_outputs(left), _outputs(right))
    raise KeyError(node)


def truth_table(expression: str) -> int | None:
    """None unless it is made of the letters a to j, &, |, ^, ~ and brackets. It is never run."""
    if len(expression) > _LONGEST or not set(expression) <= set(_INPUTS + "&|^~() "):
        return None
    try:
        return _outputs(ast.parse(expression, mode="eval").body) % 2**_CASES
    except (SyntaxError, KeyError, RecursionError, MemoryError):
        return None


def equivalent(completion: str, answer: Any) -> bool:
    if (expected := truth_table(str(answer).strip())) is None:
        raise JaxrlError(f"the answer {excerpt(answer)} is not an expression such as a&~(b|c)")
    return truth_table(given_answer(completion)) == expected
