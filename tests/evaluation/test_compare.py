"""`jaxrl compare` and `jaxrl report`."""

import html.parser
import json
import os
import shutil
import subprocess

import pytest
from helpers import TINY, assert_same_run, tiny_config, write_lines

import jaxrl
from jaxrl.cli.main import main
from jaxrl.config.schema import plain, resolve, storable
from jaxrl.evaluation import metric_check, places, run_arms
from jaxrl.evaluation.comparison import Arm, Comparison
from jaxrl.evaluation.summary import summarize_arms
from jaxrl.evaluation.wording import remarks
from jaxrl.evaluation.workers import Place

HOSTILE = '</td><script>document.title="run"</script><img src=x onerror="document.title=1">$\\frac$'
WARM = [plain(jaxrl.supervised_stage(steps=2, prompts=4, learning_rate=1e-2, max_new_tokens=6))]


def broken(pool):
    raise RuntimeError("no such luck")


def poisoned(tokens):
    return tokens.logp * float("nan")


def compared(capsys, *words, code=0):
    assert main(["compare", *map(str, words), "--json"]) == code
    return json.loads(capsys.readouterr().out.splitlines()[-1])


@pytest.mark.slow
def test_arms_get_equal_tokens_share_a_warm_start_and_outlive_a_failure(tmp_path, capsys):
    workdir, failing = tmp_path / "all", f"grpo,curriculum={__file__}:broken"
    arms = "grpo", failing, "dump,rollout.group=2"
    flags = [f"--config={TINY}", *(f"--recipe={arm}" for arm in arms), f"--workdir={workdir}"]
    flags += [f"--config.stages={json.dumps(WARM)}", "--config.steps=2", "--seeds=2"]
    flags += ["--config.rollout.min_new_tokens=6"]
    assert [row["seeds"] for row in compared(capsys, *flags, "--shard=1/2", code=1)] == [1, 0, 1]
    done = workdir / "runs/grpo/seed_1/metrics.jsonl"
    written = done.stat().st_mtime_ns

    base, failed, small = compared(capsys, f"--workdir={workdir}", code=1)
    assert done.stat().st_mtime_ns == written and len(list(workdir.glob("warm_starts/*"))) == 2
    assert (base["seeds"], base["spent"], small["spent"]) == (2, 192, 192)
    assert failed["verdict"] == "failed" and "no such luck" in failed["failed"]["0"]
    assert small["verdict"] == "cannot tell" and small["low"] <= small["iqm"] <= small["high"]
    assert "no such luck" in (workdir / "report.html").read_text()

    alone = tiny_config("dump", stages=WARM, steps=4, rollout__group=2, rollout__min_new_tokens=6)
    jaxrl.train(alone, tmp_path / "alone")
    assert_same_run(tmp_path / "alone", next(workdir.glob("runs/dump*/seed_0")))
    assert main(["compare", *flags, "--config.loss.kl.weight=0.5"]) == 2
    assert "grpo: loss.kl.weight (was 0.04, now 0.5)" in capsys.readouterr().err


@pytest.mark.slow
def test_a_sweep_tunes_on_other_seeds(tmp_path):
    def all_x(completion):
        return completion.count("x") / 6

    config = tiny_config("sft", reward=all_x, steps=12, eval__every=0)
    problems = [jaxrl.Problem("y" * n, "x" * 6) for n in range(1, 8)]
    config["task"] = lambda: jaxrl.Task(problems[2:], problems[:2])
    sweep = {"optimizer.learning_rate": [0.0, 0.03]}
    (row,) = jaxrl.compare(
        config, ["sft"], tmp_path, seeds=1, budget="steps", sweep=sweep, tuning_seeds=1
    )
    assert row["settings"] == {"optimizer.learning_rate": 0.03} and (
        row["iqm"],
        row["optimism"],
    ) == (1, 0)
    assert (
        sorted(path.name for path in tmp_path.glob("*/**/seed_*")) == ["seed_0"] + ["seed_1000"] * 2
    )


