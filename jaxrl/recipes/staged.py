"""Papers that change the data, the objective or the limits as a run goes on."""

from collections.abc import Mapping
from typing import Any

from jaxrl.recipes import demos
from jaxrl.recipes.base import Settings, around, paper

IMITATE_SUCCESSES = dict(
    selection=dict(gates=dict(successful=dict(name="successful"))),
    advantage=dict(name="none"),
    loss=dict(policy=dict(name="likelihood", weight=1.0)),
)


def _phase_on(column: str, *values: str) -> Settings:
    """A phase on the rows that have one of some values."""
    where = dict(name="where", column=column, values=list(values))
    return dict(name=values[-1], subset={column: where})


def _bands(count: int, subset: str = "difficulty_band") -> list[Settings]:
    return [
        dict(
            name=f"band_{n + 1}",
            subset=dict(band=dict(name=subset, low=n / count, high=(n + 1) / count)),
        )
        for n in range(count)
    ]


@paper(233, departs="A cycle is a third of the run.")
def siri(config: Mapping[str, Any]) -> Settings:
    """The limit on tokens falls to half and comes back, three times."""
    return {"rollout.length_schedule": dict(name="cycling")}


@paper(
    144,
    status="text only",
    needs=("tools",),
    demo="products",
    demo_settings={"tools.format": "code", "tools.turns": 3, "stages[0].rollout.method": "traces"},
    departs="It imitates each step's successes once, and each of the three limits holds for a "
    "third of the run. The demo runs code, and has no browser.",
)
def tti(config: Mapping[str, Any]) -> Settings:
    """Imitates its own successful episodes, while the limit on turns grows."""
    return {
        "selection.gates.successful": dict(name="successful"),
        "advantage": dict(name="none"),
        "loss.policy": dict(name="likelihood", weight=1.0),
        "rollout.turn_schedule": dict(name="rising", shares=[1 / 3, 2 / 3, 1.0]),
    }


@paper(
    135,
    status="text only",
    demo_settings=demos.SMALL,
    departs="The length reward is for every completion, as in the paper, and stays at its lowest "
    "past twice the target, as in the code. Each phase filters the problems anew, where the paper "
    "does so once.",
)
def pcurl(config: Mapping[str, Any]) -> Settings:
    """Weighs easy, then medium, then hard prompts most, and ends with a length reward."""
    phases: list[Settings] = [
        dict(
            name=favour,
            adjustments=dict(difficulty=dict(name="difficulty_weighting", favour=favour)),
        )
        for favour in ("easy", "medium", "hard")
    ]
    phases[-1]["shaping"] = dict(length=dict(name="target_length"))
    return {"subset.unsolved": dict(name="pass_rate_band", high=0.5), "phases": phases}


@paper(
    121,
    needs=("a judge",),
    demo_settings=demos.SMALL | demos.judged_by("lenient") | {"stages[0].steps": 28},
    departs="It carries over the problems that are never solved, as the authors' run did; "
    "`--config.curriculum=tiers` with `prefer=hard` is the weighted form. " + demos.SCRIPTED,
)
def qwenlong(config: Mapping[str, Any]) -> Settings:
    """Short prompts, and then long ones with the short that still fail. A judge may overrule."""
    return around(config, "rule_or_judge") | {"phases": _bands(2, "length_band")}


@paper(
    122,
    demo_settings=demos.GRADED,
    departs="The hard phases take an eighth of the prompts, with eight times the completions, and "
    "each picks its share anew from all the problems. The demo has no code.",
)
def drive(config: Mapping[str, Any]) -> Settings:
    """A broad phase, and then ever fewer of the hardest problems, with large groups."""
    sizes = config.get("rollout", {})
    large = dict(group=8 * sizes.get("group", 8), prompts=max(sizes.get("prompts", 4) // 8, 1))
    broad = dict(
        name="broad", share=1, rollout=dict(length_schedule=dict(name="fixed", share=0.75))
    )
    hard = [
        dict(
            name=f"hardest_{kept}",
            share=share,
            rollout=large,
            subset=dict(hard=dict(name="hardest", share=kept / 175)),
        )
        for kept, share in ((72, 2), (50, 1), (25, 1))
    ]
    return {"phases": [broad, *hard]}


@paper(
    118,
    status="text only",
    needs=("a format column",),
    demo_settings=demos.FORMATS,
    departs="Our reading of the abstract.",
)
def medcco(config: Mapping[str, Any]) -> Settings:
    """Closed questions, and then open ones."""
    return {
        "phases": [_phase_on("format", "yes_no", "choice", "closed"), _phase_on("format", "open")]
    }


@paper(
    148,
    status="text only",
    needs=("a format column",),
    demo_settings=demos.FORMATS,
    departs="Our reading of the abstract. The reward filters the samples, where the paper has a "
    "judge.",
)
def curr_reft(config: Mapping[str, Any]) -> Settings:
    """Yes or no, then choices, then open answers, and last imitation of its own right answers."""
    formats = [_phase_on("format", name) for name in ("yes_no", "choice", "open")]
    return {"phases": [*formats, dict(name="imitation", **IMITATE_SUCCESSES)]}


@paper(
    129,
    status="text only",
    needs=("a judge",),
    demo_settings=demos.MAZES | demos.judged_by("lenient"),
    departs="Our reading of the abstract. The demo walks mazes. " + demos.SCRIPTED,
)
def craft_gui(config: Mapping[str, Any]) -> Settings:
    """Three bands of difficulty, with a judge's score added to the rules'."""
    return around(config, "rule_or_judge", judge_weight=0.2) | {"phases": _bands(3)}


@paper(
    146,
    status="text only",
    demo_settings=demos.SMALL,
    departs="Our reading of the abstract. Gradients are compared whole, with no projection, and "
    "again in each round. They are of the solutions, or else of the answers.",
)
def vision_g1(config: Mapping[str, Any]) -> Settings:
    """Three rounds, each on the influential problems of middling pass rate."""
    return {
        "subset.influence": dict(name="influential"),
        "subset.middling": dict(name="pass_rate_band", low=0.2, high=0.8),
        "phases": [dict(name=f"round_{number}") for number in (1, 2, 3)],
    }


@paper(
    168,
    needs=("a domain column",),
    demo_settings=demos.DOMAINS,
    departs="Our reading of the abstract. The demo's code is for a tape machine, and is read, not "
    "written.",
)
def acereason(config: Mapping[str, Any]) -> Settings:
    """Maths and then code, with a growing limit on tokens, and later only the harder problems."""
    phases = []
    for domain in ("maths", "code"):
        early, late = _phase_on("domain", domain), _phase_on("domain", domain)
        early["rollout"] = dict(length_schedule=dict(name="rising", shares=[0.25, 0.5]))
        late["rollout"] = dict(length_schedule=dict(name="rising", shares=[0.75, 1.0]))
        late["subset"]["hard"] = dict(name="pass_rate_band", high=6 / 16, tries=16)
        phases += [early, late | dict(name=f"hard_{domain}")]
    return {"phases": phases, "learner.epochs": 1, "learner.minibatches": 1}


@paper(
    141,
    demo_settings=demos.DOMAINS | {"eval.probes.domains": dict(name="cross_domain")},
    departs="Our reading of the abstract. Its matrix of transfer is "
    "`--config.eval.probes.domains=cross_domain`, as in the demo.",
)
def multi_domain(config: Mapping[str, Any]) -> Settings:
    """Bands of difficulty, with the reference and the optimizer made new for each."""
    return {"phases": _bands(3)}
