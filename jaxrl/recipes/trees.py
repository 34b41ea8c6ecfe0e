"""Papers that search a tree of steps, or teach the model to search by itself."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes import demos
from jaxrl.recipes.base import Settings, around, paper, recipe, tuned
from jaxrl.recipes.baselines import SAMPLING_KEYS

_SCRIPTS = "jaxrl.rollouts.scripted:"
_TARGETS = demos.on_task("reach_target", 150, "reached") | {"rollout.max_new_tokens": 16}
_STEPS = demos.COUNTING | {"stages[0].steps": 60}
_REWRITING: Settings = {"search.checker": dict(name="rewriting")}
_PROOFS = demos.on_task("rewrite_prover", 150, "proof") | _REWRITING
_PLANNER: Settings = {"models.planner": _SCRIPTS + "midpoints", "eval.probes.plan.problems": 128}
_FORMAL = "In the demo, a built-in formal system stands in for Lean."
_IMITATION: Settings = {
    "selection.gates.successful": dict(name="successful"),
    "advantage": dict(name="none"),
    "loss.policy": dict(name="likelihood", weight=1.0, over="sampled"),
}
# The policy's own score head is the value model, and learns from the trees beside it.
_WITH_VALUES = _IMITATION | {
    "model.extras.score": True,
    "loss.values": dict(name="labelled_scores"),
}
_QUICK: Settings = {"rollout.prompts": 16, "optimizer.learning_rate": 1e-3}


def _proving() -> Settings:
    """Best-first search under the config's checker."""
    return {
        "search.select": dict(name="best_first"),
        "search.value": dict(name="likelihood", power=2.0),
        "search.width": 4,
        "search.enough": 1.0,
    }


@recipe("Policy gradients on the steps of a tree", demo_settings=_STEPS)
def tree_rl(config: Mapping[str, Any]) -> Settings:
    """Each step's advantage is the mean reward of the leaves below it, less that of all."""
    return tuned("rollout.method", "tree_paths") | {
        "search.value": dict(name="rollouts"),
        "advantage": dict(name="node_values"),
    }


@recipe(
    "Values of steps, from a tree search", excludes=SAMPLING_KEYS, demo_settings=_STEPS | _QUICK
)
def tree_values(config: Mapping[str, Any]) -> Settings:
    """Trains a score head on the nodes' values. The run then serves as `models.process`."""
    return tuned("rollout.method", "tree_ratings") | {
        "search.value": dict(name="rollouts"),
        "delayed": dict(name="fixed"),
        "model.extras.score": True,
        "advantage": dict(name="none"),
        "loss.policy": dict(name="labelled_scores"),
        "eval.generate": False,
    }


@paper(
    159,
    demo_settings=demos.SMALL | {"search.step_tokens": 2, "search.width": 4},
    status="shown",
    departs="The hard problems are chosen once, and a cached solution serves from the next time "
    "that its problem is drawn. A step that paths share takes loss once. Add `dapo` for its clip. "
    "A step is a 64th of the limit on tokens, unless `search.step_tokens` is set.",
)
def deepsearch(config: Mapping[str, Any]) -> Settings:
    """On hard problems, a tree replaces the rollouts, and its nodes' values are advantages."""
    given = config.get("search", {})
    return tuned("rollout.method", "deep_search") | {
        "search.select": dict(name="frontier"),
        "search.backup": dict(name="signed"),
        "search.separator": "",
        "search.step_tokens": given.get("step_tokens", 0),
        "search.width": given["width"] if given.get("step_tokens") else 8,
        "search.rounds": 0,
        "search.leaves": config.get("rollout", {}).get("group", 8),
        "subset.hard": dict(name="pass_rate_band", high=0.25),
        "advantage": dict(name="node_values"),
    }


@paper(
    262,
    demo_settings=_STEPS | {"search.rounds": 8},
    departs="The value model is a head on the policy, and both learn at every step. A leaf is "
    "worth the verifier's reward, and an unvisited node has its first estimate as one visit. A "
    "path that the limit cuts off is graded like any other, and so gives targets.",
)
def rest_mcts(config: Mapping[str, Any]) -> Settings:
    """Imitates the right paths of a search, whose trees also teach its value model progress."""
    return (
        _WITH_VALUES
        | tuned("rollout.method", "tree_paths", targets="progress")
        | {
            "search.select": dict(name="uct", form="doubled", exploration=0.7, random_ties=True),
            "search.value": dict(name="rolled_forward", model="policy"),
            "search.backup": dict(name="visit_mean"),
            "search.enough": 0.9,
        }
    )


