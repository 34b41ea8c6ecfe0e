"""Builds everything that a config describes, and checks it, before any weights are read."""

import collections
import dataclasses
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
from ml_collections import ConfigDict

from jaxrl import pieces
from jaxrl.config import problems
from jaxrl.config.checks import require_columns
from jaxrl.config.contexts import stages_within
from jaxrl.config.memory import require_room
from jaxrl.config.models import check_models, check_senses, place_models
from jaxrl.config.needs import is_offline, pieces_of, warm_stages
from jaxrl.config.policy import place_policy
from jaxrl.config.prompts import make_prompts, printable_prompt
from jaxrl.config.requirements import require_data
from jaxrl.config.rewards import build_reward_manager
from jaxrl.config.schema import plain
from jaxrl.config.stages import build_stage
from jaxrl.config.tools import build_agent, build_tools, verified_traces
from jaxrl.environments import follows_progress
from jaxrl.episode import Episode, Prompt, Source, Span
from jaxrl.errors import JaxrlError
from jaxrl.model import Model, Models
from jaxrl.probes import PROBES
from jaxrl.problem import Task
from jaxrl.rollouts import ROLLOUTS
from jaxrl.rollouts.pool import ProblemChecker
from jaxrl.rollouts.sessions import EnvironmentRunner
from jaxrl.runtime import activity, chips, hosts
from jaxrl.runtime.process import WAITING_FOR_REWARD
from jaxrl.sampling import placement
from jaxrl.training.experiment import Experiment, warn
from jaxrl.training.stage import Stage


class Built(NamedTuple):
    """A run that is ready to train.

    Attributes:
        fingerprints: Of each set of problems, by its config key.
        paced: Whether a change of `steps` would change the steps that have been taken.
    """

    experiment: Experiment
    stages: list[Stage]
    fingerprints: dict[str, str]
    paced: bool


def build_experiment(
    config: ConfigDict,
    policy: Model,
    models: Models,
    clients: Mapping[str, Any],
    load_task: Callable[[], Task],
    stages: Sequence[ConfigDict] = (),
) -> Experiment:
    """Builds what a run and an evaluation share. Its sampler still has to be given its slots."""
    folder, tokenizer = policy.folder, policy.tokenizer
    check_models(config, folder, models)
    sampler = place_policy(config, policy, warn)
    models = place_models(models, sampler.model)
    rewards = build_reward_manager(config, tokenizer, {**models, **clients})
    task = load_task()
    share = config.rollout.prompts / max(len(task.train), 1)
    rewards = dataclasses.replace(rewards, epoch_share=share)
    first, positions = (task.train or task.heldout)[0], folder.architecture.max_positions
    tools = (
        build_agent(config, folder)
        if config.rollout.agent
        else build_tools(config, tokenizer, first, rewards.models, positions)
    )

    sharing = [config, *(stage for stage in stages if not stage.data)]
    longest = max(stage.rollout.max_new_tokens for stage in sharing)
    train = make_prompts(task.train, folder, tools, config.data, longest, warn)
    heldout = make_prompts(task.heldout, folder, tools, config.data, longest, warn)
    check_senses(config, folder, models, rewards.graders(), [*train, *heldout])
    # Under "auto", a stage's own text prompts would be read otherwise on resuming.
    settled = config.data.chat != "auto" or not any(stage.data for stage in stages)
    chats = all(prompt.problem.chat is not None for prompt in (*train, *heldout))
    if tokenizer.is_instruct or (chats and settled):
        folder.adopt_template()

    specs = plain(config.eval.probes).items()
    probes = {name: pieces.build(spec, PROBES, steps=config.steps) for name, spec in specs}
    require_columns({f"eval.probes.{name}": probe for name, probe in probes.items()}, heldout)
    room = positions - _most_new_tokens(stages or [config])
    encode = tools.format.prompt_ids if tools else folder.tokenizer.encode_prompt
    room = min(room, config.data.max_prompt_tokens or room)
    return Experiment(
        sampler=sampler,
        models=models,
        rewards=rewards,
        tools=tools,
        train=train,
        heldout=heldout,
        probes=probes,
        admission=ProblemChecker(folder.tokenizer, encode, room, data=train, heldout=heldout),
        most_faults=config.most_faults,
        peak_flops=chips.peak_flops(sampler.model.mesh, sampler.network.dtype),
    )


