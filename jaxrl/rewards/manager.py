"""A run's reward, and the named components that are added to it."""

import concurrent.futures
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from jaxrl import pieces
from jaxrl.episode import Episode, Source, Verdict
from jaxrl.errors import JaxrlError, excerpt, unknown
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.problem import Problem
from jaxrl.rewards.completions import shift_marks
from jaxrl.rewards.grader import Grader, RewardContext
from jaxrl.rewards.reader.kinds import is_ambiguous, references
from jaxrl.rewards.reader.typesetting import asked_in
from jaxrl.rewards.routes import by_key, verdicts_of, verifier_key, with_inner_graders
from jaxrl.rewards.steps import places_of
from jaxrl.rewards.sums import SumGrader, add_verdicts

# The names that stand in for an encoder and for a process reward model, with no weights.
STAND_INS = {"letters", "solution"}
NO_TOKENIZER = "a tokenizer. Pass tokenizer=model.tokenizer to jaxrl.rewards.grade."


@dataclasses.dataclass(frozen=True)
class Component:
    """An entry of `rewards`.

    Attributes:
        final: The share of its `weight` that is left at the end of the run.
        sources: If not empty, the only sources that it scores, separated by commas.
        needs: Another component, or "reward", that must be above 0 for this one to count.
        required: Whether the whole reward becomes `floor` when this one is not above 0.
    """

    grader: Grader
    weight: float = 1.0
    final: float = 1.0
    sources: str = ""
    needs: str = ""
    required: bool = False
    floor: float = 0.0

    def verdicts(self, episodes: Sequence[Episode], context: RewardContext) -> list[Verdict]:
        names = {name.strip() for name in self.sources.split(",")}
        return by_key(
            episodes,
            lambda episode: not self.sources or episode.prompt.problem.source in names,
            lambda own, rows: (
                self.grader.verdicts(rows, context) if own else [Verdict()] * len(rows)
            ),
        )


SETTINGS: dict[str, Any] = {
    field.name: field.default for field in dataclasses.fields(Component)[1:]
}


