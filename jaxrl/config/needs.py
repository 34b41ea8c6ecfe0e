"""What a stage's pieces declare that they need, and whether a config can give it to them."""

import dataclasses
import inspect
import itertools
from collections.abc import Iterator, Mapping

from ml_collections import ConfigDict

from jaxrl import pieces
from jaxrl.config.schema import PIECE_SETS, PIECES, plain, stage_configs
from jaxrl.errors import JaxrlError, unknown
from jaxrl.models.outputs import OUTPUTS, output_for
from jaxrl.objectives import NORMALIZERS
from jaxrl.objectives.scopes import SCOPES
from jaxrl.supply import has_turns
from jaxrl.training.columns import DERIVED, SCORERS

_OTHERS = ("advantage", "value", "mean_entropy", "answer", "behavior_logp")
_ASSESSING = ("shaping.", "selection.gates.", "advantage", "roles.", "adjustments.")


def pieces_of(config: ConfigDict, under: str = "") -> dict[str, pieces.Bound]:
    """Returns a stage's or a config's pieces by key, without terms and rewards of weight 0."""
    found: dict[str, pieces.Bound] = {}
    for key, library in (PIECES | PIECE_SETS).items():
        if key.startswith(under) and key.partition(".")[0] in config:
            value = plain(config[key])
            specs = {key: value} if key in PIECES else {f"{key}.{n}": s for n, s in value.items()}
            used = ((name, spec) for name, spec in specs.items() if spec.get("weight", 1))
            found |= {name: pieces.build(spec, library) for name, spec in used}
    return found


@dataclasses.dataclass(frozen=True)
class Needs:
    """What a stage's pieces need to have computed and loaded.

    Attributes:
        reads: The columns to compute, each with a piece that reads it.
        early: The columns needed before selection. The rest are computed for admitted rows alone.
        functions: The columns that a piece computes with a function of its own.
        writes: The columns that pieces add.
        models: The other models, each with the key of a piece that uses it.
        aligned: The models among those that are fed the policy's tokens.
        after: The token to put after each row, if a piece reads the network there.
    """

    reads: dict[str, pieces.Bound]
    early: set[str]
    functions: dict[str, pieces.Bound]
    writes: set[str]
    models: dict[str, str]
    aligned: set[str]
    after: int | None
    offline: bool

    @classmethod
    def of(cls, stage: ConfigDict) -> "Needs":
        """Collects a stage's needs, and refuses one whose pieces do not fit together."""
        used = pieces_of(stage)
        declared = {key: pieces.traits(piece) for key, piece in used.items()}
        offline = declared["rollout.method"].offline
        _check_settings(stage, declared)
        writes = {name for traits in declared.values() for name in traits.writes}
        passes = stage.learner.epochs * stage.learner.minibatches
        reads = {"old_logp": used["advantage"]} if passes > 1 and not offline else {}
        models: dict[str, str] = {}
        early: set[str] = set()
        functions = {}
        for key, traits in declared.items():
            for column in set(traits.reads) - writes:
                if callable(column):
                    functions[column.__name__] = output_for(column, used[key])
                    column = column.__name__
                else:
                    _check_column(column, key, offline, writes)
                reads[column] = used[key]
                early |= {column} if key.startswith(_ASSESSING) else set()
                models |= {m: key for m in ("teacher", "delayed") if column.startswith(f"{m}_")}
            models |= dict.fromkeys(traits.models, key)
        models |= {name: key for key, name in _named_models(stage, used) if name == "delayed"}
        aligned = {name for name, key in models.items() if key != "rollout.method"}
        after = stage.rollout.after_id if any(t.after_end for t in declared.values()) else None
        return cls(reads, early, functions, writes, models, aligned, after, offline)


def _named_models(stage: ConfigDict, used: Mapping[str, pieces.Bound]) -> Iterator[tuple[str, str]]:
    """Yields (config key, name) for each model that is asked for text or scores."""
    for role in pieces.traits(used["rollout.method"]).roles:
        yield f"roles.{role}.model", stage.roles[role].model
    for key, piece in used.items():
        for setting in pieces.traits(piece).asks:
            parameter = inspect.signature(piece).parameters[setting]
            if isinstance(name := parameter.default, str) and name.isidentifier():
                yield f"{key}.{setting}", name


def _check_named_parts(config: ConfigDict, stage: ConfigDict) -> None:
    """Checks that the peers, other models, pool and checker that a stage names all exist."""
    used, taken = pieces_of(stage), {"policy", "delayed", *config.models}
    used |= {} if pieces.traits(used["rollout.method"]).offline else pieces_of(config, "eval.")
    for name in stage.peers:
        if not name.isidentifier() or name in taken:
            raise JaxrlError(f"The peer '{name}' needs a plain name that no other model has.")
        taken.add(name)
    for key, name in _named_models(stage, used):
        if name not in taken:
            raise JaxrlError(
                f"{key} needs a model '{name}'. Name it with --config.models.{name}=MODEL or, "
                f"for a copy of the policy that is trained apart, with --config.peers={name}."
            )
    for key, traits in ((key, pieces.traits(piece)) for key, piece in used.items()):
        if traits.grows and not config.pool.size:
            raise JaxrlError(f"The piece in {key} makes problems. Set --config.pool.size for them.")
        if traits.proves and stage.search.checker.name == "none":
            raise JaxrlError(f"The piece in {key} needs a prover. Set --config.search.checker.")
    sized = pieces.traits(used["rollout.method"]).sizes_steps
    if not (stage.search.separator or stage.search.step_tokens or sized):
        raise JaxrlError("A search needs steps. Set search.separator or search.step_tokens.")
    if not (stage.search.rounds or stage.search.tokens or stage.search.leaves):
        raise JaxrlError("A search needs a budget. Set search.rounds, tokens or leaves.")


