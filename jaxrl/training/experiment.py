"""What all stages of a run share, and the one place where an `Actor` is made."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from jaxrl.episode import Episode, Prompt, Role
from jaxrl.model import Model, Models
from jaxrl.models.transformer import Params
from jaxrl.pieces import Notes
from jaxrl.rewards import grading
from jaxrl.rewards.manager import RewardManager
from jaxrl.rollouts.actor import Actor, Player, Responders
from jaxrl.rollouts.pool import ProblemChecker
from jaxrl.rollouts.sessions import EnvironmentRunner
from jaxrl.runtime import hosts
from jaxrl.runtime.monitors import say
from jaxrl.sampling.decode import Decoding
from jaxrl.sampling.sampler import Sampler
from jaxrl.training.state import TrainState
from jaxrl.trees import Search


@dataclasses.dataclass(frozen=True)
class RolloutSettings:
    """How a stage samples. These become fields of each `Actor`."""

    decoding: Decoding
    group: int
    search: Search
    roles: Mapping[Role, Player] = dataclasses.field(default_factory=dict)
    peers: Sequence[str] = ()
    steering: Callable[..., jax.Array] | None = None


def warn(message: str) -> None:
    """Tells the user something that matters even in a quiet run."""
    if hosts.is_leader():
        say(message)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Experiment:
    """The model, the data and the rewards of a run or an evaluation.

    Attributes:
        sampler: Its `model` is the policy, whose `load` gives the first weights.
        models: The other models whose weights are loaded here, by name.
        admission: What a problem that the run makes has to pass.
        most_faults: The share of a round's episodes that may fail to be scored.
        peak_flops: What all the devices together can do in a second.
    """

    sampler: Sampler
    models: Models
    rewards: RewardManager
    tools: Responders | None
    train: Sequence[Prompt]
    heldout: Sequence[Prompt]
    probes: Mapping[str, Callable[..., Any]]
    admission: ProblemChecker
    most_faults: float
    peak_flops: float

    @property
    def model(self) -> Model:
        return self.sampler.model

    def policies(self, state: TrainState) -> dict[str, Model]:
        """Returns the policy, its peers and its delayed copy as models, by name."""
        peers = {name: peer.params for name, peer in state.peers.items()}
        trained = {"policy": state.params, **peers, "delayed": state.delayed}
        return {
            name: self.policy_with(state.frozen | params)
            for name, params in trained.items()
            if params
        }

    def policy_with(self, weights: Params) -> Model:
        return dataclasses.replace(self.model, load=lambda mesh: weights)

    def actor(
        self,
        settings: RolloutSettings,
        policies: Models,
        step: int,
        evaluating: bool = False,
        notes: Notes | None = None,
    ) -> Actor:
        """Returns the policy at its full limits. With no `policies`, it can only begin rows."""
        policy = policies.get("policy") or self.policy_with({})
        models = {**self.rewards.models, **policies, "policy": policy}
        rewards = dataclasses.replace(self.rewards, models=models, notes=notes)
        tools = self.tools
        if isinstance(tools, EnvironmentRunner):
            progress = rewards.progress(step, evaluating)
            tools = dataclasses.replace(tools, progress=progress, evaluating=evaluating)
        actor = Actor(
            dataclasses.replace(self.sampler, model=policy),
            policy.params,
            settings.decoding,
            settings.group,
            tools,
            grade=functools.partial(
                grading.grade, self.model.mesh, rewards, step=step, evaluating=evaluating
            ),
            models=models,
            notes=notes or Notes(),
            roles=settings.roles,
            peers=settings.peers,
            search=settings.search,
        )
        return actor.with_steering(settings.steering) if policies and settings.steering else actor


def answer_greedily(actor: Actor, prompts: Sequence[Prompt]) -> list[Episode]:
    """Returns one graded, greedy episode for each prompt."""
    return [episode for (episode,) in actor.attempts(prompts, jax.random.key(0), greedy=True)]
