import itertools
import re

import pytest

import jaxrl
from jaxrl.config.problems import load_task
from jaxrl.config.schema import resolve
from jaxrl.demos.tasks.digits import reverse_digits, smallest_number
from jaxrl.demos.tasks.knights_knaves import knights_knaves, solutions
from jaxrl.demos.tasks.products import mixed_products, products
from jaxrl.errors import JaxrlError
from jaxrl.rewards import REWARDS


def holds(statement, knights):
    match statement:
        case ("knight" | "knave" as role, person):
            return knights[person] == (role == "knight")
        case ("not", inner):
            return not holds(inner, knights)
    left, right = (holds(part, knights) for part in statement[1:])
    return {
        "and": left and right,
        "or": left or right,
        "implies": left <= right,
        "iff": left == right,
    }[statement[0]]


def test_a_published_puzzle():
    statements = [
        ("and", ("knave", 2), ("knave", 1)),
        ("iff", ("knave", 0), ("knight", 2)),
        ("or", ("knight", 1), ("knave", 0)),
    ]
    assert solutions(statements) == [(False, True, True)]


def test_puzzles_are_distinct_and_have_the_one_stated_solution():
    task = knights_knaves(fewest=2, most=7, train=20, heldout=5)
    problems = [*task.train, *task.heldout]
    assert len({problem.columns["statements"] for problem in problems}) == 150
    for problem in problems:
        statements = problem.columns["statements"]
        (knights,) = (
            roles
            for roles in itertools.product([False, True], repeat=len(statements))
            if all(holds(said, roles) == role for said, role in zip(statements, roles, strict=True))
        )
        assert tuple(line.endswith("knight") for line in problem.answer.splitlines()) == knights
        assert REWARDS["auto"](problem.solution, problem.answer)["reward"] == 3


def test_asking_for_more_puzzles_than_exist_is_refused():
    with pytest.raises(jaxrl.JaxrlError, match="different puzzles with 2 people"):
        knights_knaves(fewest=2, most=2, train=400, heldout=0)


def test_the_quickstart_holds_out_enough_and_trains_on_none_of_it():
    task = load_task(resolve(jaxrl.load_config("quickstart")), print)
    held = {problem.prompt for problem in task.heldout}
    assert len(held) >= 500 and not held & {problem.prompt for problem in task.train}
    for problem in task.train:
        assert problem.answer == "".join(d for d in "0123456789" if d in problem.prompt)


def test_reversals_are_right():
    assert all(p.answer == p.prompt[-2::-1] for p in reverse_digits(train=20).train)


def test_smallest_numbers_are_right():
    for problem in smallest_number(longest=5, train=20, heldout=0).train:
        assert problem.answer == min(re.findall(r"\d\d", problem.prompt))


def test_every_trace_of_a_product_is_right_and_some_use_code():
    solved = [problem for problem in products(train=200, traces=100).train if problem.solution]
    assert len(solved) == 100 and 20 < sum("<code>" in p.solution for p in solved) < 50
    for problem in solved:
        left, right = map(int, problem.prompt.rstrip("=").split("*"))
        assert problem.answer == str(left * right)
        assert REWARDS["boxed"](problem.solution, problem.answer)["reward"] == 1


def factors_of(problem):
    return [int(word) for word in problem.prompt.split() if word.isdigit()]


@pytest.mark.parametrize("seed", range(3))
def test_mixed_products_have_right_solutions_and_code_for_every_size(seed):
    task = mixed_products(sizes=["1x1", "1x3", "2x2"], train=200, tool_share=0.25, seed=seed)
    for problem in [*task.train, *task.heldout]:
        left, right = factors_of(problem)
        assert problem.source == f"{len(str(left))}x{len(str(right))}"
        assert problem.answer == str(left * right)
        assert problem.solution.endswith(f"\\boxed{{{left * right}}}")
        assert ("<code>" in problem.solution) == (f"print({left} * {right})" in problem.solution)
    for size in ("1x1", "3x1", "2x2"):
        coded = ["<code>" in p.solution for p in task.train if p.source == size]
        assert len(coded) == 200 and 30 < sum(coded) < 70


def test_no_held_out_product_is_trained_on_in_either_order():
    task = mixed_products(sizes=["1x1", "2x1", "1x2"], train=1000, heldout=30)
    trained, held = (
        {frozenset(factors_of(p)) for p in part} for part in (task.train, task.heldout)
    )
    # There are 36 pairs of the digits 2 to 9, of which half at most are held out.
    assert len(held) == len(task.heldout) == 18 + 30 and not trained & held
    assert len(trained | held) == 36 + 90 * 8


def test_mixed_products_without_code_are_the_same_problems():
    mixed, text = mixed_products(), mixed_products(tool_share=0)
    assert text.heldout == mixed.heldout and not any("<code>" in p.solution for p in text.train)
    for ours, theirs in zip(text.train, mixed.train, strict=True):
        assert ours.prompt == theirs.prompt and (ours == theirs or "<code>" in theirs.solution)


@pytest.mark.parametrize("sizes", [[], ["2"], ["0x1"], "2x1", [21]])
def test_a_bad_size_of_product_is_named(sizes):
    with pytest.raises(JaxrlError, match=r"task\.sizes must be a list"):
        mixed_products(sizes=sizes)
