"""From a config to a finished run."""

import contextlib
import dataclasses
import functools
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
from ml_collections import ConfigDict

from jaxrl import __version__
from jaxrl.config.build import Built, build, describe
from jaxrl.config.models import open_clients, open_models
from jaxrl.config.policy import build_lora, build_policy, open_folder
from jaxrl.config.requirements import require_settings
from jaxrl.config.resuming import prepare_folder, refuse_changes, require_same_run
from jaxrl.config.schema import flatten, plain, resolve, stage_configs, storable
from jaxrl.config.stages import build_decoding
from jaxrl.config.tracks import track_of
from jaxrl.config.tracks.building import build_track
from jaxrl.config.tracks.parts import timing_of
from jaxrl.errors import JaxrlError, excerpt, lists_attributes
from jaxrl.learner.optimizers import require_usable
from jaxrl.model import Model
from jaxrl.models.folder import ModelFolder
from jaxrl.models.lora import saved_lora
from jaxrl.runtime import activity, cluster, compiling, hosts, monitors, services, storage
from jaxrl.runtime.chips import out_of_memory
from jaxrl.runtime.mesh import make_mesh, platform
from jaxrl.runtime.monitors import Monitor, say
from jaxrl.runtime.orbax_io import DISK_FAULTS
from jaxrl.runtime.process import WAITING_FOR_REWARD, keep_compilations, reusing_memory
from jaxrl.runtime.run_folder import RunFolder
from jaxrl.runtime.stored_configs import keep_old_defaults
from jaxrl.sampling.remote import sampling_hosts
from jaxrl.training.base_trainer import BaseTrainer, Callback
from jaxrl.training.budget import Budget
from jaxrl.training.checkpointing import Checkpointer
from jaxrl.training.experiment import warn
from jaxrl.training.health import Health
from jaxrl.training.state import TrainState
from jaxrl.training.track_trainer import PRETRAINING, TRAINING, TrackTrainer
from jaxrl.training.trainer import Trainer


@lists_attributes
@dataclasses.dataclass(frozen=True, repr=False)
class Run:
    """What `train` returns. On a host that only samples, it has no metrics, model or state.

    Attributes:
        config: With every default filled in.
        metrics: The lines of metrics.jsonl, those from before a resume included.
        model: The trained policy. On another track, it is what `load_policy` returns.
        state: The whole train state.
        workdir: The run's folder, or None if it has none.
    """

    config: ConfigDict
    metrics: list[dict[str, Any]]
    model: Model
    state: TrainState
    workdir: Path | None

    def __repr__(self) -> str:
        step = self.metrics[-1]["step"] if self.metrics else None
        return f"Run(step={step}, workdir={self.workdir})"


class _Job(NamedTuple):
    """A run that holds its folder. `stack` closes what it opens."""

    config: ConfigDict
    folder: RunFolder | None
    resumed: bool
    fingerprints: dict[str, str]
    accept_changes: bool
    callbacks: Sequence[Callback]
    until: int | None
    stack: contextlib.ExitStack


def execute(
    config: Any,
    workdir: str | os.PathLike[str] | None,
    callbacks: Sequence[Callback] = (),
    until: int | None = None,
    accept_changes: bool = False,
) -> Run:
    """Builds a run, and trains it from its latest checkpoint to its end or to the step `until`."""
    if not (isinstance(callbacks, list | tuple) and all(map(callable, callbacks))):
        raise JaxrlError(
            f"callbacks is a list of functions of the metrics, not {excerpt(callbacks)}."
        )
    config = resolve(config)
    folder = None if workdir is None else RunFolder(workdir)
    home = folder.path if folder else None
    with (
        reusing_memory(),
        services.running(),
        cluster.join_hosts(),
        _explaining_memory(config),
        _explaining_disk(folder),
        contextlib.ExitStack() as stack,
    ):
        mesh = make_mesh(devices=hosts.devices())
        hosts.agree(mesh, flatten(storable(config)) | {"jaxrl": __version__}, "config")
        stack.enter_context(
            activity.report_slow_work(functools.partial(_say_busy, config.log.progress))
        )
        resumed = False
        known: dict[str, str] = {}
        if folder:
            stored = hosts.on_leader(mesh, lambda: _claim(stack, folder))
            config = resolve(keep_old_defaults(plain(config), stored))
            resumed = hosts.on_leader(mesh, lambda: _resumable(folder, config))
            known = hosts.on_leader(mesh, folder.fingerprints) if resumed else {}
            cluster.require_shared(mesh, folder.path)
        keep_compilations(home)
        if "sampler" in config and not stack.enter_context(sampling_hosts(config.sampler.devices)):
            return Run(config, [], None, None, home)  # type: ignore[arg-type]
        train = _train_track if track_of(config) else _train_language_model
        job = _Job(config, folder, resumed, known, accept_changes, callbacks, until, stack)
        trainer, state, model = train(job)
        metrics = trainer.checkpointer.metrics()
    run = Run(config, metrics, model, state, home)
    if error := trainer.failure:
        kept = f"saved in {home}, and " if home else ""
        error.add_note(
            f"The steps up to {metrics[-1]['step']} are {kept}in this exception's `run`."
        )
        error.run = run  # type: ignore[attr-defined]
        raise error
    return run


