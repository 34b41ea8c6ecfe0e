"""A run's curves, as a figure and as one offline page."""

import io
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from jaxrl.runtime.run_folder import RunFolder, write_whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Lines = Sequence[Mapping[str, Any]]

_MOST_POINTS = 150
_MOST_SOURCES = 16
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>{{ name }}</title>
<style>
body { font: 15px system-ui, sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em }
svg { width: 100%; height: auto }
table { border-collapse: collapse; width: 100% }
td, th { border-top: 1px solid #ddd; padding: .4em; text-align: left; vertical-align: top }
td { white-space: pre-wrap; overflow-wrap: anywhere }
</style>
<h1>{{ name }}</h1>
{{ curves | safe }}
<h2>Last samples</h2>
<table>
<tr>{% for column in columns %}<th>{{ column }}{% endfor %}
{% for sample in samples %}<tr>{% for column in columns %}<td>{{ sample[column] }}</td>{% endfor %}
{% endfor %}</table>
<details><summary>Config</summary><pre>{{ config }}</pre></details>
</html>
"""


def _series(lines: Lines, key: str) -> np.ndarray:
    """[2, points]: steps and values, averaged in bins if there are many."""
    points = np.array([(line["step"], line[key]) for line in lines if line.get(key) is not None])
    if len(points) > _MOST_POINTS:
        points = np.array([part.mean(0) for part in np.array_split(points, _MOST_POINTS)])
    return points.reshape(-1, 2).T


def plot_metrics(metrics: Lines) -> "Figure":
    """Held-out accuracy, reward, the curriculum's weights and length, as a matplotlib figure."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 6.5), layout="constrained")
    accuracy, reward, weights, length = figure.subplots(2, 2, sharex=True).ravel()
    keys = dict.fromkeys(key for line in metrics for key in line)
    prefixes = {accuracy: "eval/accuracy/", weights: "curriculum/prob/"}
    sources = sorted(
        {k.removeprefix(p) for k in keys for p in prefixes.values() if k.startswith(p)}
    )
    colours = colormaps["turbo"](np.linspace(0.05, 0.95, len(sources[:_MOST_SOURCES])))
    handles = accuracy.plot(*_series(metrics, "eval/accuracy"), "ko-", linewidth=2, zorder=3)
    for source, colour in zip(sources, colours, strict=False):
        for axes, prefix in prefixes.items():
            drawn = axes.plot(*_series(metrics, prefix + source), color=colour, linewidth=1)
        handles += drawn
    names = ["all", *(source[:30] for source in sources[:_MOST_SOURCES])]
    for text in figure.legend(handles, names, loc="outside right upper", frameon=False).get_texts():
        text.set_parse_math(False)
    supervised = "reward" not in keys
    reward.plot(*_series(metrics, "sft/loss" if supervised else "reward"), "k")
    length.plot(*_series(metrics, "length"), "k")
    accuracy.set(title="Held-out accuracy")
    reward.set(title="Supervised loss" if supervised else "Training reward")
    weights.set(title="Curriculum: probability of each source", xlabel="step")
    length.set(title="Completion length in tokens", xlabel="step")
    return figure


def write_report(folder: RunFolder) -> None:
    drawing = io.StringIO()
    plot_metrics(folder.read("metrics")).savefig(drawing, format="svg", metadata={"Date": None})
    page = jinja2.Template(_PAGE, autoescape=True).render(
        name=folder.path.absolute().name,
        curves="<svg" + drawing.getvalue().partition("<svg")[2],
        columns=("step", "source", "prompt", "completion", "answer", "reward"),
        samples=folder.read("samples")[-20:],
        config=json.dumps(folder.config(), indent=2),
    )
    write_whole(folder.path / "report.html", page)
