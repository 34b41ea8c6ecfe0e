"""Which rows to train on: gates reject some, refills ask for more, and replays bring old ones back.

A gate is `function(batch, **settings) -> bool[N]` under jit, or a factory of a `Stateful`. A row
that it rejects still counts in its group's baseline, and still reaches the curriculum.
"""

from jaxrl.pieces import Library
from jaxrl.selection import gates, refills, replays, streams, trajectories

GATES: Library = {
    "mixed_outcomes": gates.mixed_outcomes,
    "finished": gates.finished,
    "answered": gates.answered,
    "pass_rate_band": gates.pass_rate_band,
    "successful": gates.successful,
    "high_reward": gates.high_reward,
    "trajectory_match": trajectories.trajectory_match,
}
REFILLS: Library = {
    "whole_batches": refills.whole_batches,
    "lowest_share": refills.lowest_share,
    "running_share": refills.running_share,
}
REPLAYS: Library = {
    replay.__name__: replay
    for replay in (
        *(replays.none, replays.past_successes, replays.informative_rows, replays.self_imitation),
        *(replays.recomposition, replays.recent_groups, replays.unsolved),
        *(streams.imitated, streams.past_utterances, streams.stored_successes),
    )
}
