"""Whether a config's last stage fits some chips, from its real programs compiled for them."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.batch import bucket
from jaxrl.config.defaults import run_defaults
from jaxrl.config.dry_runs import lower_advantages
from jaxrl.config.memory import frozen_shapes
from jaxrl.config.models import open_models, place_models
from jaxrl.config.needs import models_used
from jaxrl.config.policy import Imagined, build_lora, build_policy, open_folder, place_policy
from jaxrl.config.schema import plain, resolve, stage_configs
from jaxrl.config.stages import BuiltStage, build_stage
from jaxrl.episode import Prompt
from jaxrl.evaluation.programs import Program
from jaxrl.evaluation.step_time import step_time
from jaxrl.learner.learner import LearnerState
from jaxrl.model import Model
from jaxrl.problem import Problem
from jaxrl.runtime.chips import GIB
from jaxrl.runtime.mesh import device_bytes
from jaxrl.sampling import lowering, placement
from jaxrl.sampling.simulation import Lengths
from jaxrl.supply import has_turns

_USUAL_PROMPT = 512


def plan(
    config: Any,
    imagined: Imagined,
    scratch: Path,
    note: Callable[[str], None],
    lengths: Lengths | None = None,
) -> dict[str, Any]:
    """Returns whether a config fits, and its step's time at the limits and at usual `lengths`."""
    config = resolve(config)
    models_used(config)
    policy = build_policy(config, open_folder(config, scratch), build_lora(config))
    tensors = [config.mesh.tensor]
    if plain(config.mesh) == run_defaults()["mesh"]:
        # Splitting a layer costs traffic at every matmul, so it is the last resort.
        divides = np.gcd(len(imagined[1]), policy.module.architecture.kv_heads)
        tensors = [size for size in (1, 2, 4, 8) if divides % size == 0]
    for config.mesh.tensor in tensors:
        result = _on_mesh(config, policy, imagined, note, lengths)
        # No mesh makes the train state any smaller.
        if result["fits"] or not result["compiled"]:
            break
    return result


def _on_mesh(
    config: Any,
    policy: Model,
    imagined: Imagined,
    note: Callable[[str], None],
    lengths: Lengths | None,
) -> dict[str, Any]:
    chip, prompt = imagined[0], config.data.max_prompt_tokens or _USUAL_PROMPT
    sampler, stages = place_policy(config, policy, note, imagined), stage_configs(config)
    policy, memory = sampler.model, sampler.memory
    models = place_models(open_models(config, None), policy)
    with jax.set_mesh(policy.mesh):
        prompts, steps = [Prompt(Problem(""), [0] * prompt, 0)], range(stages[-1].steps)
        built = build_stage(
            stages[-1], policy, models, prompts, steps=steps, stop_ids=(0,), memory=memory
        )
        stage, resident = built.stage, built.resident
        state = stage.state_shapes()
    gradient = device_bytes(state.params)
    held = {
        "weights": device_bytes((state.params, state.frozen)),
        "reference": device_bytes((state.reference, state.delayed)),
        "optimizer": device_bytes(state.optimizer),
        "critic": device_bytes(state.critic),
    } | {f"models.{name}": device_bytes(other.shapes()) for name, other in models.items()}
    feasible = resident + gradient < memory
    settings: dict[str, Any] = {f"mesh.{axis}": size for axis, size in policy.mesh.shape.items()}
    note(f"Compiling for the mesh {dict(policy.mesh.shape)}.")

    with jax.set_mesh(policy.mesh):
        learning = _learner_programs(built, state, bucket(prompt - 1), feasible, settings)
    updating = {"gradient": gradient, "update_temporaries": _most_temporary(learning)}
    sampling, writing = {}, {}
    if not stage.offline:
        longest = max(one.rollout.max_new_tokens for one in stages)
        sampler = placement.fit_cache(sampler, prompt, longest, resident)
        groups, how = stage.prompts_per_step * (1 + stage.staleness), stage.sampling
        found = lowering.lower(
            sampler, state.weights, how.decoding, groups, how.group, prompt, has_turns(config)
        )
        sampling = {name: Program.of(program, feasible) for name, program in found.programs.items()}
        writing = {
            "sampler_weights": placement.weight_bytes(sampler),
            "sampler_cache": found.cache,
            "sampler_temporaries": _most_temporary(sampling),
        }
        settings |= {"sampler.slots": found.shapes.slots}
        settings |= {"sampler.tensor": sampler.mesh.shape["tensor"]}

    programs = sampling | learning
    phases = {
        "update": resident + sum(updating.values()),
        "sampling": (0 if sampler.has_own_devices else resident) + sum(writing.values()),
    }
    overflows = [f"Compiling '{name}': {p.overflow}" for name, p in programs.items() if p.overflow]
    fits = feasible and not overflows and max(phases.values()) <= memory
    beside = bool(sampler.has_own_devices and config.overlap.staleness)
    timed = functools.partial(step_time, stage, sampler, chip, prompt, overlapped=beside)
    rows = stage.prompts_per_step, stage.rows_per_step // stage.prompts_per_step
    limit = stage.sampling.decoding.max_new_tokens
    worst = timed(np.full(rows, limit))
    return {
        "fits": fits,
        "compiled": feasible,
        "bytes_per_device": max(phases.values()),
        "device_memory": memory,
        "bytes_by_kind": held | updating | writing,
        "pallas_kernels": sorted({name for p in programs.values() for name in p.kernels}),
        "collectives": {name: program.collectives for name, program in programs.items()},
        "min_step_seconds": worst["step_seconds"],
        "worst_case": worst,
        "expected": lengths and timed(lengths.draw(*rows, limit)),
        "prompt_tokens": prompt,
        "settings": settings,
        "advice": [] if fits else overflows + _advice(phases, resident + gradient, memory),
    }


