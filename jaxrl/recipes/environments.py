"""Papers on long episodes: games, devices, simulated users and second attempts."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes.base import Settings, around, paper, recipe
from jaxrl.recipes.baselines import SAMPLING_KEYS

_SCRIPTS = "jaxrl.environments.scripted:"
_NO_SCREEN = "The demo is a tree of menus, as text."
_USER = "The demo's customer is a script. `environment.user` names a model for the part."


def _game(
    name: str, turns: int, tokens: int, mistakes: float, steps: int = 60, **settings: Any
) -> Settings:
    return {
        "environment": dict(name=name, terse=True, **settings),
        "tools.turns": turns,
        "tools.turn_tokens": tokens,
        "stages[0].rollout.method.mistakes": mistakes,
        "stages[0].steps": steps,
    }


_ROOMY: Settings = {"rollout.max_new_tokens": 64, "stages[0].rollout.max_new_tokens": 64}
_MENUS = _game("menu_tree", 9, 1, 0.3, 50)
_QUESTIONS = _game("twenty_questions", 11, 1, 0.3)
_DESK = _game("order_desk", 5, 2, 0.2, 100)


def _in_game(number: int, settings: Settings, *needs: str, **details: Any) -> Any:
    return paper(number, needs=needs, demo="game", demo_settings=settings, **details)


def _own(config: Mapping[str, Any], name: str, **settings: Any) -> Settings:
    """An environment that plays the data's problems, with any settings that the config has."""
    given = config.get("environment")
    kept = given if isinstance(given, dict) and given.get("name") == name else {}
    return {"environment": kept | dict(name=name, **settings)} | _playing(config)


def _theirs(config: Mapping[str, Any], needed: str, game: str, **settings: Any) -> Settings:
    """The config's environment, which takes the settings if it is the built-in `game`."""
    given = config.get("environment") or "none"
    name = given["name"] if isinstance(given, dict) else given
    if name == game:
        return _own(config, game, **settings)
    unset = dict(name="none", needed=f"{needed}, as the built-in {game} is")
    return {"environment": unset if name == "none" else given} | _playing(config)


def _wrapped(config: Mapping[str, Any], name: str, **settings: Any) -> Settings:
    """Around the config's environment, if it has one. A config may hold the wrapper already."""
    given = config.get("environment")
    given = given if isinstance(given, dict) else {"name": given or "none"}
    inner = {} if given["name"] in (name, "none") else {"inner": given}
    kept = given if given["name"] == name else {}
    return {"environment": dict(name=name, **settings) | kept | inner} | _playing(config)


def _two_scores(config: Mapping[str, Any], **settings: Any) -> Settings:
    """Never one inside another, because the inner one would read the last attempt both times."""
    given = config.get("reward")
    if isinstance(given, dict) and given.get("name") == "two_scores":
        return {"reward": given | settings}
    return around(config, "two_scores", **settings)


def _playing(config: Mapping[str, Any]) -> Settings:
    """A warm start on solutions becomes one on the environment's expert."""
    methods = (stage.get("rollout", {}).get("method") for stage in config.get("stages", ()))
    return {
        f"stages[{number}].rollout.method": dict(name="played")
        for number, method in enumerate(methods)
        if method in ("solutions", {"name": "solutions"})
    }


def _demo_of(settings: Settings, name: str, **own: Any) -> Settings:
    return settings | {"environment": dict(name=name, inner=settings["environment"], **own)}


@recipe("Turn-level credit", needs=("rewards for turns",), demo="game", status="shown")
def turn_credit(config: Mapping[str, Any]) -> Settings:
    """GRPO for each turn, on the rewards from that turn on."""
    return {"advantage": dict(name="turn_returns")}


@_in_game(
    200,
    {
        "rollout.prompts": 32,
        "advantage.gamma": 0.9,
        "optimizer.learning_rate": 1e-3,
    },
    "recorded actions or an expert",
    excludes=("curriculum", *SAMPLING_KEYS),
    departs="Its ILQL, and three of its games. There is one Q, which is the change in the policy's "
    "own logits, so `beta` is fixed in training. "
    "The conservative term has weight 0.1, and not 0. The target moves a tenth of the way in each "
    "step, and not 0.005. Its other baselines are `sft`, `tti` and `ppo`.",
)
def lmrl_gym(config: Mapping[str, Any]) -> Settings:
    """Offline ILQL on the episodes of a poor player, whose values then guide decoding."""
    return {
        "rollout.method": dict(name="played", graded=True, mistakes=0.7),
        "rollout.group": 1,
        "model.extras.score": True,
        "advantage.name": "bootstrapped",
        "loss.policy": dict(name="ilql", conservative=0.1),
        "delayed": dict(name="moving_average", every=1, decay=0.9),
    }


@_in_game(
    231,
    _QUESTIONS
    | {"steps": 60, "rollout.prompts": 16, "optimizer.learning_rate": 1e-3, "critic.warmup": 3},
    "an environment",
    departs="The demo has sixteen things, and a rule for an oracle.",
)
def entity_deduction(config: Mapping[str, Any]) -> Settings:
    """PPO at twenty questions, where a quick win scores most."""
    return _theirs(config, "a guessing game", "twenty_questions", arena=True) | {
        "advantage": dict(name="gae")
    }