def _train_language_model(job: _Job) -> tuple[BaseTrainer, TrainState, Model]:
    config, folder, stack = job.config, job.folder, job.stack
    home = folder.path if folder else None
    with tempfile.TemporaryDirectory() as scratch, activity.doing("preparing the run"):
        policy = _open_policy(config, folder if job.resumed else None, Path(scratch))
        train = functools.partial(execute, accept_changes=job.accept_changes)
        models = open_models(config, home, train)
        built = build(config, policy, models, open_clients(config, home), job.fingerprints)
    _inform(config, describe(config, built))
    stack.enter_context(compiling.for_model(_largest(built), platform(built.experiment.model.mesh)))
    checkpointer = _open_checkpointer(config, built, folder, job.accept_changes)
    for name, model in built.experiment.models.items():
        _inform(config, f"Preparing models.{name}.")
        with jax.set_mesh(model.mesh):
            jax.block_until_ready(model.params)
    stages = stage_configs(config)
    health = Health({stage.name: stage.advantage.name != "none" for stage in stages}, warn)
    shown = _open_monitors(job, {stage.name: stage.steps for stage in built.stages}, checkpointer)
    trainer = _build_trainer(config, built, checkpointer, [health, *shown], job.callbacks)
    state = trainer.run(job.until)
    health.conclude(checkpointer.metrics(), checkpointer.keeps_best)
    return trainer, state, built.experiment.policy_with(state.weights)


def _train_track(job: _Job) -> tuple[BaseTrainer, TrainState, Any]:
    config, folder = job.config, job.folder
    with activity.doing("preparing the run"):
        built = build_track(config, folder.path if folder else None, resumed=job.resumed)
    loop, timing = job.stack.enter_context(contextlib.closing(built.loop)), timing_of(config)
    _inform(config, built.description)
    checkpointer = Checkpointer(folder, loop.mesh, timing.save_every, config.checkpoint.keep)
    if folder:
        last_step, inputs = timing.budget.last_step, built.fingerprints
        require_same_run(folder, config, inputs, last_step, built.paced, job.accept_changes)
        folder.describe(storable(config), inputs)
        if steps := folder.checkpoints.steps():
            _inform(config, f"Resuming after step {steps[-1]}.")
            checkpointer.saved = steps[-1]
        else:
            folder.rewind_logs({})
    spans = {
        PRETRAINING: range(-config.pretrain.steps, 0),
        TRAINING: range(1, timing.budget.last_step + 1),
    }
    trainer = TrackTrainer(
        loop=loop,
        interval=config.interval,
        pretraining=config.pretrain.steps,
        mesh=loop.mesh,
        budget=timing.budget,
        checkpointer=checkpointer,
        monitors=_open_monitors(job, spans, checkpointer),
        callbacks=job.callbacks,
    )
    state = trainer.run(job.until)
    return trainer, state, loop.policy(state.params, checkpointer.step)


def _open_policy(config: ConfigDict, resumed: RunFolder | None, scratch: Path) -> Model:
    if resumed:  # A checkpointed run needs nothing more from where its model came from.
        described = resumed.local_model()
        return build_policy(config, ModelFolder(described), saved_lora(described))
    require_settings(config)
    for stage in stage_configs(config):
        require_usable(stage.optimizer.name, "optimizer")
        require_usable(stage.critic.optimizer.name, "critic.optimizer")
    return build_policy(config, open_folder(config, scratch), build_lora(config))


def _largest(built: Built) -> int:
    """Returns the parameters of the run's largest model."""
    models = built.experiment.model, *built.experiment.models.values()
    return max(sum(x.size for x in jax.tree.leaves(model.module.shapes())) for model in models)


