"""Which problems to ask next. A curriculum is `function(pool, **settings) -> Curriculum`."""

from jaxrl.curricula.base import Curriculum, Feedback, Pool
from jaxrl.curricula.dump import dump
from jaxrl.curricula.uniform import uniform

__all__ = ["Curriculum", "Feedback", "Pool", "dump", "uniform"]

CURRICULA = {"uniform": uniform, "dump": dump}
