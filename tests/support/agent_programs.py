"""Agents as users write them, and a way to answer one from a script, without a model."""

import functools
import json

import openai
from grading import bytes_tokenizer
from helpers import tiny_config

import jaxrl
from jaxrl.agents.endpoint import Endpoint
from jaxrl.agents.runner import AgentFormat, AgentRunner
from jaxrl.config.schema import plain, resolve
from jaxrl.episode import Prompt
from jaxrl.sampling.completion import Completion, release
from jaxrl.sampling.decode import Decoding
from jaxrl.sampling.sampler import to_episode
from jaxrl.sampling.toolkit import turn_limits
from jaxrl.sampling.turns import Turns

NUMBERS = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
ADD = {"type": "function", "function": dict(name="add", description="Adds.", parameters=NUMBERS)}


def user(text):
    return {"role": "user", "content": text}


def asker(base_url, api_key, **settings):
    client = openai.OpenAI(base_url=base_url, api_key=api_key, max_retries=0, **settings)
    return functools.partial(client.chat.completions.create, model="any")


def letters(text):
    return sum(character.isascii() and character.isalpha() for character in text or "") / 6


def chatting(problem, base_url, api_key):
    """Extends its history twice, with replies that depend on what it was told."""
    ask, messages, total = asker(base_url, api_key), [user(problem.prompt)], 0.0
    for _ in range(3):
        said = ask(messages=messages, max_tokens=3).choices[0].message
        total += letters(said.content)
        messages += [said, user(str(len(said.content)))]
    return total


async def forgetful(problem, base_url, api_key):
    """Keeps less and less of its first call, and once goes back to an earlier exchange."""
    async with openai.AsyncOpenAI(base_url=base_url, api_key=api_key) as client:

        async def ask(*messages):
            answer = await client.chat.completions.create(
                model="any", messages=messages, max_tokens=4, stop=["e", "a", "7"]
            )
            return answer.choices[0].message

        first = await ask(opening := user(f"abc{problem.prompt}"))
        second = await ask(user(f"abc{len(first.content)}"))
        third = await ask(opening, first, user("on"))
        last = await ask(user(f"a{len(second.content)}"))
    return "".join(message.content for message in (first, second, third, last))


def calculating(problem, base_url, api_key, **options):
    ask, messages = asker(base_url, api_key), [user(problem.prompt)]
    while True:
        said = ask(messages=messages, tools=[ADD], **options).choices[0].message
        if not said.tool_calls:
            return said.content
        messages.append(said)
        for call in said.tool_calls:
            total = sum(json.loads(call.function.arguments).values())
            messages.append({"role": "tool", "tool_call_id": call.id, "content": str(total)})


def converse(agent, script, tokenizer=None, budget=400, positions=2000, problem=None, **tools):
    """The episode in which the policy answers the agent's calls with these texts or ids."""
    tokenizer, notes = tokenizer or bytes_tokenizer(), []
    limits = turn_limits(tokenizer, plain(resolve(tiny_config(tools=tools)).tools), 0)
    runner = AgentRunner(
        agent, AgentFormat(tokenizer), positions, 0, notes.append, Endpoint(), **limits
    )
    prompt = Prompt(problem or jaxrl.Problem("What is 2 + 3?"), [0], 0)
    turns = Turns(tokenizer, Decoding(budget, stop_ids=tokenizer.stop_ids), None)
    row, script = Completion(prompt.ids, [1, 0], limit=budget), iter(script)
    runner.attach(row, prompt)
    try:
        turns.settle([row])
        while row.finish is None:
            turn = next(script)
            turn = turn() if callable(turn) else turn
            ids = (
                [*tokenizer.encode(turn), tokenizer.stop_ids[0]] if isinstance(turn, str) else turn
            )
            turns.extend(row, ids, [-1.0] * len(ids), 0)
            turns.settle([row])
    finally:
        release([[row]])
    episode = to_episode(prompt, 0, row)
    episode.notes = notes
    return episode


def contexts(episode):
    """The ids that the model reads in each context."""
    numbers = sorted({span.context for span in episode.spans})
    own = ([n for s in episode.spans if s.context == c for n in s.ids] for c in numbers)
    return [[*map(int, episode.prompt.ids), *ids] for ids in own]