@dataclasses.dataclass(frozen=True)
class RewardManager:
    """Grades episodes with a run's `main` reward and its other components.

    `main` decides what is correct, and whether an episode is scored at all. Another component that
    abstains adds nothing. One that fails leaves the episode unscored.

    Attributes:
        models: The models that a reward may ask for, the policy among them.
        collective: Whether each host must grade all: a reward is coupled, or runs on the mesh.
        epoch_share, form: As `epoch_share` and `trl_form` in a `RewardContext`.
    """

    main: Grader
    others: Mapping[str, Component] = dataclasses.field(default_factory=dict)
    tokenizer: Tokenizer | None = None
    steps: int = 0
    models: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    collective: bool = False
    notes: pieces.Notes | None = None
    epoch_share: float = 0.0
    form: str = "asked"

    def graders(self) -> list[Grader]:
        """Returns every reward that it calls, with the verifiers inside others."""
        return with_inner_graders(*(part.grader for part in self._components().values()))

    def _components(self) -> dict[str, Component]:
        """Returns what it calls by config key: the reward or its list's terms, then the rest."""
        own = {"reward": self.main}
        if isinstance(self.main, SumGrader):
            own = {f"reward.verifiers.{name}": term for name, term in self.main.terms.items()}
        others = {f"rewards.{name}": part for name, part in self.others.items()}
        return {key: Component(grader) for key, grader in own.items()} | others

    def check(self, problems: Sequence[Problem]) -> None:
        sources = {problem.source for problem in problems}
        for name, part in self.others.items():
            if part.needs and part.needs not in (valid := {"reward", *self.others} - {name}):
                raise unknown(f"component in rewards.{name}.needs", part.needs, valid)
            for source in {s.strip() for s in part.sources.split(",") if s} - sources:
                raise unknown(f"source in rewards.{name}.sources", source, sources)
        for key, part in self._components().items():
            outer = part.grader
            if not key.startswith("rewards.") and outer.settings.keys() >= {"verifiers", "column"}:
                for problem in problems:
                    verifier_key(problem, **outer.settings)
            for grader in (grader for grader in with_inner_graders(outer) if grader.reads_answers):
                _check_lists(problems, grader.settings["lists"], key, grader is outer)

    @property
    def uses_signals(self) -> bool:
        """Whether it must grade on the main thread."""
        return any(grader.uses_signals for grader in self.graders())

    @property
    def follows_progress(self) -> bool:
        fading = any(part.final != 1 for part in self.others.values())
        return fading or any(grader.follows_progress for grader in self.graders())

    def progress(self, step: int, evaluating: bool) -> float:
        """Returns the share of the run that is done. An evaluation counts as its end."""
        return 1.0 if evaluating else min(max(step - 1, 0) / max(self.steps, 1), 1.0)

    def grade(self, episodes: Sequence[Episode], step: int = 0, evaluating: bool = False) -> None:
        progress = self.progress(step, evaluating)
        offered = self.models, self.tokenizer, self.notes or pieces.Notes()
        context = RewardContext(step, self.steps, progress, evaluating, *offered)
        context = context._replace(epoch_share=self.epoch_share, trl_form=self.form)

        def verdicts(_: Any, rows: list[Episode]) -> list[Verdict]:
            spec = rows[0].prompt.reward
            return verdicts_of(spec, rows, context) if spec else self._verdicts(rows, context)

        found = by_key(episodes, lambda episode: repr(episode.prompt.reward), verdicts)
        for episode, verdict in zip(episodes, found, strict=True):
            episode.verdict = self._on_tokens(episode, verdict) if verdict.marks else verdict

    def _verdicts(self, episodes: Sequence[Episode], context: RewardContext) -> list[Verdict]:
        parts = self._components()
        with concurrent.futures.ThreadPoolExecutor(len(parts)) as threads:
            aside = {
                name: threads.submit(part.verdicts, episodes, context)
                for name, part in list(parts.items())[1:]
                if not any(map(self._stays_here, with_inner_graders(part.grader)))
            }
            found = {
                name: part.verdicts(episodes, context._replace(main=not place))
                for place, (name, part) in enumerate(parts.items())
                if name not in aside
            }
            found |= {name: future.result() for name, future in aside.items()}
        rows = ({name: found[name][row] for name in parts} for row in range(len(episodes)))
        return [self._combine(self._by_name(row), context.progress) for row in rows]

    def _by_name(self, found: dict[str, Verdict]) -> dict[str, Verdict]:
        """Keys one episode's verdicts by the names of `others`, with a list summed as "reward"."""
        if isinstance(self.main, SumGrader):
            terms = {name: found[f"reward.verifiers.{name}"] for name in self.main.terms}
            main = add_verdicts(terms, self.main.weights)
        else:
            main = found["reward"]
        return {"reward": main} | {name: found[f"rewards.{name}"] for name in self.others}

    def _stays_here(self, grader: Grader) -> bool:
        """Whether it must run on this thread: for signals, or to keep mesh programs in order."""
        return grader.may_need_main_thread or (self.collective and grader.uses_models)

    def _combine(self, verdicts: dict[str, Verdict], progress: float) -> Verdict:
        main = verdicts["reward"]
        if faults := [verdict.fault for verdict in verdicts.values() if verdict.fault]:
            return Verdict(fault=faults[0])
        if main.reward is None or not self.others:
            return main
        parts = dict(main.parts) if isinstance(self.main, SumGrader) else {"outcome": main.reward}
        extras, marks = dict(main.extras), list(main.marks)
        floors, logged = [], dict(main.logged)
        for name, part in self.others.items():
            verdict, gated = verdicts[name], part.needs and (verdicts[part.needs].reward or 0) <= 0
            weight = 0.0 if gated else part.weight * (1 + (part.final - 1) * progress)
            parts[f"rewards.{name}"] = weight * (verdict.reward or 0.0)
            logged |= verdict.logged
            if verdict.reward is not None:
                extras |= {name: verdict.reward} | {
                    f"{name}/{k}": x for k, x in verdict.extras.items()
                }
                marks += [(start, end, weight * x, each) for start, end, x, each in verdict.marks]
                floors += [part.floor] * (part.required and verdict.reward <= 0)
        if floors:
            parts, marks = dict.fromkeys(parts, 0.0) | {"outcome": min(floors)}, []
        # If the verifier only logs accuracy, a vote may be the one that extracted an answer.
        read = next((v.extracted for v in verdicts.values() if v.extracted is not None), None)
        total = sum(parts.values())
        return Verdict(total, main.correct, extras, parts, "", marks, extracted=read, logged=logged)

    def _on_tokens(self, episode: Episode, verdict: Verdict) -> Verdict:
        """Moves a verdict's marks from characters of the text to the tokens that wrote them."""
        if not self.tokenizer:
            raise JaxrlError(f"A reward for steps or spans needs {NO_TOKENIZER}")
        tokens = [0.0] * len(episode.ids)
        if isinstance(episode.result, str):
            # An agent's text is where the policy last wrote it, or else at the end.
            words = "".join(span.text for span in episode.spans if span.source == Source.POLICY)
            place = words.rfind(episode.text)
            verdict = shift_marks(verdict, place if place >= 0 else len(words) - len(episode.text))
        for start, end, value, each in verdict.marks:
            places = places_of(episode, self.tokenizer, start, end)
            for place in places if each else places[-1:]:
                tokens[place] += value
        return dataclasses.replace(verdict, marks=[], tokens=tokens)


def _check_lists(problems: Sequence[Problem], lists: str | None, key: str, direct: bool) -> None:
    """Refuses list answers if most are ambiguous. A few odd rows among aliases are allowed."""
    references("", lists)
    listed = [p for p in problems if isinstance(p.answer, list) and len(p.answer) > 1]
    doubtful = [p for p in listed if not lists and is_ambiguous(p.answer, asked_in(p.prompt))]
    if 2 * len(doubtful) > len(listed):
        first = doubtful[0]
        setting = (
            f"--config.{key}.lists" if direct else f"the setting lists of {key}'s verifier: lists"
        )
        raise JaxrlError(
            f"{first.origin or excerpt(first.prompt)}: the answer {excerpt(first.answer)} may be "
            f"one list to write out, or alternatives. Say which, with {setting}=whole or =any."
        )