def _check_column(column: str, key: str, offline: bool, writes: set[str]) -> None:
    scorer, _, output = column.partition("_")
    known = column in DERIVED + _OTHERS or (scorer in SCORERS and output in OUTPUTS)
    if not (known or column.startswith("reward/")):
        columns = ", ".join(sorted({*DERIVED, *_OTHERS, *writes}))
        raise JaxrlError(
            f"The piece in {key} reads '{column}', which nothing computes. Set an advantage or an "
            f"adjustment that writes it, in every stage and phase. There are: {columns}; "
            f"reward/NAME; and {'_, '.join(SCORERS)}_ before any of {', '.join(OUTPUTS)}."
        )
    if offline and (column == "behavior_logp" or column.startswith("reward/")):
        raise JaxrlError(
            f"The piece in {key} needs sampled episodes, and rollout.method reads data."
        )


def _check_settings(stage: ConfigDict, declared: Mapping[str, pieces.Traits]) -> None:
    rollout, ahead = stage.rollout, stage.overlap.staleness
    if stage.learner.minibatches > rollout.prompts:
        raise JaxrlError(
            f"learner.minibatches must be at most rollout.prompts, which is {rollout.prompts} in "
            f"the stage {stage.name}. Lower it."
        )
    if stage.overlap.segment and not ahead:
        raise JaxrlError(
            "overlap.segment parks rows until a later step. Set overlap.staleness too."
        )
    if ahead and ((method := declared["rollout.method"]).offline or method.on_policy):
        why = "reads its episodes from data" if method.offline else "needs the newest weights"
        raise JaxrlError(
            f"The piece in rollout.method {why}, and so cannot run ahead of the learner. Set "
            "overlap.staleness=0."
        )
    if not any(key.startswith("loss.") for key in declared):
        raise JaxrlError("Every term of the loss has weight 0. Give one of them a weight.")
    for name, term in stage.loss.items():
        for setting, choices in (("over", SCOPES), ("normalizer", NORMALIZERS)):
            if term[setting] and term[setting] not in choices:
                raise unknown(f"loss.{name}.{setting}", term[setting], choices)
    for key, traits in declared.items():
        if rollout.group < traits.min_group:
            raise JaxrlError(
                f"The piece in {key} compares completions of one prompt, so rollout.group must "
                f"be at least {traits.min_group}, not {rollout.group}."
            )


def parks_rows(stage: ConfigDict, latents: bool) -> bool:
    """Whether its rollout is plain sampling, in which a row can go on under newer weights."""
    return stage.rollout.method.name == "sample" and stage.steering.name == "none" and not latents


def is_offline(stage: ConfigDict) -> bool:
    return pieces.traits(pieces_of(stage, "rollout.method")["rollout.method"]).offline


def warm_stages(config: ConfigDict) -> int:
    """Returns how many supervised stages come first."""
    return len(list(itertools.takewhile(is_offline, config.stages)))


def models_used(config: ConfigDict) -> tuple[set[str], set[str]]:
    """Refuses a config that lacks a model or an extra. Returns those used, and those aligned."""
    stages = stage_configs(config)
    needs, whole = [Needs.of(stage) for stage in stages], pieces_of(config)
    for stage in stages:
        _check_named_parts(config, stage)
    declared = [(k, pieces.traits(p)) for c in stages for k, p in pieces_of(c).items()]
    declared += [(key, pieces.traits(piece)) for key, piece in whole.items()]
    wanted = {name: key for key, traits in declared for name in traits.models}
    wanted |= {name: key for stage in needs for name, key in stage.models.items()}
    for name in sorted(wanted.keys() - {*config.models, "delayed"}):
        raise JaxrlError(
            f"The piece in {wanted[name]} needs a {name} model. Name its folder, its hub name or "
            f"its run with --config.models.{name}=MODEL."
        )
    for key, traits in declared:
        for name in (name for name in traits.extras if not config.model.extras[name]):
            raise JaxrlError(
                f"The piece in {key} needs an extra. Set --config.model.extras.{name}."
            )
    tools = config.tools.functions or config.tools.mcp or config.tools.format == "code"
    if tools and config.environment.name != "none":
        raise JaxrlError(
            "An environment answers every turn itself, and so works with no other tools. Set "
            "environment=none, or call them from its `step`."
        )
    if any(stage.rollout.agent not in ("", config.rollout.agent) for stage in stages):
        raise JaxrlError("All stages share one agent. Set rollout.agent only at the top level.")
    if config.rollout.agent and (tools or config.environment.name != "none"):
        raise JaxrlError(
            "rollout.agent brings its own tools and world. Take tools.functions, tools.mcp and "
            "environment out of the config, and call them from the agent."
        )
    for key in (key for key, traits in declared if traits.interactive):
        if config.environment.name == "none":
            raise JaxrlError(f"The piece in {key} needs an environment. Set --config.environment.")
    if config.model.extras.latent_until and has_turns(config):
        raise JaxrlError("model.extras.latent_until works with no tools, environment or agent.")
    for stage in stages:
        if stage.overlap.segment and not parks_rows(stage, bool(config.model.extras.latent_until)):
            raise JaxrlError(
                "overlap.segment parks rows, which only rollout.method=sample can, with no "
                "steering and no model.extras.latent_until. Set overlap.segment=0."
            )
    probing = {n for k, traits in declared if k.startswith("eval.") for n in traits.models}
    aligned = {name for stage in needs for name in stage.aligned} | probing - {"reward"}
    return wanted.keys() - {"delayed"}, aligned - {"delayed"}
