"""Keeps a run's logs and checkpoints in step, so that a kill at any moment loses nothing."""

import collections
import contextlib
import functools
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from jaxrl.errors import JaxrlError, excerpt
from jaxrl.runtime import buckets, hosts
from jaxrl.runtime.run_folder import RunFolder, to_json
from jaxrl.training.budgets import seconds_of, tokens_of
from jaxrl.training.experiment import Experiment
from jaxrl.training.schema import flatten, resolve, storable
from jaxrl.training.stage import Stage
from jaxrl.training.state import TrainState

# These change what is stored or shown, or how work is laid out, which moves only the rounding.
# The data's paths are free because its fingerprints are compared.
_FREE = re.compile(
    r"(checkpoint|log|mesh|sampler)\..*|kernels|steps|most_faults|data\.(eval_)?path"
    r"|models\.\w+\.(key_variable|concurrency|timeout|retries)"
    r"|(stages\[\d+\]\.)?learner\.(micro_tokens|remat)|stages\[\d+\]\.data"
)


def changed_keys(before: Any, after: Any, also: tuple[str, ...] = ()) -> list[str]:
    """Describes the differences between two configs that would change a run's result."""
    # A config from an earlier release lacks the keys that were added since. One that names a
    # notebook's function cannot be resolved, and is taken as it is.
    with contextlib.suppress(JaxrlError):
        before = resolve(before)
    old, new = flatten(storable(before)), flatten(storable(after))
    return [
        f"{key} (was {excerpt(old.get(key))}, now {excerpt(new.get(key))})"
        for key in sorted(old.keys() | new)
        if old.get(key) != new.get(key) and (key in also or not _FREE.fullmatch(key))
    ]


def refuse_changes(folder: RunFolder, config: Any, also: tuple[str, ...] = ()) -> None:
    if changed := changed_keys(folder.config(), config, also):
        raise JaxrlError(
            f"{folder.path} holds a run with other settings: {'; '.join(changed)}. "
            f"Use a new --workdir, or resume it as it was: jaxrl train --workdir={folder.path}"
        )