@pytest.mark.slow
def test_a_baseline_that_diverges_is_a_result_and_sets_no_budget(tmp_path, capsys):
    flags = [f"--config={TINY}", f"--recipe=grpo,loss.policy={__file__}:poisoned", "--recipe=grpo"]
    flags += ["--config.steps=4", "--config.rollout.min_new_tokens=6", "--seeds=1"]
    lost, steady = compared(capsys, *flags, f"--workdir={tmp_path}", "--metric=eval/reward")
    assert (lost["diverged"], lost["seeds"], lost["failed"]) == ([0], 1, {})
    assert steady["spent"] == 4 * 96 and lost["final"] <= min(steady["start"], steady["final"])

    assert main(["compare", f"--workdir={tmp_path}", "--metric=entropy"]) == 0
    printed = capsys.readouterr()
    assert "1, 1 diverged" in printed.out and "run 1 of" not in printed.err
    assert main(["compare", f"--workdir={tmp_path}", "--metric=entrpy"]) == 2
    assert "Did you mean 'entropy'" in capsys.readouterr().err
    assert Comparison.open(tmp_path).metric == "entropy"


@pytest.mark.slow
def test_a_dry_run_finds_what_an_arm_logs_and_leaves_nothing(tmp_path):
    config, workdir = (
        tiny_config(steps=1, eval__probes={"many": dict(name="sampled", k=4)}),
        tmp_path / "new",
    )
    with pytest.raises(jaxrl.JaxrlError, match="weight=0 does not log kl. .*It logs .*entropy"):
        jaxrl.compare(config, ["grpo", "grpo,loss.kl.weight=0"], workdir, metric="kl")
    with pytest.raises(jaxrl.JaxrlError, match="many.k=8 logs .*eval/many/pass@4"):
        jaxrl.compare(config, ["grpo"], workdir, metric="eval/many/pass@8")
    assert not workdir.exists()


@pytest.mark.slow
def test_a_dry_run_sees_past_gates_that_reject_every_group():
    config = plain(resolve(tiny_config("dapo", reward="exact_match", shaping={})))
    assert "entropy" in metric_check._dry_run_keys(config, "entropy")


@pytest.mark.slow
def test_workers_give_the_runs_that_this_process_gives(tmp_path, monkeypatch):
    # Each keeps all of this process's cores, whose number can change the rounding.
    monkeypatch.setattr(places, "divide", lambda devices, cores, count: [Place(cores)] * count)
    config = tiny_config(steps=2, stages=WARM)
    for jobs in (1, 2):
        jaxrl.compare(config, ["grpo", "dump"], tmp_path / str(jobs), seeds=2, jobs=jobs)
    runs = [path.relative_to(tmp_path / "1") for path in tmp_path.glob("1/runs/*/*")]
    assert len(runs) == 4 and len([*tmp_path.glob("2/warm_starts/*")]) == 2
    for run in runs:
        assert_same_run(tmp_path / "1" / run, tmp_path / "2" / run)


def written(path, scores):
    """A finished comparison, where `scores[arm][seed]` is reached over two steps of 100 tokens."""
    arms = [Arm(name, name, {}, [{}]) for name in scores]
    plan = Comparison(path, arms, [*range(5)], [], "tokens", 0, 0.3).claim()
    for arm in arms:
        for seed, score in enumerate(scores[arm.recipe]):
            (run := plan.run(arm, seed)).close()
            lines = [
                {"step": n, "eval/accuracy": score * n / 2, "tokens/sampled": 100 * bool(n)}
                for n in range(3)
            ]
            write_lines(run.path / "metrics.jsonl", lines)
    return plan


