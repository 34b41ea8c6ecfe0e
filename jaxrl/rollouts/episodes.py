"""Episodes that the policy writes, with or without tools, and those read from worked solutions."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import jax

from jaxrl.episode import Episode, Finish, Prompt, Source, Span
from jaxrl.errors import JaxrlError, excerpt
from jaxrl.models.transformer import Params
from jaxrl.pieces import piece
from jaxrl.problem import Problem
from jaxrl.rollouts.toolkit import Toolkit
from jaxrl.sampling.decode import Decoding
from jaxrl.sampling.sampler import Group, Sampler
from jaxrl.sampling.turns import Completion


@dataclasses.dataclass(frozen=True)
class Actor:
    """The policy after `version` steps, how it is to be sampled, and the tools that it may call.

    Attributes:
        limit: If above 0, this step's limit on new tokens.
        grade: Gives episodes their verdicts, for a rollout that needs them before it is done.
    """

    sampler: Sampler
    params: Params
    decoding: Decoding
    group: int
    tools: Toolkit | None = None
    version: int = 0
    limit: int = 0
    grade: Callable[[Sequence[Episode]], None] = lambda episodes: None

    @property
    def turn_decoding(self) -> Decoding:
        """`decoding`, with a stop at the end of each tool call."""
        calls = self.tools.format.stop_strings if self.tools else ()
        stops = (*self.decoding.stop_strings, *calls)
        return dataclasses.replace(self.decoding, stop_strings=stops)

    def begin(self, prompts: Sequence[Prompt], key: jax.Array) -> list[Group]:
        ids, sizes = [p.ids for p in prompts], [p.copies or self.group for p in prompts]
        return self.sampler.begin(ids, sizes, key, self.tools, self.limit)

    def attempts(
        self, prompts: Sequence[Prompt], key: jax.Array, count: int = 0, greedy: bool = False
    ) -> list[list[Episode]]:
        """For each prompt, `count` graded episodes, or as many as usual, or one greedy one."""
        actor = self
        if greedy:
            decoding = dataclasses.replace(self.decoding, temperature=0.0)
            actor, count = dataclasses.replace(self, decoding=decoding), 1
        asked = [dataclasses.replace(prompt, copies=count or prompt.copies) for prompt in prompts]
        episodes = sample(actor, asked, key)
        self.grade(episodes)
        return [list(group) for _, group in itertools.groupby(episodes, lambda e: e.group)]

    def reworded(self, prompt: Prompt, change: Callable[[str], str]) -> Prompt:
        """The prompt with its text, or its last user message, changed. If too long, as it was."""
        wording = prompt.problem.prompt
        if isinstance(wording, str):
            wording = change(wording)
        else:
            last = max((n for n, m in enumerate(wording) if m["role"] == "user"), default=0)
            wording = [dict(message) for message in wording]
            wording[last]["content"] = change(wording[last]["content"])
        tokenizer, context = self.sampler.tokenizer, self.sampler.network.architecture.max_positions
        ids = (self.tools.format.prompt_ids if self.tools else tokenizer.encode_prompt)(wording)
        if not 0 < len(ids) <= context - self.decoding.max_new_tokens:
            return prompt
        return Prompt(
            dataclasses.replace(prompt.problem, prompt=wording), ids, prompt.index, prompt.copies
        )


def episode_of(prompt: Prompt, group: int, row: Completion) -> Episode:
    assert row.finish is not None
    calls = row.calls if row.partner else None
    return Episode(prompt, group, row.spans, row.text, row.finish, calls=calls)


def sample(actor: Actor, prompts: Sequence[Prompt], key: jax.Array) -> list[Episode]:
    """A group of episodes for each prompt. With no tools, each has one turn."""
    if groups := actor.begin(prompts, key):
        weights = actor.sampler.load(actor.params, actor.version)
        actor.sampler.advance(weights, actor.turn_decoding, groups)
    return [episode_of(prompts[n], n, row) for n, rows in enumerate(groups) for row in rows]


def worked_solution(problem: Problem) -> str:
    """The text to imitate: the solution, or else the answer."""
    text = problem.answer if problem.solution is None else problem.solution
    if not isinstance(text, str):
        raise JaxrlError(
            f"Supervised training needs a solution or a text answer, and "
            f"{problem.origin or excerpt(problem.prompt)} has neither. Name the column with "
            "--config.data.solution_column=NAME."
        )
    return text


@piece(offline=True)
def solutions(actor: Actor, prompts: Sequence[Prompt], key: jax.Array) -> list[Episode]:
    """Each prompt's solution and a stop token. One that is over the limit is cut, with no stop.

    With tools, what the interpreter printed in a solution is context and takes no loss.
    """
    tokenizer, episodes = actor.sampler.tokenizer, []
    for group, prompt in enumerate(prompts):
        text = worked_solution(prompt.problem)
        turns = actor.tools.format.split(text) if actor.tools else [(text, None)]
        spans, room = [], actor.decoding.max_new_tokens
        for turn, (action, reply) in enumerate(turns):
            ids = tokenizer.encode(action)
            if reply is None:
                parts = [(Source.TEACHER, [*ids, *actor.decoding.stop_ids[:1]])]
            else:
                parts = [(Source.TEACHER, ids), (Source.ENV, reply)]
            for source, ids in parts:
                spans.append(Span(source, ids[: max(room, 0)], turn=turn))
                room -= len(ids)
        written = "".join(action for action, _ in turns)
        finish = Finish.TRUNCATED if room < 0 else Finish.STOPPED
        episodes.append(Episode(prompt, group, spans, written, finish))
    return episodes


@piece(offline=True, traces=True)
def traces(actor: Actor, prompts: Sequence[Prompt], key: jax.Array) -> list[Episode]:
    """A cold start: `solutions`, on those that are right, with their code run where it was not."""
    return solutions(actor, prompts, key)