@_in_game(
    190,
    _QUESTIONS | {"advantage.warmup": 3},
    "an environment",
    departs="The critics are heads on the policy. Q also learns from replay. V and the actor learn "
    "from fresh episodes, and not from new utterances at replayed states.",
)
def archer(config: Mapping[str, Any]) -> Settings:
    """Critics of whole utterances give the advantage for each turn's tokens."""
    return {
        "model.extras.projection": 4,
        "advantage.name": "utterance_values",
        "replay": dict(name="past_utterances"),
        "loss.policy": dict(name="clipped_weight", normalizer="seq_mean_token_sum"),
        "loss.critic": dict(name="utterance_critic"),
        "delayed": dict(name="moving_average", every=1, decay=0.9),
    }


_SUCCESS_CRITIC: Settings = {
    "model.extras.projection": 2,
    "loss.critic": dict(name="success_critic"),
}


@_in_game(
    43,
    _MENUS,
    "an environment",
    status="text only",
    departs="The authors' code's filters, over each step's episodes and not a buffer. Both critics "
    "are heads on the policy, the offline part is the warm start, and the config's reward stands "
    "for the judge. " + _NO_SCREEN,
)
def digirl(config: Mapping[str, Any]) -> Settings:
    """Imitates the good steps of the episodes that most beat a critic's forecast."""
    return _SUCCESS_CRITIC | {
        "advantage": dict(name="filtered_steps"),
        "loss.policy": dict(name="clipped_weight", normalizer="seq_mean_token_sum"),
    }


@_in_game(
    161,
    _MENUS,
    "an environment",
    status="text only",
    departs="A phase is ten steps. Failed tasks return as they are, until `rollout.method.writer` "
    "names a model. Tasks that seem too hard or too easy are played, and then take no loss. The "
    "loss is the authors' code's, and `loss.policy.form=paper` gives the paper's. The critic is a "
    "head on the policy, and the reward is the config's. " + _NO_SCREEN,
)
def webrl(config: Mapping[str, Any]) -> Settings:
    """Regresses each good step's log-ratio, on tasks that failed and on replayed successes."""
    return _SUCCESS_CRITIC | {
        "rollout.method": dict(name="failed_again"),
        "advantage": dict(name="feasible_steps"),
        "replay": dict(name="stored_successes"),
        "loss.policy": dict(name="step_regression"),
        "reference": dict(name="moving_average", every=10, decay=0.0),
    }


@_in_game(
    87,
    _demo_of(_MENUS | {"stages[0].steps": 25}, "patched", patch="{action}"),
    "recorded traces or an expert",
    status="text only",
    departs="The step's reward and the advantage are the authors' code's. An episode is one row, "
    "in which the expert's action follows a wrong one and does not replace it. " + _NO_SCREEN,
)
def ui_s1(config: Mapping[str, Any]) -> Settings:
    """Follows an expert's trace, patching wrong actions, with discounted credit for each step."""
    return _wrapped(config, "patched") | {"advantage": dict(name="semi_online")}


@_in_game(
    15,
    _demo_of(_MENUS | _ROOMY | {"tools.turn_tokens": 3}, "thinking", separator=">", request=""),
    "right thoughts or a corrector",
    status="text only",
    departs="One turn of each episode is corrected. " + _NO_SCREEN,
)
def gtr(config: Mapping[str, Any]) -> Settings:
    """PPO on thoughts and actions, with imitation of corrected thoughts from a buffer."""
    return _wrapped(config, "thinking") | {
        "rollout.method": dict(name="corrected_thoughts"),
        "advantage": dict(name="gae"),
        "replay": dict(name="imitated", capacity=64.0),
        "loss.imitation": dict(name="likelihood"),
    }


_RCI = ("\nFind the faults in that.\n", "\nNow write it again, without those faults.\n")


@_in_game(
    221,
    _demo_of(
        _MENUS | _ROOMY | {"stages[0].steps": 15, "tools.turns": 14},
        "revised",
        requests=["f", "i"],
        again="r",
    ),
    status="text only",
    evaluates=True,
    departs="No weights change. With no environment, the last revision is the answer. It never "
    "stops early on the gold answer. " + _NO_SCREEN,
)
def rci(config: Mapping[str, Any]) -> Settings:
    """The model faults and rewrites its plan, and is asked again for invalid actions."""
    changes = _wrapped(config, "revised", requests=list(_RCI), tries=3)
    if "inner" not in changes["environment"]:
        changes |= _two_scores(config, first=0.0)
    return changes | {"optimizer.learning_rate": 0.0}


