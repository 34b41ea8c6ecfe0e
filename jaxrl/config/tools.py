"""From a config to its tools, environment or agent, and from solutions to traces that were run."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.sharding import Mesh
from ml_collections import ConfigDict

from jaxrl import pieces
from jaxrl.agents.process import check_agent
from jaxrl.agents.runner import AgentFormat, AgentRunner
from jaxrl.clients import Remote
from jaxrl.config.schema import plain
from jaxrl.environments import make
from jaxrl.episode import Episode, Prompt
from jaxrl.errors import JaxrlError, excerpt
from jaxrl.model import Model
from jaxrl.models.folder import ModelFolder
from jaxrl.models.tokenizer import Tokenizer
from jaxrl.problem import Problem
from jaxrl.rewards.manager import RewardManager
from jaxrl.rollouts.actor import Responders
from jaxrl.rollouts.sessions import EnvironmentRunner, offered
from jaxrl.runtime import hosts
from jaxrl.sampling.formats import CodeTags, Dialogue
from jaxrl.sampling.toolkit import Toolkit, make_toolkit, turn_limits
from jaxrl.training.experiment import warn


def build_tools(
    config: ConfigDict,
    tokenizer: Tokenizer,
    problem: Problem,
    models: Mapping[str, Any],
    positions: int = sys.maxsize,
) -> Toolkit | EnvironmentRunner | None:
    """Builds the tools or the environment. An environment is tried now, on one problem.

    `positions` is the length of the model's context.
    """
    if config.environment.name == "none":
        return make_toolkit(tokenizer, plain(config.tools))
    spec, offer = plain(config.environment), offered(problem, models)
    asked = []

    def client(name: str) -> Any:
        if isinstance(models.get(name), Model) and jax.device_count() > 1:
            raise JaxrlError(
                f"An environment can ask a loaded model only on one device. Serve models.{name}, "
                "and give its URL."
            )
        asked.append(models.get(name))
        return offer["adviser"](name)

    try:
        trial = make(spec, **offer | {"adviser": client})
        trial.close()
        tested = trial
        if trial.players > 1:  # An evaluation may have an opponent.
            tested = make(spec, **offer | {"adviser": client, "evaluating": True})
            tested.close()
    except JaxrlError:
        raise
    except Exception as error:
        raise JaxrlError(
            f"Making the environment raised {type(error).__name__}: {error}. Correct it, or its "
            "settings."
        ) from error
    dialogue = Dialogue(tokenizer, trial.instruction, trial.stop_strings, trial.inline)
    limits = turn_limits(tokenizer, plain(config.tools), characters=4000)
    instant = trial.instant and not any(isinstance(model, Model | Remote) for model in asked)
    if trial.players not in (1, 2):
        raise JaxrlError(f"An environment has 1 or 2 `players`, and not {excerpt(trial.players)}.")
    limits |= dict(
        positions=positions * trial.opens_prompt, players=(trial.players, tested.players)
    )
    return EnvironmentRunner(spec, dialogue, models, instant, evaluating=True, **limits)


def build_agent(config: ConfigDict, folder: ModelFolder) -> AgentRunner:
    from jaxrl.agents.endpoint import Endpoint  # Its server library is slow to import.

    return AgentRunner(
        check_agent(pieces.resolve(config.rollout.agent, {}, "rollout.agent")),
        AgentFormat(folder.tokenizer),
        folder.architecture.max_positions,
        config.data.max_prompt_tokens,
        functools.cache(warn),
        Endpoint(),
        **turn_limits(folder.tokenizer, plain(config.tools), characters=0),
    )


def verified_traces(
    prompts: Sequence[Prompt],
    tools: Responders | None,
    grader: RewardManager,
    mesh: Mesh,
    note: Callable[[str], None],
) -> list[Prompt]:
    """Keeps the solutions that are well formed and right, and runs code that has no output yet."""
    if not isinstance(tools, Toolkit) or not isinstance(tags := tools.format, CodeTags):
        raise JaxrlError("A cold start on traces needs --config.tools.format=code.")
    solved = [prompt for prompt in prompts if prompt.problem.solution]
    if not any("</code>" in str(prompt.problem.solution) for prompt in solved):
        raise JaxrlError(
            "The cold start needs worked solutions that run code between <code> tags, and the data "
            "has none. Give a file of them with --config.stages[0].data=FILE, or do without a "
            "cold start with --config.stages=[]."
        )
    kept, faults = [], []
    for prompt in solved:
        problem = prompt.problem
        try:
            turns = tags.turns(str(problem.solution))
            # A file of conversations has no answers to check them against.
            if problem.answer != problem.solution:
                episode = Episode(prompt, 0, [], "".join(action for action, _ in turns))
                grader.grade([episode])
                if not episode.verdict.correct:
                    raise JaxrlError("its final answer is wrong")
            kept.append((prompt, turns))
        except JaxrlError as error:
            faults.append(f"{problem.origin or excerpt(problem.prompt)}: {error}")
    if not kept:
        raise JaxrlError(f"No trace can be used. The first is {faults[0]}.")
    if faults:
        note(f"Left out {len(faults)} of {len(solved)} traces. The first is {faults[0]}.")

    unrun = [action for _, turns in kept for action, output in turns[:-1] if output is None]
    results = hosts.on_leader(mesh, lambda: tools.call_all([tags.requests(a)[0] for a in unrun]))
    outputs = {action: output for action, (_, output, _) in zip(unrun, results, strict=True)}
    traces = []
    for index, (prompt, turns) in enumerate(kept):
        text = tags.join([(a, outputs.get(a) if o is None else o) for a, o in turns])
        problem = dataclasses.replace(prompt.problem, solution=text, solution_messages=None)
        traces.append(Prompt(problem, prompt.ids, index))
    return traces
