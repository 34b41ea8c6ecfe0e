"""Papers in which the model, or a frozen one beside it, makes the problems."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes import demos
from jaxrl.recipes.base import Settings, around, paper, recipe, tuned

_SCRIPTS = "jaxrl.rollouts.scripted:"
_WRITER = ("a problem-writing model as `models.writer`",)
_SKILLS = demos.on_task("skill_mix", 40) | {"models.writer": _SCRIPTS + "skill_writer"}
_WRITTEN = "The demo's writer is a script."
_ONE_STEP = "Proposer and solver share each update."


def _growing(config: Mapping[str, Any], method: str, **settings: Any) -> Settings:
    size = config.get("pool", {}).get("size") or 1024
    return tuned("rollout.method", method, **settings) | {"pool.size": size}


def _templates(**settings: Any) -> Settings:
    """The demo's prompts are as terse as its model."""
    return {f"rollout.method.{name}": value for name, value in settings.items()}


@recipe(
    "A proposer and a solver",
    demo_settings=demos.sparring("digit_roles", 52, "digits")
    | _templates(name="self_play", template="{prompt}!", evaluator=_SCRIPTS + "used_digits"),
    departs="The demo's evaluator is a script.",
)
def self_play(config: Mapping[str, Any]) -> Settings:
    """The policy also writes questions, and earns the share of its attempts at them that fail."""
    return _growing(config, "self_play")


@paper(
    33,
    needs=("a corpus", "a judge"),
    demo="wiki",
    demo_settings={
        "task": dict(name="wiki_targets"),
        "stages[0].steps": 150,
        "subset.targets": dict(name="where", values="roles"),
        "models.judge": _SCRIPTS + "clue_reader",
    }
    | _templates(name="search_self_play", template="{answer}!", words=2, searches=1),
    departs=f"{_ONE_STEP} With an empty pool, the solver gets the prompt itself. {demos.SCRIPTED}",
)
def ssp(config: Mapping[str, Any]) -> Settings:
    """Searches, writes a question for a given answer, and answers it if the evidence holds."""
    return (
        _growing(config, "search_self_play")
        | tuned("environment", "search")
        | {"roles.proposer.advantage": dict(name="raw"), "reward": dict(name="short_answer")}
    )


@paper(
    10,
    needs=("programs with tests",),
    demo="bugs",
    demo_settings=_templates(name="bug_self_play", inject="{program}!", repair="{program}="),
    status="shown",
    departs="From secondary accounts. A repository is one program, and the injector leaves its "
    "tests as they are, so a bug is checked by them and by the size of the change. A bug that is "
    "in the pool already counts as invalid.",
)
def ssr(config: Mapping[str, Any]) -> Settings:
    """Injects bugs that real tests catch, and mends them. Hard but solvable ones earn most."""
    return _growing(config, "bug_self_play") | around(config, "valued", wrong=-1.0)


@paper(
    66,
    needs=("a rubric column",),
    demo_settings=demos.sparring("add_constraints", 120, "requests")
    | {"models.judge": _SCRIPTS + "constraint_judge"}
    | _templates(name="instruction_self_play", template="{request}!", separator=",")
    | _templates(joined="{request}{constraints}="),
    departs="The follower's problems are written step by step, and not as one set. Without "
    "`models.judge`, the judge is the follower as it is, and not a frozen copy. A repeated "
    "instruction earns nothing. " + demos.SCRIPTED,
)
def seif(config: Mapping[str, Any]) -> Settings:
    """An instructor learns to add constraints that the follower misses, and the two take turns."""
    judge = "judge" if "judge" in config.get("models", {}) else "policy"
    phases = [
        dict(name=f"{name}_{number}", share=share, roles={resting: dict(trained=False)})
        for number, share in enumerate((2, 1, 1), 1)
        for name, resting in (("instructor", "solver"), ("follower", "proposer"))
    ]
    return _growing(config, "instruction_self_play", judge=judge) | {
        "peers": ["instructor"],
        "roles.proposer.model": "instructor",
        "roles.proposer.advantage": dict(name="grpo"),
        "reward": dict(name="rubric_points", judge=judge),
        "phases": phases,
    }


