"""Everything that a config describes, built and checked before any weights are read."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import jax
from ml_collections import ConfigDict

from jaxrl import pieces
from jaxrl.episode import Episode, Prompt, Source, Span
from jaxrl.errors import JaxrlError
from jaxrl.models import builtin
from jaxrl.models.folder import ModelFolder
from jaxrl.models.lora import Lora, load_adapter
from jaxrl.models.transformer import Params
from jaxrl.problem import Problem
from jaxrl.rewards import REWARDS
from jaxrl.rewards.grader import Grader
from jaxrl.rollouts import ROLLOUTS
from jaxrl.rollouts.episodes import Actor, sample, worked_solution
from jaxrl.rollouts.toolkit import Toolkit
from jaxrl.runtime import chips, hosts
from jaxrl.runtime import mesh as meshes
from jaxrl.runtime.monitors import say
from jaxrl.sampling.sampler import Sampler
from jaxrl.tasks.layouts import load_problems
from jaxrl.training import grading, problems, summaries
from jaxrl.training.learner import placed
from jaxrl.training.rig import Rig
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
    grading.grade(sampler.mesh, make_grader(config), episodes, step)
    return episodes


class Experiment:
    """The fixed parts of a run.

    Attributes:
        spans: The steps of each stage. Step 0 is the evaluation before RL, so that RL counts from
            1 whatever came before it, and a supervised warm start counts up to -1.
    """

    def __init__(self, config: ConfigDict, model: ModelFolder, lora: Lora | None):
        self.config, self.model = config, model
        self.rig = rig = Rig.of(config, model.architecture, lora, self.note)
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
        hosts.on_leader(rig.mesh, self._try_reward)
        with jax.set_mesh(rig.mesh):
            self.stages = [
                Stage(stage, self._stage_prompts(index, stage), rig, model.tokenizer.stop_ids)
                for index, stage in enumerate(stage_configs)
            ]
        hosts.agree(rig.mesh, self.fingerprints, "data")
        self.spans = _spans(self.stages)
        prompt = max(len(prompt.ids) for prompt in (*self.train, *self.heldout))
        resident = max(stage.resident for stage in self.stages)
        self.sampler = rig.sampler(config, model.tokenizer, prompt, resident)
        self.peak_flops = chips.peak_flops(rig.mesh, rig.network.dtype)

    def note(self, message: str) -> None:
        if self.config.log.progress and hosts.leads():
            say(message)

    def describe(self) -> str:
        network = self.rig.network
        trained, frozen = (
            sum(leaf.size for leaf in jax.tree.leaves(part)) for part in network.split_shapes()
        )
        size = f"{frozen:,} frozen and {trained:,} LoRA" if frozen else f"{trained:,}"
        return (
            f"Model: {self.config.model.path or 'built in'}, {size} parameters, "
            f"{network.dtype} products, {jax.device_count()} {jax.default_backend()} device(s) "
            f"on {jax.process_count()} host(s)\n"
            f"Kernels: {network.kernels.describe()}\n"
            f"Data: {len(self.train):,} problems in {len(self.stages[-1].pool.sources)} source(s), "
            f"{len(self.heldout):,} held out; reward {self.grader.describe(self.train)}"
        )

    def initial_params(self) -> tuple[Params, Params]:
        """Those to train, and those that stay frozen."""
        config, mesh, network = self.config, self.rig.mesh, self.rig.network
        key = jax.random.key(config.seed)
        if config.model.path:
            base = self.model.load_params(mesh)
        else:
            base = jax.jit(lambda key: placed(mesh, network.initial_params(key)))(key)
        if (lora := network.lora) is None:
            return base, {}
        if config.lora.path:
            adapter = load_adapter(Path(config.lora.path), network.split_shapes()[0])
            return meshes.put(adapter, meshes.shardings(mesh, adapter)), base
        return jax.jit(lambda base, key: placed(mesh, lora.initial(base, key)))(base, key), base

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
            return verified_traces(prompts, self.tools, self.grader, self.rig.mesh, self.note)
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
