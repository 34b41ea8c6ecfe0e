"""Episodes that the policy writes, with or without tools, and those read from worked solutions."""

import dataclasses
from collections.abc import Sequence

import jax

from jaxrl.episode import Episode, Finish, Prompt, Source, Span
from jaxrl.errors import JaxrlError, excerpt
from jaxrl.models.transformer import Params
from jaxrl.pieces import piece
from jaxrl.problem import Problem
from jaxrl.rollouts.toolkit import Toolkit
from jaxrl.sampling.decode import Decoding
from jaxrl.sampling.sampler import Sampler
from jaxrl.sampling.turns import Completion


@dataclasses.dataclass(frozen=True)
class Actor:
    """The policy after `version` steps, how it is to be sampled, and the tools that it may call."""

    sampler: Sampler
    params: Params
    decoding: Decoding
    group: int
    tools: Toolkit | None = None
    version: int = 0

    @property
    def turn_decoding(self) -> Decoding:
        """`decoding`, with a stop at the end of each tool call."""
        calls = self.tools.format.stop_strings if self.tools else ()
        stops = (*self.decoding.stop_strings, *calls)
        return dataclasses.replace(self.decoding, stop_strings=stops)


def episode_of(prompt: Prompt, group: int, row: Completion) -> Episode:
    assert row.finish is not None
    calls = row.calls if row.partner else None
    return Episode(prompt, group, row.spans, row.text, row.finish, calls=calls)


def sample(actor: Actor, prompts: Sequence[Prompt], key: jax.Array) -> list[Episode]:
    """A group of episodes for each prompt. With no tools, each has one turn."""
    ids, size = [prompt.ids for prompt in prompts], actor.group
    rows = actor.sampler.generate(
        actor.params, ids, size, actor.turn_decoding, key, actor.tools, actor.version
    )
    return [episode_of(prompts[n // size], n // size, row) for n, row in enumerate(rows)]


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
