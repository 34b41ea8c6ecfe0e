import numpy as np
import pytest
from helpers import batch_of, episode

from jaxrl.batch import bucket, collate, merge


def test_masks_come_from_lengths_even_when_padding_is_the_stop_id():
    batch = collate([episode([4, 0, 6], [8, 5, 0]), episode([4], [7] * 6)], budget=6)
    assert batch.tokens[0, :8].tolist() == [4, 0, 6, 8, 5, 0, 0, 0]
    assert batch.actions[0, :8].tolist() == [0, 0, 0, 1, 1, 1, 0, 0]
    assert batch.weights["default"].sum(-1).tolist() == [3, 6]


def test_only_rows_with_the_same_prompt_share_a_prefix():
    batch = collate([episode([1, 2]), episode([1, 2]), episode([1, 3])], budget=1)
    assert batch.prefix.tolist() == [0, 0, 1]


def test_merge_renumbers_and_pads():
    first, second = batch_of([1, 2], [3, 4]), collate([episode(ids=[5] * 20, reward=5)], 20)
    merged = merge([(first, first.group == 1), (second, np.array([True]))], rows=4)
    assert merged.group.tolist() == merged.prefix.tolist() == [0, 0, 1, -1]
    assert merged.task.tolist() == [1, 1, 0, -1]
    assert merged.reward.tolist() == [3, 4, 5, 0]
    assert merged.weights["default"].sum(-1).tolist() == [1, 1, 20, 0]


@pytest.mark.parametrize("length", [0, 1, 16, 17, 95, 96, 97, 1000, 20480])
def test_buckets_waste_little(length):
    assert length <= bucket(length) <= max(length + 16, 1.5 * length)
    assert bucket(bucket(length)) == bucket(length)
