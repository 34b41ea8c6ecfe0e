"""Papers on agents that search. Most make `search` the environment, and keep its settings."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes import demos
from jaxrl.recipes.base import Settings, paper, recipe, tuned

_CORPUS = ("a corpus",)
_SCRIPTS = "jaxrl.environments.scripted:"
_JUDGE = "After each result, say whether it helps, as <judge>Yes</judge> or <judge>No</judge>.\n"
_GOALS = (
    "Before each search, state its goal between <goal> and </goal>. After the result, say whether "
    "it was met, as <reflect>Yes</reflect> or <reflect>No</reflect>.\n"
)
_KNOWN: Settings = {"task.known": 4, "task.entities": 600}


def _searching(config: Mapping[str, Any], name: str = "search", **settings: Any) -> Settings:
    given = config.get("environment")
    if isinstance(given, dict) and given.get("name") not in ("none", "search", name):
        return {"environment": dict(name=name, **settings)}
    return tuned("environment", name, **settings)


def _labelled(tag: str) -> Settings:
    """A demo in which some results are useless, and the expert says which."""
    marks = [f"<{tag}>{word}</{tag}>" for word in ("No", "Yes")]
    return {"environment.marks": marks, "environment.garbled": 0.3}


def _on_wiki(number: int, *more: str, **details: Any) -> Any:
    return paper(number, needs=(*_CORPUS, *more), demo="wiki", **details)


@recipe(
    "Search-R1: Training LLMs to Reason and Leverage Search Engines with Reinforcement Learning",
    needs=_CORPUS,
    demo="wiki",
    status="shown",
    departs="Only the policy's own words are scored, and sampled text is never tokenized again.",
)
def search_r1(config: Mapping[str, Any]) -> Settings:
    """GRPO on exact match, with searches between tags whose results take no loss."""
    return _searching(config) | {"reward": dict(name="short_answer")}


@paper(
    46,
    needs=("tools or an environment",),
    demo="wiki",
    departs="Its interface is our `environment`, and its asynchrony our sampler's. No tool returns "
    "images.",
    status="text only",
    demo_settings={"stages[0].steps": 30},
)
def verltool(config: Mapping[str, Any]) -> Settings:
    """The tool loop, where an episode that runs into a limit takes no loss."""
    return {"selection.gates.answered": dict(name="answered"), "tools.cut": "end"}


@paper(
    23,
    needs=("a table of facts",),
    demo="wiki",
    departs="From the abstract. The clues come from a table of facts, `task.facts`, so their "
    "uniqueness is checked exactly, and by no model.",
)
def bmgq(config: Mapping[str, Any]) -> Settings:
    """Questions whose clues are each vague, and together mean one subject."""
    return _searching(config) | _composed(config, kind="clues", most=2)


def _composed(config: Mapping[str, Any], **settings: Any) -> Settings:
    task = config.get("task")
    given = task if isinstance(task, dict) else {"name": task}
    # With no entities to invent, the facts have to be the user's.
    return {
        "task": (given if given["name"] == "wiki" else dict(name="wiki", entities=0)) | settings
    }


@paper(
    153,
    needs=("a table of facts",),
    demo="wiki",
    departs="From the abstract. It blanks the values in a page of facts. The stage of question "
    "answering that follows is a run of `search_r1`.",
)
def masksearch(config: Mapping[str, Any]) -> Settings:
    """The agent searches to fill the blanks in a passage, with more blanks in each phase."""
    phases = [
        dict(name=name, subset=dict(blanks=dict(name="where", values=name)))
        for name in (f"blanks_{count}" for count in range(1, 5))
    ]
    reward = dict(name="short_answer", measure="spans", form=0.5)
    return (
        _searching(config)
        | _composed(config, kind="blanks", most=4)
        | dict(reward=reward, phases=phases)
    )


@_on_wiki(
    38,
    demo_settings={"task.most": 2},
    departs="Its questions are the task `wiki`, whose hops replace names by descriptions. None is "
    "blurred.",
)
def asearcher(config: Mapping[str, Any]) -> Settings:
    """Samples four steps ahead, with decoupled PPO, on F1 where every turn is well formed."""
    return _searching(config) | {
        "reward": dict(name="short_answer", measure="f1", strict=True),
        "overlap.staleness": 4,
        "correction": dict(name="truncated_is", cap=5.0, drop=True, stale_only=False),
        "advantage": dict(name="returns", group_baseline=True),
        "selection.gates.mixed": dict(name="mixed_outcomes"),
        "loss.policy": dict(name="clipped_surrogate", low=0.4, high=0.4),
    }


@_on_wiki(
    37,
    demo_settings={"stages[0].rollout.method.replies": True},
    departs="The reward has the paper's format term. Evaluation searches the corpus.",
)
def ssrl(config: Mapping[str, Any]) -> Settings:
    """The policy writes its own search results in training, and they take no loss."""
    reward = dict(name="short_answer", form=0.1)
    return _searching(config) | {"rollout.method": dict(name="self_search"), "reward": reward}


@_on_wiki(
    137,
    departs="Until `environment.simulator` names a model, useful results are the retriever's, and "
    "noise is random passages.",
)
def zerosearch(config: Mapping[str, Any]) -> Settings:
    """Simulated search results, of which a rising share are noise."""
    return _searching(config, "simulated_search") | {
        "reward": dict(name="short_answer", measure="f1")
    }


@_on_wiki(258, demo_settings=_KNOWN | {"subset.known.template": "{prompt}"}, status="shown")
def ikea(config: Mapping[str, Any]) -> Settings:
    """Pays more for right answers with fewer searches, on as many known questions as unknown."""
    return _searching(config) | {
        "reward": dict(name="knowledge_boundary"),
        "subset.known.name": "half_known",
    }


@_on_wiki(74, demo_settings=_KNOWN | {"rollout.method.template": "{prompt}"})
def akbe(config: Mapping[str, Any]) -> Settings:
    """Also answers without search, and imitates each question's cheapest right episode."""
    return _searching(config) | {
        "rollout.method.name": "dual_paths",
        "replay": dict(name="imitated"),
        "loss.imitation": dict(name="likelihood", weight=0.05, normalizer="seq_mean_token_mean"),
    }


