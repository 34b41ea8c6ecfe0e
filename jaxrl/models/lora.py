"""Low-rank adapters (Hu et al., 2021): W + (alpha / rank) B A, and PEFT's files for them.

They are the entry "adapter" of the parameters, which mirrors "layers".
"""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.errors import JaxrlError, unknown
from jaxrl.kernels.products import einsum

Params = dict[str, Any]

CONFIG_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"
TARGETS = dict.fromkeys(("q_proj", "k_proj", "v_proj", "o_proj"), "self_attn") | dict.fromkeys(
    ("gate_proj", "up_proj", "down_proj"), "mlp"
)
_VARIANTS = ("use_dora", "use_rslora", "rank_pattern", "alpha_pattern", "modules_to_save")


@dataclasses.dataclass(frozen=True)
class Lora:
    rank: int
    alpha: float
    targets: tuple[str, ...]

    def __post_init__(self) -> None:
        for target in set(self.targets) - TARGETS.keys():
            raise unknown("LoRA target", target, TARGETS)
        if not self.targets:
            raise JaxrlError("lora.targets is empty. Name a projection, such as q_proj.")

    @property
    def scale(self) -> float:
        return self.alpha / self.rank

    def initial(self, base: Params, key: jax.Array) -> Params:
        """A is random and B is zero, so that the model starts as the base."""
        layers: Params = {}
        for number, target in enumerate(sorted(self.targets)):
            count, outputs, inputs = base["layers"][TARGETS[target]][target]["weight"].shape
            shape, bound = (count, self.rank, inputs), inputs**-0.5
            layers.setdefault(TARGETS[target], {})[target] = {
                "lora_A": jax.random.uniform(
                    jax.random.fold_in(key, number), shape, jnp.float32, -bound, bound
                ),
                "lora_B": jnp.zeros((count, outputs, self.rank)),
            }
        return {"adapter": {"layers": layers}}

    def merged(self, params: Params) -> Params:
        """The plain model that computes what the adapted one does."""
        layers = jax.tree.map(lambda x: x, params["layers"])
        for target in self.targets:
            pair = params["adapter"]["layers"][TARGETS[target]][target]
            change = einsum("lor,lri->loi", pair["lora_B"], pair["lora_A"], jnp.float32)
            layers[TARGETS[target]][target]["weight"] += self.scale * change
        return {name: x for name, x in params.items() if name != "adapter"} | {"layers": layers}

    def write_config(self, folder: Path, base_model: str) -> None:
        config = dict(
            peft_type="LORA",
            task_type="CAUSAL_LM",
            base_model_name_or_path=base_model,
            r=self.rank,
            lora_alpha=self.alpha,
            target_modules=list(self.targets),
        )
        (folder / CONFIG_FILE).write_text(json.dumps(config, indent=2) + "\n")


def read_config(folder: Path) -> tuple[Lora, str]:
    """A PEFT folder's settings, and the name of the model that it adapts."""
    try:
        config = json.loads((folder / CONFIG_FILE).read_text(encoding="utf-8"))
        used = [name for name in _VARIANTS if config.get(name)]
        plain = config["peft_type"] == "LORA" and config.get("bias", "none") == "none"
        rank, alpha, targets = (
            int(config["r"]),
            float(config["lora_alpha"]),
            config["target_modules"],
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise JaxrlError(
            f"{folder / CONFIG_FILE} cannot be read ({error!r}). Give the folder of a PEFT adapter."
        ) from error
    if used or not plain or not isinstance(targets, list) or rank < 1:
        raise JaxrlError(
            f"The adapter in {folder} is not plain LoRA on a list of projections"
            f"{f' (it sets {used[0]})' if used else ''}. Merge it with PEFT, and load the result."
        )
    return Lora(rank, alpha, tuple(sorted(targets))), config.get("base_model_name_or_path") or ""


def saved_lora(folder: Path) -> Lora | None:
    return read_config(folder)[0] if (folder / CONFIG_FILE).exists() else None


def _stored_names(path: Any, leaf: Any) -> Iterator[str]:
    name = jax.tree_util.keystr(path[2:], simple=True, separator=".")
    return (f"base_model.model.model.layers.{layer}.{name}.weight" for layer in range(len(leaf)))


def save_adapter(folder: Path, params: Params, dtype: Any) -> None:
    import safetensors.numpy

    tensors = {
        name: values
        for path, leaf in jax.tree.leaves_with_path({"adapter": params["adapter"]})
        for name, values in zip(_stored_names(path, leaf), np.asarray(leaf, dtype), strict=True)
    }
    safetensors.numpy.save_file(tensors, folder / WEIGHTS_FILE, metadata={"format": "pt"})


def load_adapter(folder: Path, shapes: Params) -> Params:
    """Reads host arrays of the given shapes, and refuses a file that has any others."""
    import safetensors.numpy

    try:
        tensors = safetensors.numpy.load_file(folder / WEIGHTS_FILE)
    except (OSError, safetensors.SafetensorError) as error:
        raise JaxrlError(
            f"{folder / WEIGHTS_FILE} cannot be read ({error}). Copy or download it again."
        ) from error
    expected = {
        name: leaf.shape[1:]
        for path, leaf in jax.tree.leaves_with_path(shapes)
        for name in _stored_names(path, leaf)
    }
    found = {name: values.shape for name, values in tensors.items()}
    if odd := sorted(expected.items() ^ found.items()):
        raise JaxrlError(
            f"The adapter in {folder} does not fit the model, starting at {odd[0][0]}. Set "
            "model.path to the model that it was trained on."
        )
    return jax.tree.map_with_path(
        lambda *at: np.stack([tensors[name] for name in _stored_names(*at)]).astype("f"), shapes
    )