def with_slots(
    experiment: Experiment, new_tokens: int, resident: int, samples: bool = True
) -> Experiment:
    """Gives the sampler the cache and the slots that fit beside `resident` bytes of a device."""
    prompt = max(len(prompt.ids) for prompt in (*experiment.train, *experiment.heldout))
    if samples:
        placement.require_cache_room(experiment.sampler, prompt + new_tokens, resident, warn)
    sampler = placement.fit_cache(experiment.sampler, prompt, new_tokens, resident)
    return dataclasses.replace(experiment, sampler=sampler)


def build(
    config: ConfigDict,
    policy: Model,
    models: Models,
    clients: Mapping[str, Any],
    stored: Mapping[str, str] = {},
) -> Built:
    """Builds a run. `stored` has the fingerprints of one that is being resumed."""
    fingerprints: dict[str, str] = {}

    def load_task() -> Task:
        task = problems.load_task(config, warn, stored)
        if not stored:
            require_data(config, task, policy.tokenizer, warn)
        fingerprints["data.path"] = problems.fingerprint(task.train)
        fingerprints["data.eval_path"] = problems.fingerprint(task.heldout)
        return task

    configs = stages_within(config, policy.module.architecture.max_positions)
    experiment = build_experiment(config, policy, models, clients, load_task, configs)
    _check_rewards(config, configs, experiment)
    model, memory, warm = experiment.model, experiment.sampler.memory, warm_stages(config)
    looks_back = any(pieces.traits(probe).looks_back for probe in experiment.probes.values())
    built = []
    for index, (stage, steps) in enumerate(zip(configs, _steps(config, configs), strict=True)):
        with jax.set_mesh(model.mesh):
            prompts = experiment.train
            if stage.data:
                key = f"stages[{index}].data"
                prompts, fingerprints[key] = _own_prompts(
                    config, stage, experiment, stored.get(key)
                )
            prompts, left_out = _usable(stage, prompts, experiment)
            require_columns(pieces_of(stage), prompts, "teacher" in config.models)
            built.append(
                build_stage(
                    stage,
                    model,
                    experiment.models,
                    prompts,
                    steps=steps,
                    stop_ids=model.tokenizer.stop_ids,
                    memory=memory,
                    seed=config.seed,
                    slots=config.pool.size,
                    keeps_origin=looks_back and index >= warm,
                    left_out=left_out,
                )
            )
            require_room(built[-1], memory)
    hosts.agree(model.mesh, fingerprints, "data")

    samples = config.eval.generate or not all(map(is_offline, configs))
    resident = max(one.resident for one in built)
    experiment = with_slots(experiment, _most_new_tokens(configs), resident, samples)
    paced = [
        built[-1].paced,
        experiment.rewards.follows_progress,
        any("steps" in probe.keywords for probe in experiment.probes.values()),  # type: ignore[attr-defined]
        config.phases,
        follows_progress(config.environment),
    ]
    stages = [_for_players(one.stage, experiment) for one in built]
    return Built(experiment, stages, fingerprints, any(paced))


def _for_players(stage: Stage, experiment: Experiment) -> Stage:
    """Under overlap, a game for two is played whole, since its rows wait for each other."""
    if not (isinstance(tools := experiment.tools, EnvironmentRunner) and tools.players[0] > 1):
        return stage
    if stage.segment:
        raise JaxrlError("A game for two cannot be parked. Set overlap.segment=0.")
    return dataclasses.replace(stage, parks_rows=False)


def describe(config: ConfigDict, built: Built) -> str:
    """Returns the lines that a run opens with."""
    experiment = built.experiment
    module, train = experiment.model.module, experiment.train
    trained, frozen = (sum(x.size for x in jax.tree.leaves(part)) for part in module.split_shapes())
    size = (
        f"{frozen:,} frozen and {trained:,} {'LoRA' if module.lora else 'trained'}"
        if frozen
        else f"{trained:,}"
    )
    prompt = printable_prompt(built.stages[-1].prompts[0], experiment.model.tokenizer)
    prompt = "The agent writes the prompts." if config.rollout.agent else prompt
    return (
        f"Model: {config.model.path or 'built in'}, {size} parameters, {module.dtype} matmuls, "
        f"{jax.device_count()} {jax.default_backend()} device(s) on {jax.process_count()} host(s)\n"
        f"Kernels: {module.kernels.describe()}\n"
        f"Data: {len(train):,} problems in {len({p.problem.source for p in train})} source(s), "
        f"{len(experiment.heldout):,} held out; reward {experiment.rewards.main.describe(train)}\n"
        f"{prompt}"
    )


