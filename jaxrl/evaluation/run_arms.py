"""Runs a comparison's arms, a seed at a time, at an equal budget and from one warm start."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from jaxrl import pieces
from jaxrl.config import problems
from jaxrl.config.defaults import run_defaults, stage_defaults
from jaxrl.config.in_memory import holds_data
from jaxrl.config.launch import execute
from jaxrl.config.needs import warm_stages
from jaxrl.config.overrides import assign
from jaxrl.config.schema import flatten, plain, resolve, stage_configs, storable
from jaxrl.data.in_memory import require_given
from jaxrl.errors import JaxrlError
from jaxrl.evaluation.comparison import Arm, Comparison, ComparisonRun
from jaxrl.evaluation.curves import spent
from jaxrl.rollouts import ROLLOUTS
from jaxrl.runtime import storage
from jaxrl.runtime.monitors import say
from jaxrl.runtime.run_folder import RunFolder

Entry = tuple[Arm, dict[str, Any], ComparisonRun]


def run_all(plan: Comparison, shard: int = 0, shards: int = 1) -> None:
    """Runs every `shards`-th seed. Arms that are tuned wait until all their trials have ended."""
    trials = [(arm, n) for arm in plan.arms if arm.trials[1:] for n in range(len(arm.trials))]
    for seed in plan.tuning_seeds[shard::shards]:
        _run_seed(plan, seed, [(a, a.trials[n], plan.trial(a, n, seed)) for a, n in trials])
    tuned = [plan.tuned(arm) for arm in plan.arms]
    if not all(tuned):
        say("Other shards are still tuning. Run this again when they have finished.")
        return
    for seed in plan.seeds[shard::shards]:
        chosen = zip(plan.arms, filter(None, tuned), strict=True)
        _run_seed(plan, seed, [(arm, best, plan.run(arm, seed)) for arm, (best, _) in chosen])


def require_same_data(plan: Comparison) -> None:
    """Refuses data in memory that is not what the comparison's runs have had.

    A finished run is never opened again, so its results would pass for those of the new rows.
    """
    arm = plan.arms[0]
    if not holds_data(arm.config):
        return
    runs = [plan.run(arm, seed) for seed in plan.seeds]
    if arm.trials[1:]:
        runs = [plan.trial(arm, 0, seed) for seed in plan.tuning_seeds]
    if run := next((run for run in runs if run.started), None):
        known = run.fingerprints()
        now = _data_fingerprints(_config(plan, arm, arm.trials[0], 0, run), known)
        if changed := [key for key in now if known.get(key, now[key]) != now[key]]:
            raise JaxrlError(
                f"The problems from {', '.join(changed)} have changed since the comparison in "
                f"{plan.path} began. Give the same data, or use a new workdir."
            )


def _data_fingerprints(config: Any, known: dict[str, str]) -> dict[str, str]:
    def ignore(note: str) -> None:
        """Drops a note, which the runs will print themselves."""

    task = problems.load_task(config, ignore, known)
    found = {"data.path": task.train, "data.eval_path": task.heldout}
    for index, stage in enumerate(stage_configs(config)):
        if stage.data:
            key = f"stages[{index}].data"
            own = problems.load_stage_data(config, stage.data, task.heldout, ignore, known.get(key))
            found[key] = own
    return {key: problems.fingerprint(listed) for key, listed in found.items()}


def _run_seed(plan: Comparison, seed: int, entries: Sequence[Entry]) -> None:
    """Runs one seed of each entry. Without an amount, the first run to finish sets the budget."""
    amount = plan.amount
    for arm, settings, run in entries:
        if not run.has_result:
            for value in flatten(arm.config).values():
                require_given(value)
            tuning = "".join(f", {key}={value}" for key, value in settings.items())
            say(f"{arm.recipe}{tuning}, seed {seed}")
            try:
                _train(plan, _config(plan, arm, settings | {"seed": seed}, amount, run), run)
            except Exception as error:  # Whatever one arm does, the others go on.
                cause = str(error) if isinstance(error, JaxrlError) else repr(error)
                say(f"{arm.recipe} failed on seed {seed}: {cause}")
                run.close(cause)
                continue
        if not amount and plan.budget != "steps" and run.finished:
            amount = spent(run.read("metrics"), plan.budget)[-1]


def _config(
    plan: Comparison, arm: Arm, settings: dict[str, Any], amount: float, run: ComparisonRun
) -> Any:
    config = plain(arm.config)
    for key, value in settings.items():
        assign(config, key, value)
    if plan.budget != "steps":
        config["budget"] = run.config()["budget"] if run.started else {plan.budget: amount}
    elif amount:
        config["steps"] = amount
    return resolve(config)


def _train(plan: Comparison, config: Any, run: ComparisonRun) -> None:
    if not run.started and (warm := _warm_start(plan, config)):
        storage.remove_tree(run.path)
        # run.json comes last, so that a copy which a kill cut short is no run, and is made again.
        storage.copy_tree(warm.path, run.path, skip=("run.json", "config.json", ".lock"))
        storage.write_whole(run.path / "config.json", json.dumps(storable(config)))
        # The warm start's pieces are not this run's.
        data = {k: x for k, x in warm.fingerprints().items() if "data" in k.split(".")}
        run.describe(storable(config), data)
    execute(config, run.path)
    run.close()


def _warm_start(plan: Comparison, config: Any) -> RunFolder | None:
    """Returns a run that stopped before RL, shared by every config with the same warm start."""
    stages = plain(config.stages[: warm_stages(config)])
    if not sum(stage["steps"] for stage in stages):
        return None
    defaults = run_defaults()
    shared = {key: plain(config[key]) for key in defaults} | stage_defaults()
    shared |= {"stages": stages, "phases": [], "budget": defaults["budget"]}
    shared["eval"]["probes"], shared["rollout"]["max_new_tokens"] = (
        {},
        config.rollout.max_new_tokens,
    )
    # The reward matters to a warm start only if it checks traces or evaluates problems.
    methods = (pieces.build(stage["rollout"]["method"], ROLLOUTS) for stage in stages)
    graded = any(pieces.traits(m).traces for m in methods) or any(s["subset"] for s in stages)
    key = storable(
        shared
        | {"log": None, "checkpoint": None}
        | ({} if graded else {"reward": None, "rewards": None})
    )
    digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:12]
    folder = RunFolder(plan.path / "warm_starts" / f"seed_{config.seed}_{digest}")
    if -1 not in folder.checkpoints.steps():
        execute(shared, folder.path, until=-1)
    return folder
