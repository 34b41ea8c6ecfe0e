"""Everything that a config describes, built and checked before any weights are read."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from jaxrl import pieces
from jaxrl.episode import Episode, Prompt, Source, Span
from jaxrl.errors import JaxrlError
from jaxrl.models import builtin
from jaxrl.models.folder import ModelFolder
from jaxrl.models.transformer import Params, Transformer
from jaxrl.problem import Problem
from jaxrl.rewards import REWARDS
from jaxrl.rewards.grader import Grader
from jaxrl.rollouts import ROLLOUTS
from jaxrl.rollouts.episodes import Actor, sample, worked_solution
from jaxrl.rollouts.toolkit import Toolkit
from jaxrl.runtime import mesh as meshes
from jaxrl.runtime.monitors import say
from jaxrl.runtime.process import product_dtype
from jaxrl.sampling.sampler import Sampler
from jaxrl.tasks.layouts import load_problems
from jaxrl.training import problems, summaries
from jaxrl.training.learner import placed
from jaxrl.training.stage import Stage, decoding_of
from jaxrl.training.tool_setup import make_toolkit, verified_traces


def open_model(config: ConfigDict, scratch: Path) -> ModelFolder:
    if config.model.path:
        return ModelFolder(config.model.path)
    if not config.model.builtin.layers:
        raise JaxrlError("There is no model. Set --config.model.path to a folder or a hub name.")
    builtin.write_description(scratch, **config.model.builtin)
    return ModelFolder(scratch)


def make_grader(config: ConfigDict) -> Grader:
    return Grader(pieces.build(config.reward, REWARDS), config.eval.correct_at, config.steps)


def answer_greedily(
    config: ConfigDict,
    sampler: Sampler,
    tools: Toolkit | None,
    params: Params,
    prompts: Sequence[Prompt],
    step: int = 0,
) -> list[Episode]:
    """One graded, greedy episode for each prompt, within the last stage's limits."""
    decoding = decoding_of(config.rollout, sampler.tokenizer.stop_ids)
    actor = Actor(sampler, params, dataclasses.replace(decoding, temperature=0.0), 1, tools)
    episodes = sample(actor, prompts, jax.random.key(0))
    make_grader(config).grade(episodes, step)
    return episodes


class Experiment:
    """The fixed parts of a run.

    Attributes:
        spans: The steps of each stage. Step 0 is the evaluation before RL, so that RL counts from
            1 whatever came before it, and a supervised warm start counts up to -1.
    """

    def __init__(self, config: ConfigDict, model: ModelFolder):
        self.config, self.model = config, model
        self.mesh = meshes.make_mesh(**config.mesh)
        self.grader = make_grader(config)
        self.tools = make_toolkit(config.tools, model.tokenizer)
        task = problems.load_task(config, self.note)
        self.fingerprints = {
            "data.path": problems.fingerprint(task.train),
            "data.eval_path": problems.fingerprint(task.heldout),
        }
        stage_configs = [*config.stages, config]
        sharing = [stage for stage in config.stages if not stage.data] + [config]
        longest = max(stage.rollout.max_new_tokens for stage in sharing)
        self.train, self.heldout = (
            self._prompts(part, longest) for part in (task.train, task.heldout)
        )
        self._try_reward()
        self.network = Transformer(model.architecture, jnp.dtype(product_dtype(config.model.dtype)))
        self.sampler = Sampler(self.network, model.tokenizer, self.mesh, config.sampler.slots)
        self.kernels = config.kernels
        if self.kernels == "auto":
            self.kernels = "pallas" if jax.default_backend() == "tpu" else "xla"
        shared = self.network, model.tokenizer.stop_ids, self.mesh, self.kernels
        with jax.set_mesh(self.mesh):
            self.stages = [
                Stage(stage, self._stage_prompts(index, stage), *shared)
                for index, stage in enumerate(stage_configs)
            ]
        self.spans = _spans(self.stages)

    def note(self, message: str) -> None:
        if self.config.log.progress:
            say(message)

    def describe(self) -> str:
        shapes = self.network.shapes()
        return (
            f"Model: {self.config.model.path or 'built in'}, "
            f"{sum(leaf.size for leaf in jax.tree.leaves(shapes)):,} parameters, "
            f"{self.network.dtype} products, {self.kernels} kernels, "
            f"{self.mesh.size} {jax.default_backend()} device(s)\n"
            f"Data: {len(self.train):,} problems in {len(self.stages[-1].pool.sources)} source(s), "
            f"{len(self.heldout):,} held out; reward {self.grader.describe(self.train)}"
        )

    def initial_params(self) -> Params:
        if self.config.model.path:
            return self.model.load_params(self.mesh)
        initialize = jax.jit(lambda key: placed(self.mesh, self.network.initial_params(key)))
        return initialize(jax.random.key(self.config.seed))

    def evaluates_at(self, step: int) -> bool:
        """Whether an evaluation is due, apart from the one that closes the run."""
        every = self.config.eval.every
        return step == 0 or (step > 0 and every > 0 and step % every == 0)

    def evaluate(self, params: Params, step: int) -> dict[str, float]:
        if not self.heldout:
            return {}
        return summaries.evaluation(
            answer_greedily(self.config, self.sampler, self.tools, params, self.heldout, step)
        )

    def _prompts(self, asked: Sequence[Problem], new_tokens: int) -> list[Prompt]:
        return problems.make_prompts(
            asked, self.model, self.tools, self.config.data, new_tokens, self.note
        )

    def _stage_prompts(self, index: int, stage: ConfigDict) -> list[Prompt]:
        """The run's problems or the stage's own. A supervised stage takes those with solutions."""
        prompts = self.train
        if stage is not self.config and stage.data:
            own = load_problems(stage.data)
            self.fingerprints[f"stages[{index}].data"] = problems.fingerprint(own)
            prompts = self._prompts(own, stage.rollout.max_new_tokens)
            trained, held = (
                [prompt.problem for prompt in part] for part in (prompts, self.heldout)
            )
            problems.warn_of_leaks(trained, held, self.note)
        needs = pieces.traits(pieces.build(stage.rollout.method, ROLLOUTS))
        if needs.traces:
            return verified_traces(prompts, self.tools, self.grader, self.note)
        if needs.offline:
            solved = [prompt for prompt in prompts if prompt.problem.solution] or prompts
            prompts = [dataclasses.replace(p, index=number) for number, p in enumerate(solved)]
            for prompt in prompts:
                worked_solution(prompt.problem)
        return prompts

    def _try_reward(self) -> None:
        """Calls the reward on one group, with the answer as its text."""
        prompt = self.train[0]
        text = str(prompt.problem.solution or prompt.problem.answer or "0")
        spans = [Span(Source.POLICY, self.model.tokenizer.encode(text))]
        self.grader.grade(
            [Episode(prompt, 0, spans, text) for _ in range(self.config.rollout.group)]
        )


def _spans(stages: Sequence[Stage]) -> list[range]:
    names = [stage.name for stage in stages]
    if len(set(names)) < len(names):
        raise JaxrlError(f"Two stages have one name: {', '.join(names)}. Set stages[N].name.")
    warm = next(i for i, stage in enumerate(stages) if not stage.offline or stage is stages[-1])
    start, spans = -sum(stage.config.steps for stage in stages[:warm]), []
    for index, stage in enumerate(stages):
        start += index == warm
        spans.append(range(start, start + stage.config.steps))
        start += stage.config.steps
    return spans
