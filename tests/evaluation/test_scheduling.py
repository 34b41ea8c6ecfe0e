"""The order of a comparison's runs, and the workers that do them. Nothing here trains."""

import os
import signal
import sys

import jax
import pytest
from helpers import tiny_config, write_lines

import jaxrl
from jaxrl.config.schema import plain, resolve
from jaxrl.evaluation import places, run_arms, scheduling, workers
from jaxrl.evaluation.comparison import Arm, Comparison, ComparisonRun
from jaxrl.evaluation.places import Devices
from jaxrl.evaluation.workers import Place, WorkerDied

GIB = 2**30


def plan_of(path, names, budget="tokens", seeds=3, **settings):
    config = plain(resolve(tiny_config(**settings)))
    arms = [Arm(name, name, config, [{}]) for name in names]
    return Comparison(path, arms, [*range(seeds)], [], budget, 0, None)


class Scripted:
    """A runner whose runs spend 100 tokens more than their seed, unless `fates` says otherwise."""

    def __init__(self, calls, fates):
        self.calls, self.fates = calls, fates

    def submit(self, _, plan, arm, settings, amount, path, name):
        self.calls.append((arm.recipe, settings["seed"], amount))
        self.job = (arm.recipe, settings["seed"]), ComparisonRun(path)

    def result(self):
        key, run = self.job
        fate = self.fates[key].pop() if self.fates.get(key) else None
        if fate == "killed":
            raise WorkerDied("Its worker ended by signal 9.")
        run.close(fate)
        tokens = 7 if fate else 100 + key[1]
        write_lines(run.path / "metrics.jsonl", [{"step": 1, "tokens/sampled": tokens}])


def scheduled(plan, runners, fates=None):
    calls = []
    scheduling.run_all(plan, (0, 1), [Scripted(calls, fates or {}) for _ in range(runners)])
    return calls


def test_an_arms_seeds_run_in_a_row_and_are_counted(tmp_path, capsys):
    calls = scheduled(plan_of(tmp_path, "ab", seeds=2), 1)
    assert calls == [("a", 0, 0), ("a", 1, 0), ("b", 0, 100), ("b", 1, 101)]
    assert "run 4 of 4: b, seed 1 (about" in capsys.readouterr().err
    assert len(scheduled(plan_of(tmp_path, "abc", seeds=2), 1)) == 2
    assert capsys.readouterr().err.startswith("run 5 of 6: c, seed 0\n")


@pytest.mark.parametrize("runners", [1, 2, 5, 16])
def test_the_first_run_to_finish_sets_its_seeds_budget(runners, tmp_path):
    plan, fates = plan_of(tmp_path, "abc"), {("a", 1): ["Training diverged"], ("c", 2): ["Oops"]}
    amounts = [amount for *_, amount in sorted(scheduled(plan, runners, fates))]
    assert amounts == [0, 0, 0, 100, 0, 102, 100, 101, 102]
    assert scheduled(plan, runners) == [("c", 2, 102)]


def test_no_two_runs_make_one_warm_start_at_once(tmp_path, monkeypatch):
    warm = jaxrl.supervised_stage(steps=2, prompts=4, learning_rate=1e-2)
    together = []

    def ready(busy):
        together.append(sorted(runner.job[0][1] for runner in busy))
        return busy

    monkeypatch.setattr(scheduling, "ready", ready)
    scheduled(plan_of(tmp_path, "ab", "steps", seeds=2, stages=[warm]), 4)
    assert together == [[0, 1], [0, 1]]


def test_a_run_whose_worker_is_killed_is_tried_once_more(tmp_path):
    plan = plan_of(tmp_path, "ab", seeds=1)
    assert len(scheduled(plan, 2, {("a", 0): ["killed"], ("b", 0): ["killed"] * 2})) == 4
    first, second = (plan.run(arm, 0) for arm in plan.arms)
    assert first.finished and "signal 9" in second.failure


