"""Episodes that are read from data: worked solutions, conversations and preferences."""

import dataclasses
from collections.abc import Callable, Sequence

import jax

from jaxrl.episode import Episode, Finish, Prompt, Source, Span, Verdict
from jaxrl.errors import JaxrlError, excerpt
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.pieces import piece
from jaxrl.problem import Problem, is_false
from jaxrl.rollouts.episodes import Actor
from jaxrl.rollouts.turns.world import World

Sides = Callable[[Problem], tuple[str | None, str | None]]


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


def taught(actor: Actor, prompt: Prompt, text: str, group: int) -> Episode:
    """A text and a stop token. One that is over the limit is cut, with no stop.

    With tools, what the interpreter printed in it is context and takes no loss.
    """
    if isinstance(actor.tools, World):
        raise JaxrlError(
            "In an environment, what is imitated must be played there. Set the supervised stage's "
            "rollout.method=played."
        )
    turns = actor.tools.format.split(text) if actor.tools else [(text, None)]
    spans, room = [], actor.decoding.max_new_tokens
    for turn, (action, reply) in enumerate(turns):
        ids = actor.sampler.tokenizer.encode(action)
        if reply is None:
            parts = [(Source.TEACHER, [*ids, *actor.decoding.stop_ids[:1]], action)]
        else:
            parts = [(Source.TEACHER, ids, action), (Source.ENV, reply, "")]
        for source, ids, words in parts:
            spans.append(Span(source, ids[: max(room, 0)], turn=turn, text=words))
            room -= len(ids)
    written = "".join(action for action, _ in turns)
    return Episode(prompt, group, spans, written, Finish.TRUNCATED if room < 0 else Finish.STOPPED)


def _with_earlier_turns(tokenizer: Tokenizer, episode: Episode) -> Episode:
    """Moves the assistant's earlier turns out of a chat's prompt, so that they take loss."""
    messages, columns = episode.prompt.problem.prompt, episode.prompt.problem.columns
    if isinstance(messages, str) or "messages" not in columns or "prompt" in columns:
        return episode
    said = [message["content"] for message in messages if message["role"] == "assistant"]
    first, *frames = tokenizer.frames(messages) if said else [[]]
    if not said or len(frames) != len(said):
        return episode
    spans = []
    for text, frame in zip(said, frames, strict=True):
        stop = int(bool(frame) and frame[0] in tokenizer.stop_ids)
        spans.append(Span(Source.TEACHER, tokenizer.encode(text) + frame[:stop]))
        spans.append(Span(Source.ENV, frame[stop:]))
    prompt = dataclasses.replace(episode.prompt, ids=first)
    return dataclasses.replace(episode, prompt=prompt, spans=spans + episode.spans)


def _unsolved(prompts: Sequence[Prompt], tokenizer: Tokenizer, limit: int) -> list[str]:
    """If no problem has a solution, the answers serve."""
    if not any(prompt.problem.solution for prompt in prompts):
        return ["" for prompt in prompts if worked_solution(prompt.problem) is not None]
    return ["" if prompt.problem.solution else "unsolved" for prompt in prompts]


@piece(offline=True, usable=_unsolved)
def solutions(actor: Actor, prompts: Sequence[Prompt], key: jax.Array) -> list[Episode]:
    """Each prompt's solution. In a column of `messages`, every turn of the assistant's is one."""
    episodes = (taught(actor, p, worked_solution(p.problem), n) for n, p in enumerate(prompts))
    return [e if actor.tools else _with_earlier_turns(actor.sampler.tokenizer, e) for e in episodes]


@piece(offline=True, traces=True)
def traces(actor: Actor, prompts: Sequence[Prompt], key: jax.Array) -> list[Episode]:
    """A cold start: `solutions`, on those that are right, with their code run where it was not."""
    return solutions(actor, prompts, key)


