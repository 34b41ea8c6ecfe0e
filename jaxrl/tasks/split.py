"""Holding problems out."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence

from jaxrl.errors import JaxrlError
from jaxrl.problem import Problem, Task


def prompt_digest(problem: Problem) -> bytes:
    return hashlib.sha256(json.dumps(problem.prompt, sort_keys=True).encode()).digest()


def hold_out(problems: Sequence[Problem], share: float, limit: int) -> Task:
    """Holds out `share` of each source's distinct prompts, or less to total about `limit`.

    The choice depends on the prompts alone, not on the seed or on row order, and all copies of a
    prompt fall on one side. A source of two prompts or more has some on each side.
    """
    digests = [prompt_digest(problem) for problem in problems]
    by_source = defaultdict(set)
    for problem, digest in zip(problems, digests, strict=True):
        by_source[problem.source].add(digest)
    share = min(share, limit / len(set(digests)))
    chosen = set()
    for distinct in by_source.values():
        count = min(max(round(share * len(distinct)), 1), len(distinct) - 1)
        chosen.update(sorted(distinct)[:count])
    if not chosen:
        raise JaxrlError(
            "No source has two different prompts, so none can be held out. Add problems, or give "
            "--config.data.eval_path=FILE."
        )
    return Task(
        train=[p for p, digest in zip(problems, digests, strict=True) if digest not in chosen],
        heldout=[p for p, digest in zip(problems, digests, strict=True) if digest in chosen],
    )
