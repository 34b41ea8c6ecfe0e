"""Ragged, host-side records of what happened in a rollout."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import Any

from jaxrl import media
from jaxrl.errors import JaxrlError, excerpt, lists_attributes
from jaxrl.problem import Problem
from jaxrl.routes import Routes


class Source(enum.IntEnum):
    """Who wrote a token. Every mask derives from this, never from token ids."""

    PAD = 0
    PROMPT = 1
    POLICY = 2
    ENV = 3
    HINT = 4
    TEACHER = 5
    # One more position, from which a piece reads what the network makes of the whole episode.
    AFTER = 6


class Finish(enum.IntEnum):
    """Why an episode ended."""

    STOPPED = 0
    TRUNCATED = 1
    UNFINISHED = 2
    ERROR = 3


class Role(enum.IntEnum):
    """What an episode was for. Rewards are never compared across roles."""

    SOLVER = 0
    PROPOSER = 1
    CRITIC = 2
    JUDGE = 3


@lists_attributes
@dataclasses.dataclass(frozen=True)
class Prompt:
    """A problem with its token ids and its index among the stage's problems.

    Attributes:
        problem: The question, with its answer and its other columns.
        ids: Its token ids, after any chat template.
        index: Its place among the stage's problems.
        copies: If above 0, how many completions it gets in place of `rollout.group`.
        opening: Spans that each completion is forced to begin with.
        limit: If above 0, the most tokens to sample after that.
        reward: If a rollout made this problem, the piece that alone grades it.
    """

    problem: Problem
    ids: Sequence[int]
    index: int
    copies: int = 0
    opening: Sequence["Span"] = ()
    limit: int = 0
    reward: Mapping[str, Any] | None = None


@lists_attributes
@dataclasses.dataclass(frozen=True)
class Span:
    """Consecutive tokens from one writer, exactly as sampled or inserted.

    Attributes:
        logp: Each sampled token's log-probability.
        versions: For each sampled token, how many steps its policy had taken in this stage.
        reward: A reward for this span alone.
        latents: The vectors that were fed back with its tokens.
        context: The span attends to the prompt and to earlier spans with the same number.
        value: Its value, as estimated by a search.
    """

    source: Source
    ids: Sequence[int]
    logp: Sequence[float] | None = None
    turn: int = 0
    text: str = ""
    versions: Sequence[int] | None = None
    reward: float | None = None
    latents: Sequence[Any] | None = None
    context: int = 0
    value: float | None = None

    def __post_init__(self) -> None:
        media.hold(self, self.ids)


@dataclasses.dataclass(frozen=True)
class Call:
    """A tool call or an environment's step: whether it worked, at which token, and its size.

    A step also has a `reward`, an `info` of numbers and texts, and a `digest` of its observation.
    A tool call has its `name`, `arguments` and `reply`, and starts `offset` characters into its
    `turn`.
    """

    ok: bool
    position: int
    lines: int
    seconds: float = dataclasses.field(default=0.0, compare=False)
    reward: float = 0.0
    info: dict[str, Any] = dataclasses.field(default_factory=dict)
    digest: int = 0
    name: str = ""
    arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    reply: str | None = None
    turn: int = 0
    offset: int = 0


@lists_attributes
@dataclasses.dataclass(frozen=True)
class Verdict:
    """The result of grading an episode. A reward of None leaves the episode unscored.

    Attributes:
        reward: The score, or None if the reward abstained or failed.
        correct: Whether the episode counts as right, for the accuracy.
        extras: Other numbers, which are logged, and which a piece can read as "reward/<name>".
        parts: If the reward is a sum, its terms by name.
        fault: Why the episode is unscored, if the reward or its reference failed.
        marks: Rewards for parts of the text: start, end, value, and whether each token gets it.
        tokens: A reward for each token after the prompt.
        extracted: The answer that the verifier found in the completion, if it reports one.
        logged: What else the reward wants shown in the transcript, by name.
    """

    reward: float | None = None
    correct: bool = False
    extras: dict[str, float] = dataclasses.field(default_factory=dict)
    parts: dict[str, float] = dataclasses.field(default_factory=dict)
    fault: str = ""
    marks: Sequence[tuple[int, int, float, bool]] = ()
    tokens: Sequence[float] = ()
    extracted: str | None = None
    logged: dict[str, Any] = dataclasses.field(default_factory=dict)


@lists_attributes
@dataclasses.dataclass
class Episode:
    """One attempt at a prompt.

    Attributes:
        group: Episodes with the same group share a baseline.
        prompt: The problem, with its token ids.
        spans: Everything after the prompt.
        text: What a reward sees: the policy's own words, without stop tokens or tools' replies.
        verdict: Its reward, once it has been graded.
        calls: Its tool calls or environment steps, or None if it had neither.
        graded: Whether the reward has been called on it.
        spare: Whether it was sampled only to make a decision. Its tokens count toward the budget,
            but it is not trained on.
        fault: What went wrong with a tool, an environment or an agent, if that ended it.
        peer: Which weights learn from it: 0 for the policy's, and n for those of the n-th peer.
        budget: The limit on new tokens that `Sampler.sample` had, or 0.
        temperature: The temperature of `Sampler.sample`. A `Learner` scores it at the same one.
        routes: If the model has experts, those that each token went through.
        result: What `rollout.agent` returned: the reward, or the `text` to score.
    """

    prompt: Prompt
    group: int
    spans: list[Span]
    text: str
    finish: Finish = Finish.STOPPED
    verdict: Verdict = dataclasses.field(default_factory=Verdict)
    calls: Sequence[Call] | None = None
    graded: bool = False
    spare: bool = False
    fault: str = ""
    role: Role = Role.SOLVER
    peer: int = 0
    budget: int = 0
    temperature: float = 1.0
    routes: Routes | None = dataclasses.field(default=None, compare=False, repr=False)
    result: float | str | None = None

    def reported(self, name: str) -> list[Any]:
        """Returns the value of `info[name]` from each environment step that has it."""
        return [call.info[name] for call in self.calls or () if name in call.info]

    @property
    def transcript(self) -> str:
        """All the text after the prompt, with any tools' replies."""
        return "".join(span.text for span in self.spans)

    @property
    def cut_off(self) -> bool:
        """Whether it ran out of tokens, turns or time."""
        return self.finish in (Finish.TRUNCATED, Finish.UNFINISHED)

    @property
    def actions(self) -> list[str]:
        """The text of each turn."""
        written = (s for s in self.spans if s.source in (Source.POLICY, Source.TEACHER))
        return list({span.turn: span.text for span in written}.values())

    def note(self, **extras: float) -> None:
        """Adds numbers, by name, to the extras of its verdict."""
        self.verdict = dataclasses.replace(self.verdict, extras=self.verdict.extras | extras)

    def settle(self, verdict: Verdict) -> None:
        """Sets its verdict and marks it as graded, so that the run's reward skips it."""
        self.verdict, self.graded = verdict, True

    def earn(self, **parts: float) -> None:
        """Sets named parts of its reward and sums them again. An unscored episode is left alone."""
        if (verdict := self.verdict).reward is not None:
            parts = (verdict.parts or {"outcome": verdict.reward}) | parts
            self.verdict = dataclasses.replace(verdict, reward=sum(parts.values()), parts=parts)

    @property
    def seconds(self) -> float:
        """The time that its calls took, plus any "seconds" that its reward reported."""
        return sum(call.seconds for call in self.calls or ()) + self.verdict.extras.get(
            "seconds", 0
        )

    @property
    def sampled(self) -> int:
        """How many tokens the policy wrote."""
        return sum(len(span.ids) for span in self.spans if span.source == Source.POLICY)

    @property
    def ids(self) -> list[int]:
        """The token ids after the prompt."""
        return [token for span in self.spans for token in span.ids]


def require_episodes(episodes: Any, subject: str) -> None:
    """Refuses anything but a flat list of at least one episode. `subject` begins the message."""
    listed = isinstance(episodes, list | tuple) and len(episodes) > 0
    if not (listed and all(isinstance(episode, Episode) for episode in episodes)):
        raise JaxrlError(
            f"{subject} one flat list of at least one jaxrl.Episode, and this is "
            f"{excerpt(episodes)}."
        )


def join_groups(*samplings: Sequence[Episode]) -> list[Episode]:
    """Joins the episodes of several calls to `sample` into one list, with their groups kept apart.

    Each call numbers its groups from 0, so they would otherwise share baselines.
    """
    numbers: dict[tuple[int, int], int] = {}
    return [
        dataclasses.replace(episode, group=numbers.setdefault((call, episode.group), len(numbers)))
        for call, episodes in enumerate(samplings)
        for episode in episodes
    ]