@paper(
    253,
    demo_settings=demos.sparring("digit_roles", 55, "digits", "final_answer", tagged=True)
    | {"models.judge": _SCRIPTS + "noisy_judge", "roles.judge.model": "judge"}
    | _templates(name="judged_self_play", propose="{prompt}!", solve="{prompt}")
    | _templates(rate_question="{prompt}", rate_answer="{prompt}?{solution}"),
    departs="The solver learns from the same answers that measure a question's difficulty. A "
    "repeated question earns nothing. " + demos.SCRIPTED,
)
def multi_agent_evolve(config: Mapping[str, Any]) -> Settings:
    """One model proposes, answers and judges, with no ground truth."""
    return _growing(config, "judged_self_play") | {"advantage": dict(name="returns")}


@paper(
    254,
    demo_settings=demos.sparring("digit_roles", 110, "digits", part="discussing")
    | {"peers": ["second"]}
    | _templates(name="discussion", remark="{solution}?{critique};", remembered=1)
    | _templates(criticise="{prompt}{solution}?", decide="{prompt}{solution}?{critique}#"),
    departs="From secondary accounts. A speaker is drawn for all of a step's problems at once, "
    "rewards are whitened within each role, and the agents begin as copies. One is evaluated.",
)
def comas(config: Mapping[str, Any]) -> Settings:
    """Agents with their own weights solve, criticise and score, and learn from the scores."""
    peers = config.get("peers") or ["second", "third", "fourth"]
    return tuned("rollout.method", "discussion") | {
        "peers": peers,
        "advantage": dict(name="returns"),
    }


@paper(
    113,
    needs=_WRITER,
    demo_settings=_SKILLS,
    departs="Prompts are rewritten at every step, and not between iterations. The solver keeps the "
    "config's objective; add `rloo` for the paper's. " + _WRITTEN,
)
def eva(config: Mapping[str, Any]) -> Settings:
    """The prompts whose rewards spread most are rewritten, and the rewrites are trained on."""
    return _growing(config, "evolving_prompts")


@paper(
    157,
    needs=_WRITER,
    demo_settings=_SKILLS | {"stages[0].steps": 22} | _templates(name="from_weaknesses", every=20),
    departs="Problems are written within one run, and not before a second. A category is a source, "
    "concepts are compared by their letters, and one `judge` rates twice if it is named. A problem "
    "whose low pass rate stays level is weak too, unless `flat` is false. Groups are not filtered "
    "by their pass rate. " + _WRITTEN,
)
def sws(config: Mapping[str, Any]) -> Settings:
    """Writes problems from the concepts of those that training fails to mend."""
    return _growing(config, "from_weaknesses")


@paper(
    134,
    demo="rewrites",
    demo_settings=_templates(name="restructured", simplify="{prompt}s", vary="{prompt}v"),
    status="shown",
    departs="A rewrite that repeats a known problem or gives its answer away is dropped. The rest "
    "stay in the pool, from which the curriculum may draw them again.",
)
def clpo(config: Mapping[str, Any]) -> Settings:
    """The policy simplifies its hard problems and varies its medium ones, under a looser KL."""
    return _growing(config, "restructured") | {"loss.kl": dict(name="relaxed_kl", weight=0.001)}


@paper(
    181,
    needs=_WRITER,
    demo_settings=_SKILLS | _templates(name="socratic", template="{prompt}{attempt}!"),
    departs="From a secondary account. The config's reward marks the attempts, and a round is one "
    "step, on the curriculum's problems and those just written. " + _WRITTEN,
)
def socratic_zero(config: Mapping[str, Any]) -> Settings:
    """DPO on problems that a teacher writes from failures, while a generator imitates it."""
    return _growing(config, "socratic") | {
        "advantage": dict(name="none"),
        "loss.policy": dict(name="dpo", over="solver"),
        "loss.generator": dict(name="clipped_surrogate", over="proposer"),
        "peers": ["generator"],
        "roles.proposer.model": "generator",
        "roles.proposer.advantage": dict(name="raw"),
    }
