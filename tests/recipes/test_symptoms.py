"""The symptoms: what shows each, and the command that a report gives for it."""

import html
import json
import shlex

import made_up
import pytest
from helpers import ROOT, tiny_config

import jaxrl
from jaxrl.api.reporting import diagnose
from jaxrl.cli.main import main
from jaxrl.cli.parser import parse
from jaxrl.config.keys import KEYS
from jaxrl.config.schema import flatten, plain, resolve, storable
from jaxrl.evaluation.diagnostics import FEWEST_STEPS, History
from jaxrl.recipes import RECIPES
from jaxrl.recipes.symptoms import SYMPTOMS
from jaxrl.runtime.run_folder import RunFolder

LEVEL = {"reward": 0.5, "accuracy": 0.5, "eval/accuracy": 0.5, "length": 40, "entropy": 1.0}
SOURCES = {"easy": 1.0, "hard": 0.0, "worse": 0.02, "middle": lambda t: 0.2 + t / 2}
# What changes in a healthy run, and part of the evidence.
CASES = {
    "answers too long": (
        LEVEL | {"length": lambda t: 120 if t > 0.5 else 40},
        "from 40 tokens in steps 1 to 25 to 120 in steps 76 to 100",
    ),
    "answers cut off": ({"truncated": 0.8}, "80% of the completions in steps 76 to 100"),
    "every group fails": (
        LEVEL | {"accuracy": 0.01, "advantage/zero": 0.9},
        "1.0% of the completions were right, and 90% had no advantage",
    ),
    "every group is solved": (
        LEVEL | {"accuracy": 0.97, "advantage/zero": 0.0, "admitted": 0.2},
        "97.0% of the completions were right, and 80% had no advantage or were filtered out",
    ),
    "entropy collapses": (
        LEVEL | {"entropy": lambda t: 0.05 if t > 0.3 else 1.5},
        "from 1.5 nats in steps 1 to 10 to 0.05 in",
    ),
    "updates are stale or clipped": (
        {"clip_fraction": 0.25, "staleness": 6},
        "25% of the tokens were clipped and the mean token was 6.0 steps old",
    ),
    "sources waste samples": (
        {f"eval/accuracy/{name}": score for name, score in SOURCES.items()}
        | {f"curriculum/prob/{name}": 0.25 for name in SOURCES},
        "2 stayed under 10% and 1 stayed over 90% in held-out accuracy. They got 75%",
    ),
    "reward rises but accuracy does not": (
        LEVEL | {"reward": lambda t: 0.9 if t > 0.5 else 0.2},
        "from 0.2 in the first quarter to 0.9 in the last",
    ),
    "RL does harm": (LEVEL | {"eval/accuracy": lambda t: 0.5 - t / 5}, "30.0% against 50.0%"),
    "training is unstable": (
        LEVEL | {"eval/accuracy": lambda t: 0.8 - abs(t - 0.5)},
        "rose to 80.0% at step 50, and fell to 30.0% by step 100",
    ),
}
FAILING = made_up.metrics(CASES["every group fails"][0])


def shown(lines, config=None):
    history = History.of(lines, config or {})
    return {s.name: found for s in SYMPTOMS if s.test and (found := s.test(history))}


def finding(path, config, lines=FAILING):
    (found,) = diagnose(RunFolder(made_up.run(path, config, lines)))
    return found


def solved_problems():
    return [jaxrl.Problem("x" * n, str(n), solution=f"It is {n}.") for n in range(1, 21)]


def test_the_table_names_what_exists_and_the_manual_has_each_symptom():
    page = (ROOT / "docs" / "reports.md").read_text()
    assert {symptom.name for symptom in SYMPTOMS if symptom.test} == CASES.keys()
    for symptom in SYMPTOMS:
        assert not any(RECIPES[name].evaluates for name in symptom.recipes)
        assert symptom.scales.keys() <= {*KEYS, "optimizer.learning_rate"}
        assert f"| {symptom.name} |" in page


@pytest.mark.parametrize("name", CASES)
def test_a_planted_symptom_is_the_only_one_found(name):
    changes, evidence = CASES[name]
    found = shown(made_up.metrics(changes))
    assert [*found] == [name] and evidence in found[name]


@pytest.mark.parametrize("steps", [FEWEST_STEPS, 37, 200])
def test_a_healthy_run_and_a_level_one_show_none_through_noise(steps):
    for seed in range(20):
        assert not shown(made_up.metrics(steps=steps, seed=seed, noise=0.03))
        assert not shown(made_up.metrics(LEVEL, steps=steps, seed=seed, noise=0.03))


def test_a_short_run_shows_none(tmp_path):
    lines = made_up.metrics({"truncated": 1.0}, steps=FEWEST_STEPS - 1)
    assert not diagnose(RunFolder(made_up.run(tmp_path, tiny_config(), lines)))


