"""Saves go on in the background, and write a copy of the policy only when it has moved."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import threading

import chex
import jax
import numpy as np
import pytest
from helpers import TINY, assert_same_run, free_address, logged, tiny_config

import jaxrl
from jaxrl.objectives.references import Follow
from jaxrl.runtime import mesh as meshes
from jaxrl.runtime.checkpoints import Checkpoints
from jaxrl.runtime.orbax_io import Write
from jaxrl.runtime.run_folder import RunFolder


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return jaxrl.train(tiny_config(), tmp_path_factory.mktemp("whole")).workdir


def folders(workdir, kind):
    return sorted(path.name for path in workdir.glob(f"checkpoints/{kind}_*"))


def before_commit(monkeypatch, name, act):
    """Calls `act` in the background, when the folder `name` is written and not yet committed."""
    original = Write._await_others

    def hooked(write):
        if write._path.name == name:
            act()
        original(write)

    monkeypatch.setattr(Write, "_await_others", hooked)


def test_the_run_goes_on_during_a_save_and_prunes_only_after_it(whole, tmp_path, monkeypatch):
    released, seen = threading.Event(), []
    before_commit(monkeypatch, "step_4", lambda: released.wait(60))
    checkpoints = RunFolder(tmp_path).checkpoints

    def look(line):
        if line["step"] == 6:
            seen.extend([checkpoints.steps(), checkpoints.unfinished()])
            released.set()

    jaxrl.train(tiny_config(checkpoint__keep=1), tmp_path, [look])
    assert seen == [[2], [4]] and folders(tmp_path, "step") == ["step_6"]
    assert folders(tmp_path, "reference") == ["reference_0"]
    assert not any("reference" in name for name in checkpoints.shapes(6, "state"))
    assert_same_run(tmp_path, whole)


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("reference_0", []),
        pytest.param("step_4", [0, 2], marks=pytest.mark.slow),
        pytest.param("step_6", [2, 4], marks=pytest.mark.slow),
    ],
)
def test_a_failed_save_ends_the_run_and_loses_no_other(
    name, kept, whole, tmp_path, monkeypatch, caplog
):
    def fail():
        raise ValueError(f"RESOURCE_EXHAUSTED: {os.strerror(errno.ENOSPC)}")

    with monkeypatch.context() as patch:
        before_commit(patch, name, fail)
        with pytest.raises(jaxrl.JaxrlError, match="No space left"):
            jaxrl.train(tiny_config(), tmp_path)
    assert RunFolder(tmp_path).checkpoints.steps() == kept
    assert not any(record.exc_info for record in caplog.records)
    jaxrl.train(tiny_config(), tmp_path)
    assert_same_run(tmp_path, whole)


def test_a_save_holds_the_values_from_before_a_donation(tmp_path):
    mesh, checkpoints = meshes.make_mesh(), Checkpoints(tmp_path / "checkpoints")
    values = {"x": np.arange(2**22, dtype=np.float32)}
    params, notes = meshes.copy_state(mesh, values), {"seen": [1]}
    checkpoints.save(1, {"params": params}, {"notes": notes}, donated=True)
    notes["seen"].append(2)
    jax.block_until_ready(jax.jit(lambda x: -x, donate_argnums=0)(params["x"]))
    assert params["x"].is_deleted() and checkpoints.written(60)
    found = checkpoints.restore(1, "params", meshes.abstract(mesh, values))
    np.testing.assert_array_equal(found["x"], values["x"])
    assert checkpoints.notes(1)["seen"] == [1]


def moves_at_step_3(step, notes):
    return Follow(0.5 * (step == 3))


@pytest.mark.slow
def test_a_reference_is_saved_again_only_once_it_has_moved(tmp_path):
    settings = dict(reference=moves_at_step_3, checkpoint__keep=2)
    run = jaxrl.train(tiny_config(steps=8, **settings), tmp_path / "whole")
    parts = tmp_path / "parts"
    for steps, kept in ((2, [0]), (4, [0, 4]), (8, [4])):
        resumed = jaxrl.train(tiny_config(steps=steps, **settings), parts)
        assert folders(parts, "reference") == [f"reference_{step}" for step in kept]
    chex.assert_trees_all_equal(resumed.state, run.state)
    shutil.rmtree(parts / "checkpoints/reference_4/params")
    with pytest.raises(jaxrl.JaxrlError, match="reference_4 cannot be read"):
        jaxrl.train(tiny_config(steps=8, **settings), parts)


# One folder's arrays never reach the disk: writing them hangs or fails, while the run goes on.
_FAULTY = """
import asyncio, sys
from jaxrl.cli.main import main
from orbax.checkpoint._src.serialization import serialization

def stalling(write):
    async def stalled(values, spec, *others, **named):
        if f"/{sys.argv[1]}/" in str(spec):
            await asyncio.sleep(float(sys.argv[2]))
            raise ValueError("the disk is gone")
        return await write(values, spec, *others, **named)
    return stalled

serialization.async_serialize_from_host = stalling(serialization.async_serialize_from_host)
sys.exit(main(sys.argv[3:]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(("name", "lines", "kept"), [("reference_0", 3, []), ("step_4", 7, [0, 2])])
def test_a_kill_during_a_save_resumes_bit_for_bit(name, lines, kept, whole, tmp_path):
    words = [sys.executable, "-c", _FAULTY, name, "600", "train", f"--config={TINY}"]
    with subprocess.Popen([*words, f"--workdir={tmp_path}"]) as process:
        while logged(tmp_path) < lines:
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.05)
        process.kill()
    checkpoints = RunFolder(tmp_path).checkpoints
    assert process.returncode == -signal.SIGKILL
    assert checkpoints.steps() == kept and checkpoints.unfinished() == [lines - 3]
    jaxrl.train(tiny_config(), tmp_path)
    assert_same_run(tmp_path, whole)
    assert folders(tmp_path, "*") == folders(whole, "*")


@pytest.mark.slow
def test_a_save_that_fails_on_one_host_ends_both(tmp_path):
    flags = [f"--config={TINY}", f"--workdir={tmp_path}", f"--coordinator={free_address()}"]
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", _FAULTY, name, "0", "train", *flags, "--hosts=2", f"--host={n}"],
            stderr=subprocess.PIPE,
            text=True,
        )
        for n, name in enumerate(["nothing", "step_2"])
    ]
    try:
        for process in processes:
            errors = process.communicate(timeout=200)[1]
            assert process.returncode == 2 and "Traceback" not in errors, errors
            assert "step_2 could not be written" in errors and "on host 1" in errors
    finally:
        for process in processes:
            process.kill()
    assert RunFolder(tmp_path).checkpoints.steps() == [0]


def test_restoring_logs_no_warning(whole, caplog):
    jaxrl.load_model(whole)
    assert not [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