@paper(
    263,
    demo_settings=_STEPS | {"search.rounds": 6},
    departs="The value model is a head on the policy, the policy plays the rollouts, and in "
    "training the verifier scores them. No child is greedy, a step too near a sibling joins it, "
    "the root is as wide as any node, and no prompts are synthesised.",
)
def alphallm(config: Mapping[str, Any]) -> Settings:
    """Imitates the best path of a search that widens where its critics see a difference."""
    terse = config.get("rollout", {}).get("max_new_tokens", 256) < 64
    return (
        _WITH_VALUES
        | tuned("rollout.method", "tree_paths", most=1, targets="values")
        | {
            "search.value": dict(name="critics", model="policy"),
            # The paper's factor of 2 is for values from -2 to 2.
            "search.widening": 8.0,
            "search.distance": 1 if terse else 20,
            "search.retries": 1 if terse else 5,
            "search.depth": 10,
        }
    )


@paper(
    246,
    needs=("a value model as `models.process`",),
    demo_settings=_STEPS
    | {"models.process": demos.helper(30, tree_values({}) | _QUICK | {"search.rounds": 4})}
    | {"eval.probes.search": dict(name="search", k=8, problems=128)},
    departs="The samples that choose the prompts are trained on too. Decoding keeps all 5 steps, "
    "and not the best 3. There is no bonus for how a program ends, and the demo is not code.",
)
def rest_rl(config: Mapping[str, Any]) -> Settings:
    """GRPO where rewards vary and from prefixes of good solutions, then search by a value model."""
    return (
        tuned("rollout.method", "good_prefixes")
        | tuned("eval.probes.search", "search")
        | {
            "search.select": dict(name="uct", form="smoothed", exploration=0.2, random_ties=True),
            "search.value": dict(name="scored"),
            "search.width": 5,
        }
    )


@recipe(
    "Pairs of steps, from a tree search",
    excludes=SAMPLING_KEYS,
    demo_settings=_STEPS | _QUICK | {"stages[0].steps": 90},
)
def tree_pairs(config: Mapping[str, Any]) -> Settings:
    """Trains a score head to rank sibling steps. The run then serves as `models.process`."""
    return tree_values(config) | {
        "rollout.method.targets": "pairs",
        "search.select": dict(name="uct", form="prior", exploration=2.5),
        "search.backup": dict(name="running_mean", discount=0.99),
        "loss.policy": dict(name="bradley_terry"),
    }


@paper(
    91,
    needs=("a corpus", "a process reward model, as from `tree_pairs`"),
    demo="wiki",
    demo_settings={
        "models.process": demos.helper(
            12, tree_pairs({}) | _QUICK | {"rollout.max_new_tokens": 64, "search.rounds": 2}
        )
    },
    departs="The process model reads the policy's own words, without the passages. The stage that "
    "imitates rollouts which pass it is left out.",
)
def prorag(config: Mapping[str, Any]) -> Settings:
    """Adds to GRPO each step's score, from a model that learned on trees of searches."""
    return tuned("environment", "search") | {
        "reward": dict(name="formed_f1"),
        "rewards.steps": dict(name="step_rewards", each_token=True),
        "advantage": dict(name="dual_granularity"),
    }


@paper(
    9,
    status="text only",
    needs=("a checker", "a planner"),
    demo_settings=_PROOFS | _PLANNER | {"eval.probes.plan.name": "subgoal_proofs"},
    departs=f"{_FORMAL} It learns from each step's proofs at once, and is never retrained from the "
    "base. A state that is reached twice keeps its first path. The demo's planner is a script.",
)
def bfs_prover(config: Mapping[str, Any]) -> Settings:
    """Imitates the middling steps of the proofs that best-first search finds."""
    return (
        _proving()
        | _IMITATION
        | tuned("rollout.method", "proof_steps")
        | tuned("eval.probes.plan", "subgoal_proofs")
    )


@paper(
    25,
    evaluates=True,
    status="text only",
    needs=("a checker", "a drafter", "a planner"),
    demo_settings=_PROOFS
    | _PLANNER
    | {"models.drafter": _SCRIPTS + "drafter", "eval.probes.plan.name": "subgoal_proofs"},
    departs=f"Our reading of the abstract. {_FORMAL} It trains nothing of its own. The demo's "
    "drafter and planner are scripts.",
)
def dsp_plus(config: Mapping[str, Any]) -> Settings:
    """At each evaluation: a draft, a sketch less its broken lines, then automation and search."""
    return _proving() | tuned(
        "eval.probes.plan", "subgoal_proofs", drafter="drafter", plans=1, automation=True
    )


