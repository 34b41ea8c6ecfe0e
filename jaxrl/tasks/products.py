"""Multiplication that a small model cannot do in its head, for learning to use the interpreter."""

import dataclasses
import random

from jaxrl.problem import Problem, Task
from jaxrl.tasks.digits import enumerated


def products(
    *,
    shortest: int = 3,
    longest: int = 4,
    train: int = 5000,
    heldout: int = 250,
    traces: int = 3000,
    tool_share: float = 0.3,
    seed: int = 0,
) -> Task:
    """Multiply two numbers of equal length. `train` and `heldout` count problems per length.

    `traces` of the problems have a right solution, of which `tool_share` use code to get it.
    """

    def problem(length: int, number: int) -> Problem:
        smallest = 10 ** (length - 1)
        left, right = (smallest + part for part in divmod(number, 9 * smallest))
        return Problem(f"{left}*{right}=", str(left * right), f"digits_{length}")

    counts = {length: 81 * 100 ** (length - 1) for length in range(shortest, longest + 1)}
    task, rng = enumerated(problem, counts, train, heldout, seed), random.Random(seed)
    problems = list(task.train)
    for index in rng.sample(range(len(problems)), min(traces, len(problems))):
        asked = problems[index]
        code = f"<code>\n```python\nprint({str(asked.prompt).rstrip('=')})\n```\n</code>"
        answer = f"<answer>\\boxed{{{asked.answer}}}</answer>"
        solution = code + answer if rng.random() < tool_share else answer
        problems[index] = dataclasses.replace(asked, solution=solution)
    return Task(problems, task.heldout)
