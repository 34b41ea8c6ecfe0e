"""The built-in rewards that stand alone."""

from jaxrl.pieces import Library
from jaxrl.rewards import circuits, graded, maths, programs, text
from jaxrl.rewards.automatic import automatic
from jaxrl.rewards.knights_knaves import knights_knaves

VERIFIERS: Library = {
    "auto": automatic,
    "boxed": maths.boxed,
    "composed_output": graded.composed_output,
    "equivalent": circuits.equivalent,
    "exact_match": text.exact_match,
    "final_answer": text.final_answer_match,
    "integer": text.integer_match,
    "interval_iou": graded.interval_iou,
    "knights_knaves": knights_knaves,
    "math": maths.math_correct,
    "maze_path": graded.maze_path,
    "month_distance": graded.month_distance,
    "program_score": programs.program_score,
}
