"""From a config to a finished run."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxrl.inference import Model
from jaxrl.models.folder import ModelFolder
from jaxrl.runtime.monitors import Monitor
from jaxrl.runtime.run_folder import RunFolder
from jaxrl.training.experiment import Experiment, open_model
from jaxrl.training.journal import refuse_changes
from jaxrl.training.loop import run_loop
from jaxrl.training.schema import resolve
from jaxrl.training.state import TrainState


@dataclasses.dataclass(frozen=True, repr=False)
class Run:
    """What `train` returns.

    Attributes:
        config: With every default filled in.
        metrics: The lines of metrics.jsonl, those from before a resume included.
        model: The trained policy.
        state: The whole train state.
    """

    config: ConfigDict
    metrics: list[dict[str, Any]]
    model: Model
    state: TrainState
    workdir: Path | None

    def __repr__(self) -> str:
        return f"Run(step={self.metrics[-1]['step']}, workdir={self.workdir})"


def execute(
    config: Any, workdir: str | os.PathLike[str] | None, watchers: Sequence[Monitor] = ()
) -> Run:
    config = resolve(config)
    folder = None if workdir is None else RunFolder(workdir)
    with folder.claimed() if folder else contextlib.nullcontext():
        if folder and folder.started:
            refuse_changes(folder, config)
        with tempfile.TemporaryDirectory() as scratch:
            # A checkpointed run needs nothing more from where its model came from.
            saved = folder and folder.checkpoints.steps() and ModelFolder(folder.model)
            experiment = Experiment(config, saved or open_model(config, Path(scratch)))
        experiment.note(experiment.describe())
        state, metrics = run_loop(experiment, folder, watchers)
    model = Model(experiment.model, state.params, experiment.network.dtype, experiment.mesh)
    return Run(config, metrics, model, state, folder.path if folder else None)
