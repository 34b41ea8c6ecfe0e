"""The one reader of answers, behind rewards, votes and evaluation.

It works in stages. `marks` finds the passage that holds the final answer. `kinds` tells what kind
the reference is. `mentions` and `phrases` read a value of that kind out of the passage, and
`equality` compares the two. The reference's value never decides where the reader looks.
"""

from jaxrl.rewards.reader.judging import Reading, judge
from jaxrl.rewards.reader.votes import ballots, commonest, episode_ballots

__all__ = ["Reading", "ballots", "commonest", "episode_ballots", "judge"]
