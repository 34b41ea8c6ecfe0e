"""The accuracy of a model or a run, greedy and from samples, and the probes."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.config import problems
from jaxrl.config.build import build_experiment, with_slots
from jaxrl.config.models import open_clients, open_models
from jaxrl.config.schema import plain, resolve
from jaxrl.config.stages import build_rollout_settings
from jaxrl.config.tracks import track_of
from jaxrl.config.tracks.building import open_run
from jaxrl.errors import JaxrlError
from jaxrl.loading import open_model
from jaxrl.model import Model
from jaxrl.probes import Evaluator, run_probes
from jaxrl.probes.probes import sampled, with_intervals
from jaxrl.problem import Problem, Task
from jaxrl.rewards.grading import report_faults
from jaxrl.runtime import cluster, services
from jaxrl.runtime.mesh import device_bytes
from jaxrl.runtime.monitors import say
from jaxrl.runtime.process import keep_compilations
from jaxrl.runtime.run_folder import RunFolder
from jaxrl.runtime.storage import location
from jaxrl.sampling.remote import sampling_hosts
from jaxrl.training import metrics
from jaxrl.training.experiment import answer_greedily

Location = str | os.PathLike[str]


def evaluate(
    config: Any,
    model: Location | None = None,
    *,
    whole: bool = False,
    samples: int = 0,
    baseline: Location | None = None,
    search: bool = False,
) -> dict[str, float]:
    """Scores the config's held-out problems as training does, and returns the `eval/` metrics.

    Args:
        config: Gives the problems, the reward, the limits and the probes.
        model: A model folder, hub name or run folder, in place of `config.model.path`.
        whole: Scores every problem of `data.path`, not only those that training holds out.
        samples: Above 0, adds the mean, pass@k and majority vote of that many samples.
        baseline: The model from before RL, for the probes that compare two.
        search: Adds the probe `search`, up to the tokens of that many `samples`, or of 16.
    """
    if track_of(config := resolve(config)):
        if whole or samples or baseline or search or not (model := model or config.model.path):
            raise JaxrlError(
                f"A {config.track} policy is evaluated from its run's folder, with the keys under "
                "`eval`. Give --workdir=RUN, and no --samples, --baseline or --search."
            )
        with open_run(model, config=config) as (loop, params, step):
            return loop.evaluate(params, step)[0]
    if not (model := model or config.model.path):
        raise JaxrlError("There is no model. Give --workdir=RUN or --config.model.path=MODEL.")
    if samples < 0:
        raise JaxrlError(f"--samples must be 0 or more, not {samples}.")
    if search:
        given = plain(config.eval.probes.get("search", {})) | ({"k": samples} if samples else {})
        config.eval.probes.search = given | {"name": "search"}
    with (
        services.running(),
        cluster.join_hosts(),
        sampling_hosts(config.sampler.devices) as scoring,
    ):
        if not scoring:
            return {}
        keep_compilations()
        policy, before = open_model(model), open_model(baseline) if baseline else None
        _check_baseline(policy, before)
        models, clients = open_models(config, location(model)), open_clients(config, None)
        task = Task((), _problems_to_score(config, whole, RunFolder(model)))
        experiment = build_experiment(config, policy, models, clients, lambda: task)
        policy, heldout = experiment.model, experiment.heldout
        origin = dataclasses.replace(before, mesh=policy.mesh).params if before else None
        resident = device_bytes((policy.params, origin))
        experiment = with_slots(experiment, config.rollout.max_new_tokens, resident)
        settings = build_rollout_settings(config, policy.tokenizer.stop_ids)
        actor = experiment.actor(settings, {"policy": policy}, step=0, evaluating=True)
        evaluator = Evaluator(actor, heldout, heldout, jax.random.key(config.seed), origin=origin)

        episodes = answer_greedily(actor, heldout)
        report_faults(episodes, config.most_faults, say)
        right = [np.nan if e.verdict.reward is None else e.verdict.correct for e in episodes]
        scores = with_intervals(evaluator.heldout, {"accuracy": np.array(right, float)})
        scores |= sampled(evaluator, k=samples) if samples else {}
        found = {f"eval/{key}": value for key, value in scores.items()}
        return metrics.of_evaluation(episodes) | found | run_probes(evaluator, experiment.probes)


def _problems_to_score(config: Any, whole: bool, run: RunFolder) -> Sequence[Problem]:
    data = config.data
    if whole:
        return problems.read_problems(data, data.path, data.split)
    if data.eval_path:
        return problems.read_heldout(data)
    # A run is scored on the problems that it held out.
    if not (
        asked := problems.load_task(config, say, run.fingerprints() if run.exists else {}).heldout
    ):
        raise JaxrlError("The task holds no problems out. Give --config.data.eval_path=FILE.")
    return asked


def _check_baseline(policy: Model, before: Model | None) -> None:
    ours, theirs = policy.module, (before or policy).module
    adapted_alike = theirs.lora is None or (theirs.lora, theirs.bits) == (ours.lora, ours.bits)
    if theirs.architecture != ours.architecture or not adapted_alike:
        raise JaxrlError(
            "The baseline has another architecture. Give the model that RL began with."
        )
