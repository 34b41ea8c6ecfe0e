"""From problems to the token ids that a model is shown."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl.episode import Prompt
from jaxrl.errors import JaxrlError, excerpt
from jaxrl.models.conversation import as_chat
from jaxrl.models.folder import ModelFolder
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.problem import Problem
from jaxrl.sampling.formats import TemplateCalls

MOST_CHARACTERS_IN_A_TOKEN = 32


def with_template(
    problem: Problem,
    tokenizer: Tokenizer,
    tools: Any,
    chat: bool | str = "auto",
    system: str = "",
    variables: Mapping[str, Any] = {},
) -> Problem:
    """Marks a problem for the chat template if it should get it, by the config's `data` keys.

    Under "auto" a text prompt stays text, as the rewards that were written for it expect.
    """
    prompt = problem.prompt
    # These calls are a chat template's own, so they make every prompt a chat.
    calls = tools is not None and isinstance(tools.format, TemplateCalls)
    if chat is True or system:
        prompt = as_chat(prompt).messages
        if system and prompt[0]["role"] != "system":
            prompt = [{"role": "system", "content": system}, *prompt]
    elif isinstance(prompt, str) and not (calls or (chat and tokenizer.wants_template(prompt))):
        return problem
    return dataclasses.replace(problem, prompt=prompt, chat=variables)


def encode(problem: Problem, folder: ModelFolder, tools: Any) -> Any:
    """Returns the i32[T] ids of a problem's prompt, with any tools described in it."""
    encoder = tools.format.prompt_ids if tools else folder.tokenizer.encode_prompt
    try:
        ids = np.array(encoder(problem), np.int32)
    except (JaxrlError, TypeError) as error:
        raise JaxrlError(f"{origin_of(problem)}: {error}") from error
    if not len(ids) or ids.max() >= folder.architecture.vocabulary:
        raise JaxrlError(
            f"{origin_of(problem)}: the prompt is empty, or has a token that the model lacks."
        )
    return ids


def origin_of(problem: Problem) -> str:
    """Names a problem at the start of a message."""
    return problem.origin or f"The problem {excerpt(problem.prompt, 40)}"


def tokenize(
    problems: Sequence[Any], folder: ModelFolder, tools: Any, new_tokens: int
) -> list[Prompt]:
    """Returns a prompt for each problem, text or chat, as a run's default settings would."""
    if isinstance(problems, str | Mapping | Problem):
        raise JaxrlError(f"Give a list of problems, and not one: {excerpt(problems)}.")
    prompts, context = [], folder.architecture.max_positions
    for index, given in enumerate(problems):
        if isinstance(given, Prompt):
            if not len(given.ids):
                raise JaxrlError("The prompt is empty. Give the model something to continue.")
            prompts.append(given)
            continue
        if not isinstance(given, str | list | Problem):
            raise JaxrlError(
                f"Problem {index} is {excerpt(given)}. Give a jaxrl.Problem, a text or a list of "
                "chat messages. jaxrl.load_problems(rows) reads a list of dicts or a dataset."
            )
        problem = given if isinstance(given, Problem) else Problem(given)
        problem = with_template(problem, folder.tokenizer, tools, variables=problem.chat or {})
        if len(ids := encode(problem, folder, tools)) + new_tokens > context:
            raise JaxrlError(
                f"{origin_of(problem)}: its {len(ids)} tokens and {new_tokens} new ones do not "
                f"fit the model's context of {context}. Shorten it, or lower max_new_tokens."
            )
        prompts.append(Prompt(problem, ids, index))
    return prompts
