"""Two processes on loopback: losing one, stopping both, and starting them wrongly."""

import os
import signal
import subprocess
import sys
import time

import pytest
from helpers import ROOT, TINY, assert_same_run, command, free_address, logged, read_lines

from jaxrl.cli.main import main
from jaxrl.runtime.run_folder import RunFolder

FLAGS = [f"--config={TINY}", "--recipe=dump,asyncflow", "--config.steps=16"]


def launch(*flags, second=()):
    words = [sys.executable, "-m", "jaxrl", "train", *FLAGS, *flags]
    words += [f"--coordinator={free_address()}", "--hosts=2"]
    return [
        subprocess.Popen([*words, f"--host={host}", *more], stderr=subprocess.PIPE, text=True)
        for host, more in enumerate([(), second])
    ]


def ended(process, seconds=300):
    try:
        errors = process.communicate(timeout=seconds)[1]
    finally:
        process.kill()
    assert "Traceback" not in errors
    return process.returncode, errors


def launch_until(workdir, lines):
    processes = launch(f"--workdir={workdir}")
    while logged(workdir) < lines and all(process.poll() is None for process in processes):
        time.sleep(0.002)
    return processes


@pytest.mark.slow
def test_a_run_outlasts_the_loss_of_either_host_and_a_preemption(tmp_path):
    whole, workdir = tmp_path / "whole", tmp_path / "run"
    env = os.environ | {"PYTHON": sys.executable, "PORT": free_address().split(":")[1]}
    script = ROOT / "scripts/launch_local.sh"
    subprocess.run([script, "2", "train", *FLAGS, f"--workdir={whole}"], env=env, check=True)
    for victim, lines in ((1, 4), (0, 8)):
        processes = launch_until(workdir, lines)
        processes[victim].kill()
        status, errors = ended(processes[1 - victim], seconds=120)
        assert status and "start the same command again on every host" in errors
        ended(processes[victim])
    processes = launch_until(workdir, 12)
    processes[1].terminate()
    assert [ended(process)[0] for process in processes] == [128 + signal.SIGTERM] * 2
    last = read_lines(workdir / "metrics.jsonl")[-1]["step"]
    assert RunFolder(workdir).checkpoints.steps()[-1] == last < 16
    assert [ended(process)[0] for process in launch(f"--workdir={workdir}")] == [0, 0]
    assert_same_run(workdir, whole)


@pytest.mark.slow
def test_hosts_that_differ_are_told_how(tmp_path):
    for process in launch(f"--workdir={tmp_path}", second=["--config.seed=3"]):
        status, errors = ended(process)
        assert status == 2 and "differ in their config: seed (0, 3)" in errors


@pytest.mark.slow
def test_a_workdir_that_one_host_cannot_see_is_refused(tmp_path):
    for process in launch(f"--workdir={tmp_path / 'a'}", second=[f"--workdir={tmp_path / 'b'}"]):
        status, errors = ended(process)
        assert status == 2 and "Host 1 cannot see the workdir" in errors


@pytest.mark.parametrize("host", [pytest.param(0, marks=pytest.mark.slow), 1])
def test_a_host_that_is_alone_gives_up(host, tmp_path):
    flags = [f"--coordinator={free_address()}", "--hosts=2", f"--host={host}", "--wait=2"]
    result = command("train", *FLAGS, *flags, f"--workdir={tmp_path}", check=False)
    assert result.returncode == 2 and "did not answer" in result.stderr


def test_half_of_the_flags_are_refused(capsys):
    assert main(["train", *FLAGS, "--coordinator=127.0.0.1:1", "--hosts=2"]) == 2
    assert "Give all of" in capsys.readouterr().err
