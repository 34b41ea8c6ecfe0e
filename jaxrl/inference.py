"""A model with its weights, for use outside the training loop."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxrl.batch import bucket
from jaxrl.errors import JaxrlError, unknown
from jaxrl.models.folder import ModelFolder
from jaxrl.models.scoring import Block, Policy
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.models.transformer import Params, Transformer
from jaxrl.problem import Messages
from jaxrl.runtime import mesh as meshes
from jaxrl.runtime.process import product_dtype
from jaxrl.runtime.run_folder import RunFolder
from jaxrl.sampling.decode import Decoding
from jaxrl.sampling.sampler import Sampler

_score = jax.jit(Policy.__call__, static_argnums=0)


class Model:
    """What `load_model` returns, and `train` leaves in `run.model`."""

    def __init__(self, folder: ModelFolder, params: Params, dtype: Any, mesh: Mesh):
        self.params = params
        self._folder, self._mesh = folder, mesh
        self._network = Transformer(folder.architecture, jnp.dtype(dtype))

    @property
    def tokenizer(self) -> Tokenizer:
        return self._folder.tokenizer

    def token_logprobs(self, ids: Sequence[int]) -> np.ndarray:
        """The T - 1 next-token log-probabilities of T ids."""
        given, size = np.asarray(ids), self._folder.architecture.vocabulary
        whole = given.ndim == 1 and given.size and given.dtype.kind in "iu"
        if not (whole and given.min() >= 0 and given.max() < size):
            raise JaxrlError(f"Give one list of token ids, each from 0 to {size - 1}.")
        tokens = np.zeros((1, 1, 1 + bucket(len(given) - 1)), np.int32)
        tokens[..., : len(given)] = given
        block = Block(np.zeros((1, 1), np.int32), np.zeros(1, np.int32), tokens)
        with jax.set_mesh(self._mesh):
            logp, _ = _score(Policy(self._network), self.params, block)
        return np.array(logp)[0, 0, : len(given) - 1]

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

    def export(self, output: str | os.PathLike[str], dtype: str = "float32") -> None:
        """Writes a Hugging Face folder. float32 keeps small updates that bfloat16 rounds off."""
        self._folder.export(self.params, Path(output).expanduser(), dtype)


def open_weights(path: str | os.PathLike[str]) -> tuple[ModelFolder, Any]:
    """A model's description, and a function from a mesh to its weights. A run's are its latest."""
    run = RunFolder(path)
    if not run.exists:
        folder = ModelFolder(path)
        return folder, folder.load_params
    run.fingerprints()
    if not (steps := run.checkpoints.steps()):
        raise JaxrlError(f"The run in {run.path} has no checkpoint yet. Let it train further.")
    run.checkpoints.notes(steps[-1])
    folder = ModelFolder(run.model)
    return folder, functools.partial(_checkpointed_params, run, steps[-1], folder)


def _checkpointed_params(run: RunFolder, step: int, folder: ModelFolder, mesh: Mesh) -> Params:
    shapes = Transformer(folder.architecture).shapes()
    return run.checkpoints.restore(step, "params", meshes.abstract(mesh, shapes))


def load_model(path: str | os.PathLike[str], dtype: str = "float32") -> Model:
    """Loads a Hugging Face folder or name, or a run folder's latest checkpoint.

    Args:
        path: Where the model is.
        dtype: Of the products: "float32", "bfloat16" or "auto". Weights are always float32.
    """
    dtype = dtype if isinstance(dtype, str) else jnp.dtype(dtype).name
    if dtype not in (choices := ("auto", "float32", "bfloat16")):
        raise unknown("dtype", dtype, choices)
    folder, load = open_weights(path)
    mesh = meshes.make_mesh()
    return Model(folder, load(mesh), product_dtype(dtype), mesh)
