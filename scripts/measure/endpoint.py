"""Tokens a second of the same episodes, through built-in tools and through an agent's calls."""

import argparse
import dataclasses
import json
import statistics
import time
from typing import Any

import openai
from jax import random

import jaxrl
from jaxrl.config.schema import resolve
from jaxrl.config.tools import build_agent
from jaxrl.models.calls import Request
from jaxrl.sampling import placement
from jaxrl.sampling.decode import Decoding
from jaxrl.sampling.formats import TemplateCalls
from jaxrl.sampling.prompts import tokenize
from jaxrl.sampling.toolkit import make_toolkit

PROMPTS, GROUP, TURNS, TURN_TOKENS, BUDGET = 32, 8, 5, 16, 256


def weather() -> str:
    """Tells the weather."""
    return "It is sunny."


class EveryTurnCalls(TemplateCalls):
    """Takes each turn for a call, so that every episode has all of its turns."""

    def requests(self, turn: str, opened: str = "") -> list[Request]:
        return [Request(0, "weather")]


def agent_with(schemas: Any) -> Any:
    async def run(problem: jaxrl.Problem, base_url: str, api_key: str) -> float:
        messages: list[Any] = [{"role": "user", "content": problem.prompt}]
        async with openai.AsyncOpenAI(base_url=base_url, api_key=api_key) as client:
            for _ in range(TURNS):
                answer = await client.chat.completions.create(
                    model="policy", messages=messages, tools=schemas
                )
                reply = {"role": "tool", "tool_call_id": "call00000", "content": weather()}
                messages += [answer.choices[0].message, reply]
        return 0.0

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--repeats", type=int, default=3)
    flags = parser.parse_args()
    model = jaxrl.load_model(flags.model)
    limits = dict(turns=TURNS - 1, turn_tokens=TURN_TOKENS)
    toolkit: Any = make_toolkit(model.tokenizer, dict(functions=[weather], **limits))
    schemas = [tool.schema for tool in toolkit.tools.values()]
    toolkit = dataclasses.replace(toolkit, format=EveryTurnCalls(model.tokenizer, schemas))
    config = resolve(dict(rollout=dict(agent=agent_with(schemas)), tools=limits))
    arms = {"tools": toolkit, "agent": build_agent(config, model.folder)}

    questions = [f"What should I wear on day {day} of my trip?" for day in range(PROMPTS)]
    prompts = tokenize(questions, model.folder, toolkit, BUDGET)
    longest = max(len(prompt.ids) for prompt in prompts)
    sampler = placement.fit_cache(jaxrl.Sampler(model), longest, BUDGET, 0)
    decoding = Decoding(BUDGET, stop_ids=model.tokenizer.stop_ids)
    rates: dict[str, list[float]] = {name: [] for name in arms}
    # The first round compiles.
    for number in range(1 + flags.repeats):
        drawn = []
        for name, arm in arms.items():
            start = time.perf_counter()
            episodes = sampler.rollout(
                model.params, prompts, random.key(number), GROUP, decoding, arm
            )
            rate = sum(episode.sampled for episode in episodes) / (time.perf_counter() - start)
            rates[name] += [rate] * bool(number)
            assert all(len(episode.actions) == TURNS for episode in episodes)
            drawn.append([[*episode.prompt.ids, *episode.ids] for episode in episodes])
        assert drawn[0] == drawn[1], "the two arms played different episodes"
    shares = [ours / theirs for ours, theirs in zip(rates["agent"], rates["tools"], strict=True)]
    print(json.dumps(rates | {"shares": shares, "share": statistics.median(shares)}))


if __name__ == "__main__":
    main()