def preferred(problem: Problem) -> tuple[str | None, str | None]:
    """The good completion and the bad one. A row with a `label` has only one of them."""
    if problem.rejected is None and "label" in problem.columns:
        bad = is_false(problem.columns["label"])
        return (None, problem.solution) if bad else (problem.solution, None)
    return (None, None) if problem.rejected is None else (problem.solution, problem.rejected)


def _withheld(problem: Problem) -> tuple[str | None, str | None]:
    return problem.solution, None if problem.answer is None else str(problem.answer)


def _faults(sides: Sides, fewest: int, lacking: str) -> Callable[..., list[str]]:
    def faults(prompts: Sequence[Prompt], tokenizer: Tokenizer, limit: int) -> list[str]:
        def fault(problem: Problem) -> str:
            texts = [text for text in sides(problem) if text is not None]
            cut = [tuple([*tokenizer.encode(text), -1][:limit]) for text in texts]
            if len(texts) < fewest:
                return "unpaired"
            return "empty" if not all(texts) else "identical" if len(set(cut)) < len(cut) else ""

        found = [fault(prompt.problem) for prompt in prompts]
        if set(found) == {"unpaired"}:
            raise JaxrlError(f"This method needs {lacking}, and the data has none.")
        return found

    return faults


def rated(actor: Actor, prompt: Prompt, text: str, value: float, group: int) -> Episode:
    """A text that comes with its reward."""
    episode = taught(actor, prompt, text, group)
    episode.settle(Verdict(float(value), value >= 1))
    # A reward model is then read where it will be when it scores a whole exchange.
    tail = actor.sampler.tokenizer.closing(prompt.problem.prompt)[1:]
    episode.spans += [Span(Source.ENV, tail)] * (episode.finish == Finish.STOPPED)
    return episode


def _judged(actor: Actor, prompts: Sequence[Prompt], sides: Sides) -> list[Episode]:
    return [
        rated(actor, prompt, text, good, group)
        for group, prompt in enumerate(prompts)
        for text, good in zip(sides(prompt.problem), (True, False), strict=True)
        if text is not None
    ]


_PAIRS = "pairs, in the columns `chosen` and `rejected`"


@piece(offline=True, min_group=2, usable=_faults(preferred, 2, _PAIRS))
def pairs(
    actor: Actor, prompts: Sequence[Prompt], key: jax.Array, *, score_prompt: bool = False
) -> list[Episode]:
    """The chosen completion, with a reward of 1, and the rejected one, with 0.

    With `score_prompt`, each row has the prompt to itself, so that a loss can take it too.
    """
    episodes = _judged(actor, prompts, preferred)
    for episode in episodes if score_prompt else ():
        ids = episode.prompt.ids
        episode.prompt = dataclasses.replace(episode.prompt, ids=ids[:1])
        episode.spans.insert(0, Span(Source.PROMPT, list(ids[1:])))
    return episodes


@piece(offline=True, min_group=2, usable=_faults(_withheld, 2, "a solution and an answer"))
def hints_over_answers(actor: Actor, prompts: Sequence[Prompt], key: jax.Array) -> list[Episode]:
    """Pairs in which a tutor's reply, the `solution`, is preferred to giving the answer away."""
    return _judged(actor, prompts, _withheld)


@piece(offline=True, usable=_faults(preferred, 1, f"a `completion` and a `label`, or {_PAIRS}"))
def labelled(actor: Actor, prompts: Sequence[Prompt], key: jax.Array) -> list[Episode]:
    """Good and bad completions and, with no verdict, each prompt with the one before's."""
    if len(prompts) < 2:
        raise JaxrlError(
            "KTO mismatches prompts and completions. Set rollout.prompts to 2 or more."
        )
    episodes = _judged(actor, prompts, preferred)
    shift = sum(episode.group == episodes[-1].group for episode in episodes)
    return episodes + [
        dataclasses.replace(episode, spans=episodes[row - shift].spans, verdict=Verdict())
        for row, episode in enumerate(episodes)
    ]
