"""Whether a stage's pieces fit together, and which of them is at fault when not."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from jaxrl import pieces
from jaxrl.episode import Prompt
from jaxrl.errors import JaxrlError

_COLUMNS = ("old_logp", "ref_logp", "value", "advantage", "mean_entropy")


@contextlib.contextmanager
def blaming(key: str) -> Iterator[None]:
    try:
        yield
    except JaxrlError:
        raise
    except Exception as error:
        raise JaxrlError(
            f"The piece in {key} failed a dry run with {type(error).__name__}: {error}. "
            "Check its settings and its signature."
        ) from error


def require_columns(used: Mapping[str, pieces.Bound], prompts: Sequence[Prompt]) -> None:
    """Refuses a piece that needs a column of the data, by its traits or its `column` setting."""
    for key, piece in used.items():
        for name in {*pieces.traits(piece).needs, piece.keywords.get("column", "source")}:
            if name != "source" and not any(name in prompt.problem.columns for prompt in prompts):
                raise JaxrlError(
                    f"The piece in {key} needs a column '{name}', which the data does not have. "
                    "docs/curricula.md says what it holds."
                )


def columns_needed(config: ConfigDict, used: dict[str, Any], offline: bool) -> set[str]:
    """Refuses pieces whose needs are not met, and returns the columns to compute."""
    rollout, learner = config.rollout, config.learner
    if learner.minibatches > rollout.prompts:
        raise JaxrlError("learner.minibatches cannot be more than rollout.prompts.")
    if config.overlap.segment and not config.overlap.staleness:
        raise JaxrlError(
            "overlap.segment parks rows until a later step. Set overlap.staleness too."
        )
    if config.overlap.staleness and config.rollout.method.name != "sample":
        raise JaxrlError(
            "Only rollout.method=sample can run ahead of the learner. Set overlap.staleness=0."
        )
    if not any(key.startswith("loss.") for key in used):
        raise JaxrlError("Every term of the loss has weight 0. Give one of them a weight.")
    reads = {"old_logp"} if learner.epochs * learner.minibatches > 1 and not offline else set()
    for key, piece in used.items():
        needs = pieces.traits(piece)
        if rollout.group < needs.min_group:
            raise JaxrlError(
                f"The piece in {key} compares completions of one prompt, so rollout.group must "
                f"be at least {needs.min_group}, not {rollout.group}."
            )
        for column in set(needs.reads) - set(_COLUMNS):
            raise JaxrlError(f"The piece in {key} reads '{column}', which nothing computes.")
        reads.update(needs.reads)
    return reads
