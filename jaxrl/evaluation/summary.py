"""The results of a comparison, from the runs that have ended."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl.evaluation.comparison import Arm, Comparison
from jaxrl.evaluation.curves import Curve, Lines, logged
from jaxrl.evaluation.wording import Row
from jaxrl.statistics import paired
from jaxrl.statistics import runs as statistics

Curves = dict[int, Curve]


def finished_runs(plan: Comparison, arm: Arm) -> dict[int, Lines]:
    """Returns the metrics of the runs that reached their end, by seed. None of them diverged."""
    members = {seed: plan.run(arm, seed) for seed in plan.seeds}
    return {seed: run.read("metrics") for seed, run in members.items() if run.finished}


def arm_curves(plan: Comparison) -> list[Curves]:
    """Returns each arm's curves, by seed.

    A run that diverged gets the worst score that any run of its seed logged. So it earns nothing
    from what it lost, and beats no run that finished, whatever the metric's scale.
    """
    curves: list[Curves] = [{} for _ in plan.arms]
    for seed in plan.seeds:
        runs = {n: plan.run(arm, seed) for n, arm in enumerate(plan.arms)}
        logs = {n: run.read("metrics") for n, run in runs.items() if run.has_result}
        scores = {n: list(logged(lines, plan.metric).values()) for n, lines in logs.items()}
        every = (score for own in scores.values() for score in own)
        worst = min(every, key=lambda score: plan.sign * score, default=None)
        for n, lines in logs.items():
            fallback = worst if runs[n].diverged else None
            if scores[n] or fallback is not None:
                curves[n][seed] = Curve(lines, plan.metric, fallback)
    return curves


def summarize_arms(plan: Comparison) -> list[Row]:
    """Returns a row for each arm. Each is compared with the first, on the seeds that both have."""
    curves = arm_curves(plan)
    budgets = {seed: _budget(plan, [c[seed] for c in curves if seed in c]) for seed in plan.seeds}
    rows = [
        _scores(plan, own, budgets) | _mishaps(plan, arm, own) | _tuning(plan, arm, own)
        for arm, own in zip(plan.arms, curves, strict=True)
    ]
    target = rows[0]["iqm"] if plan.target is None else plan.target
    finals, areas = (
        _tests(plan, [_gaps(row[key], rows[0][key]) for row in rows[1:]])
        for key in ("scores", "areas")
    )
    areas_by = {
        unit: _tests(plan, [_area_gaps(own, curves[0], unit) for own in curves[1:]])
        for unit in ("steps", "tokens")
    }
    for n, row in enumerate(rows):
        row |= _costs(plan, list(curves[n].values()), target)
        row |= _improvement(plan, row["scores"] if n else {}, rows[0]["scores"])
        row |= {"difference_interval" if k == "interval" else k: x for k, x in finals[n].items()}
        row |= {f"area_{key}": value for key, value in areas[n].items()}
        row["area_by"] = {unit: tests[n] for unit, tests in areas_by.items()}
        if not row["seeds"]:
            verdict = "failed" if row["failed"] or row["diverged"] else "not run"
            row["verdict"] = row["area_verdict"] = verdict
    return [{"recipe": arm.recipe} | row for arm, row in zip(plan.arms, rows, strict=True)]


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return float(np.mean(listed)) if listed else None


def _column(scores: Mapping[int, float]) -> np.ndarray:
    return np.array(list(scores.values()))[:, None]


def _budget(plan: Comparison, curves: Sequence[Curve]) -> float:
    """Returns a seed's budget: the plan's, or else what its first run to finish spent."""
    ends = [curve.end(plan.budget) for curve in curves]
    whole = (end for end, curve in zip(ends, curves, strict=True) if not curve.diverged)
    return plan.amount or next(whole, max(ends, default=0))


def _scores(plan: Comparison, curves: Curves, budgets: Mapping[int, float]) -> Row:
    scores = {seed: curve.final for seed, curve in curves.items()}
    areas = {
        s: c.area(plan.budget, budgets[s]) if budgets[s] else c.final for s, c in curves.items()
    }
    begun = [curve for curve in curves.values() if curve.scores]
    gain = _mean(curve.final - curve.scores[0] for curve in begun)
    row: Row = {"metric": plan.metric, "better": plan.better, "seeds": len(scores)}
    row |= {"iqm": None, "low": None, "high": None}
    if scores:
        row["iqm"] = float(statistics.iqm(_column(scores)))
        row["low"], row["high"] = statistics.interval(statistics.iqm, _column(scores))
    return row | {
        "start": _mean(curve.scores[0] for curve in begun),
        "final": _mean(scores.values()),
        "area": _mean(areas.values()),
        "harmed": gain is not None and plan.sign * gain < -1e-9,
        "scores": scores,
        "areas": areas,
        "evaluations": min((len(c.scores) for c in begun if not c.diverged), default=None),
    }


def _mishaps(plan: Comparison, arm: Arm, curves: Curves) -> Row:
    """Returns the seeds that diverged, and why each of those that failed has no score."""
    runs = {seed: plan.run(arm, seed) for seed in plan.seeds}
    unscored = f"It logged no {plan.metric}. Give it problems that its reward scores."
    causes = {
        seed: unscored if run.finished and seed not in curves else run.failure
        for seed, run in runs.items()
    }
    return {
        "diverged": [seed for seed, run in runs.items() if run.diverged],
        "failed": {seed: why for seed, why in causes.items() if why},
    }


def _tuning(plan: Comparison, arm: Arm, curves: Curves) -> Row:
    settings, tuned = plan.tuned(arm) or ({}, None)
    final, optimism = _mean(curve.final for curve in curves.values()), None
    tuned_by = (plan.tuned_by or {}).get("metric", plan.metric)
    if final is not None and tuned is not None and math.isfinite(tuned) and tuned_by == plan.metric:
        optimism = tuned - final
    edges = {key: _edge(x, [trial[key] for trial in arm.trials]) for key, x in settings.items()}
    return {
        "settings": settings,
        "tuned_by": tuned_by if arm.trials[1:] else None,
        "optimism": optimism,
        "at_edge": {key: edge for key, edge in edges.items() if edge},
    }


def _edge(best: Any, tried: Sequence[Any]) -> str | None:
    """Names the end of a grid of numbers that `best` is at. There is nothing to try below 0."""
    if not all(type(x) in (int, float) for x in tried) or min(tried) == max(tried):
        return None
    return "highest" if best == max(tried) else "lowest" if best == min(tried) != 0 else None


def _gaps(ours: Mapping[int, float], theirs: Mapping[int, float]) -> list[float]:
    return [ours[seed] - theirs[seed] for seed in ours if seed in theirs]


def _area_gaps(ours: Curves, theirs: Curves, unit: str) -> list[float]:
    """Returns each seed's difference in area, over the range that both of its runs cover."""
    gaps = []
    for pair in ((ours[seed], theirs[seed]) for seed in ours if seed in theirs):
        # A run that diverged has a score for ever, or diverging would hide what came after.
        whole = [curve.end(unit) for curve in pair if not curve.diverged]
        if end := min(whole, default=max(curve.end(unit) for curve in pair)):
            gaps.append(pair[0].area(unit, end) - pair[1].area(unit, end))
    return gaps


