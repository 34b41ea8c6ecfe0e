import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import TESTS, family_folder, goldens, read_lines, write_model


def train_on(devices, workdir, **settings):
    """Returns the final state, and into how many shards each of its arrays is split."""
    output = workdir.with_suffix(".npz")
    result = subprocess.run(
        [sys.executable, TESTS / "on_devices.py", workdir, json.dumps(settings), output],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return dict(np.load(output)), json.loads(result.stdout)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """A vocabulary that the tensor axis divides, and SGD, whose step is the gradient itself."""
    golden = goldens()["qwen3"]
    shapes = {k: [258 if n == 257 else n for n in shape] for k, shape in golden["shapes"].items()}
    folder = write_model(
        tmp_path_factory.mktemp("model"), golden["config"] | {"vocab_size": 258}, shapes
    )
    optimizer = dict(name="sgd", learning_rate=0.1, momentum=0.5)
    # Two groups of four on four row shards, so that each group is split between devices.
    sizes = dict(steps=2, rollout__prompts=2, loss__entropy__weight=0.01)
    return dict(model__path=str(folder), optimizer=optimizer, **sizes)


def test_eight_devices_split_the_state_and_compute_what_one_does(settings, tmp_path):
    one, _ = train_on(1, tmp_path / "one", **settings)
    eight, shards = train_on(8, tmp_path / "eight", **settings, mesh__data=2, mesh__tensor=2)
    for name in one:
        np.testing.assert_allclose(eight[name], one[name], atol=1e-5, err_msg=name)
    matrices = [count for name, count in shards.items() if "_proj" in name or "lm_head" in name]
    assert len(matrices) == 3 * 8 and set(matrices) == {4}
    assert read_lines(tmp_path / "eight/metrics.jsonl")[-1]["compiles"] == 0

    restored, _ = train_on(1, tmp_path / "eight", **settings)
    np.testing.assert_equal(restored, eight)


@pytest.mark.slow
def test_the_critic_is_sharded_like_the_policy(settings, tmp_path):
    critic = dict(advantage="gae", critic__optimizer=settings["optimizer"], kernels="pallas")
    one, _ = train_on(1, tmp_path / "one", **settings, **critic)
    eight, shards = train_on(8, tmp_path / "eight", **settings, **critic, mesh__tensor=2)
    for name in one:
        np.testing.assert_allclose(eight[name], one[name], atol=1e-4, err_msg=name)
    assert {count for name, count in shards.items() if "critic" in name and "_proj" in name} == {8}


@pytest.mark.slow
def test_a_checkpoint_goes_on_with_other_devices(tmp_path):
    settings = dict(model__path=str(family_folder(tmp_path / "model", "gemma3")), kernels="pallas")
    saved, _ = train_on(8, tmp_path / "saved", **settings, steps=2, mesh__fsdp=4, mesh__tensor=2)
    rewards = []
    for devices in (1, 2):
        workdir = shutil.copytree(tmp_path / "saved", tmp_path / f"on_{devices}")
        np.testing.assert_equal(train_on(devices, workdir, **settings, steps=2)[0], saved)
        train_on(devices, workdir, **settings, steps=3)
        rewards.append(read_lines(workdir / "metrics.jsonl")[3]["reward"])
    assert rewards[0] == rewards[1]
