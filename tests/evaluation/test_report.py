"""The report's page and its panels, from made-up metrics."""

import itertools
import json

import made_up
import pytest
from helpers import write_lines

import jaxrl
from jaxrl.evaluation.comparison_figures import ComparisonFigures
from jaxrl.evaluation.figures import phase_seconds, run_panels
from jaxrl.evaluation.panels import shortened
from jaxrl.evaluation.summary import summarize_arms


@pytest.mark.slow
@pytest.mark.parametrize("sources", [16, 17])
def test_a_report_says_what_it_leaves_out_and_what_was_extracted(tmp_path, sources):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 1, "fingerprints": {}}))
    (tmp_path / "config.json").write_text("{}")
    line = {"step": 0, "eval/problems": sources, "eval/accuracy": 1.0}
    line |= {f"eval/accuracy/{n}": 1.0 for n in range(sources)}
    write_lines(tmp_path / "metrics.jsonl", [line])
    prompt = [{"role": "user", "content": [{"type": "text", "text": "Which tag?"}]}]
    sample = dict(step=1, source="0", prompt=prompt, completion="", reward=1, extracted="<i>")
    write_lines(tmp_path / "samples.jsonl", [sample])
    page = jaxrl.write_report(tmp_path).read_text()
    assert (">Only the first 16 of" in page) == (sources > 16)
    assert '<td class="text">&lt;i&gt;</td>' in page and "</b> Which tag?" in page


def titles(panels):
    return [panel.title for panel in panels]


def panels_of(plan):
    return ComparisonFigures(plan, summarize_arms(plan)).panels()


def drawn(panel):
    from matplotlib.figure import Figure

    panel.draw(axes := Figure().subplots())
    return axes


def sources(count, moving):
    shares = {f"curriculum/prob/source_{n}": 1 / count for n in range(count)}
    shares |= {"curriculum/prob/source_0": lambda t: t / count} if moving else {}
    return shares | {f"eval/accuracy/source_{n}": n / count for n in range(count)}


def test_compiling_is_charged_to_no_arm():
    first, second = made_up.metrics(steps=10), made_up.metrics(steps=10)
    first[1] |= {"compiles": 3, "seconds/update": 50.0}
    assert phase_seconds([first]) == pytest.approx({"rollout": 0.3, "update": 0.1})
    assert phase_seconds([first]) == pytest.approx(phase_seconds([second]))
    assert not phase_seconds([first[:2]])
    first[1]["seconds/survey"] = 20.0
    assert phase_seconds([first])["survey"] == pytest.approx(2)


def test_a_panel_with_nothing_to_show_is_left_out():
    def named(word, changes):
        return sum(word in title for title in titles(run_panels(made_up.metrics(changes))))

    assert (named("KL", {}), named("KL", {"kl": None}), named("KL", {"kl": 0.1})) == (0, 0, 1)
    cases = sources(1, False), sources(3, False), sources(3, True)
    assert [named("source", changes) for changes in cases] == [0, 1, 2]
    assert not run_panels([])


def test_names_stay_short_and_distinct():
    names = ["grpo", "grpo", *(f"{'a' * 40}{n}{'b' * 40}" for n in range(2)), "c" * 56]
    short = shortened(names)
    assert len(set(short)) == 5 and max(map(len, short)) == 56 and shortened(short) == short


def test_a_comparison_opens_with_its_metric_and_draws_the_paired_differences(tmp_path):
    lengths = {"long": [50, 60, 70], "short": [41, 50, 59], "late": []}
    logs = {
        name: [made_up.metrics({"eval/length": x}, steps=10) for x in own]
        for name, own in lengths.items()
    }
    plan = made_up.comparison(tmp_path, logs, metric="eval/length", better="lower")
    main, _, final, *others = panels_of(plan)
    assert main.title == "eval/length" and "Held-out accuracy" in titles(others)
    assert [line.get_ydata()[-1] for line in drawn(main).lines] == pytest.approx([60, 50])
    _, interval, mean = drawn(final).lines
    # The differences are -9, -10 and -11, and Student's t at 2 degrees of freedom is 4.3027.
    assert mean.get_xdata() == pytest.approx([-10])
    assert interval.get_xdata() == pytest.approx([-10 - 2.4841, -10 + 2.4841], abs=1e-3)


def test_a_run_that_diverged_stays_in_the_main_curve(tmp_path):
    logs = {"steady": [made_up.metrics(steps=40)], "wild": [made_up.metrics(steps=40)[:25]]}
    plan = made_up.comparison(tmp_path, logs)
    (run := plan.run(plan.arms[1], 0)).path.joinpath("finished").unlink()
    run.close("Training diverged at step 25.")
    ends = [line.get_xydata()[-1].tolist() for line in drawn(panels_of(plan)[0]).lines]
    assert ends == [pytest.approx([500_000, 0.95]), pytest.approx([500_000, 0.3])]


@pytest.mark.parametrize(
    ("config", "title"),
    [
        (
            {"model": {"path": "Qwen/Qwen3-8B"}, "data": {"path": "/a/<b>.csv"}},
            "Qwen/Qwen3-8B on &lt;b&gt;.csv",
        ),
        (
            {"model": {"builtin": {"layers": 2}}, "task": {"name": "mazes"}},
            "A built-in model of 2 layers on mazes",
        ),
    ],
)
def test_the_title_names_the_model_and_the_task(config, title, tmp_path):
    page = jaxrl.write_report(made_up.comparison(tmp_path, {"grpo": []}, config).path).read_text()
    assert f"<h1>{title}</h1>" in page and f"<title>{title}" in page and "<svg" not in page


@pytest.mark.slow
@pytest.mark.parametrize(("arms", "count"), [(2, 1), (25, 16)])
def test_no_ticks_collide_and_each_legend_is_within_its_panel(arms, count, tmp_path):
    names = ["grpo", *(f"dump,a={n}," + "long_setting=1," * (n % 6) for n in range(1, arms))]
    logs = {
        name: [made_up.metrics(sources(count, n == 1), 20, n + seed, 0.02) for seed in (0, 50)]
        for n, name in enumerate(names)
    }
    figure = jaxrl.plot_comparison(made_up.comparison(tmp_path, logs).path)
    figure.draw_without_rendering()
    assert len(figure.subfigs) >= 8
    for panel in figure.subfigs:
        (axes,) = panel.axes
        for axis in (axes.xaxis, axes.yaxis):
            upright = [x for x in axis.get_ticklabels() if not x.get_rotation()]
            boxes = [label.get_window_extent() for label in upright]
            assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes)), (
                panel.get_suptitle()
            )
        for box in (legend.get_window_extent() for legend in panel.legends):
            assert all(panel.bbox.padded(1).contains(*corner) for corner in box.corners())
            assert not box.overlaps(axes.get_tightbbox())
