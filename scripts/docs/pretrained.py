"""Draws the figure of docs/pretrained.md, and prints its tables, from docs/pretrained.jsonl.

    python scripts/docs/pretrained.py [SOURCES PRODUCTS]

Given the folders of the page's two comparisons, it first writes that file from them.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from jaxrl.evaluation.comparison import Comparison, ComparisonRun
from jaxrl.statistics.paired import mean_interval

DATA = Path(__file__).parents[2] / "docs" / "pretrained.jsonl"
# Each comparison's arms, the baseline first.
ARMS = {"sources": ("Uniform", "DUMP"), "products": ("Text only", "ReTool")}
_KEPT = (
    "accuracy",
    "tools/call_ratio",
    "eval/accuracy",
    "eval/tools/call_ratio",
    "curriculum/prob",
)
_COLORS = ("#d55e00", "#0072b2")

Run = dict[str, Any]


def read_runs(name: str, folder: Path) -> list[Run]:
    plan = Comparison.open(folder)
    return [
        {"arm": label, "recipe": arm.recipe, "seed": seed, "budget": plan.budget}
        | _read_curves(plan.run(arm, seed))
        for label, arm in zip(ARMS[name], plan.arms, strict=True)
        for seed in plan.seeds
    ]


def _read_curves(run: ComparisonRun) -> Run:
    """Returns the tokens sampled by each step from 0, and each metric as [step, value] pairs."""
    if not run.finished:
        raise SystemExit(f"{run.path} has not finished. Resume its comparison first.")
    lines = [line for line in run.read("metrics") if line["step"] >= 0]
    curves = defaultdict(list)
    for line in lines:
        for key, value in line.items():
            if key.startswith(_KEPT):
                curves[key].append([line["step"], round(value, 5)])
    if "eval/tools/call_ratio" in curves:
        calls = defaultdict(list)
        for sample in run.read("eval_samples"):
            calls[sample["source"], sample["step"]].append(bool(sample.get("calls")))
        for (source, step), called in calls.items():
            curves[f"eval/tools/call_ratio/{source}"].append([step, float(np.mean(called))])
    # Shares that never change say nothing.
    fixed = [k for k in curves if "prob" in k and len({value for _, value in curves[k]}) == 1]
    tokens = np.cumsum([line.get("tokens/sampled", 0) for line in lines]).tolist()
    return {"tokens": tokens, "curves": {k: x for k, x in curves.items() if k not in fixed}}


def load_runs() -> dict[str, list[Run]]:
    """Returns the published runs of each arm, in the order of their seeds."""
    runs = defaultdict(list)
    for run in map(json.loads, DATA.read_text(encoding="utf-8").splitlines()):
        runs[run["arm"]].append(run)
    return runs


def curve(run: Run, key: str = "eval/accuracy") -> tuple[np.ndarray, np.ndarray]:
    """Returns the budget spent, and the metric in percent."""
    steps, values = np.array(run["curves"][key]).T
    spent = np.take(run["tokens"], steps.astype(int)) if run["budget"] == "tokens" else steps
    return spent, 100 * values


def area(run: Run, end: float) -> float:
    """Returns the mean height of the held-out curve from 0 to `end`."""
    spent, values = curve(run)
    knots = np.append(spent[spent < end], end)
    return float(np.trapezoid(np.interp(knots, spent, values), knots) / end)


def _table(rows: Sequence[Iterable[str]]) -> str:
    head, *body = ("| " + " | ".join(row) + " |" for row in rows)
    return "\n".join([head, "|---" * (head.count("|") - 1) + "|", *body])


def summary_table(runs: dict[str, list[Run]], arms: tuple[str, str]) -> str:
    """Tabulates the start, the end and the area, over the budget that both of a seed's runs had."""
    pairs = list(zip(*(runs[arm] for arm in arms), strict=True))
    ends = [min(curve(run)[0][-1] for run in pair) for pair in pairs]
    scores = np.array(  # [seeds, arms, columns]
        [
            [[*curve(run)[1][[0, -1]], area(run, end)] for run in pair]
            for pair, end in zip(pairs, ends, strict=True)
        ]
    )
    rows = [["Held-out accuracy", "Start", "Final", "Area", "Final, by seed"]]
    for arm, own in zip(arms, scores.swapaxes(0, 1), strict=True):
        by_seed = ", ".join(f"{x:.1f}" for x in own[:, 1])
        rows.append([arm, *(f"{x:.1f}%" for x in own.mean(0)), by_seed])
    gaps = scores[:, 1] - scores[:, 0]
    cells = ("{:+.1f} ({:+.1f} to {:+.1f})".format(x.mean(), *mean_interval(x)) for x in gaps.T)
    rows.append(["Difference", *cells, ", ".join(f"{x:+.1f}" for x in gaps[:, 1])])
    return _table(rows)


