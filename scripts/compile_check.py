"""Compiles every kernel, and the whole sampling and update steps, for chips that are not here.

python scripts/compile_check.py v5e v6e     # needs the `tpu` extra
python scripts/compile_check.py h100        # needs the `cuda` extra, on Python 3.12
"""

import argparse
import dataclasses
import functools
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

import jaxrl
from jaxrl.evaluation.plan import plan
from jaxrl.kernels import checks
from jaxrl.kernels.choice import Kernels
from jaxrl.models.folder import ModelFolder
from jaxrl.runtime.mesh import make_mesh
from jaxrl.runtime.monitors import say
from jaxrl.runtime.topologies import imagine
from jaxrl.training.rig import kernel_sizes

SHAPES = Path(__file__).parent / "shapes"
TOPOLOGIES = {
    "v5e": {"qwen3-0.6b": "v5e:2x2", "qwen2.5-7b": "v5e:8x8"},
    "v6e": {"qwen3-0.6b": "v6e:2x2", "qwen2.5-7b": "v6e:4x4"},
    "h100": {"qwen3-0.6b": "h100:1", "qwen2.5-7b": "h100:8"},
}


def compile_kernels(model: str, topology: str) -> None:
    chip, devices = imagine(topology)
    mesh = make_mesh(devices=devices[:1])
    sizes = kernel_sizes(ModelFolder(SHAPES / model).architecture, jnp.bfloat16, tensor=1)
    for name in dataclasses.asdict(Kernels()):
        if (name, chip.platform) == ("packed", "gpu"):
            continue  # It is cuDNN's, which compiles only on a card.
        function, inputs = checks.front(name).probe(sizes)
        place = NamedSharding(mesh, PartitionSpec())
        shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place) for x in inputs]
        with jax.set_mesh(mesh):
            jax.jit(functools.partial(function, chip.platform)).lower(*shapes).compile()
        print(f"{topology} {model}: compiled the kernel '{name}'", flush=True)


def compile_steps(model: str, topology: str) -> dict[str, Any]:
    config = jaxrl.default_config()
    config.model.path = str(SHAPES / model)
    config.rollout.update(prompts=16, group=8, max_new_tokens=1024)
    with tempfile.TemporaryDirectory() as scratch:
        return plan(config, imagine(topology), Path(scratch), say)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("chips", nargs="+", choices=TOPOLOGIES)
    failed = False
    for chip in parser.parse_args().chips:
        for model, topology in TOPOLOGIES[chip].items():
            compile_kernels(model, topology)
            result = compile_steps(model, topology)
            print(f"{topology} {model}: {result}", flush=True)
            expected = {"token_logprobs", "sample_tokens", "paged_attention"}
            failed |= not (result["fits"] and expected <= set(result["pallas_kernels"]))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
