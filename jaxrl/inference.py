"""A model with its weights, for use outside the training loop."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxrl.errors import JaxrlError, unknown
from jaxrl.kernels.choice import Kernels
from jaxrl.models import lora as adapters
from jaxrl.models.folder import ModelFolder, export_folder
from jaxrl.models.lora import Lora
from jaxrl.models.reading import Reader
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.models.transformer import Params, Transformer
from jaxrl.problem import Messages
from jaxrl.runtime import mesh as meshes
from jaxrl.runtime.process import product_dtype
from jaxrl.runtime.run_folder import RunFolder
from jaxrl.sampling.decode import Decoding
from jaxrl.sampling.sampler import Sampler


class Model:
    """What `load_model` returns, and `train` leaves in `run.model`."""

    def __init__(
        self, folder: ModelFolder, params: Params, network: Transformer, mesh: Mesh, base: str = ""
    ):
        self.params = params
        self._folder, self._mesh, self._base = folder, mesh, base
        # The run's kernels were chosen for its own way of sampling.
        self._network = network.clone(kernels=Kernels())

    @property
    def tokenizer(self) -> Tokenizer:
        return self._folder.tokenizer

    def token_logprobs(self, ids: Sequence[int]) -> np.ndarray:
        """The T - 1 next-token log-probabilities of T ids."""
        given, size = np.asarray(ids), self._folder.architecture.vocabulary
        whole = given.ndim == 1 and given.size and given.dtype.kind in "iu"
        if not (whole and given.min() >= 0 and given.max() < size):
            raise JaxrlError(f"Give one list of token ids, each from 0 to {size - 1}.")
        if len(given) == 1:
            return np.zeros(0, np.float32)
        return Reader(self._network, self.params).logprobs([given.tolist()])[0]

    def generate(
        self,
        prompt: str | Messages,
        *,
        max_new_tokens: int = 64,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        stop: Sequence[str] = (),
        seed: int = 0,
    ) -> str:
        """Continues a text or answers a chat, greedily unless given a temperature."""
        if max_new_tokens < 1 or temperature < 0 or not 0 < top_p <= 1:
            raise JaxrlError("Give max_new_tokens >= 1, temperature >= 0 and 0 < top_p <= 1.")
        if not (ids := self.tokenizer.encode_prompt(prompt)):
            raise JaxrlError("The prompt is empty. Give the model something to continue.")
        stops = (stop,) if isinstance(stop, str) else tuple(stop)
        decoding = Decoding(
            max_new_tokens, 0, temperature, top_k, top_p, self.tokenizer.stop_ids, stops
        )
        sampler = Sampler(self._network, self.tokenizer, self._mesh, slots=1)
        return sampler.generate(self.params, [ids], 1, decoding, jax.random.key(seed))[0].text

    def export(
        self, output: str | os.PathLike[str], dtype: str = "float32", *, adapter: bool = False
    ) -> None:
        """Writes a Hugging Face folder, with any adapter merged in, or else a PEFT `adapter`.

        float32 keeps small updates that bfloat16 rounds off.
        """
        path, network = Path(output).expanduser(), self._network
        if not adapter:
            merged = jax.jit(network.merged)(self.params) if network.lora else self.params
            self._folder.export(merged, path, dtype)
        elif network.lora is None:
            raise JaxrlError("This model has no adapter. Export it whole, or train with lora.rank.")
        else:
            with export_folder(path, dtype) as staged:
                network.lora.write_config(staged, self._base)
                adapters.save_adapter(staged, self.params, jnp.dtype(dtype))


class Stored(NamedTuple):
    """A model whose weights have not been read yet. `base` names the one that `lora` adapts."""

    folder: ModelFolder
    load: Callable[[Mesh], Params]
    lora: Lora | None = None
    base: str = ""


def open_weights(path: str | os.PathLike[str]) -> Stored:
    """A model folder or name, a PEFT adapter's folder, or a run, for its latest weights."""
    run = RunFolder(path)
    if run.exists:
        base = run.config()["model"]["path"]
        if not (steps := run.checkpoints.steps()):
            raise JaxrlError(f"The run in {run.path} has no checkpoint yet. Let it train further.")
        run.checkpoints.notes(steps[-1])
        folder, lora = ModelFolder(run.model), adapters.saved_lora(run.model)
    elif (run.path / adapters.CONFIG_FILE).exists():
        lora, base = adapters.read_config(run.path)
        if not base:
            raise JaxrlError(
                f"The adapter in {path} names no base model. Set base_model_name_or_path in its "
                f"{adapters.CONFIG_FILE}."
            )
        folder = ModelFolder(base)
    else:
        folder = ModelFolder(path)
        return Stored(folder, folder.load_params)

    def load(mesh: Mesh) -> Params:
        shapes = Transformer(folder.architecture, lora=lora).split_shapes()
        trained, frozen = meshes.abstract(mesh, shapes)
        if not run.exists:
            adapter = adapters.load_adapter(run.path, trained)
            return folder.load_params(mesh) | meshes.put(adapter, meshes.shardings(mesh, adapter))
        frozen = frozen and run.checkpoints.restore(None, "params", frozen)
        return frozen | run.checkpoints.restore(steps[-1], "params", trained)

    return Stored(folder, load, lora, base)


def load_model(path: str | os.PathLike[str], dtype: str = "float32") -> Model:
    """Loads a Hugging Face folder or name, a PEFT adapter, or a run folder's latest checkpoint.

    Args:
        path: Where the model is.
        dtype: Of the products: "float32", "bfloat16" or "auto". Weights are always float32.
    """
    dtype = dtype if isinstance(dtype, str) else jnp.dtype(dtype).name
    if dtype not in (choices := ("auto", "float32", "bfloat16")):
        raise unknown("dtype", dtype, choices)
    stored, mesh = open_weights(path), meshes.make_mesh()
    products = jnp.dtype(product_dtype(dtype))
    network = Transformer(stored.folder.architecture, products, lora=stored.lora)
    return Model(stored.folder, stored.load(mesh), network, mesh, stored.base)