def _open_checkpointer(
    config: ConfigDict, built: Built, folder: RunFolder | None, accept_changes: bool
) -> Checkpointer:
    mesh = built.experiment.model.mesh
    checkpointer = Checkpointer(folder, mesh, config.checkpoint.every, config.checkpoint.keep)
    if folder:
        prepare = functools.partial(prepare_folder, folder, config, built, accept_changes)
        step, renewed = hosts.on_leader(mesh, prepare)
        if step is not None:
            _inform(config, f"Resuming after step {step}.")
            renew = functools.partial(folder.describe, storable(config), renewed)
            checkpointer.resume_from(step, bool(renewed), renew)
    return checkpointer


def _build_trainer(
    config: ConfigDict,
    built: Built,
    checkpointer: Checkpointer,
    shown: Sequence[Monitor],
    callbacks: Sequence[Callback],
) -> Trainer:
    return Trainer(
        experiment=built.experiment,
        mesh=built.experiment.model.mesh,
        stages=built.stages,
        budget=Budget(
            last_step=built.stages[-1].steps.stop - 1,
            tokens=config.budget.tokens,
            seconds=config.budget.seconds,
            eval_every=config.eval.every,
            patience=config.eval.patience,
        ),
        checkpointer=checkpointer,
        seed=config.seed,
        eval_decoding=build_decoding(config.rollout, built.experiment.model.tokenizer.stop_ids),
        eval_generates=config.eval.generate,
        samples=config.log.samples,
        eval_samples=config.log.eval_samples,
        profile=config.log.profile,
        monitors=shown,
        callbacks=callbacks,
    )


def _open_monitors(
    job: _Job, spans: Mapping[str, range], checkpointer: Checkpointer
) -> list[Monitor]:
    opened = map(contextlib.closing, _monitors(job.config, spans, checkpointer))
    return list(map(job.stack.enter_context, opened))


def _monitors(
    config: ConfigDict, spans: Mapping[str, range], checkpointer: Checkpointer
) -> Iterator[Monitor]:
    log, folder, saved = config.log, checkpointer.folder, checkpointer.saved
    if folder is None and (log.tensorboard or log.wandb or log.get("profile")):
        raise JaxrlError(
            "log.tensorboard, log.wandb and log.profile need a workdir for their files."
        )
    if not hosts.is_leader():
        return
    if log.progress:
        yield monitors.Progress(spans)
    if folder and log.tensorboard:
        first = min(0, *(span.start for span in spans.values())) if saved is None else saved + 1
        yield monitors.TensorBoard(folder.path, first)
    if folder and log.wandb:
        yield monitors.WeightsAndBiases(folder.path, log.wandb, storable(config))


def _inform(config: ConfigDict, message: str) -> None:
    if config.log.progress:
        warn(message)


def _claim(stack: contextlib.ExitStack, folder: RunFolder) -> dict[str, Any]:
    """Locks the folder, and returns the config of any run that has begun there."""
    stack.enter_context(folder.lock())
    return folder.config() if folder.started else {}


def _resumable(folder: RunFolder, config: ConfigDict) -> bool:
    """Whether there is a checkpoint to go on from."""
    if folder.started:
        refuse_changes(folder, config)
    return bool(folder.checkpoints.steps())


def _say_busy(progress: bool, what: str, seconds: float) -> None:
    """A reward that hangs is worth a line even in a quiet run."""
    if (progress and hosts.is_leader()) or what == WAITING_FOR_REWARD:
        say(f"Still {what}, after {seconds:.0f} s.")


@contextlib.contextmanager
def _explaining_disk(folder: RunFolder | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if folder is None or storage.in_bucket(folder.path) or error.errno not in DISK_FAULTS:
            raise
        where = Path(os.fsdecode(error.filename or folder.path)).absolute()
        if not (where.is_relative_to(home := folder.path.absolute()) or home.is_relative_to(where)):
            raise
        steps = folder.checkpoints.steps() if os.access(folder.path, os.R_OK) else []
        kept = f"The checkpoint of step {steps[-1]} is whole. " if steps else ""
        raise JaxrlError(
            f"Cannot write in {folder.path}: {error.strerror}. {kept}{DISK_FAULTS[error.errno]}, "
            "or use another folder, and run the same command again."
        ) from error


@contextlib.contextmanager
def _explaining_memory(config: ConfigDict) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, JaxrlError) or not out_of_memory(error):
            raise
        cause = str(error).strip().partition("\n")[0][:200]
        if track := track_of(config):
            raise JaxrlError(f"Out of memory ({cause}). Lower {track.sizes}.") from error
        raise JaxrlError(
            f"Out of memory ({cause}). The last checkpoint is whole. To go on from it, lower "
            "learner.micro_tokens or sampler.cache_gib, set learner.remat=true, or give mesh.fsdp "
            "more devices. A new run can also set lora.rank, or lower rollout.max_new_tokens."
        ) from error
