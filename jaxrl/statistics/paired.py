"""What paired differences say of their mean, and what a t-test on them is able to see."""

import bisect
import math
from collections.abc import Sequence

import numpy as np

from jaxrl.statistics.runs import LEVEL

POWER = 0.8
MOST_PAIRS = 1000
_NO_SPREAD = 1e-12


def mean_interval(differences: Sequence[float]) -> tuple[float, float] | tuple[None, None]:
    """Returns Student's 95% interval for the mean. One difference gives no interval."""
    from scipy import stats

    if (count := len(differences)) < 2:
        return None, None
    reach = stats.t.isf(LEVEL / 2, count - 1) * np.std(differences, ddof=1) / math.sqrt(count)
    return float(np.mean(differences) - reach), float(np.mean(differences) + reach)


def power(effect: float, count: int, level: float) -> float:
    """Returns how often a two-sided t-test on `count` pairs sees `effect` standard deviations."""
    from scipy import stats

    # The square of a noncentral t is a noncentral F, which has both tails in one.
    critical = stats.f.isf(level, 1, count - 1)
    return float(stats.ncf.sf(critical, 1, count - 1, count * effect**2))


def detectable_effect(differences: Sequence[float], level: float) -> float | None:
    """Returns the least mean that pairs of this number and spread show with 80% power."""
    from scipy import optimize

    if len(differences) < 2 or np.ptp(differences) < _NO_SPREAD:
        return None

    def shortfall(effect: float) -> float:
        return POWER - power(effect, len(differences), level)

    enough = 1.0
    while shortfall(enough) > 0:
        enough *= 2
    return float(optimize.brentq(shortfall, 1e-3, enough) * np.std(differences, ddof=1))


def pairs_needed(differences: Sequence[float], level: float) -> int | None:
    """Returns how many pairs show the observed mean with 80% power, or None if over 1,000."""
    if len(differences) < 2 or abs(np.mean(differences)) < _NO_SPREAD:
        return None
    if np.ptp(differences) < _NO_SPREAD:
        return math.floor(2 - math.log2(level))  # As in `paired_p_value`, only the signs count.
    # Far beyond any effect that two pairs need, SciPy's series does not converge.
    effect = min(float(abs(np.mean(differences)) / np.std(differences, ddof=1)), 1e4)
    count = 2
    while count < MOST_PAIRS and power(effect, count, level) < POWER:
        count *= 2
    counts = range(max(count // 2, 2), min(count, MOST_PAIRS) + 1)
    place = bisect.bisect_left(counts, POWER, key=lambda n: power(effect, n, level))
    return counts[place] if place < len(counts) else None
