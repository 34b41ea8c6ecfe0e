"""Where problems come from: data files, named datasets and built-in generators.

A task is `function(**settings)`, returning a `Task`, or problems of which some are then held out.
"""

from jaxrl.errors import JaxrlError
from jaxrl.problem import Task
from jaxrl.tasks.digits import distinct_digits, reverse_digits, smallest_number
from jaxrl.tasks.knights_knaves import knights_knaves
from jaxrl.tasks.line_fits import line_fits
from jaxrl.tasks.products import products


def none() -> Task:
    raise JaxrlError("There is nothing to train on. Set --config.data.path=FILE, or a task.")


TASKS = {
    "none": none,
    "distinct_digits": distinct_digits,
    "reverse_digits": reverse_digits,
    "smallest_number": smallest_number,
    "products": products,
    "line_fits": line_fits,
    "knights_knaves": knights_knaves,
}