def _sources(run: Run, key: str) -> list[str]:
    return sorted(k.removeprefix(f"{key}/") for k in run["curves"] if k.startswith(f"{key}/"))


def source_table(runs: dict[str, list[Run]], rows: dict[str, tuple[str, str, slice]]) -> str:
    """Tabulates means over seeds by source. A row names an arm, a metric and the points to use."""
    arm, key, _ = next(iter(rows.values()))
    sources = _sources(runs[arm][0], key)
    table = [["Source", *(source.removeprefix("numbers_") for source in sources)]]
    for title, (arm, key, points) in rows.items():
        values = (
            [curve(run, f"{key}/{s}")[1][points].mean() for run in runs[arm]] for s in sources
        )
        table.append([title, *(f"{np.mean(own):.0f}%" for own in values)])
    return _table(table)


def tables(runs: dict[str, list[Run]]) -> list[str]:
    first, last, right, calls = slice(1), slice(-1, None), "eval/accuracy", "eval/tools/call_ratio"
    lists = {
        "Accuracy at the start": ("Uniform", right, first),
        "Uniform, at the end": ("Uniform", right, last),
        "DUMP, at the end": ("DUMP", right, last),
        "DUMP's mean weight": ("DUMP", "curriculum/prob", slice(None)),
    }
    sizes = {
        "Text only: accuracy before RL": ("Text only", right, first),
        "Text only: accuracy after": ("Text only", right, last),
        "ReTool: accuracy before RL": ("ReTool", right, first),
        "ReTool: accuracy after": ("ReTool", right, last),
        "ReTool: runs code before RL": ("ReTool", calls, first),
        "ReTool: runs code after": ("ReTool", calls, last),
    }
    return [
        summary_table(runs, ARMS["sources"]),
        source_table(runs, lists),
        summary_table(runs, ARMS["products"]),
        source_table(runs, sizes),
    ]


def draw(runs: dict[str, list[Run]]) -> Figure:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    left, middle, right = figure.subplots(1, 3, sharey=True)

    def plot(axes: Any, arm: str, key: str, label: str, **style: Any) -> None:
        for number, run in enumerate(runs[arm]):
            axes.plot(*curve(run, key), label=None if number else label, linewidth=1.3, **style)

    for axes, arms in zip((left, middle), ARMS.values(), strict=True):
        for arm, color in zip(arms, _COLORS, strict=True):
            plot(axes, arm, "eval/accuracy", arm, color=color, marker=".")
    plot(right, "ReTool", "eval/tools/call_ratio", "Held out, greedy", color=_COLORS[1], marker=".")
    plot(right, "ReTool", "tools/call_ratio", "Training samples", color="gray", linestyle=":")
    left.set(title="Smallest number: held-out accuracy", xlabel="Step", ylabel="%", ylim=(-3, 103))
    left.set_xticks(curve(runs["Uniform"][0])[0])
    middle.set(title="Products: held-out accuracy", xlabel="Sampled tokens")
    right.set(title="ReTool: episodes that run code", xlabel="Sampled tokens")
    for axes in (left, middle, right):
        axes.legend(loc="lower right", frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    if folders := parser.parse_args().folders:
        if len(folders) != len(ARMS):
            parser.error("Give both comparisons' folders, or neither.")
        found = [run for pair in zip(ARMS, folders, strict=True) for run in read_runs(*pair)]
        lines = (json.dumps(run, separators=(",", ":")) + "\n" for run in found)
        DATA.write_text("".join(lines), encoding="utf-8")
    runs = load_runs()
    # Text stays text, which keeps the file small, and the same data give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        draw(runs).savefig(DATA.with_suffix(".svg"), metadata={"Date": None})
    print(*tables(runs), sep="\n\n")


if __name__ == "__main__":
    main()