def test_metrics_that_are_null_show_none():
    unknown = dict.fromkeys(("reward", "accuracy", "entropy", "eval/accuracy", "clip_fraction"))
    assert not shown(made_up.metrics(unknown))


def test_what_a_method_does_on_purpose_is_no_symptom():
    assert not shown(FAILING, {"advantage": {"name": "none"}})
    clipped = made_up.metrics({"clip_fraction": 0.25})
    assert shown(clipped) and not shown(clipped, {"loss": {"policy": {"level": "sequence"}}})


def test_a_run_under_way_is_not_judged_by_an_old_evaluation():
    lines = made_up.metrics({"eval/accuracy": lambda t: 0.3 if t <= 0.1 else None})
    assert not shown(lines)


def test_waste_is_found_in_sources_that_are_not_held_out():
    idle = {"accuracy": 0.5, "advantage/zero": 0.8, "curriculum/prob/a": 0.5}
    assert not shown(made_up.metrics(idle))
    found = shown(made_up.metrics(idle | {"curriculum/prob/b": 0.5}))
    assert [*found] == ["sources waste samples"] and "80% had no" in found["sources waste samples"]


def test_updates_that_were_not_finite_are_instability():
    found = shown(made_up.metrics({"skipped": lambda t: float(t in (0.4, 0.9))}))
    assert "in 2 of 100 steps, first in step 40" in found["training is unstable"]


@pytest.mark.parametrize("name", CASES)
def test_each_command_tests_remedies_against_the_runs_own_config(name, tmp_path):
    path = tmp_path / "it's $(a) run"
    found = finding(path, tiny_config(), made_up.metrics(CASES[name][0]))
    program, *words = shlex.split(found.command)
    flags = parse(words)
    assert (program, flags.command, flags.config) == ("jaxrl", "compare", str(path))
    assert flags.recipe == ["grpo", *found.remedies] and 0 < len(found.remedies) <= 3
    own, baseline, *others = (
        flatten(storable(resolve(jaxrl.load_config(path, arm)))) for arm in ("", *flags.recipe)
    )
    assert baseline == own and own not in others
    if name == "answers too long":
        assert (flags.metric, flags.budget) == ("eval/length", "steps")


def test_a_remedy_is_offered_only_if_the_data_has_what_it_needs(tmp_path):
    assert finding(tmp_path / "a", tiny_config()).remedies == ["dapo", "arpo", "sari"]
    solved = tiny_config(task=f"{__file__}:solved_problems")
    assert finding(tmp_path / "b", solved).remedies == ["ghpo", "seele", "dapo"]


def test_a_runs_own_method_and_budget_are_kept(tmp_path):
    found = finding(tmp_path / "a", tiny_config("rloo,dump", budget__tokens=2_000_000))
    assert found.remedies == ["dapo", "arpo"] and "--recipe=advantage.name=rloo " in found.command
    assert found.command.endswith("--budget=tokens --amount=2000000")


@pytest.mark.parametrize(("own", "other"), [("dapo", "arpo"), ("arpo", "dapo")])
def test_a_remedy_that_the_run_has_or_conflicts_with_is_left_out(own, other, tmp_path):
    with pytest.raises(jaxrl.JaxrlError, match="conflict"):
        tiny_config([own, other])
    assert finding(tmp_path, tiny_config(own)).remedies == ["sari"]


def test_a_run_that_no_remedy_fits_says_so(tmp_path):
    found = finding(tmp_path, tiny_config("dapo,dump"))
    assert not found.command and "No remedy fits" in found.note


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"reward": {"name": "__main__:mine"}}, "Put the function of reward.name in a file"),
        ({"reward": {"name": "gone.py:mine"}}, "Cannot import 'gone.py'"),
        ({"data": {"path": "gone.jsonl"}}, "gone.jsonl"),
    ],
)
def test_a_run_that_cannot_be_repeated_keeps_its_symptom(changes, why, tmp_path):
    made_up.run(tmp_path, tiny_config(), FAILING)
    (tmp_path / "config.json").write_text(json.dumps(plain(tiny_config()) | changes))
    (found,) = diagnose(RunFolder(tmp_path))
    assert found.symptom == "every group fails" and not found.command and why in found.note


@pytest.mark.slow
def test_the_page_and_the_terminal_give_the_same_command(tmp_path, capsys):
    path = made_up.run(tmp_path / "<b>&", tiny_config(), FAILING)
    assert main(["report", f"--workdir={path}", "--json"]) == 0
    (found,) = json.loads(capsys.readouterr().out)["symptoms"]
    assert main(["report", f"--workdir={path}"]) == 0
    page = (path / "report.html").read_text()
    assert "<b>&" not in page
    for text in (capsys.readouterr().out, html.unescape(page)):
        assert found["evidence"] in text and found["command"] in text