@paper(
    170,
    evaluates=True,
    status="text only",
    needs=("a checker", "a translator"),
    demo_settings=demos.on_task("rewrite_prover", 150, questions=True, longest=7)
    | _REWRITING
    | {
        "subset.questions": dict(name="where", values="questions"),
        "models.translator": _SCRIPTS + "translator",
        "eval.probes.formal": dict(name="formal_answers", problems=128),
    },
    departs=f"Our reading of the abstract. {_FORMAL} The prover sees only the theorem. It trains "
    "nothing of its own. The demo's translator is a script.",
)
def hybrid_reasoning(config: Mapping[str, Any]) -> Settings:
    """At each evaluation, a question becomes a theorem, and its answer is read off the proof."""
    return _proving() | tuned("eval.probes.formal", "formal_answers")


@paper(
    18,
    status="text only",
    needs=("a model that proves both directly and after <think>",),
    demo_settings=demos.on_task("rewrite_prover", 150, "proof", thinking=True)
    | {"model.builtin.words": ["<think>", "</think>"], "peers": ["hard", "middling", "easy"]}
    | {"stages[0].rollout.max_new_tokens": 24, "rollout.max_new_tokens": 24}
    | {"eval.probes.heads": dict(name="heads", k=6, problems=128)},
    departs=f"Our reading of the abstract. {_FORMAL} A head is a peer, and not a prefix: an "
    "adapter with `lora.rank`, and otherwise a whole copy. The heads learn by GRPO.",
)
def econprover(config: Mapping[str, Any]) -> Settings:
    """Learns by DPO when to think, then trains a head for each difficulty and samples from all."""
    thinking = dict(
        name="when_to_think",
        peers=[],
        rollout=dict(method=dict(name="when_to_think")),
        advantage=dict(name="none"),
        loss=dict(policy=dict(name="dpo")),
    )
    heads = dict(name="heads", rollout=dict(method=dict(name="difficulty_heads")))
    return tuned("eval.probes.heads", "heads") | {
        "peers": config.get("peers") or [f"head_{number}" for number in range(8)],
        "phases": [thinking, heads],
    }


@paper(
    138,
    needs=("a warm start on parallel sections",),
    demo_settings=demos.sparring(
        "digit_roles", 150, "digits", "final_answer", part="forking", tagged=True
    )
    | {"stages[0].rollout.max_new_tokens": 48, "rollout.max_new_tokens": 48},
    departs="Only a first section is forked, and later ones are written in turn, as all are in "
    "evaluation. Training has causal attention, as in the paper's main variant.",
)
def parallel_r1(config: Mapping[str, Any]) -> Settings:
    """Paths that are blind to each other: required on easy problems, then paid for now and then."""
    phases = [
        dict(
            name=name,
            share=share,
            subset=dict(band=dict(name="difficulty_band", low=low, high=low + 0.5)),
        )
        for name, share, low in (("easy", 1, 0.0), ("hard", 3, 0.5))
    ]
    return (
        tuned("rollout.method", "parallel_paths")
        | around(config, "parallel_bonus", required_until=0.25)
        | {"phases": phases}
    )


@paper(
    252,
    needs=("a warm start on <|reflect|>", "an outcome reward model"),
    demo_settings=demos.sparring(
        "digit_roles", 65, "digits", "final_answer", part="reflecting", tagged=True
    )
    | {"rollout.max_new_tokens": 28}
    | {
        "models.reward": demos.helper(
            40, tree_values({}) | _QUICK | {"search.rounds": 1, "reward": "final_answer"}
        )
    },
    departs="Restarts come from the run's own recent attempts. Only the reflect token is used, and "
    "the policy is not distilled between rounds.",
)
def satori(config: Mapping[str, Any]) -> Settings:
    """PPO that also restarts earlier attempts with a token of reflection, and pays for mending."""
    return (
        tuned("rollout.method", "restarts")
        | around(config, "valued", right=0.0, wrong=-1.0)
        | {
            "rewards.outcome": dict(name="reward_model", chance=True, verifier=False),
            "advantage": dict(name="gae"),
        }
    )


_CLOSENESS = "jaxrl.tasks.targets:closeness"


@paper(
    182,
    needs=("a process reward model",),
    demo_settings=_TARGETS
    | {
        "task.guided": True,
        "stages[0].steps": 120,
        "subset.targets": dict(name="where", values="targets"),
    }
    | {
        "rollout.method": dict(
            name="navigated",
            actions=["{prompt}{thoughts}" + sign for sign in "abdrf"],
            rate="{prompt}{thoughts}?",
            model=_CLOSENESS,
        ),
        "eval.probes.order": dict(name="navigation", model=_CLOSENESS, problems=80),
    },
    departs="From secondary accounts. The navigator is used by its probe during training, and is "
    "not exported. The demo's process reward is an exact rule.",
)
def rl_of_thoughts(config: Mapping[str, Any]) -> Settings:
    """A Q-network of under 2,000 weights picks each next prompt. The language model is frozen."""
    return tuned("rollout.method", "navigated") | tuned("eval.probes.order", "navigation")
