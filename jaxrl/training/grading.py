"""A run's rewards. On several hosts, each grades its own groups, and all learn every verdict."""

import concurrent.futures
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jax.sharding import Mesh
from ml_collections import ConfigDict

from jaxrl import pieces
from jaxrl.environments import usual_reward
from jaxrl.episode import Episode, Verdict
from jaxrl.errors import JaxrlError
from jaxrl.models.stored import Companion
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.rewards import REWARDS
from jaxrl.rewards.grader import Grader
from jaxrl.rewards.panel import SETTINGS, Component, Panel
from jaxrl.rewards.routes import within
from jaxrl.runtime import activity, hosts, stopping
from jaxrl.runtime.process import WAITING_FOR_REWARD
from jaxrl.training.schema import plain

# The policy, and the stand-ins for an encoder and for a process reward model.
_BUILT_IN = ("policy", "letters", "solution")


def grade_own(
    grader: Panel, episodes: Sequence[Episode], step: int, evaluating: bool = False
) -> None:
    shared = grader.collective or any(episode.prompt.reward for episode in episodes)
    if own := [episode for episode in episodes if shared or hosts.owns(episode.group)]:
        grader.grade(own, step, evaluating)


def begin_grading(
    threads: concurrent.futures.Executor, grader: Panel, episodes: Sequence[Episode], step: int
) -> Callable[[], None]:
    """Returns a wait for the verdicts. A reward that needs signals runs only in that wait."""
    work = functools.partial(grade_own, grader, episodes, step)
    return work if grader.uses_signals else threads.submit(work).result


def share_verdicts(mesh: Mesh, episodes: Sequence[Episode], grade: Callable[[], object]) -> None:
    """Runs `grade`, which gives this host's groups their verdicts, and then exchanges them."""

    def own_verdicts() -> list[tuple[int, tuple[object, ...]]]:
        with stopping.at_once():
            grade()
        own = (
            pair for pair in enumerate(episodes) if hosts.several() and hosts.owns(pair[1].group)
        )
        return [(row, dataclasses.astuple(episode.verdict)) for row, episode in own]

    for part in hosts.together(mesh, own_verdicts):
        for row, fields in part:
            episodes[row].verdict = Verdict(*fields)


def grade(
    mesh: Mesh, grader: Panel, episodes: Sequence[Episode], step: int, evaluating: bool = False
) -> None:
    """Those that have their verdict already are left as they are."""
    waiting = [episode for episode in episodes if not episode.graded]
    with activity.doing(WAITING_FOR_REWARD):
        share_verdicts(mesh, waiting, lambda: grade_own(grader, waiting, step, evaluating))
    for episode in waiting:
        episode.graded = True


def make_panel(config: ConfigDict, tokenizer: Tokenizer, models: Mapping[str, Any]) -> Panel:
    def built(spec: dict[str, Any]) -> Grader:
        return Grader(pieces.build(spec, REWARDS), config.eval.correct_at)

    others = {}
    for name, spec in plain(config.rewards).items():
        settings = {key: spec.pop(key) for key in SETTINGS}
        others[name] = Component(built(spec), **settings)
    others = {name: part for name, part in others.items() if part.weight or part.required}
    unset = config.reward.name == "auto" and config.environment.name != "none"
    main = built({"name": usual_reward(config.environment)} if unset else plain(config.reward))
    graders = within(main, *(part.grader for part in others.values()))
    named = {name: grader for grader in graders for name in grader.named_models}
    for name in sorted(named.keys() - {*models, *_BUILT_IN}):
        raise JaxrlError(
            f"The reward {named[name].name} needs a {name} model. Name it with "
            f"--config.models.{name}=MODEL."
        )
    local = "policy" in named or any(isinstance(model, Companion) for model in models.values())
    collective = any(grader.coupled or (local and grader.uses_models) for grader in graders)
    # A template that the run adds unasked does not change what a TRL reward gets.
    form = "stored" if config.data.chat == "auto" else "asked"
    return Panel(main, others, tokenizer, config.steps, models, collective, form=form)


def report_faults(episodes: Sequence[Episode], most: float, note: Callable[[str], None]) -> None:
    """Says why some episodes could not be scored, and stops the run if over a share of them."""
    if not (faults := [episode.verdict.fault for episode in episodes if episode.verdict.fault]):
        return
    message = (
        f"{len(faults)} of {len(episodes)} episodes could not be scored. The first is {faults[0]}."
    )
    if len(faults) > most * len(episodes):
        raise JaxrlError(
            f"{message} That is over most_faults, {most:g}. Mend the cause, and run the same "
            "command to go on."
        )
    note(f"Warning: {message}")
