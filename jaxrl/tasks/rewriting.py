"""Theorems of the built-in formal system, in which rules rewrite strings of a, b and c."""

import functools
import random

from jaxrl.problem import Problem, Task
from jaxrl.tasks.generated import generated
from jaxrl.trees.checkers import RULES, rewrite


@functools.lru_cache(maxsize=2**14)
def derivations(start: str) -> dict[str, tuple[tuple[str, str], ...]]:
    """For each string that can be reached, the rules of a shortest proof and what each leaves."""
    found: dict[str, tuple[tuple[str, str], ...]] = {start: ()}
    for string in (waiting := [start]):
        for rule in RULES:
            if (after := rewrite(string, rule)) and after not in found:
                found[after] = (*found[string], (rule, after))
                waiting.append(after)
    return found


def rewrite_prover(
    *,
    longest: int = 5,
    thinking: bool = False,
    questions: bool = False,
    train: int = 3000,
    heldout: int = 500,
    seed: int = 0,
) -> Task:
    """Prove "baab>bc=" in up to `longest` steps, each a rule's number on a line of its own.

    With `thinking`, half of the solutions first name the string halfway. With `questions`, those
    held out ask which letter a string comes to, as in "abba?", and the theorems claim there is one.
    """

    def make(rng: random.Random, kind: str) -> Problem | None:
        start = "".join(rng.choices("abc", k=rng.randint(2, 8)))
        ways = [
            (end, way)
            for end, way in derivations(start).items()
            if 0 < len(way) <= longest and (len(end) == 1 or not questions)
        ]
        if not ways:
            return None
        end, way = rng.choice(ways)
        if kind == "questions":
            return Problem(f"{start}?", end, kind, end)
        thought = f"<think>{way[len(way) // 2][1]}</think>" * (thinking and rng.random() < 0.5)
        solution = thought + "".join(f"{rule}\n" for rule, _ in way)
        return Problem(f"{start}>{'?' if questions else end}=", end, f"steps_{len(way)}", solution)

    if not questions:
        return generated(make, ["theorems"], train, heldout, seed)
    asked = generated(make, ["questions"], heldout, heldout, seed)
    held = {str(problem.prompt)[:-1] for problem in asked.heldout}
    theorems = generated(make, ["theorems"], train, 0, seed).train
    return Task(
        [*asked.train, *(p for p in theorems if str(p.prompt)[:-3] not in held)], asked.heldout
    )
