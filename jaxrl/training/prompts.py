"""From problems to checked, tokenized prompts."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from ml_collections import ConfigDict

from jaxrl.episode import Prompt
from jaxrl.errors import JaxrlError, excerpt
from jaxrl.models.folder import ModelFolder
from jaxrl.problem import Problem
from jaxrl.rollouts.turns.toolkit import Toolkit
from jaxrl.rollouts.turns.world import World

_MOST_CHARACTERS_IN_A_TOKEN = 32


def make_prompts(
    problems: Sequence[Problem],
    model: ModelFolder,
    tools: Toolkit | World | None,
    data: ConfigDict,
    new_tokens: int,
    note: Callable[[str], None],
) -> list[Prompt]:
    """Tokenizes every prompt now, so that none fails after hours of training. None is ever cut."""
    context = model.architecture.max_positions
    limit = min(context - new_tokens, data.max_prompt_tokens or context)
    encode = tools.format.prompt_ids if tools else model.tokenizer.encode_prompt
    prompts: list[Prompt] = []
    for problem in problems:
        problem = _as_asked(problem, data)
        where = problem.origin or f"The problem {excerpt(problem.prompt, 40)}"
        # Tokenizing megabytes, only to refuse them, takes minutes and gigabytes.
        if (characters := _characters(problem)) > _MOST_CHARACTERS_IN_A_TOKEN * max(limit, 1024):
            if data.overlong == "refuse":
                raise JaxrlError(
                    f"{where}: the prompt is too long, at {characters:,} characters where the "
                    f"limit is {limit} tokens. Shorten it, or set --config.data.overlong=skip."
                )
            continue
        try:
            ids = np.array(encode(problem.prompt), np.int32)
        except (JaxrlError, TypeError) as error:
            raise JaxrlError(f"{where}: {error}") from error
        if not len(ids) or ids.max() >= model.architecture.vocabulary:
            raise JaxrlError(f"{where}: the prompt is empty, or has a token that the model lacks.")
        if len(ids) <= limit:
            prompts.append(Prompt(problem, ids, len(prompts)))  # type: ignore[arg-type]
        elif data.overlong == "refuse":
            why = f"a context of {context} less rollout.max_new_tokens of {new_tokens}"
            why = "data.max_prompt_tokens" if limit == data.max_prompt_tokens else why
            raise JaxrlError(
                f"{where}: the prompt is too long, at {len(ids)} tokens where the limit is {limit} "
                f"({why}). Shorten it, or skip such prompts with --config.data.overlong=skip."
            )
    if skipped := len(problems) - len(prompts):
        if not prompts:
            raise JaxrlError(f"Every prompt is too long for the limit of {limit} tokens.")
        note(f"Skipped {skipped} of {len(problems)} prompts for being over {limit} tokens.")
    return prompts


def _characters(problem: Problem) -> int:
    asked = problem.prompt
    return len(asked) if isinstance(asked, str) else sum(len(str(m.get("content"))) for m in asked)


def _as_asked(problem: Problem, data: ConfigDict) -> Problem:
    if not (data.chat is True or data.system):
        return problem
    prompt = problem.prompt
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if data.system and messages[0]["role"] != "system":
        messages = [{"role": "system", "content": data.system}, *messages]
    return dataclasses.replace(problem, prompt=messages)