def _most_new_tokens(stages: Sequence[ConfigDict]) -> int:
    return max(stage.rollout.max_new_tokens for stage in stages)


def _check_rewards(config: ConfigDict, stages: list[ConfigDict], experiment: Experiment) -> None:
    """Checks the rewards against the data, and calls them on one group, with the answer as text."""
    rewards, prompt = experiment.rewards, experiment.train[0]
    require_columns(pieces_of(config, "reward"), experiment.train)
    rewards.check([prompt.problem for prompt in (*experiment.train, *experiment.heldout)])
    if rewards.collective and any(stage.overlap.staleness for stage in stages):
        raise JaxrlError(
            "A reward that runs a model here, or looks beyond one group, needs "
            "overlap.staleness=0. Set that."
        )
    # A run that only learns from labels grades nothing, and so needs no answers.
    grades = config.eval.generate or not all(map(is_offline, stages))
    # Nor does an agent that returns its own reward.
    grades &= not (config.rollout.agent and prompt.problem.answer is None)
    if grades and not rewards.collective:
        text = str(prompt.problem.solution or prompt.problem.answer or "0")
        spans = [Span(Source.POLICY, experiment.model.tokenizer.encode(text))]
        group = [Episode(prompt, 0, spans, text) for _ in range(config.rollout.group)]
        with activity.doing(WAITING_FOR_REWARD):
            hosts.on_leader(experiment.model.mesh, lambda: rewards.grade(group))


def _own_prompts(
    config: ConfigDict, stage: ConfigDict, experiment: Experiment, known: str | None
) -> tuple[list[Prompt], str]:
    """Reads a stage's own data. Returns its prompts and their fingerprint."""
    heldout = [prompt.problem for prompt in experiment.heldout]
    own = problems.load_stage_data(config, stage.data, heldout, warn, known)
    folder, limit = experiment.model.folder, stage.rollout.max_new_tokens
    prompts = make_prompts(own, folder, experiment.tools, config.data, limit, warn)
    check_senses(config, folder, experiment.models, experiment.rewards.graders(), prompts)
    return prompts, problems.fingerprint(own)


def _usable(
    stage: ConfigDict, prompts: Sequence[Prompt], experiment: Experiment
) -> tuple[Sequence[Prompt], dict[str, int]]:
    """Returns the prompts that an offline stage can use, and how many it cannot, by the reason."""
    traits, model = pieces.traits(pieces.build(stage.rollout.method, ROLLOUTS)), experiment.model
    if traits.traces:
        return verified_traces(prompts, experiment.tools, experiment.rewards, model.mesh, warn), {}
    if not traits.usable:
        return prompts, {}
    faults = traits.usable(prompts, model.tokenizer, stage.rollout.max_new_tokens)
    kept = [prompt for prompt, fault in zip(prompts, faults, strict=True) if not fault]
    counts = dict(collections.Counter(filter(None, faults)))
    reasons = ", ".join(f"{count} {fault}" for fault, count in counts.items())
    if not kept:
        raise JaxrlError(
            f"{stage.name} can use no row of the data ({reasons}). Check its columns, and that "
            "rollout.max_new_tokens is long enough."
        )
    if counts:
        warn(f"Of {len(prompts)} rows, {stage.name} leaves out {reasons}.")
    return [dataclasses.replace(prompt, index=n) for n, prompt in enumerate(kept)], counts


def _steps(config: ConfigDict, stages: Sequence[ConfigDict]) -> list[range]:
    """Numbers each stage's steps, so that RL begins at step 1."""
    names, warm = [stage.name for stage in stages], warm_stages(config)
    if len(set(names)) < len(names):
        raise JaxrlError(f"Two stages have one name: {', '.join(names)}. Set stages[N].name.")
    if config.budget.tokens and is_offline(stages[-1]):
        raise JaxrlError(
            "A supervised stage samples nothing, so it would never spend budget.tokens. Give it a "
            "budget of steps or of seconds."
        )
    start, spans = -sum(stage.steps for stage in stages[:warm]), []
    for index, stage in enumerate(stages):
        start += index == warm
        spans.append(range(start, start + stage.steps))
        start += stage.steps
    if config.budget.tokens or config.budget.seconds:
        spans[-1] = range(spans[-1].start, sys.maxsize)
    return spans