class Journal:
    """A run's history: in its folder, where one host writes the logs, or else in memory.

    A checkpoint remembers how long the logs were before its step, and that step's own line.

    Attributes:
        unevaluated: After `open`, the checkpoint's line if a stop cut its evaluation short. It
            has not been recorded.
    """

    def __init__(self, experiment: Experiment, folder: RunFolder | None):
        self._experiment, self._folder = experiment, folder
        self._on_leader = functools.partial(hosts.on_leader, experiment.rig.mesh)
        self._saved: int | None = None
        self.ended = False
        self.unevaluated: dict[str, Any] | None = None
        self._tokens, self._seconds = 0, 0.0
        # Given a folder, only the last, so that a long run's memory does not grow.
        self._lines: collections.deque[str] = collections.deque(maxlen=1 if folder else None)

    def metrics(self) -> list[dict[str, Any]]:
        if (folder := self._folder) is None:
            return list(map(json.loads, self._lines))
        return self._on_leader(lambda: folder.read("metrics"))

    def ends_with(self, line: Mapping[str, Any]) -> bool:
        """Whether this line, which is not yet recorded, is the run's last."""
        experiment, budget = self._experiment, self._experiment.config.budget
        spent = bool(budget.tokens) and self._tokens + tokens_of(line) >= budget.tokens
        if budget.seconds:
            late = self._seconds + seconds_of(line) >= budget.seconds
            spent |= hosts.gathered(experiment.rig.mesh, late)[0]
        return line["step"] == experiment.spans[-1].stop - 1 or (spent and line["step"] > 0)

    def open(self) -> int | None:
        """Rewinds the logs to the latest checkpoint, and returns its step, if there is one."""
        experiment, folder = self._experiment, self._folder
        if folder is None:
            return None
        step = self._saved = self._on_leader(lambda: self._prepare(folder))
        if step is None:
            return None
        notes = folder.checkpoints.notes(step)
        line = json.loads(notes["line"])
        self._on_leader(lambda: folder.rewind_logs(notes["log_sizes"]))
        earlier = self.metrics()
        self._tokens, self._seconds = sum(map(tokens_of, earlier)), sum(map(seconds_of, earlier))
        self.ended = self.ends_with(line)
        if not self.ended and not experiment.evaluates_at(step):
            # A run that is extended becomes the very run that was this long from the start.
            line = {key: value for key, value in line.items() if not key.startswith("eval/")}
        elif experiment.heldout and not any(key.startswith("eval/") for key in line):
            self.unevaluated = line
            return step
        self.record(line, [])
        return step

    def record(self, line: Mapping[str, Any], samples: list[dict[str, Any]]) -> None:
        self._lines.append(to_json(line))
        self._tokens += tokens_of(line)
        self._seconds += seconds_of(line)
        if self._folder is not None and hosts.leads():
            self._folder.append("metrics", [line])
            # Apart, so that two runs of one config have the same samples to the byte.
            self._folder.append("timings", [{"seconds": s.pop("seconds", [])} for s in samples])
            self._folder.append("samples", samples)

    def save(self, state: TrainState, rollouts: Callable[[], dict[str, Any]]) -> None:
        """Checkpoints the state that the last recorded line left, and the rollouts in flight."""
        if (folder := self._folder) is None or not self._lines:
            return
        if (step := json.loads(line := self._lines[-1])["step"]) == self._saved:
            return
        checkpoints = folder.checkpoints
        tidy = functools.partial(checkpoints.tidy, self._experiment.config.checkpoint.keep)
        self._on_leader(tidy)
        # Each host has servers' replies of its own, which a resumed run must hear again.
        hosts.together(self._experiment.rig.mesh, buckets.flush)
        if state.frozen and self._saved is None:
            checkpoints.save(None, {"params": state.frozen}, {})
        sizes = self._on_leader(folder.sync_logs)
        sizes["metrics"] -= len(line) + 1
        notes = {"line": line, "log_sizes": sizes}
        arrays = {"params": state.params, "state": state._replace(params={}, frozen={})}
        checkpoints.save(step, arrays, {"notes": notes, "rollouts": rollouts()})
        self._saved = step
        self._on_leader(tidy)

    def restore(self, step: int, stage: Stage) -> tuple[Stage, TrainState, dict[str, Any]]:
        """The stage on the problems that it had, the state, and the rollouts on their way."""
        assert self._folder is not None
        checkpoints = self._folder.checkpoints
        rollouts = checkpoints.notes(step, "rollouts")
        shapes = (stage := stage.narrowed(rollouts["kept"])).shapes()
        state = checkpoints.restore(step, "state", shapes._replace(params={}, frozen={}))._replace(
            params=checkpoints.restore(step, "params", shapes.params),
            frozen=shapes.frozen and checkpoints.restore(None, "params", shapes.frozen),
        )
        return stage, state, rollouts

    def _prepare(self, folder: RunFolder) -> int | None:
        experiment = self._experiment
        if folder.started:
            self._refuse_other_run(folder)
        folder.describe(storable(experiment.config), experiment.fingerprints)
        if steps := folder.checkpoints.steps():
            return steps[-1]
        experiment.model.copy_description(folder.model)
        if lora := experiment.rig.network.lora:
            lora.write_config(folder.model, experiment.config.model.path)
        folder.rewind_logs({})
        return None

    def _refuse_other_run(self, folder: RunFolder) -> None:
        experiment = self._experiment
        overshot = any(step >= experiment.spans[-1].stop for step in folder.checkpoints.steps())
        if experiment.fixed_length or overshot:
            refuse_changes(folder, experiment.config, also=("steps",))
        for key, known in folder.fingerprints().items():
            if experiment.fingerprints[key] != known:
                raise JaxrlError(
                    f"The problems from {key} are not those that the run in {folder.path} began "
                    "with. Restore that data, or use a new --workdir."
                )
