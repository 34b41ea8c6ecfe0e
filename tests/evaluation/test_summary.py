"""A comparison's statistics and wording, on made-up logs."""

import json

import numpy as np
import pytest
from helpers import write_lines
from scipy import stats

from jaxrl.evaluation.comparison import Arm, Comparison
from jaxrl.evaluation.curves import Curve
from jaxrl.evaluation.summary import summarize_arms
from jaxrl.evaluation.wording import remarks, table

ACCURACY, LENGTH = "eval/accuracy", "eval/length"
DIVERGED = "Training diverged: the loss was not finite 3 times in a row"


def log(scores, tokens=100, metric=ACCURACY):
    """A step for each score. None is a step with no evaluation."""
    return [
        {"step": n, "tokens/sampled": tokens * bool(n)} | ({} if x is None else {metric: x})
        for n, x in enumerate(scores)
    ]


def write(run, lines, cause=None):
    run.close(cause)
    write_lines(run.path / "metrics.jsonl", lines)


def written(path, logs, diverged=(), **judging):
    arms = [Arm(name, name, {}, [{}]) for name in logs]
    seeds = [*range(len(logs[arms[0].recipe]))]
    plan = Comparison(path, arms, seeds, [], "tokens", 0, None)
    plan = plan.judged_by(**dict(metric=None, better=None, target=None) | judging).claim()
    for arm in arms:
        for seed, lines in enumerate(logs[arm.recipe]):
            write(plan.run(arm, seed), lines, DIVERGED if (arm.recipe, seed) in diverged else None)
    return plan


def said(rows):
    return "\n".join(remarks(rows))


def test_an_arm_that_is_only_quicker_wins_by_area(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.01, (2, 6, 2))
    slow, quick = noise[0] + [0.3, 0.8], noise[1] + [0.7, 0.8]
    logs = {"slow": [log([0.2, *x]) for x in slow], "quick": [log([0.2, *x]) for x in quick]}
    base, row = rows = summarize_arms(written(tmp_path, logs))
    areas = [(0.2 + 2 * x[:, 0] + x[:, 1]) / 4 for x in (quick, slow)]
    final, area = stats.ttest_rel(quick[:, 1], slow[:, 1]), stats.ttest_rel(*areas)
    assert (row["start"], row["final"]) == pytest.approx((0.2, quick[:, 1].mean()))
    assert [*row["areas"].values()] == pytest.approx(areas[0])
    assert row["difference_interval"] == pytest.approx(tuple(final.confidence_interval()))
    assert row["area_interval"] == pytest.approx(tuple(area.confidence_interval()))
    assert (row["p_value"], row["area_p_value"]) == pytest.approx((final.pvalue, area.pvalue))
    assert (row["verdict"], row["area_verdict"]) == ("cannot tell", "better")
    assert base.keys() == row.keys() and json.dumps(rows, allow_nan=False)
    assert f"could have seen {100 * row['detectable']:.1f} points" in said(rows)
    assert f"about {row['more_seeds']} more seeds" in said(rows)
    assert "straight line" not in said(rows) and "harm" not in said(rows)


def test_an_overshoot_earns_nothing_and_areas_are_paired_by_steps_and_by_tokens(tmp_path):
    logs = {"base": [log([0, 0.1, 0.2, 0.3])], "costly": [log([0, 0.2, 0.4], tokens=200)]}
    base, row = rows = summarize_arms(written(tmp_path, logs))
    assert (base["area"], row["area"], row["difference"]) == pytest.approx((0.15, 0.15, 0.1))
    assert row["area_by"]["tokens"]["difference"] == pytest.approx(0)
    assert row["area_by"]["steps"]["difference"] == pytest.approx(0.1)
    assert "costly spent 400, against the 300 tokens of base" in said(rows)


@pytest.mark.parametrize("step", [0, 1])
def test_a_survey_buys_no_progress(step):
    lines = log([0.2, None, None, None, 0.6])
    lines[step]["tokens/sampled"] += 400
    lines[step]["seconds/survey" if step else "seconds/subset"] = 1.0
    curve = Curve(lines, ACCURACY)
    assert (curve.area("tokens", 800), curve.area("steps", 4)) == pytest.approx((0.3, 0.4))
    assert curve.area("tokens", 300) == pytest.approx(0.2)


