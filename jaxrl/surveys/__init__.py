"""Asking the policy on the side: for a curriculum, for a stage's subset, or to evaluate."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxrl.pieces import Library
from jaxrl.surveys import probes, studies
from jaxrl.surveys.measures import measured
from jaxrl.surveys.subsets import SUBSETS
from jaxrl.surveys.survey import Survey

__all__ = ["PROBES", "SUBSETS", "Survey", "measured", "probed"]

PROBES: Library = {
    "sampled": probes.sampled,
    "boundary": probes.boundary,
    "self_verification": probes.self_verification,
    "assisted": probes.assisted,
    "source_gap": probes.source_gap,
    "interference": studies.interference,
    "cross_domain": studies.cross_domain,
    "replicates": studies.replicates,
    "tuning": studies.tuning,
}


def probed(survey: Survey, named: Mapping[str, Callable[..., Any]]) -> dict[str, float]:
    """The probes' metrics, each under `eval/` and its probe's name."""
    found = ((name, probe(survey)) for name, probe in named.items())
    return {f"eval/{name}/{key}": float(x) for name, line in found for key, x in line.items()}
