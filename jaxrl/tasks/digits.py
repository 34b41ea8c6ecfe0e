"""Tasks on digits, with one source for each size."""

import random
from collections.abc import Callable

from jaxrl.errors import JaxrlError
from jaxrl.problem import Problem, Task


def reverse_digits(
    *, shortest: int = 3, longest: int = 12, train: int = 2000, heldout: int = 100, seed: int = 0
) -> Task:
    """Write a string of digits backwards. `train` and `heldout` count problems per length."""

    def problem(length: int, number: int) -> Problem:
        digits = f"{number:0{length}}"
        return Problem(f"{digits}=", digits[::-1], f"length_{length:02}")

    counts = {length: 10**length for length in range(shortest, longest + 1)}
    return _enumerated(problem, counts, train, heldout, seed)


def add_numbers(
    *, shortest: int = 2, longest: int = 3, train: int = 2000, heldout: int = 250, seed: int = 0
) -> Task:
    """Add two numbers of equal length. `train` and `heldout` count problems per length."""

    def problem(length: int, number: int) -> Problem:
        smallest = 10 ** (length - 1)
        left, right = (smallest + part for part in divmod(number, 9 * smallest))
        return Problem(f"{left}+{right}=", str(left + right), f"digits_{length}")

    counts = {length: 81 * 100 ** (length - 1) for length in range(shortest, longest + 1)}
    return _enumerated(problem, counts, train, heldout, seed)


def _enumerated(
    problem: Callable[[int, int], Problem],
    counts: dict[int, int],
    train: int,
    heldout: int,
    seed: int,
) -> Task:
    """Draws distinct problems of each size, so that none is on both sides."""
    if not counts or min(counts) < 1:
        raise JaxrlError("task.shortest must be from 1 to task.longest.")
    rng = random.Random(seed)
    trained: list[Problem] = []
    held: list[Problem] = []
    for size, count in counts.items():
        numbers: dict[int, None] = {}
        while len(numbers) < min(train + heldout, count):
            numbers[rng.randrange(count)] = None
        problems = [problem(size, number) for number in numbers]
        cut = min(heldout, count // 2)
        held += problems[:cut]
        trained += problems[cut:]
    return Task(trained, held)
