"""Everything that a config describes, built and checked before any weights are read."""

import dataclasses
import functools
import itertools
import sys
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
from jaxrl.rollouts.episodes import Actor, worked_solution
from jaxrl.runtime import chips, hosts
from jaxrl.runtime import mesh as meshes
from jaxrl.runtime.monitors import say
from jaxrl.surveys import PROBES
from jaxrl.tasks.layouts import load_problems
from jaxrl.training import grading, problems
from jaxrl.training.checks import require_columns
from jaxrl.training.learner import placed
from jaxrl.training.rig import Rig
from jaxrl.training.schema import plain, stage_configs
from jaxrl.training.stage import Stage
from jaxrl.training.tool_setup import make_toolkit, verified_traces


def open_model(config: ConfigDict, scratch: Path) -> ModelFolder:
    if config.model.path:
        return ModelFolder(config.model.path)
    if not config.model.builtin.layers:
        raise JaxrlError("There is no model. Set --config.model.path to a folder or a hub name.")
    builtin.write_description(scratch, **config.model.builtin)
    return ModelFolder(scratch)


def make_grader(config: ConfigDict) -> Grader:
    return Grader(pieces.build(plain(config.reward), REWARDS), config.eval.correct_at, config.steps)


def answer_greedily(actor: Actor, prompts: Sequence[Prompt]) -> list[Episode]:
    """One graded, greedy episode for each prompt."""
    return [episode for (episode,) in actor.attempts(prompts, jax.random.key(0), greedy=True)]


def make_probes(config: ConfigDict) -> dict[str, pieces.Bound]:
    specs = plain(config.eval.probes).items()
    return {name: pieces.build(spec, PROBES, steps=config.steps) for name, spec in specs}


class Experiment:
    """The fixed parts of a run.

    Attributes:
        spans: The steps of each stage. Step 0 is the evaluation before RL, so that RL counts from
            1 whatever came before it, and a supervised warm start counts up to -1. Under a budget,
            the last has no end.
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
        configs, self.probes = stage_configs(config), make_probes(config)
        sharing = [stage for stage in configs if not stage.data] + [config]
        longest = max(stage.rollout.max_new_tokens for stage in sharing)
        self.train, self.heldout = (
            self._prompts(part, longest) for part in (task.train, task.heldout)
        )
        hosts.on_leader(rig.mesh, self._try_reward)
        require_columns({f"eval.probes.{k}": v for k, v in self.probes.items()}, self.heldout)
        warm, self.stages = warm_stages(config), []
        looks_back = any(pieces.traits(probe).looks_back for probe in self.probes.values())
        with jax.set_mesh(rig.mesh):
            for index, stage in enumerate(configs):
                prompts, origin = self._stage_prompts(index, stage), looks_back and index >= warm
                self.stages.append(Stage(stage, prompts, rig, model.tokenizer.stop_ids, origin))
                require_columns(self.stages[-1].built, prompts)
        hosts.agree(rig.mesh, self.fingerprints, "data")
        self.spans = _spans(configs, warm)
        if config.budget.tokens and self.stages[-1].offline:
            raise JaxrlError(
                "A supervised stage samples nothing, so it would never spend budget.tokens. Give "
                "it a budget of steps or of seconds."
            )
        if config.budget.tokens or config.budget.seconds:
            self.spans[-1] = range(self.spans[-1].start, sys.maxsize)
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
        sources = len({prompt.problem.source for prompt in self.train})
        size = f"{frozen:,} frozen and {trained:,} LoRA" if frozen else f"{trained:,}"
        return (
            f"Model: {self.config.model.path or 'built in'}, {size} parameters, "
            f"{network.dtype} products, {jax.device_count()} {jax.default_backend()} device(s) "
            f"on {jax.process_count()} host(s)\n"
            f"Kernels: {network.kernels.describe()}\n"
            f"Data: {len(self.train):,} problems in {sources} source(s), "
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

    @property
    def fixed_length(self) -> bool:
        """Whether a change of `steps` would change the steps that have been taken."""
        paced = self.stages[-1].fixed_length or self.grader.follows_progress
        probing = any("steps" in probe.keywords for probe in self.probes.values())
        return paced or probing or bool(self.config.phases)

    def actor(self, stage: Stage, params: Params, step: int, evaluating: bool = False) -> Actor:
        """The policy at the stage's full limits."""
        grade = functools.partial(
            grading.grade, self.rig.mesh, self.grader, step=step, evaluating=evaluating
        )
        group = stage.config.rollout.group
        return Actor(self.sampler, params, stage.decoding, group, self.tools, grade=grade)

    def _prompts(self, asked: Sequence[Problem], new_tokens: int) -> list[Prompt]:
        return problems.make_prompts(
            asked, self.model, self.tools, self.config.data, new_tokens, self.note
        )

    def _stage_prompts(self, index: int, stage: ConfigDict) -> list[Prompt]:
        """The run's problems or the stage's own. A supervised stage takes those with solutions."""
        prompts = self.train
        if stage.data:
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


def is_offline(stage: ConfigDict) -> bool:
    return pieces.traits(pieces.build(stage.rollout.method, ROLLOUTS)).offline


def warm_stages(config: ConfigDict) -> int:
    """How many supervised stages come first."""
    return len(list(itertools.takewhile(is_offline, config.stages)))


def _spans(stages: Sequence[ConfigDict], warm: int) -> list[range]:
    names = [stage.name for stage in stages]
    if len(set(names)) < len(names):
        raise JaxrlError(f"Two stages have one name: {', '.join(names)}. Set stages[N].name.")
    start, spans = -sum(stage.steps for stage in stages[:warm]), []
    for index, stage in enumerate(stages):
        start += index == warm
        spans.append(range(start, start + stage.steps))
        start += stage.steps
    return spans
