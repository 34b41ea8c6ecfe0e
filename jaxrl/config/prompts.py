"""From problems to checked, tokenized prompts."""

from collections.abc import Callable, Sequence
from typing import Any

from ml_collections import ConfigDict

from jaxrl.config.schema import plain
from jaxrl.data.shuffling import shuffle_media
from jaxrl.episode import Prompt
from jaxrl.errors import JaxrlError, excerpt
from jaxrl.media import Image
from jaxrl.media.tags import TAG
from jaxrl.models.folder import ModelFolder
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.problem import Problem
from jaxrl.rollouts.actor import Responders
from jaxrl.sampling.prompts import MOST_CHARACTERS_IN_A_TOKEN, encode, origin_of, with_template


def make_prompts(
    problems: Sequence[Problem],
    model: ModelFolder,
    tools: Responders | None,
    data: ConfigDict,
    new_tokens: int,
    note: Callable[[str], None],
) -> list[Prompt]:
    """Tokenizes every prompt now, so that none fails after hours of training. None is ever cut."""
    context = model.architecture.max_positions
    limit = min(context - new_tokens, data.max_prompt_tokens or context)
    variables = _variables(data)
    prompts: list[Prompt] = []
    for problem in problems:
        _check_media(problem, data.max_pixels)
    if data.shuffle_media and problems:
        if not any(problem.media for problem in problems):
            note("Warning: data.shuffle_media does nothing to prompts with no images or sounds.")
        problems = shuffle_media(problems)
    for problem in problems:
        problem = with_template(problem, model.tokenizer, tools, data.chat, data.system, variables)
        where = origin_of(problem)
        # Tokenizing megabytes, only to refuse them, takes minutes and gigabytes.
        if (characters := _characters(problem)) > MOST_CHARACTERS_IN_A_TOKEN * max(limit, 1024):
            if data.overlong == "refuse":
                raise JaxrlError(
                    f"{where}: the prompt is too long, at {characters:,} characters where the "
                    f"limit is {limit} tokens. Shorten it, or set --config.data.overlong=skip."
                )
            continue
        if len(ids := encode(problem, model, tools)) <= limit:
            prompts.append(Prompt(problem, ids, len(prompts)))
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
    _warn_of_unread(variables, prompts, model.tokenizer, note)
    for prompt in prompts:
        # A resumed run reads these again, so its checkpoints need not hold them.
        for item in prompt.problem.media:
            item.in_data = True
    return prompts


def _check_media(problem: Problem, max_pixels: int) -> None:
    tags = {found[0] for found in TAG.finditer(str(problem.prompt))}
    for tag in sorted(tags - {item.tag for item in problem.media}):
        raise JaxrlError(
            f"{origin_of(problem)}: {tag} names no image or sound that is loaded. In a file, give "
            "it in the column `images` or `audios`. In Python, keep the jaxrl.Image or jaxrl.Audio "
            "in a variable until the Problem is made."
        )
    for item in problem.media:
        if isinstance(item, Image) and item.size[0] * item.size[1] > max_pixels:
            raise JaxrlError(
                f"{origin_of(problem)}: an image has {item.size[0]:,} x {item.size[1]:,} pixels, "
                f"and the limit is {max_pixels:,}. Make it smaller, or raise data.max_pixels."
            )


def printable_prompt(prompt: Prompt, tokenizer: Tokenizer, most: int = 1200) -> str:
    """Returns what the model is shown, with its special tokens, safe to print to a terminal."""
    text = tokenizer.decode([int(token) for token in prompt.ids])
    if (over := len(text) - most) > 0:
        text = f"{text[: most // 2]}[... {over:,} more characters ...]{text[-(most // 2) :]}"
    lines = ("".join(c if c.isprintable() else repr(c)[1:-1] for c in x) for x in text.split("\n"))
    how = "as plain text" if not tokenizer.is_rendered(text) else "in the chat template"
    shown = "\n".join(f"  | {line}" for line in lines)
    return f"A prompt, {how} ({len(prompt.ids):,} tokens):\n{shown}"


def _characters(problem: Problem) -> int:
    asked = problem.prompt
    return len(asked) if isinstance(asked, str) else sum(len(str(m.get("content"))) for m in asked)


def _variables(data: ConfigDict) -> dict[str, Any]:
    variables = dict(plain(data.template_variables))
    if own := sorted({"messages", "add_generation_prompt"} & set(variables)):
        raise JaxrlError(f"The run itself sets {own[0]}. Take it out of data.template_variables.")
    return variables


def _warn_of_unread(
    variables: dict[str, Any],
    prompts: Sequence[Prompt],
    tokenizer: Tokenizer,
    note: Callable[[str], None],
) -> None:
    if not (variables and prompts):
        return
    if all(prompt.problem.chat is None for prompt in prompts):
        note(
            "Warning: data.template_variables does nothing, as no prompt goes through the chat "
            "template. To send them through it, set --config.data.chat=true."
        )
    elif unread := [name for name in variables if not tokenizer.template.mentions(name)]:
        note(f"Warning: the template does not read {excerpt(unread)} of data.template_variables.")
