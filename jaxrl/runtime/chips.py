"""What a device can hold and how fast it can be, and what this process has used of it."""

import dataclasses
import functools
import os
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxrl.runtime.process import peak_rss_gib

GIB = 2**30


@dataclasses.dataclass(frozen=True)
class Chip:
    """The maker's figures.

    Attributes:
        kind: A part of JAX's `device_kind`.
        memory: The bytes that JAX may use.
        flops: Dense bfloat16 operations a second.
        bandwidth: Bytes of memory a second.
    """

    kind: str
    platform: str
    memory: int
    flops: float
    bandwidth: float


GPU_MEMORY_SHARE = 0.9
CHIPS = {
    "v5e": Chip("TPU v5 lite", "tpu", int(15.75 * GIB), 197e12, 819e9),
    "v5p": Chip("TPU v5", "tpu", 95 * GIB, 459e12, 2765e9),
    "v6e": Chip("TPU v6 lite", "tpu", int(31.25 * GIB), 918e12, 1640e9),
    "h100": Chip("H100", "gpu", int(79.1 * GIB * GPU_MEMORY_SHARE), 989e12, 3352e9),
}
_OTHER_PEAKS = {"TPU v4": 275e12, "A100": 312e12, "H200": 989e12}


def device_memory() -> int:
    """Returns the bytes that one local device may use. Simulated devices share the host's."""
    if stats := jax.local_devices()[0].memory_stats():
        return stats["bytes_limit"]
    return host_memory() // jax.local_device_count()


def host_memory() -> int:
    """Returns the bytes that runs may use of this machine or container."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (limit := container.read_text().strip()).isdigit():
        total = min(total, int(limit))
    return total * 3 // 4


def peak_memory_gib() -> float:
    """Returns the peak memory of any local accelerator or, on a CPU, of the process."""
    stats = [device.memory_stats() for device in jax.local_devices()]
    return max(s["peak_bytes_in_use"] for s in stats) / GIB if stats[0] else peak_rss_gib()


def peak_flops(mesh: Mesh, dtype: Any) -> float:
    """Returns the peak FLOP/s of all devices: the maker's figure, or that of a large matmul."""
    kind = mesh.devices.flat[0].device_kind
    known = {chip.kind: chip.flops for chip in CHIPS.values()} | _OTHER_PEAKS
    if peak := next((flops for name, flops in known.items() if name in kind), None):
        return peak * jax.device_count()
    on_cpu = jax.default_backend() == "cpu"
    return _measured_flops(jnp.dtype(dtype)) * (
        jax.process_count() if on_cpu else jax.device_count()
    )


@functools.cache
def _measured_flops(dtype: Any) -> float:
    size, seconds = 768 if jax.default_backend() == "cpu" else 8192, []
    with jax.set_mesh(None), jax.default_device(jax.local_devices()[0]):
        matmul = jax.jit(functools.partial(jnp.dot, preferred_element_type=jnp.float32))
        x = jax.device_put(np.ones((size, size), dtype))
        for _ in range(6):
            started = time.perf_counter()
            matmul(x, x).block_until_ready()
            seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)


def out_of_memory(error: BaseException) -> bool:
    text = str(error).lower()
    signs = ("resource_exhausted", "out of memory")
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError | ValueError) and any(sign in text for sign in signs)
    )