def test_the_summary(tmp_path):
    base = [0.1, 0.2, 0.3, 0.4, 0.9]
    scores = dict(
        base=base, ahead=[0.61, 0.7, 0.82, 0.88, 1.0], level=[0.2, 0.1, 0.4, 0.3, 0.9], late=[]
    )
    rows = summarize_arms(written(tmp_path, scores))
    assert [row["verdict"] for row in rows] == ["baseline", "better", "cannot tell", "not run"]
    assert [row["iqm"] for row in rows] == pytest.approx([0.3, 0.8, 0.3, None])
    assert [row["improvement"] for row in rows[1:3]] == pytest.approx([21 / 25, 0.5])
    assert [(row["to_target"], row["reached"]) for row in rows[:2]] == [(200, 3), (100, 5)]
    assert "these seeds cannot tell level from base" in remarks(rows)[2]
    assert len(jaxrl.plot_comparison(tmp_path).axes) == 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Give a --recipe for each arm"),
        (["--recipe=grpo", "--recipe=dmup"], "Did you mean 'dump'"),
        (["--recipe=grpo,rollout.gruop=2"], "Did you mean 'rollout.group'"),
        (["--recipe=sft"], "--budget=steps"),
        (["--recipe=grpo", "--budget=token"], "Did you mean 'tokens'"),
        (
            ["--recipe=grpo", "--sweep=optimizer.learning_rat=1,2"],
            "Did you mean 'optimizer.learning_rate'",
        ),
        (["--recipe=grpo", "--sweep=rollout.group=2,many"], "must be a whole number"),
        (["--recipe=grpo", "--shard=2/2"], "I must be below N"),
        (["--recipe=grpo", "--seeds=0"], "--seeds must be"),
        (["--recipe=grpo", "--jobs=-1"], "--jobs is how many"),
        (["--recipe=grpo", "--better=less"], "Choose from: higher, lower"),
        (["--recipe=grpo", "--metric=eval/lenght"], "Did you mean 'eval/length'"),
        (["--recipe=grpo", "--metric=pass@8"], "sampled.k=8 logs eval/sampled/pass@8"),
        (["--recipe=grpo", "--metric=eval/many/pass@8"], "--config.eval.probes.many=sampled"),
        (["--recipe=grpo", "--recipe=dump,eval.generate=false"], "false does not log eval/acc"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(flags, message, tmp_path, capsys):
    assert main(["compare", f"--config={TINY}", f"--workdir={tmp_path / 'new'}", *flags]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "new").exists()


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def count(self, name):
        return sum(tag == name for tag, _ in self.tags)

    @property
    def shown(self):
        return [
            a["data-outcome"] for _, a in self.tags if "data-outcome" in a and "hidden" not in a
        ]


@pytest.fixture
def report(tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 1, "fingerprints": {}}')
    (tmp_path / "config.json").write_text(json.dumps({"name": HOSTILE}))
    shares = {f"eval/accuracy/{HOSTILE}": 0.5, f"curriculum/prob/{HOSTILE}": 1, "eval/problems": 9}
    write_lines(
        tmp_path / "metrics.jsonl", [{"step": n, "eval/accuracy": 0.5, **shares} for n in range(3)]
    )
    sample = dict(
        step=1, source=HOSTILE, prompt=HOSTILE, completion=HOSTILE, answer=HOSTILE, reward=0
    )
    tool = dict(
        source="tool",
        reward=1,
        correct=True,
        spans=[["policy", "call"], ["env", HOSTILE + "Reply"]],
    )
    chat = dict(prompt=[{"role": HOSTILE, "content": HOSTILE}], reward=None)
    write_lines(tmp_path / "samples.jsonl", [sample, sample | tool, sample | chat])
    assert main(["report", f"--workdir={tmp_path}"]) == 0
    return tmp_path / "report.html"


def test_users_text_stays_text_in_a_report(report):
    page = Page(report.read_text())
    assert (page.count("script"), page.count("img"), page.count("mark")) == (1, 0, 2)
    assert HOSTILE + "Reply" in page.text and page.shown == ["unscored", "right", "wrong"]
    links = [
        value for _, a in page.tags for name, value in a.items() if name.endswith(("src", "href"))
    ]
    assert all(link.startswith("#") for link in links)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
@pytest.mark.parametrize(
    ("filters", "shown"),
    [
        ("", ["unscored", "right", "wrong"]),
        ("outcome=wrong", ["wrong"]),
        ("text=reply&source=tool", ["right"]),
    ],
)
def test_a_report_filters_in_a_browser(filters, shown, report, tmp_path):
    quiet = "gpu quic background-networking component-update sync".split()  # noqa: SIM905
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    words = ["chromium", *flags, "--dump-dom", f"{report.as_uri()}#{filters}"]
    text = subprocess.run(words, capture_output=True, text=True, check=True, timeout=120).stdout
    assert Page(text).shown == shown and f"<title>{tmp_path.name}</title>" in text


def test_a_started_run_keeps_its_amount_of_steps(tmp_path):
    arm = Arm("grpo", "grpo", tiny_config(), [{}])
    plan = Comparison(tmp_path, [arm], [0], [], "steps", 2, None)
    (run := plan.run(arm, 0)).path.mkdir(parents=True)
    run.describe(storable(run_arms.run_config(plan, arm, {}, 2, run)), {})
    run.append("metrics", [{"step": 0}])
    assert run.started and run_arms.run_config(plan, arm, {}, 2, run).steps == 2