def _learner_programs(
    built: BuiltStage, state: Any, prefix: int, feasible: bool, settings: dict[str, Any]
) -> dict[str, Program]:
    """Returns the learners' programs, and adds the micro-batch that they take to `settings`."""
    stage = built.stage
    programs = {"advantages": Program.of(lower_advantages(stage, state, prefix + 1), feasible)}
    row, policy = (
        stage.sampling.decoding.max_new_tokens,
        LearnerState(state.params, state.optimizer),
    )
    learners = {"critic": (stage.critic, state.critic), "policy": (stage.learner, policy)}
    for name, (learner, trained) in learners.items():
        if learner is None:
            continue
        inputs = trained.params, frozen_shapes(stage, state), *built.loss_inputs
        if learner is stage.critic:
            columns = dict.fromkeys(("value", "return"), blank := np.zeros((1, 1)))
            inputs = trained.params, state.frozen, {"default": blank}, columns
        lower = functools.partial(learner.lower_gradient, *inputs)
        network, limits, compiled = learner.network, learner.limits(), None
        if feasible:
            network, limits, compiled = learner.fit("gradient", lower, network, limits, prefix, row)
        shape = limits.shapes(prefix, row)[-1]
        programs[f"{name}_gradient"] = Program.of(lower(network, shape), feasible, compiled)
        programs[f"{name}_step"] = Program.of(learner.lower_apply(trained), feasible)
        settings |= {"learner.micro_tokens": shape.tokens, "learner.remat": network.network.remat}
    return programs


def _most_temporary(programs: dict[str, Program]) -> int:
    return max(program.temporary or 0 for program in programs.values())


def _advice(phases: dict[str, int], state: int, memory: int) -> list[str]:
    if state >= memory:
        factor = int(np.ceil(state / (0.6 * memory)))
        return [
            f"The train state and its gradient alone take {state / GIB:.1f} GiB of each device. "
            f"Use about {factor} times the devices in mesh.fsdp, or set lora.rank."
        ]
    if phases["sampling"] > memory:
        return ["Lower sampler.cache_gib or rollout.max_new_tokens, or raise sampler.tensor."]
    return [
        "Set learner.micro_tokens=0 and learner.remat=true, lower rollout.max_new_tokens or "
        "data.max_prompt_tokens, or use more devices."
    ]
