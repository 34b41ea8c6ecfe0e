"""Runs whose episodes are played by an agent."""

import os
import signal
import subprocess
import sys
import time

import agent_programs as programs
import jax
import numpy as np
import pytest
from chats import THINKING
from helpers import (
    ROOT,
    SMOLLM,
    SUPPORT,
    TINY,
    assert_same_run,
    command,
    family_folder,
    free_address,
    kill_when,
    logged,
    read_lines,
    tiny_config,
    write_examples,
    write_lines,
)

import jaxrl
from jaxrl.config.launch import execute
from jaxrl.episode import Source
from jaxrl.sampling import scheduler

FILE = SUPPORT / "agent_programs.py"


def agent_config(agent, recipe=(), **settings):
    usual = dict(rollout__max_new_tokens=128, steps=2, eval__every=0, loss__kl__weight=0.0)
    return tiny_config(recipe, rollout__agent=agent, **usual | settings)


def test_an_agent_trains_and_no_token_is_read_twice(monkeypatch):
    found, run = [], scheduler.Scheduler.run
    monkeypatch.setattr(scheduler.Scheduler, "run", lambda *a: (found.append(a), run(*a)))
    line = jaxrl.train(agent_config(programs.chatting, steps=1, eval__generate=False)).metrics[-1]
    ((used, rows, _),) = found
    assert line["tools/turns"] == 3 and line["sampler_gap"] < 1e-4 and line["gradient_norm"] > 0
    assert line["reward"] == pytest.approx(np.mean([row.result for row in rows]))
    prompts = sum(len(row.prompt) - 1 for row in rows[::4])
    assert used.computed == prompts + sum(len(row.ids) for row in rows)


@pytest.mark.parametrize(
    "family",
    ["", *(pytest.param(x, marks=pytest.mark.slow) for x in ("qwen3_moe", "qwen3_5", "gemma3"))],
)
def test_the_learner_reads_rewritten_histories_as_the_sampler_did(family, tmp_path):
    config = agent_config(programs.forgetful)
    if family:
        folder = family_folder(tmp_path, family, max_position_embeddings=512)
        (folder / "chat_template.jinja").write_text(THINKING)
        config["model"]["path"] = str(folder)
    for line in jaxrl.train(config).metrics[1:]:
        assert line["tools/contexts"] == line["tools/turns"] == 4 and not line["unscored"]
        assert line["sampler_gap"] < 1e-4


def test_faults_are_counted_while_the_other_episodes_train(tmp_path):
    def agent(problem, *address):
        match problem.columns["kind"]:
            case "hangs":
                time.sleep(8)
            case "silent":
                return 1.0
        return programs.chatting(problem, *address) / (problem.columns["kind"] != "raises")

    # No answers, and one prompt for all.
    rows = [dict(prompt="?", kind=kind) for kind in ("hangs", "silent", "raises", "fine")]
    files = dict(path=rows, eval_path=[dict(prompt="?", kind="other")])
    data = {key: str(write_lines(tmp_path / f"{key}.jsonl", own)) for key, own in files.items()}
    config = agent_config(agent, task="none", reward="auto", steps=1, most_faults=0.8)
    config["data"] |= data
    config["tools"]["episode_seconds"] = 4
    line = jaxrl.train(config, tmp_path / "run").metrics[-1]
    assert line["tools/faults"] == line["unscored"] == 12 and line["gradient_norm"] > 0
    faults = [sample.get("fault", "") for sample in read_lines(tmp_path / "run/samples.jsonl")]
    for cause in ("episode_seconds", "no answer from the policy", "ZeroDivisionError"):
        assert sum(cause in fault for fault in faults) == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(rollout__agent=lambda problem: 0), "three parameters"),
        (dict(rollout__agent=f"{FILE}:chating"), "Did you mean 'chatting'"),
        (dict(tools__functions="python"), "brings its own tools"),
        (dict(environment="maze"), "brings its own tools"),
        (dict(stages=[dict(name="first", rollout=dict(agent="a:b"))]), "share one agent"),
    ],
)
def test_a_bad_setting_is_refused_by_name(settings, message):
    with pytest.raises(jaxrl.JaxrlError, match=message):
        jaxrl.train(tiny_config(**dict(rollout__agent=programs.chatting) | settings))


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["dapo", "ppo", "dump", "tti", "turn_credit", "rloo,asyncflow"])
def test_other_methods_apply(recipe):
    lines = jaxrl.train(agent_config(programs.chatting, recipe, steps=3, tools__turns=3)).metrics
    assert len(lines) == 4 and not any(line["unscored"] for line in lines[1:])
    assert [line["tools/turns"] for line in lines[1:]] == [2 if recipe == "tti" else 3, 3, 3]