@pytest.mark.parametrize("seed", range(10))
def test_an_area_is_the_mean_of_the_curve_on_a_fine_grid(seed):
    rng = np.random.default_rng(seed)
    scores, end = rng.random(8), rng.uniform(50, 900)
    heights = np.interp(np.linspace(0, end, 100_001), 100 * np.arange(8), scores)
    assert Curve(log(scores), ACCURACY).area("tokens", end) == pytest.approx(heights.mean(), 1e-4)


def test_lower_is_better_for_a_length_and_accuracy_is_not_needed(tmp_path):
    logs = {
        name: [log([20, end + seed * spread], metric=LENGTH) for seed in range(4)]
        for name, end, spread in (("base", 24, 1), ("brief", 8, 2))
    }
    plan = written(tmp_path, logs, metric=LENGTH, target=12)
    base, row = rows = summarize_arms(plan)
    assert (row["verdict"], row["difference"], row["improvement"]) == ("better", -14.5, 1)
    assert (base["harmed"], row["harmed"], base["reached"], row["reached"]) == (True, False, 0, 3)
    assert "RL did harm: base (20 to 25.5)" in said(rows) and "straight line" in said(rows)
    assert summarize_arms(plan.judged_by(None, "higher", None))[1]["verdict"] == "worse"
    assert Comparison.open(tmp_path) == plan


def test_a_run_that_diverged_has_the_worst_score_of_its_seed(tmp_path):
    logs = {"base": [log([0.4, 0.9])], "steady": [log([0.4, 0.2, 0.4, 0.5, 0.6])], "lost": [[]]}
    plan = written(tmp_path, logs, diverged=[("base", 0), ("lost", 0)])
    base, steady, lost = rows = summarize_arms(plan)
    assert (base["final"], base["diverged"], base["failed"]) == (0.2, [0], {})
    assert (base["area"], steady["area"]) == pytest.approx(((0.65 + 3 * 0.2) / 4, 0.4))
    assert steady["area_by"]["steps"]["difference"] == pytest.approx(steady["area_difference"])
    assert (lost["seeds"], lost["area"], lost["start"]) == (1, 0.2, None)
    assert said(rows).count("cannot tell") == 1 and "One seed cannot tell steady and" in said(rows)
    assert table(rows)[1][1] == "1, 1 diverged"
    assert "base (seed 0) and lost (seed 0) diverged" in said(rows)


def test_tuning_follows_the_metric_until_runs_have_their_settings(tmp_path):
    arm = Arm("grpo", "grpo", {}, [{"rate": x} for x in (1, 2, 3, 4)])
    plan = Comparison(tmp_path, [arm], [0], [1000], "steps", 0, None).claim()
    for n, (accuracy, length) in enumerate([(0.1, 5), (0.6, 7), (0.5, 9), (0.9, 1)]):
        lines = [{"step": 0, ACCURACY: accuracy, LENGTH: length}]
        write(plan.trial(arm, n, 1000), lines, DIVERGED if n == 3 else None)
    assert summarize_arms(plan)[0]["at_edge"] == {} and plan.tuned(arm) == ({"rate": 2}, 0.6)
    plan = plan.judged_by(LENGTH, None, None).claim()
    assert "The best rate of grpo is the lowest of its grid" in said(summarize_arms(plan))
    write(plan.run(arm, 0), [{"step": 0, ACCURACY: 0.3, LENGTH: 4}])
    assert summarize_arms(plan)[0]["optimism"] == 1
    (row,) = summarize_arms(plan.judged_by(ACCURACY, None, None).claim())
    assert (row["final"], row["settings"], row["optimism"]) == (0.3, {"rate": 1}, None)


def test_25_arms_fit_a_terminal(tmp_path):
    rng = np.random.default_rng(0)
    logs = {
        f"sec,curriculum.window={n}": [
            log([0.5, *rng.normal(0.4 + n / 100, 0.05, 2)], tokens=123_456) for _ in range(5)
        ]
        for n in range(25)
    }
    rows = summarize_arms(written(tmp_path, logs))
    assert sum(max(map(len, column)) + 2 for column in zip(*table(rows), strict=True)) <= 112
    assert len(remarks(rows)) <= 8 and max(map(len, remarks(rows))) < 250
