"""Which problems to ask next. A curriculum is `function(pool, **settings) -> Curriculum`.

It may also take `steps` and `prompts`, the stage's steps and its prompts in each.
"""

from jaxrl.curricula import bandits, estimates, ladder, mixtures, orders, pacing, regions, teachers
from jaxrl.curricula.bandits import dump
from jaxrl.curricula.base import Curriculum, Feedback, Probe
from jaxrl.curricula.pool import Pool
from jaxrl.curricula.tempered import tempered
from jaxrl.curricula.uniform import uniform
from jaxrl.pieces import Library

__all__ = ["Curriculum", "Feedback", "Pool", "Probe", "dump", "uniform"]

CURRICULA: Library = {
    "uniform": uniform,
    "dump": dump,
    "sec": bandits.sec,
    "low_score": bandits.low_score,
    "tempered": tempered,
    "mixture": mixtures.mixture,
    "searched_mixture": mixtures.searched_mixture,
    "data_order": orders.data_order,
    "adcl": orders.adcl,
    "cyclical": orders.cyclical,
    "pacing": pacing.pacing,
    "gain": pacing.gain,
    "tiers": estimates.tiers,
    "cures": estimates.cures,
    "pcl": estimates.pcl,
    "ladder": ladder.ladder,
    "whole_families": ladder.whole_families,
    "alp_gmm": teachers.alp_gmm,
    "adr": teachers.adr,
    "self_paced": teachers.self_paced,
    "riac": regions.riac,
    "by_advantage": estimates.by_advantage,
}
