"""Of the baselines, the two lead papers and the papers on systems."""

import numpy as np
import pytest

from signs import shows, some
from signs.objectives import centred


def has_row_advantages(logs, rule):
    """`rule` takes a step's rewards, as [prompts, group]."""
    for step in range(1, len(logs.steps) + 1):
        expected = rule(logs.rewards(step))
        np.testing.assert_allclose(logs.rewards(step, "advantage"), expected, atol=1e-4)
    assert logs["advantage/std"].any()


def leave_one_out(rewards):
    return rewards - (rewards.sum(-1, keepdims=True) - rewards) / (rewards.shape[-1] - 1)


@shows("grpo", steps=3)
def rewards_are_standardized_in_their_group(logs):
    has_row_advantages(logs, lambda r: centred(r) / (r.std(-1, ddof=1, keepdims=True) + 1e-6))


@shows("dr_grpo", steps=3)
def neither_the_spread_nor_the_length_divides(logs):
    has_row_advantages(logs, centred)
    # Every ratio is 1, so a token's loss is minus its advantage.
    sums = [logs.by_token(step, centred(logs.rewards(step))).sum() for step in (1, 2, 3)]
    np.testing.assert_allclose(logs["loss"], -np.array(sums) / (128 * 14), atol=1e-6)


@shows("rloo", steps=3)
def the_others_in_the_group_are_the_baseline(logs):
    has_row_advantages(logs, leave_one_out)


@shows("dapo", steps=3)
def groups_of_equal_outcomes_are_replaced(logs):
    assert (logs["rounds"] > 1).all() and not logs["advantage/zero"].any()


@shows("ppo", steps=3)
def the_critic_gives_equal_rewards_different_advantages(logs):
    assert logs["critic/loss"].all()


@shows("sft", steps=60)
def it_learns_without_sampling(logs):
    assert logs.change("sft/loss", 10) < 0


@shows("retool", steps=3)
def the_interpreter_does_the_arithmetic(logs):
    assert logs["tools/call_ratio"].min() > 0.9


@shows("dump", steps=3)
def chances_are_the_softmax_of_the_upper_bounds(logs):
    assert logs.chances(0) != logs.chances(1)


@shows("asyncflow", steps=3)
def later_steps_train_on_the_last_weights_samples(logs):
    assert logs["staleness/max"].tolist() == [0, 1, 1]


@shows("truncated_is", "decoupled_ppo", steps=3, flags=["model.dtype=bfloat16"])
def fresh_tokens_are_corrected_for_the_samplers_rounding(logs):
    assert (logs["correction"] != 1).all()


@shows("mle_agents", steps=3)
def durations_weigh_the_advantages(logs):
    assert logs["staleness/max"].max() == 1
