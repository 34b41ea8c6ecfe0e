"""Episodes that the policy writes, and episodes that are read from worked solutions."""

import dataclasses
from collections.abc import Sequence

import jax

from jaxrl.episode import Episode, Finish, Prompt, Source, Span
from jaxrl.errors import JaxrlError, excerpt
from jaxrl.models.transformer import Params
from jaxrl.pieces import piece
from jaxrl.problem import Problem
from jaxrl.sampling.decode import Decoding
from jaxrl.sampling.sampler import Sampler


@dataclasses.dataclass(frozen=True)
class Actor:
    """The policy at one step, and how it is to be sampled."""

    sampler: Sampler
    params: Params
    decoding: Decoding
    group: int


def sample(actor: Actor, prompts: Sequence[Prompt], key: jax.Array) -> list[Episode]:
    """A group of sampled completions for each prompt."""
    ids = [prompt.ids for prompt in prompts]
    completions = actor.sampler.generate(actor.params, ids, actor.group, actor.decoding, key)
    return [
        Episode(prompts[row // actor.group], row // actor.group, done.spans, done.text, done.finish)
        for row, done in enumerate(completions)
    ]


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
    """Each prompt's solution and a stop token. One that is over the limit is cut, with no stop."""
    limit, episodes = actor.decoding.max_new_tokens, []
    for group, prompt in enumerate(prompts):
        text = worked_solution(prompt.problem)
        ids = [*actor.sampler.tokenizer.encode(text), *actor.decoding.stop_ids[:1]]
        finish = Finish.TRUNCATED if len(ids) > limit else Finish.STOPPED
        episodes.append(Episode(prompt, group, [Span(Source.TEACHER, ids[:limit])], text, finish))
    return episodes