def test_a_warning_is_named_and_shown_once_for_an_arm(tmp_path, monkeypatch, capsys):
    streams = []

    def train(plan, config, *_):
        streams.append(sys.stderr)
        print(f"Warning: {config.seed}% were cut off", file=streams[0], flush=True)

    monkeypatch.setattr(run_arms, "_train", train)
    scheduling.run_all(plan_of(tmp_path, "ab", "steps"), (0, 1), [workers.ThisProcess()])
    shown = [line.strip() for line in capsys.readouterr().err.splitlines() if "Warning" in line]
    assert shown == [f"{arm}, seed 0: Warning: 0% were cut off" for arm in "ab"]


def test_workers_get_equal_and_separate_parts(monkeypatch):
    cpu, gpus = Devices("cpu", 1, GIB), Devices("gpu", 4, GIB)
    assert [place.cores for place in places.divide(cpu, [2, 3, 5, 7, 9], 2)] == [[2, 3], [5, 7]]
    assert [place.cores for place in places.divide(cpu, [4], 2)] == [[4], [4]]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,3,4,6")
    shares = [place.environment["CUDA_VISIBLE_DEVICES"] for place in places.divide(gpus, [0], 2)]
    assert shares == ["1,3", "4,6"] and len(places.divide(gpus, [0], 9)) == 4


@pytest.mark.parametrize(
    ("settings", "gib", "count"),
    [
        (dict(steps=500), 64, 6),
        (dict(steps=500), 7, 3),
        (dict(steps=5), 64, 0),
        (dict(steps=500, budget="seconds"), 64, 0),
        (dict(steps=5, model__builtin=dict(layers=12, width=1024, heads=8)), 20, 3),
    ],
)
def test_as_many_workers_as_fit_and_pay(settings, gib, count, tmp_path, monkeypatch):
    monkeypatch.setattr(places, "_usable_cores", lambda: 8)
    monkeypatch.setattr(places, "_devices", lambda: Devices("cpu", 1, gib * GIB))
    plan = plan_of(tmp_path, "ab", **settings)
    assert len(places.choose_places(plan, plan.arms * 3, 0)) == count


@pytest.mark.parametrize(
    ("key", "value"), [("reward", lambda completion: 0), ("task", [{"prompt": "1"}])]
)
def test_what_cannot_be_sent_stays_in_this_process(key, value, tmp_path, capsys):
    plan = plan_of(tmp_path, "ab", steps=500, **{key: value})
    assert not places.choose_places(plan, plan.arms, 0) and "take turns" in capsys.readouterr().err
    with pytest.raises(jaxrl.JaxrlError, match="--jobs=2 needs worker processes, but a has"):
        places.choose_places(plan, plan.arms, 2)


def test_programs_are_dropped_before_they_exhaust_the_memory_maps(monkeypatch):
    cleared, runner = [], workers.ThisProcess()
    monkeypatch.setattr(jax, "clear_caches", lambda: cleared.append(True))
    runner.submit(len, cleared)
    for most, count in ((10**6, 0), (1, os.path.exists("/proc/self/maps"))):
        monkeypatch.setattr(workers, "_MOST_MEMORY_MAPS", most)
        assert runner.result() == count


@pytest.mark.slow
def test_a_worker_is_pinned_lives_on_and_starts_again_when_killed():
    def call(*what):
        worker.submit(*what)
        return worker.result()

    core = min(os.sched_getaffinity(0))
    with workers.open_runners([Place([core], {"PART": "1"})]) as (worker,):
        first = call(os.getpid)
        assert (call(os.sched_getaffinity, 0), call(os.getenv, "PART")) == ({core}, "1")
        with pytest.raises(jaxrl.JaxrlError, match="must be"):
            call(resolve, {"steps": "many"})
        assert call(os.getpid) == first != os.getpid()
        with pytest.raises(WorkerDied, match="signal 9"):
            call(os.kill, first, signal.SIGKILL)
        assert call(os.getpid) != first
    assert not worker.alive
