"""Multiplication that is hard for a small model alone, for learning to use the interpreter."""

import dataclasses
import itertools
import math
import random
import re
from collections.abc import Sequence

from jaxrl.demos.base import PIECES
from jaxrl.demos.tasks.digits import draw_numbered
from jaxrl.errors import JaxrlError
from jaxrl.problem import Problem, Task


@PIECES.add("task")
def products(
    *,
    shortest: int = 3,
    longest: int = 4,
    train: int = 5000,
    heldout: int = 250,
    traces: int = 6000,
    tool_share: float = 0.35,
    seed: int = 0,
) -> Task:
    """Multiply two numbers of equal length, with some solutions that run code.

    `train` and `heldout` count problems for each length. `traces` of the problems have a right
    solution, of which `tool_share` use code to get it.
    """

    def factors(length: int) -> range:
        """Returns factors whose products all have 2 * length digits, which is easy to copy."""
        return range(math.isqrt(10 ** (2 * length - 1)) + 1, 10**length)

    def problem(length: int, number: int) -> Problem:
        left, right = (factors(length)[part] for part in divmod(number, len(factors(length))))
        return Problem(f"{left}*{right}=", str(left * right), f"digits_{length}")

    counts = {length: len(factors(length)) ** 2 for length in range(max(shortest, 1), longest + 1)}
    task, rng = draw_numbered(problem, counts, train, heldout, seed), random.Random(seed)
    problems = list(task.train)
    for index in rng.sample(range(len(problems)), min(traces, len(problems))):
        asked = problems[index]
        code = f"<code>\n```python\nprint({str(asked.prompt).rstrip('=')})\n```\n</code>"
        answer = f"<answer>\\boxed{{{asked.answer}}}</answer>"
        solution = code + answer if rng.random() < tool_share else answer
        problems[index] = dataclasses.replace(asked, solution=solution)
    return Task(problems, task.heldout)


@PIECES.add("task")
def mixed_products(
    *,
    sizes: Sequence[str] = ("1x1", "2x1", "3x1", "2x2"),
    train: int = 500,
    heldout: int = 16,
    tool_share: float = 0.25,
    seed: int = 0,
) -> Task:
    """Multiply numbers of several sizes, of which a pretrained model can do some without code.

    A size such as "3x1" gives the digits of each factor, and is a source. `train` and `heldout`
    count problems for each size, and a size with too few repeats those that it trains on. About
    `tool_share` of the solutions use code, whatever their size.
    """
    if not sizes or not all(re.fullmatch(r"[1-9]x[1-9]", str(size)) for size in sizes):
        raise JaxrlError(f'task.sizes must be a list such as ["2x1", "3x3"], not {sizes!r}.')
    rng = random.Random(seed)
    trained: list[Problem] = []
    held: list[Problem] = []
    digits = ((int(size[0]), int(size[2])) for size in sizes)
    for longer, shorter in dict.fromkeys((max(pair), min(pair)) for pair in digits):
        pairs, source = _draw_factors(longer, shorter, train + heldout, rng), f"{longer}x{shorter}"
        cut = min(heldout, len(pairs) // 2)
        held += [_product(pair, source, code=False) for pair in pairs[:cut]]
        for pair in itertools.islice(itertools.cycle(pairs[cut:]), train):
            trained.append(_product(pair, source, code=rng.random() < tool_share))
    return Task(trained, held)


def _draw_factors(
    longer: int, shorter: int, count: int, rng: random.Random
) -> list[tuple[int, int]]:
    """Draws distinct pairs, larger factor first, so that none is another in reverse."""
    lefts, rights = (range(max(10 ** (n - 1), 2), 10**n) for n in (longer, shorter))
    most = math.comb(len(lefts) + 1, 2) if longer == shorter else len(lefts) * len(rights)
    pairs: dict[tuple[int, int], None] = {}
    while len(pairs) < min(count, most):
        left, right = rng.choice(lefts), rng.choice(rights)
        pairs[max(left, right), min(left, right)] = None
    return list(pairs)


def _product(factors: tuple[int, int], source: str, *, code: bool) -> Problem:
    expression, answer = " * ".join(map(str, factors)), math.prod(factors)
    # SmolLM2 multiplies far better straight after "=" than inside a box, so text does that first.
    working = f" <code>print({expression})</code>" if code else f" {answer}. "
    return Problem(f"So {expression} =", str(answer), source, f"{working}\\boxed{{{answer}}}")