@pytest.mark.slow
def test_a_killed_run_is_the_undisturbed_run(tmp_path):
    settings = f"rollout.agent={FILE}:forgetful", "rollout.max_new_tokens=128"
    flags = [f"--config={TINY}", *(f"--config.{setting}" for setting in settings)]
    command("train", *flags, f"--workdir={tmp_path}/whole")
    cut = tmp_path / "cut"
    assert kill_when(flags, cut, lambda: logged(cut) >= 4, signal.SIGKILL) == -signal.SIGKILL
    command("train", f"--workdir={cut}")
    assert_same_run(tmp_path / "whole", cut)


def drifting(problem, *address):
    return programs.chatting(jaxrl.Problem(os.urandom(2).hex()), *address)


@pytest.mark.slow
@pytest.mark.parametrize("agent", [programs.chatting, programs.forgetful, drifting])
def test_episodes_in_flight_are_replayed_or_else_restart(tmp_path, agent):
    config = agent_config(agent, overlap=dict(staleness=2, segment=7), steps=5)
    execute(config, tmp_path, until=2)
    lines = execute(config, tmp_path).metrics
    assert (lines[3].get("tools/restarts", 0) > 0) == (agent is drifting)
    turns = 4 if agent is programs.forgetful else 3
    assert all(line["tools/turns"] == turns and not line["unscored"] for line in lines[1:])


@pytest.mark.slow
def test_two_hosts_each_serve_their_own_agents(tmp_path):
    settings = f"rollout.agent={FILE}:forgetful", "rollout.max_new_tokens=128", "steps=1"
    flags = [f"--config={TINY}", *(f"--config.{setting}" for setting in settings)]
    env = os.environ | {"PYTHON": sys.executable, "PORT": free_address().split(":")[1]}
    words = [ROOT / "scripts/launch_local.sh", "2", "train", *flags, f"--workdir={tmp_path}/two"]
    subprocess.run(words, env=env, check=True)
    command("train", *flags, f"--workdir={tmp_path}/one")
    two, one = (read_lines(tmp_path / name / "samples.jsonl") for name in ("two", "one"))
    assert [line["spans"] for line in two] == [line["spans"] for line in one]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plain_agent", "sdk_agent"])
def test_the_manuals_agents_train_smollm(name, tmp_path):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    write_examples(ROOT / "docs/own_agent.md", tmp_path)
    seen = []

    def recorded(actor, prompts, key):
        seen.extend(episodes := actor.sample(prompts, key))
        return episodes

    # A model of this size calls a tool only after examples.
    call = '<tool_call>\n{{"name": "add", "arguments": {{"a": {}, "b": {}}}}}\n</tool_call>'.format
    shots = "".join(f"Q: What is {a} + {b}?\n{call(a, b)}\n\n" for a, b in [(1, 5), (7, 2), (4, 4)])
    rows = [dict(prompt=f"{shots}Q: What is {n} + 3?", answer=str(n + 3)) for n in (2, 4, 6)]
    config = jaxrl.default_config()
    config.model.update(path=SMOLLM, dtype="float32")
    config.data.path = str(write_lines(tmp_path / "sums.jsonl", rows))
    config.rollout.update(agent=f"{tmp_path}/{name}.py:run", prompts=2, group=8)
    config.rollout.method = recorded
    config.rewards = dict(brief=dict(name=lambda completion: -len(completion) / 100))
    config.tools.turn_tokens, config.steps, config.eval.generate = 40, 1, False
    line = jaxrl.train(config).metrics[-1]
    assert line["sampler_gap"] < 1e-3 and line["gradient_norm"] > 0
    # The SDK raises at a call of a tool that it does not have.
    assert line["unscored"] == sum("ModelBehaviorError" in episode.fault for episode in seen) < 8
    heard = [(e.prompt.problem.answer, s.text) for e in seen for s in e.spans if not s.logp]
    assert any((answer if name == "sdk_agent" else "only the") in text for answer, text in heard)

    batch = jaxrl.collate(seen)
    np.testing.assert_array_equal(batch.weights["default"] > 0, batch.source == Source.POLICY)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    for episode in sorted(seen, key=lambda episode: -len(episode.actions))[:3]:
        (ids,) = programs.contexts(episode)
        with torch.no_grad():
            logp = theirs(torch.tensor([ids])).logits[0, :-1].log_softmax(-1)
        logp = logp[range(len(ids) - 1), ids[1:]][len(episode.prompt.ids) - 1 :].numpy()
        sampled = [span.source == Source.POLICY for span in episode.spans for _ in span.ids]
        ours = [x for span in episode.spans for x in span.logp or ()]
        np.testing.assert_allclose(ours, logp[sampled], atol=2e-3)
    jax.clear_caches()
