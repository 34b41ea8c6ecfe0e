"""Runs and comparisons whose metrics are made up, for testing what reads them."""

import json

import numpy as np
from helpers import write_lines

from jaxrl.config.policy import open_folder
from jaxrl.config.schema import resolve, storable
from jaxrl.evaluation.comparison import Arm, Comparison

# Each is a function of how far the run is, from 0 to 1. Entropy falls, as the task is learned.
HEALTHY = {
    "reward": lambda t: 0.2 + 0.7 * t,
    "accuracy": lambda t: 0.2 + 0.7 * t,
    "length": lambda t: 40 + 40 * t,
    "truncated": 0.05,
    "entropy": lambda t: 2 - 1.9 * t,
    "advantage/zero": lambda t: 0.2 + 0.5 * t,
    "clip_fraction": 0.02,
    "eval/accuracy": lambda t: 0.3 + 0.65 * t,
    "eval/length": lambda t: 40 + 40 * t,
    "seconds/rollout": 0.3,
    "seconds/update": 0.1,
}


def metrics(changes=None, steps=100, seed=0, noise=0.0):
    """A healthy run's lines, with `changes` in the form of HEALTHY. `noise` is relative."""
    rng, lines = np.random.default_rng(seed), []
    for step in range(steps + 1):
        line = {"step": step, "stage": "rl"}
        if step:
            line |= {"gradient_norm": 1.0, "tokens/sampled": 12_500, "seconds": 0.4, "compiles": 0}
        if evaluated := step % 10 == 0 or step == steps:
            line["eval/problems"] = 500
        for key, value in (HEALTHY | (changes or {})).items():
            if evaluated if key.startswith("eval/") else step:
                value = value(step / steps) if callable(value) else value
                if noise and value is not None:
                    value *= 1 + noise * rng.normal()
                    value = min(value, 1.0) if "accuracy" in key else value
                line[key] = value
        lines.append(line)
    return lines


def run(path, config, lines):
    (path / "model").mkdir(parents=True)
    open_folder(config := resolve(config), path / "model")
    (path / "run.json").write_text(json.dumps({"format_version": 1, "fingerprints": {}}))
    (path / "config.json").write_text(json.dumps(storable(config)))
    write_lines(path / "metrics.jsonl", lines)
    return path


def comparison(path, logs, config=None, **settings):
    """`logs` has for each arm the lines of each seed that has finished."""
    arms = [Arm(name, f"arm_{n}", config or {}, [{}]) for n, name in enumerate(logs)]
    seeds = [*range(max(1, *map(len, logs.values())))]
    plan = Comparison(path, arms, seeds, [], "tokens", 0, None, **settings).claim()
    for arm in arms:
        for seed, lines in enumerate(logs[arm.recipe]):
            plan.run(arm, seed).close()
            write_lines(plan.run(arm, seed).path / "metrics.jsonl", lines)
    return plan