@_on_wiki(
    197,
    demo_settings={"rollout.method.phrases": ["?", "?!"], "environment.garbled": 0.3},
    departs="Probes are filtered before they are continued, and get a whole budget of their own.",
)
def rex_rag(config: Mapping[str, Any]) -> Settings:
    """Failures go on after a phrase such as "wait", with ratios corrected for that."""
    return _searching(config) | {
        "rollout.method.name": "probes",
        "adjustments.probes": dict(name="probe_mixture"),
        "loss.policy": dict(name="mixed_surrogate"),
    }


@_on_wiki(
    245,
    demo_settings=_labelled("judge"),
    departs="As in the authors' code, a result is useful if it holds an answer, and a rejected one "
    "stays in the context.",
)
def reseek(config: Mapping[str, Any]) -> Settings:
    """The agent labels each result as useful or not, and is paid for true labels."""
    return _searching(config, request=_JUDGE) | {"reward": dict(name="judged_results")}


@_on_wiki(
    257,
    demo_settings=_labelled("reflect"),
    departs="From the abstract. A rule says whether a goal was met, until `reward.judge` names a "
    "model. The demo states no goals. `environment.garbled` is its test of robustness.",
)
def re_searcher(config: Mapping[str, Any]) -> Settings:
    """Each search has a goal, and a reflection on whether it was met earns a bonus."""
    return _searching(config, request=_GOALS) | {"reward": dict(name="reflected_goals")}


@_on_wiki(
    230,
    "an answerer",
    demo_settings={"task.given": 0.5, "models.answerer": f"{_SCRIPTS}reader"},
    departs="From the abstract, with our prices. Exact match stands in for the judge, and the "
    "demo's answerer is a script.",
)
def rag_policy(config: Mapping[str, Any]) -> Settings:
    """REINFORCE on whether to fetch passages for a frozen answerer, or to save their tokens."""
    return _searching(config) | {
        "reward": dict(name="fetch_or_skip"),
        "advantage": dict(name="returns"),
    }


@_on_wiki(
    248,
    "an answerer",
    "a judge",
    demo_settings={"models.answerer": f"{_SCRIPTS}reader", "models.judge": f"{_SCRIPTS}planned"},
    departs="From the abstract and a survey. The demo's answerer and judge are scripts.",
)
def search_planner(config: Mapping[str, Any]) -> Settings:
    """PPO on a planner, for what its searches gain a frozen answerer, less their cost."""
    reward = dict(name="search_plan", judge="judge")
    return _searching(config, plain=True) | {"reward": reward, "advantage": dict(name="gae")}


@_on_wiki(
    264,
    departs="It trains the planner. Each agent is a run of `search_r1`, named in `models` and in "
    "`environment.agents`. Shared words stand for relevance to a conclusion. With other than two "
    "sources, set `reward.offered`. The demo has no agents, and its two sources are one wiki.",
)
def hiersearch(config: Mapping[str, Any]) -> Settings:
    """A planner calls a frozen search agent for each source, and sees only filtered evidence."""
    return _searching(config, "delegation") | {"reward": dict(name="varied_tools")}


@paper(
    267,
    needs=("a writer",),
    demo_settings=demos.WARM
    | {
        "models.writer": f"{_SCRIPTS}note_writer",
        "rollout.method.instructions": ["", "0123456789"],
        "rollout.method.refill": 6,
    },
    departs="From the abstract. Rewrites are scored on the step's own questions. The demo searches "
    "nothing, and its writer is a script.",
)
def inspo(config: Mapping[str, Any]) -> Settings:
    """A population of instructions is drawn by reward, pruned, and rewritten from failures."""
    return {"rollout.method.name": "instruction_population"}


@paper(
    12,
    needs=("a writer",),
    demo_settings=demos.WARM | {"models.writer": f"{_SCRIPTS}note_writer"},
    departs="Its practice without training. One call to the writer, on up to four groups, stands "
    "for its four stages. Its RL is plain GRPO with tools. The demo's writer is a script.",
)
def youtu_agent(config: Mapping[str, Any]) -> Settings:
    """Learns a list of notes for the prompt from groups of attempts. It changes no weights."""
    return {"rollout.method": dict(name="experience_notes"), "optimizer.learning_rate": 0.0}
