"""Of the baselines, the two lead papers and the papers on systems."""

import numpy as np
import pytest

from signs import (
    centred,
    has_a_critic,
    has_row_advantages,
    leave_one_out,
    shows,
    some,
    standardized,
)


@shows("grpo", steps=3)
def rewards_are_standardized_in_their_group(logs):
    has_row_advantages(logs, standardized)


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
def groups_of_equal_outcomes_are_replaced_and_long_answers_cost(logs):
    for group in logs.every_group():
        mixed = len({sample["correct"] for sample in group}) == 2
        assert all(sample["admitted"] == mixed for sample in group)
    assert (logs["rounds"] > 1).all() and logs["admitted"].all()
    cut = some(sample for sample in logs.samples if sample["finish"] == "truncated")
    assert all(s["rewards"].get("shaping.overlong") == pytest.approx(-1) for s in cut)


@shows("ppo", steps=3, flags=["critic.warmup=1"])
def the_critic_learns_first_and_then_is_the_baseline(logs):
    has_a_critic(logs)
    assert (logs["learning_rate"] > 0).tolist() == [False, True, True]


@shows("sft", steps=60)
def it_learns_without_sampling(logs):
    assert not logs.count("tokens/sampled") and logs.change("sft/loss", 10) < -0.3


@shows("retool", steps=3)
def the_interpreter_does_the_arithmetic(logs):
    # About a third of the cold start runs code.
    ran = some(s for s in logs.samples if "<interpreter>" in s["completion"])
    assert len(ran) > len(logs.samples) / 5 and np.mean([s["correct"] for s in ran]) > 0.8
    for sample in (sample for sample in logs.samples if sample["correct"]):
        assert f"<interpreter>\n{sample['answer']}<" in sample["completion"]
    has_a_critic(logs)


@shows("dump", steps=3)
def chances_are_the_softmax_of_the_upper_bounds(logs):
    sources = logs.chances(0)
    for step in (2, 3):
        earlier = [sample for sample in logs.samples if sample["step"] < step]
        seen = [[abs(s["advantage"]) for s in earlier if s["source"] == name] for name in sources]
        counts = np.array([*map(len, seen)])
        means = np.array([*map(sum, seen)]) / np.maximum(counts, 1)
        weights = np.exp((means + np.sqrt(2 * np.log1p(len(earlier)) / (counts + 1))) / 0.1)
        expected = dict(zip(sources, weights / weights.sum(), strict=True))
        assert logs.chances(step - 1) == pytest.approx(expected, abs=1e-4)


@shows("asyncflow", steps=3)
def later_steps_train_on_the_last_weights_samples(logs):
    assert logs["staleness/max"].tolist() == [0, 1, 1]
    assert logs["sampler_gap"][0] < 1e-4 < 1e-2 < logs["sampler_gap"][1:].min()


@shows("truncated_is", "decoupled_ppo", steps=3, flags=["model.dtype=bfloat16"])
def fresh_tokens_are_corrected_for_the_samplers_rounding(logs):
    # A weight differs from 1 by about its token's gap, in either direction.
    shift = abs(logs["correction"] - 1)
    assert shift.max() > 1e-5 and (shift > 0).all() and (shift < logs["sampler_gap"]).all()
    assert not logs["staleness/max"].any()


@shows("mle_agents", steps=3)
def durations_weigh_the_advantages(logs):
    assert logs["staleness/max"].max() == 1
    # At step 1 the critic is 0 everywhere, so only the clock tells equal rewards apart.
    failed = [s for s in logs.samples if s["step"] == 1 and s["reward"] < -9]
    by_reward = ([s["advantage"] for s in failed if s["reward"] == one["reward"]] for one in failed)
    assert max(some(map(np.ptp, by_reward))) > 1e-3
