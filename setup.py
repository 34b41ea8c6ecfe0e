"""Packaging. The configs are installed inside the package, as `jaxrl.configs`."""

import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
EXTRAS = {
    # Without their own bound, pip tries every old jax when the newest has no plugin yet.
    "tpu": ["jax[tpu]>=0.10.2"],
    "cuda": ["jax[cuda13]>=0.10.2"],
    "audio": ["soundfile>=0.13"],
    "box2d": ["gymnasium[box2d]>=1.2"],
    "control": ["gymnasium[classic-control]>=1.2", "minari[hdf5]>=0.6"],
    "datasets": ["datasets>=4.0"],
    "flows": ["scikit-learn>=1.4"],  # For its digits.
    "gym": ["reasoning-gym>=0.1.25"],
    "gymnasium": ["gymnasium>=1.0"],
    "lm-eval": ["lm-eval>=0.4.13"],
    "mcp": ["mcp>=2.4,<3"],
    "miniwob": ["miniwob>=1.1", "playwright>=1.50"],  # The first only for its pages.
    "mujoco": ["gymnasium[mujoco]>=1.2"],
    "openenv": ["openenv>=0.10"],  # To serve an environment. Playing on one needs no extra.
    "quantize": ["qwix>=0.1.10"],
    "servers": ["openai>=2.0"],
    "tensorboard": ["tensorboardX>=2.6"],
    "textarena": ["textarena>=0.7.4"],
    "tfds": ["tensorflow"],  # For the TFDS datasets that come as archives.
    "wandb": ["wandb>=0.19"],
    # Only the checks against transformers, TRL and the Agents SDK use these.
    "parity": ["torch==2.13.0", "transformers[serving]>=5.0", "peft>=0.18", "trl==1.20.0"],
}
EXTRAS["parity"] += [*EXTRAS["lm-eval"], "openai-agents>=0.30"]
EXTRAS["dev"] = [
    *EXTRAS["audio"],
    *EXTRAS["control"],
    *EXTRAS["datasets"],
    *EXTRAS["flows"],
    *EXTRAS["gym"],
    *EXTRAS["gymnasium"],
    *EXTRAS["mcp"],
    *EXTRAS["miniwob"],
    *EXTRAS["quantize"],
    *EXTRAS["servers"],
    *EXTRAS["tensorboard"],
    *EXTRAS["textarena"],
    "gcp-storage-emulator>=2026.7",
    "import-linter",
    "ipykernel",
    "mypy",
    "nbclient",
    "nltk",
    "pytest",
    "pytest-xdist",
    "ruff",
]

setup(
    name="jaxrl",
    version=re.findall(r'__version__ = "(.+)"', (HERE / "jaxrl/__init__.py").read_text())[0],
    description="Reinforcement-learning post-training of language models, in JAX",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=[*find_packages(include=["jaxrl", "jaxrl.*"]), "jaxrl.configs"],
    package_dir={"jaxrl": "jaxrl", "jaxrl.configs": "configs"},
    package_data={
        "jaxrl": [
            "recipes/*.tsv",
            "recipes/*.json",
            "evaluation/*.html",
            "environments/miniwob/*.js",
        ]
    },
    install_requires=[
        "aiohttp>=3.11",
        "backports.zstd>=1; python_version < '3.14'",  # With which fsspec reads .zst files.
        "bm25s>=0.3",
        "chex>=0.1.90",
        "etils[epath]>=1.13",
        "flax>=0.12.8",
        "fsspec>=2026.4",
        "gcsfs>=2026.4",
        "huggingface-hub>=0.34",
        "importlib-resources>=6",  # TFDS imports it, and does not ask for it.
        "jax>=0.10.2",
        "jinja2>=3.1.6",
        "jsonschema>=4.18",
        "math-verify>=0.9",
        "matplotlib>=3.8",
        "ml-collections>=1.1",
        "numpy>=2.0",
        "optax>=0.2.6",
        "orbax-checkpoint>=0.12",
        "pillow>=11.3",
        "pyarrow>=16",
        "pydantic>=2.7",
        "safetensors>=0.6",
        "scipy>=1.13",
        "sentencepiece>=0.2.1",
        "tensorflow-datasets>=4.9.9",
        "tokenizers>=0.21,<1",  # Version 1 has another interface.
        "tqdm>=4.66",
    ],
    extras_require=EXTRAS,
    entry_points={"console_scripts": ["jaxrl = jaxrl.cli.main:main"]},
)
