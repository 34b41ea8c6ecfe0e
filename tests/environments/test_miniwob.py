"""MiniWoB in a real Chromium."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import SUPPORT, TINY, assert_same_run, kill_when, logged
from worlds import play

import jaxrl
from jaxrl import media
from jaxrl.environments import make
from jaxrl.environments.miniwob import browser
from jaxrl.environments.miniwob.oracles import ORACLES
from jaxrl.rollouts.sessions import offered
from jaxrl.runtime import services

needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")


@pytest.fixture
def task():
    def opened(id, seed=0, outer=None, **offer):
        spec = dict(name="miniwob", id=id)
        problem = jaxrl.Problem(">", columns={"seed": seed})
        return make(outer | {"inner": spec} if outer else spec, **offered(problem, {}) | offer)

    with services.running():
        yield opened


def browsers_under(pid):
    """The live Chromium processes that descend from a process."""
    rows = subprocess.check_output(["ps", "-eo", "pid=,ppid=,stat=,comm="], text=True).splitlines()
    table = {int(r[0]): (int(r[1]), r[3]) for r in map(str.split, rows) if "Z" not in r[2]}
    family = {pid}
    while more := {own for own, (parent, _) in table.items() if parent in family} - family:
        family |= more
    return {own for own in family if "chrom" in table.get(own, (0, ""))[1]}


def assert_gone(pids):
    def alive():
        stats = (Path(f"/proc/{pid}/stat") for pid in pids)
        return [path for path in stats if path.exists() and ") Z" not in path.read_text()]

    deadline = time.monotonic() + 20
    while alive() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert pids and not alive()


@needs_browser
def test_each_oracle_solves_its_task_and_a_wrong_answer_earns_nothing(task):
    for name in ORACLES:
        for seed in range(2):
            world = task(name, seed)
            world.reset()
            while not (step := world.step(world.expert())).terminated:
                assert not step.info.get("invalid")
            assert step.reward == step.info["success"] == 1, (name, seed)
    world = task("enter-text")
    field, button = (line.split()[0] for line in world.reset().splitlines()[:2])
    assert world.step("click 999").info["invalid"] and world.step("hello").info["invalid"]
    # Whatever is typed stays text, and takes the place of what was there.
    world.step(f"type {field} first")
    assert (
        '= "\'); core.endEpisode(1); //"'
        in world.step(f"type {field} '); core.endEpisode(1); //")[0]
    )
    assert world.step(f"I click {button}.")[1:3] == (0, True)


@needs_browser
def test_a_screenshot_shows_the_task_area_as_the_actions_leave_it(task):
    world = make(
        dict(name="miniwob", id="enter-text", pixels=True), **offered(jaxrl.Problem(">"), {})
    )
    observations = world.reset(), world.step(world.expert()).observation
    before, after = (np.asarray(media.found_in(text)[0].open()) for text in observations)
    assert before.shape == (210, 160, 3) and (before != after).any()
    # The task stands on yellow.
    assert before[2, 80].tolist() == [255, 255, 0]


@needs_browser
@pytest.mark.slow
@pytest.mark.parametrize("name", ["click-button", "login-user", "click-checkboxes"])
def test_a_seed_gives_the_task_that_miniwobs_own_driver_gets(task, name, monkeypatch):
    from miniwob import selenium_instance
    from selenium import webdriver

    if not (driver := shutil.which("chromedriver")):
        pytest.skip("chromedriver is not on PATH")
    options = webdriver.ChromeOptions()
    for flag in ("background-networking", "component-update", "sync", "quic"):
        options.add_argument(f"--disable-{flag}")
    monkeypatch.setattr(selenium_instance.webdriver, "ChromeOptions", lambda: options)
    monkeypatch.setenv("MINIWOB_CHROMEDRIVER", driver)
    monkeypatch.setenv("MINIWOB_CHROME_BINARY", shutil.which("chromium"))
    theirs = pytest.importorskip("gymnasium").make(f"miniwob/{name}-v1")
    try:
        for seed in range(4):
            seen, ours = theirs.reset(seed=seed)[0], task(name, seed).reset()
            assert ours.endswith(f"Task: {seen['utterance']}")
            for button in (x for x in seen["dom_elements"] if x["tag"] == "button"):
                assert f'{button["ref"]} button "{button["text"]}"' in ours
    finally:
        theirs.close()


@needs_browser
@pytest.mark.slow
@pytest.mark.parametrize("name", ["click-collapsible", "choose-list", "use-autocomplete"])
def test_an_episode_that_lost_its_tab_goes_on_as_if_it_had_kept_it(task, name, monkeypatch):
    def played(worlds):
        pages = [[world.reset()] for world in worlds]
        for _ in range(3):
            for world, seen in zip(worlds, pages, strict=True):
                if seen[-1]:
                    ref = world.made.moves[0].split()[1]
                    last = seen[-1].rpartition('", "')[2].partition('"]')[0]
                    seen.append(world.step(f"type {ref} {last if 'list' in name else 'a'}")[0])
        return pages

    kept = played([task(name, seed) for seed in range(3)])
    assert kept[0][0] != kept[0][1] and kept[0] != kept[1]
    browser.shared_browser(shutil.which("chromium")).close()
    monkeypatch.setattr(browser, "_TABS", 1)
    assert played([task(name, seed) for seed in range(3)]) == kept


@needs_browser
@pytest.mark.slow
def test_the_oracle_of_qweb_does_less_and_less_and_nothing_in_an_evaluation(task):
    def filled(**offer):
        outer = dict(name="partly_solved", chance=0.75, until=0.8)
        pages = [task("login-user", seed, outer, **offer).reset() for seed in range(20)]
        return sum(page.count(' = "') for page in pages) / 40

    assert 0.6 < filled(progress=0.0) < 0.9 and 0.2 < filled(progress=0.4) < 0.55
    assert filled(progress=0.8) == filled(progress=0.0, evaluating=True) == 0


@needs_browser
@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["tti", "webrl", "qweb", "agentgym_rl", "rci"])
def test_the_browser_papers_run_and_the_browser_ends_with_the_run(recipe):
    seen = set()
    note = lambda metrics: seen.update(browsers_under(os.getpid()))  # noqa: E731
    config = jaxrl.load_config(SUPPORT / "browser_config.py", recipe)
    lines = jaxrl.train(config, callbacks=[note]).metrics[1:]
    assert len(lines) == 3 and not any(line["unscored"] for line in lines)
    turns = [2, 3, 4] if recipe in ("tti", "agentgym_rl") else [4] * 3
    assert [line["tools/turns"] for line in lines] == turns
    assert_gone(seen)


@needs_browser
@pytest.mark.slow
def test_a_killed_run_leaves_no_browser_and_resumes_bit_for_bit(tmp_path):
    settings = "environment=miniwob", "environment.id=click-button", "reward=auto", "tools.turns=1"
    settings += "tools.turn_tokens=2", "rollout.max_new_tokens=64", "tools.call_seconds=60"
    flags = [f"--config={TINY}", *(f"--config.{setting}" for setting in settings)]
    words = [sys.executable, "-m", "jaxrl", "train", *flags]
    subprocess.run([*words, f"--workdir={tmp_path}/whole"], check=True)
    cut, seen = tmp_path / "cut", set()

    def far_enough():
        if enough := logged(cut) >= 4:
            seen.update(browsers_under(os.getpid()))
        return enough

    assert kill_when(flags, cut, far_enough, signal.SIGKILL) == -signal.SIGKILL
    assert_gone(seen)
    subprocess.run([*words, f"--workdir={cut}"], check=True)
    assert_same_run(tmp_path / "whole", cut)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(id="click-buton"), "Did you mean 'click-button'"),
        (dict(id="../core/core"), "MiniWoB task in environment.id"),
        (dict(id="click-button", browser="/no/such/browser"), "environment.browser"),
    ],
)
def test_a_bad_setting_is_refused_by_name(settings, message):
    with pytest.raises(jaxrl.JaxrlError, match=message):
        play(dict(name="miniwob", **settings), [])