def _tests(plan: Comparison, differences: Sequence[list[float]]) -> list[Row]:
    """Returns the baseline's empty test, then each other arm's, with Holm's correction."""
    p_values = statistics.holm([statistics.paired_p_value(gaps) for gaps in differences])
    tests = []
    for gaps, p_value in zip([[], *differences], [1.0, *p_values], strict=True):
        test: Row = {"difference": _mean(gaps), "interval": paired.mean_interval(gaps)}
        test |= {"p_value": p_value if gaps else None, "verdict": "cannot tell"}
        test |= {"detectable": None, "more_seeds": None}
        if p_value < statistics.LEVEL:
            test["verdict"] = "better" if plan.sign * test["difference"] > 0 else "worse"
        elif gaps:
            level = statistics.LEVEL / len(differences)  # The strictest of Holm's levels.
            needed = paired.pairs_needed(gaps, level)
            test["detectable"] = paired.detectable_effect(gaps, level)
            test["more_seeds"] = needed and max(needed - len(gaps), 1)
        tests.append(test)
    tests[0]["verdict"] = "baseline"
    return tests


def _improvement(plan: Comparison, ours: Mapping[int, float], theirs: Mapping[int, float]) -> Row:
    if not ours.keys() & theirs.keys():
        return {"improvement": None, "improvement_interval": (None, None)}
    pair = plan.sign * _column(ours), plan.sign * _column(theirs)
    return {
        "improvement": float(statistics.improvement(*pair)),
        "improvement_interval": statistics.interval(statistics.improvement, *pair, resamples=2000),
    }


def _costs(plan: Comparison, curves: Sequence[Curve], target: float | None) -> Row:
    """Returns the mean budget spent, and the median spent until a score reached `target`."""

    def needed(curve: Curve, goal: float) -> float:
        points = curve.points(plan.budget)
        return next((at for at, score in points if plan.sign * (score - goal) >= -1e-9), math.inf)

    needs = [] if target is None else sorted(needed(curve, target) for curve in curves)
    median = needs[len(needs) // 2] if needs else math.inf
    return {
        "budget": plan.budget,
        "spent": _mean(curve.end(plan.budget) for curve in curves),
        "target": target,
        "to_target": median if math.isfinite(median) else None,
        "reached": sum(map(math.isfinite, needs)),
    }
