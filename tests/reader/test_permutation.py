from collections import Counter

import numpy as np
import pytest

from tfshard.reader.permutation import Permutation


@pytest.mark.parametrize("count", [0, 1, 2, 63, 64, 65, 1000, 2**16, 100_003])
def test_every_number_comes_once(count):
    assert sorted(Permutation(count, 1)(np.arange(count))) == list(range(count))


def test_the_order_is_pinned_so_that_checkpoints_stay_valid():
    assert Permutation(10, 0)(np.arange(10)).tolist() == [2, 7, 5, 3, 8, 9, 6, 0, 1, 4]
    assert Permutation(90_000_000_000, 7, 3)([0, 1, 89_999_999_999]).tolist() == [
        26494527473,
        61535235422,
        60362753866,
    ]


def test_seed_and_epoch_change_the_order():
    keys = [(0, 0), (1, 0), (0, 1), (-1, 0), (2**70, 0)]
    assert len({tuple(Permutation(100, *key)(np.arange(100))) for key in keys}) == len(keys)


def test_all_orders_of_a_few_records_are_about_equally_likely():
    orders = Counter(tuple(Permutation(3, seed)([0, 1, 2])) for seed in range(600))
    assert len(orders) == 6
    assert min(orders.values()) > 70


def test_neighbours_are_spread_over_a_large_dataset():
    count = 90_000_000
    tenths = Permutation(count, 0)(np.arange(50_000)) * 10 // count
    pairs = np.bincount(tenths[:-1] * 10 + tenths[1:], minlength=100)
    assert ((pairs - pairs.mean()) ** 2 / pairs.mean()).sum() < 150  # chi-squared, 99 degrees


@pytest.mark.parametrize("position", [-1, 5])
def test_a_position_out_of_range_is_refused(position):
    with pytest.raises(IndexError):
        Permutation(5, 0)([position])