@paper(
    227,
    demo="second_try",
    status="shown",
    departs="From a reimplementation. Each attempt has a baseline of its own, from its group.",
)
def score(config: Mapping[str, Any]) -> Settings:
    """Trains a second attempt while the first is held, and then both, with a bonus for progress."""
    held = dict(name="kl_penalty", weight=0.1, over="first_turn")
    return (
        _wrapped(config, "revised")
        | _two_scores(config, first=1.0, bonus=10.0, until=0.5)
        | {
            "advantage": dict(name="turn_returns", gamma=0.0, scale=False),
            "loss.kl": dict(name="kl_penalty", weight=0.01),
            "phases": [dict(name="revision", loss=dict(held=held)), dict(name="both")],
        }
    )


@_in_game(
    17,
    _game("registry", 4, 0, 0.2, 100),
    "an environment",
    departs="The demo's functions are random tables, and not written by a model. Whole episodes "
    "are sampled, and each turn is compared with its group's. A turn with neither calls nor an "
    "answer counts as a broken call.",
)
def ftrl(config: Mapping[str, Any]) -> Settings:
    """Each turn earns for the sub-questions that it settles, and less for each further call."""
    return _theirs(config, "one that pays for each useful call", "registry") | {
        "advantage": dict(name="turn_returns", gamma=0.0)
    }


@_in_game(
    242,
    _game("workshop", 1, 0, 0.0, 100)
    | {"model.builtin.words": ["def f(x):return x*", "print(f(", "print(", "))"]},
    "a tasks column",
    departs="From a secondary account. Each task is one program, and the demo's are products.",
)
def sage(config: Mapping[str, Any]) -> Settings:
    """An episode is two tasks, and a function from the first earns more if the second uses it."""
    return _own(config, "workshop") | {
        "reward": dict(name="skill_chain"),
        "advantage": dict(name="turn_returns", gamma=0.0, scale=False),
    }


@_in_game(
    219,
    _DESK,
    departs="Episodes with an advantage under 0.01 are kept, and the clip is the config's, not "
    "0.1. The demo's API is the order desk, not AppWorld.",
)
def loop(config: Mapping[str, Any]) -> Settings:
    """Leave-one-out advantages under PPO's clip, over several passes, with no critic."""
    return {
        "advantage": dict(name="rloo"),
        "learner.epochs": 2,
        "normalizer": dict(name="seq_mean_token_mean"),
    }


@_in_game(205, _DESK, "an environment", departs=_USER)
def mua_rl(config: Mapping[str, Any]) -> Settings:
    """GRPO with a simulated user and an API, where only a finished task is paid."""
    return _theirs(config, "a user and an API", "order_desk", score="done") | {
        "loss.kl": dict(name="kl_penalty", weight=0.001)
    }


@_in_game(
    69,
    _DESK | {"tools.turns": 7},
    "an environment",
    departs="From the abstract, with our score. The warm start is on the expert's dialogues. "
    + _USER,
)
def cove(config: Mapping[str, Any]) -> Settings:
    """Constraints drawn from the database both script a vague customer and check the agent."""
    return _theirs(config, "a user with constraints", "order_desk", score="constraints", wishes=2)


@_in_game(
    111,
    _DESK,
    "an environment",
    departs="The demo is the order desk, where the agent's writes also move the mood. "
    "`environment.think` requires thoughts. " + _USER,
)
def rlver(config: Mapping[str, Any]) -> Settings:
    """PPO on the simulated user's final mood."""
    return _theirs(config, "a user with a mood", "order_desk", score="mood") | {
        "advantage": dict(name="gae")
    }


@_in_game(
    203,
    _demo_of(
        _game("order_desk", 6, 1, 0.0, 20) | {"steps": 120, "optimizer.learning_rate": 1e-3},
        "managed",
        experts=[_SCRIPTS + name for name in ("asker", "soother", "clerk")],
        line="",
        request="",
    ),
    "an environment",
    "experts",
    departs="From the abstract. The experts are any models or functions, and scripts in the demo. "
    "Q-learning is on fresh episodes, with no target network.",
)
def dialogue_manager(config: Mapping[str, Any]) -> Settings:
    """Q-learning over which frozen expert's reply to send."""
    return _wrapped(config, "managed") | {
        "model.extras.score": True,
        "advantage": dict(name="bootstrapped", gamma=0.8),
        "loss.policy": dict(name="q_learning"),
    }


@_in_game(
    132,
    {"task": dict(name="consultations"), "environment": dict(name="referral", instruction="")},
    "opinions",
    status="text only",
    departs="From a secondary account. One policy routes and then decides. The demo's specialists "
    "are right 60% of the time.",
)
def mmedagent(config: Mapping[str, Any]) -> Settings:
    """Picks specialists and weighs their opinions, on cases where ever fewer of them are right."""
    phases = [
        dict(
            name=agreement,
            subset=dict(agreement=dict(name="where", column="agreement", values=agreement)),
            loss=dict(entropy=dict(name="entropy_bonus", weight=bonus)),
        )
        for agreement, bonus in (("all", 0.0), ("some", 0.005), ("none", 0.03))
    ]
    return _own(config, "referral") | {
        "advantage": dict(name="turn_returns", gamma=0.0),
        "phases": phases,
    }
