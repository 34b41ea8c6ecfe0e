"""Checks and times each kernel against its twin on this accelerator, and then the trainer.

The trainer has random weights in the shape of Qwen3-0.6B, and rows of 16,384 tokens. Nothing is
downloaded, and it needs only jax, flax, optax and chex. `--tiny` runs on a CPU, in seconds.
"""

import argparse
import dataclasses
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

sys.path.insert(0, str(Path(__file__).parents[2]))

from jaxrl.batch import collate
from jaxrl.episode import Episode, Prompt, Source, Span
from jaxrl.kernels import checks
from jaxrl.kernels.choice import Kernels
from jaxrl.kernels.sizes import Sizes
from jaxrl.models.architecture import Architecture, read_architecture
from jaxrl.models.scoring import Policy
from jaxrl.models.transformer import Transformer
from jaxrl.objectives.normalizers import token_mean
from jaxrl.problem import Problem
from jaxrl.runtime import chips
from jaxrl.runtime import mesh as meshes
from jaxrl.training import cost
from jaxrl.training.learner import Learner, placed
from jaxrl.training.micro_batches import Limits
from jaxrl.training.objective import Objective
from jaxrl.training.state import Trained

TINY = dict(
    vocab_size=300,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=1,
    num_attention_heads=2,
    num_key_value_heads=1,
    head_dim=16,
)
ROWS = 4


def check_kernels(arch: Architecture, dtype: Any, platform: str, large: bool) -> dict[str, Any]:
    group = arch.heads // arch.kv_heads
    sizes = Sizes(arch.width, arch.vocabulary, arch.kv_heads, group, arch.head_dim, dtype)
    results: dict[str, Any] = {}
    for name in dataclasses.asdict(Kernels()):
        if reason := checks.front(name).unsupported(platform, sizes):
            results[name] = {"skipped": reason}
        else:
            try:
                results[name] = checks.compare(name, platform, sizes, large, timed=True)
            except Exception as error:  # One kernel's failure should not hide the others' figures.
                results[name] = {"passes": False, "raised": str(error)[:500]}
        print(name, results[name], flush=True)
    return results


def time_trainer(network: Transformer, length: int) -> dict[str, float]:
    """Whole AdamW updates of the clipped surrogate, on one device, after one that compiles."""
    arch, mesh = network.architecture, meshes.make_mesh(devices=jax.devices()[:1])
    ids = np.random.default_rng(0).integers(arch.vocabulary, size=(ROWS, length)).tolist()
    episodes = [
        Episode(Prompt(Problem(""), row[:1], 0), group, [Span(Source.POLICY, row[1:])], "")
        for group, row in enumerate(ids)
    ]
    batch = collate(episodes, length - 1)
    batch = batch.updated(columns={"advantage": batch.weights["default"]})
    objective = Objective.build({"policy": dict(name="clipped_surrogate", weight=1.0)})
    with jax.set_mesh(mesh):
        params = jax.jit(lambda: placed(mesh, network.initial_params(jax.random.key(0))))()
        trained = Trained(params, jax.jit(lambda p: placed(mesh, optax.adamw(0).init(p)))(params))
        room = int(0.95 * chips.device_memory()) - meshes.device_bytes((trained, params))
        limits = Limits(0, ROWS, 1, 1, meshes.platform(mesh), room)
        learner = Learner(Policy(network), mesh, objective, token_mean, optax.adamw, limits)
        seconds = []
        for _ in range(4):
            started = time.perf_counter()
            trained = jax.block_until_ready(learner.update(trained, {}, batch, 1e-6)[0])
            seconds.append(time.perf_counter() - started)
    step = statistics.median(seconds[1:])
    flops = cost.passes_per_update(False) * cost.batch_flops(arch, batch, batch.weighted)
    peak = chips.peak_flops(mesh, network.dtype) / jax.device_count()
    return {"tokens_per_second": ROWS * length / step, "mfu": flops / step / peak}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tiny", action="store_true", help="a toy model; interprets on a CPU")
    tiny, backend = parser.parse_args().tiny, jax.default_backend()
    if backend == "cpu" and not tiny:
        parser.error("JAX sees no accelerator. Install the `cuda` or `tpu` extra, or give --tiny.")
    config = json.loads((Path(__file__).parents[1] / "shapes/qwen3-0.6b/config.json").read_text())
    arch = read_architecture(config | TINY if tiny else config)
    platform, dtype = ("tpu", jnp.float32) if backend == "cpu" else (backend, jnp.bfloat16)
    kernels = check_kernels(arch, dtype, platform, large=not tiny)
    working = Kernels(**{name: platform for name, found in kernels.items() if found.get("passes")})
    trainer = time_trainer(Transformer(arch, jnp.dtype(dtype), working), 64 if tiny else 16384)
    device = jax.devices()[0].device_kind
    print(json.dumps({"device": device, "jax": jax.__version__, "kernels": kernels, **trainer}))
    return int(not all(found.get("passes", True) for found in kernels.values()))


if __name__ == "__main__":
    sys.exit(main())
