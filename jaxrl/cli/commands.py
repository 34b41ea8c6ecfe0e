"""What each command does with its flags, and what it prints."""

import argparse
import json
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl import api
from jaxrl.errors import JaxrlError
from jaxrl.evaluation import benchmark as workload
from jaxrl.evaluation import evaluate as evaluation
from jaxrl.evaluation import plan as planning
from jaxrl.inference import load_model
from jaxrl.recipes import RECIPES, find_recipes
from jaxrl.runtime import cluster, hosts
from jaxrl.runtime.monitors import say
from jaxrl.runtime.run_folder import RunFolder, to_json
from jaxrl.runtime.topologies import imagine
from jaxrl.tools.sandbox import programs_per_second
from jaxrl.training.overrides import assign
from jaxrl.training.schema import flatten, plain, resolve, storable


def _config(name: str | Path, flags: argparse.Namespace) -> dict[str, Any]:
    """The config, then its recipes, then the flags: whole pieces before settings within them."""
    config = plain(api.load_config(name, getattr(flags, "recipe", ())))
    for key, text in sorted(flags.overrides, key=lambda override: override[0].count(".")):
        assign(config, key, text, from_text=True)
    return config


def _table(rows: Sequence[Sequence[str]]) -> None:
    # Names come from users' files, and must not reach the terminal as control codes.
    rows = [[cell if cell.isprintable() else ascii(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _percent(line: Mapping[str, Any], key: str) -> str:
    return "-" if line.get(key) is None else f"{line[key]:.1%}"


def _sources(line: Mapping[str, Any], prefix: str) -> list[str]:
    return [key.removeprefix(prefix) for key in line if key.startswith(prefix)]


def _new_workdir() -> Path:
    Path("runs").mkdir(exist_ok=True)
    return (
        Path("runs") / Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M-"), dir="runs")).name
    )


def train(flags: argparse.Namespace) -> None:
    recipes = find_recipes(flags.recipe)
    name: str | Path
    if flags.config or recipes:
        # The quickstart suits any recipe that needs no demo of its own.
        demos = (entry.demo for entry in recipes if entry.demo != "quickstart")
        name = flags.config or next(demos, "quickstart")
    elif flags.workdir and RunFolder(flags.workdir).exists:
        name = Path(flags.workdir).absolute()
    else:
        raise JaxrlError(
            "Give --config, --recipe, or the --workdir of a run. Try --config=quickstart."
        )
    config = resolve(_config(name, flags))
    if flags.print_config:
        shown = storable(config)
        lines = (f"{key} = {json.dumps(value)}" for key, value in flatten(shown).items())
        print(json.dumps(shown) if flags.json else "\n".join(lines))
        return
    cluster.start(flags.coordinator, flags.hosts, flags.host, flags.wait)
    if hosts.several() and not flags.workdir:
        raise JaxrlError("Several hosts need a --workdir, on a file system that all of them see.")
    run = api.train(config, flags.workdir or _new_workdir())
    if not hosts.leads():
        return
    before, after = next(line for line in run.metrics if line["step"] == 0), run.metrics[-1]
    if flags.json:
        print(to_json({"workdir": str(run.workdir), **after}))
        return
    rows = [["source", "before", "after", "curriculum weight"]]
    for source in sorted(
        {*_sources(after, "eval/accuracy/"), *_sources(after, "curriculum/prob/")}
    ):
        accuracies = [_percent(line, f"eval/accuracy/{source}") for line in (before, after)]
        rows.append([source, *accuracies, _percent(after, f"curriculum/prob/{source}")])
    _table(rows)
    print(
        f"Held-out accuracy: {_percent(before, 'eval/accuracy')} before, "
        f"{_percent(after, 'eval/accuracy')} after {after['step']} steps.\n"
        f"Report: {run.workdir}/report.html"
    )


def evaluate(flags: argparse.Namespace) -> None:
    if flags.workdir:
        RunFolder(flags.workdir).config()
    name = flags.config or (Path(flags.workdir).absolute() if flags.workdir else "dataset")
    given = dict(flags.overrides)
    whole = "data.path" in given and not given.keys() & {"data.eval_path", "data.eval_split"}
    model = None if "model.path" in given else flags.workdir
    cluster.start(flags.coordinator, flags.hosts, flags.host, flags.wait)
    line = evaluation.evaluate(_config(name, flags), model, whole=whole)
    if not hosts.leads():
        return
    if flags.json:
        print(to_json(line))
        return
    sources = _sources(line, "eval/accuracy/")
    _table([["source", "accuracy"], *([s, _percent(line, f"eval/accuracy/{s}")] for s in sources)])
    print(f"Accuracy: {_percent(line, 'eval/accuracy')} of {line['eval/problems']} problems.")


def export(flags: argparse.Namespace) -> None:
    run = RunFolder(flags.workdir)
    run.config()
    load_model(run.path).export(flags.output, flags.dtype, adapter=flags.adapter)
    step = run.checkpoints.steps()[-1]
    result = {"output": flags.output, "step": step}
    print(
        json.dumps(result) if flags.json else f"Wrote the weights of step {step} to {flags.output}"
    )


def recipes(flags: argparse.Namespace) -> None:
    listed = [RECIPES[name] for name in sorted(RECIPES)]
    if flags.json:
        fields = ("name", "papers", "status", "title", "needs")
        print(json.dumps([{field: getattr(entry, field) for field in fields} for entry in listed]))
    else:
        _table(
            [["recipe", "status", "what it does"], *([r.name, r.status, r.summary] for r in listed)]
        )


def plan(flags: argparse.Namespace) -> None:
    config = resolve(_config(flags.config or "dataset", flags))
    with tempfile.TemporaryDirectory() as scratch:
        result = planning.plan(config, imagine(flags.topology), Path(scratch), say)
    if flags.json:
        print(json.dumps(result))
        return
    sizes = result["bytes_by_kind"] | {"peak": result["bytes_per_device"]}
    sizes["available"] = result["device_memory"]
    _table([["on each device", "GiB"], *([kind, f"{n / 2**30:.2f}"] for kind, n in sizes.items())])
    for program, counts in result["collectives"].items():
        if counts:
            print(f"Collectives in {program}:", ", ".join(f"{n} {op}" for op, n in counts.items()))
    settings = (f"--config.{key}={json.dumps(value)}" for key, value in result["settings"].items())
    print(
        f"Pallas kernels: {', '.join(result['pallas_kernels']) or 'none'}",
        f"Settings: {' '.join(settings)}",
        f"With prompts of {result['prompt_tokens']} tokens and completions at their limit, a step "
        f"takes at least {result['min_step_seconds']:.1f} s.",
        f"It {'fits' if result['fits'] else 'does not fit'} {flags.topology}.",
        *result["advice"],
        sep="\n",
    )


def benchmark(flags: argparse.Namespace) -> None:
    result: dict[str, Any]
    if flags.sandbox:
        result = {
            "programs_per_second": programs_per_second(2000, threads=8),
            "programs_per_second_from_one_thread": programs_per_second(1000),
        }
    else:
        result = workload.benchmark(resolve(_config("benchmark", flags)), flags.launched)
    if flags.json:
        print(json.dumps(result))
    else:
        shown = {k: f"{v:.2f}" if isinstance(v, float) else str(v) for k, v in result.items()}
        _table([item for item in shown.items() if item[0] != "step_seconds"])
