"""Episodes on a real OpenEnv server, which `make test-all` installs apart for its old `mcp`."""

import contextlib
import socket
import subprocess
import time

import pytest
from grading import bytes_tokenizer
from helpers import ROOT, SUPPORT, free_address, tiny_config
from worlds import heard, play

import jaxrl
from jaxrl.episode import Finish

PYTHON = ROOT / ".venv-openenv/bin/python"


@pytest.fixture(scope="module")
def served():
    if not PYTHON.exists():
        pytest.skip("OpenEnv is not installed; run `make .venv-openenv/.installed`")
    host, port = free_address().split(":")
    with subprocess.Popen([PYTHON, SUPPORT / "openenv_server.py", port]) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection((host, port)):
                    break
                time.sleep(0.1)
            url = f"http://{host}:{port}"
            yield lambda name, **own: dict(name="openenv", url=f"{url}/{name}", **own)
        finally:
            server.terminate()


def config_on(environment, **settings):
    usual = dict(reward="auto", steps=3, tools__turn_tokens=4, rollout__max_new_tokens=48)
    return tiny_config(environment=environment, tools__call_seconds=60, **usual | settings)


@pytest.mark.slow
def test_a_turn_fills_the_actions_one_field_or_is_json(served):
    said = play(served("say", arguments=dict(turns=3), fields=["text"]), ["ab", "c", "dddd"])
    assert heard(said) == ["ab", "c"] and [call.reward for call in said.calls] == [0.5, 0.25, 1]
    guessed = play(served("guess"), ["none", "Not 3 but -12.", "4"])
    assert heard(guessed)[1] == "text: -12\nturns_left: 1" and guessed.finish == Finish.STOPPED
    turns = [
        "{",
        '{"row": 1}',
        '{"row": NaN}',
        'So {"row": 1, "column": 2}.',
        '{"row":0,"column":0}',
    ]
    moved = play(served("move"), turns)
    assert [call.ok for call in moved.calls] == [False, False, False, True, True]
    assert "column: Field required" in heard(moved)[1] and "text: 1 2" in heard(moved)[3]
    assert '"required": ["row", "column"]' in bytes_tokenizer().decode(moved.prompt.ids)


@pytest.mark.slow
def test_a_few_steps_train(served):
    lines = jaxrl.train(config_on(served("say", fields="text"))).metrics[1:]
    assert len(lines) == 3 and all(line["tools/turns"] == 2 for line in lines)
    assert all(line["gradient_norm"] > 0 and not line["unscored"] for line in lines)
    assert all(line["sampler_gap"] < 1e-4 for line in lines)


@pytest.mark.slow
def test_a_server_that_fails_or_is_full_is_named_as_the_cause(served):
    assert "its server said: out of order" in play(served("say"), ["crash"]).fault
    with pytest.raises(jaxrl.JaxrlError, match="1 session.*max_concurrent_envs"):
        jaxrl.train(config_on(served("guess")))
    with pytest.raises(jaxrl.JaxrlError, match="Did you mean 'text'"):
        play(served("say", fields=["txt"]), [])
    with pytest.raises(jaxrl.JaxrlError, match="No OpenEnv server.*HTTP 404"):
        play(served("other"), [])


def test_an_address_with_no_server_is_refused_without_its_key(monkeypatch):
    monkeypatch.setenv("GAME_KEY", "hunter2")
    with pytest.raises(jaxrl.JaxrlError, match="No OpenEnv server") as caught:
        play(dict(name="openenv", url=f"http://{free_address()}/?key=${{GAME_KEY}}"), [])
    assert "hunter2" not in str(caught.value)
    with pytest.raises(jaxrl.JaxrlError, match="environment.url"):
        play("openenv", [])
