"""The arithmetic of a mix: weights, the interleaving of parts, and the order of later laps."""

import hashlib
from fractions import Fraction

import numpy as np
import pytest

from tfshard import UsageError
from tfshard.reader.mixing import whole_weights
from tfshard.reader.views.interleaving import Interleaving
from tfshard.reader.views.laps import ForwardLapOrder, LapOrder

FAR = 10**12
UNEVEN = [1 / (3 + at) ** 0.5 for at in range(50)]


def interleaving(weights, length=2 * FAR):
    return Interleaving(tuple(whole_weights(weights, len(weights))), "0", length)


@pytest.mark.parametrize(
    ("weights", "whole"),
    [
        ([0.7, 0.3], [7, 3]),
        ([0.7, 1 - 0.7], [7, 3]),
        ([70, 30], [7, 3]),
        (np.array([0.7, 0.3], np.float32), [7, 3]),
        ([1 / 3, 2 / 3, 0], [1, 2, 0]),
        ([Fraction(1, 7), np.int8(1)], [1, 7]),
        ([1e-300, 3e-300], [1, 3]),
        ([10**9, 5000], [200_000, 1]),
        ([123_457 / 222_218, 98_761 / 222_218], [123_457, 98_761]),
    ],
)
def test_weights_become_whole_numbers_whatever_their_rounding(weights, whole):
    assert whole_weights(weights, len(weights)) == whole


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1], "expected 2 numbers, one for each part, found 1"),
        ([0, 0.0], "all are 0"),
        *(
            ([1, bad], r"weights\[1\]: expected a finite")
            for bad in (-1, np.nan, np.inf, "1", True)
        ),
        *((bad, "expected a number for each part") for bad in (None, 0.5, {1, 2}, {"a": 1})),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(UsageError, match=message):
        whole_weights(weights, 2)


@pytest.mark.parametrize(
    ("weights", "bound"),
    [
        ([0.7, 0.3], 2),
        ([0.999, 0.001], 2),
        ([1 / 3] * 3, 2),
        ([0.51234, 0.3, 0.18766], 2),
        (list(range(1, 51)), 2),
        ([1000] + [1] * 49, 2),
        ([10**9, 5001], 3),
        (UNEVEN, 3),
    ],
)
def test_shares_hold_in_every_stretch_and_never_drift(weights, bound):
    order, shares = interleaving(weights), np.array(weights) / sum(weights)
    assert abs(order.counts_at(FAR) - FAR * shares).max() < 5
    for start in (0, FAR):
        positions = np.arange(start, start + 110_000)
        owners, before = order.owners_of_range(start, start + 110_000), order.counts_at(start)
        assert (owners == order.owners(positions)).all()
        for part, share in enumerate(shares):
            counts = np.append(0, np.cumsum(owners == part))
            assert abs(counts[1000:] - counts[:-1000] - 1000 * share).max() < bound
            found = order.counts_before(np.array([part]), positions[::37])
            assert (found == before[part] + counts[:-1:37]).all()


@pytest.mark.parametrize("weights", [[1, 1], [7, 3], [1, 1, 1, 1], [2, 1, 1], [99, 1]])
def test_every_nth_record_has_all_parts(weights):
    owners = interleaving(weights).owners_of_range(0, 60_000)
    for stride in (2, 3, 4, 8, 10, 16):
        for rank in range(stride):
            own = owners[rank::stride]
            shares = np.bincount(own, minlength=len(weights)) / len(own)
            assert (shares > np.array(weights) / sum(weights) / 3).all()


@pytest.mark.parametrize("count", [1, 2, 17, 32, 33, 100, 1000, 4097, 540_001])
def test_each_lap_has_every_record_once_in_a_new_order(count):
    files = np.diff(np.unique([0, count // 5, count // 2, count]))
    for order in (LapOrder(count, "key"), ForwardLapOrder(files, "key")):
        turns = np.append(np.arange(3 * count), FAR // count * count + np.arange(count))
        laps = order.numbers(turns).reshape(4, count)
        assert (laps[0] == np.arange(count)).all() and (np.sort(laps) == laps[0]).all()
        assert count < 10 or len({lap.tobytes() for lap in laps}) == 4
        picks = np.random.RandomState(0).randint(0, len(turns), 50)
        assert (order.numbers(turns[picks]) == laps.ravel()[picks]).all()


def test_the_orders_never_change():
    """Saved loader states depend on them."""
    positions = np.append(np.arange(70_000), FAR + np.arange(70_000))

    def digest(numbers):
        return hashlib.sha256(numbers.astype("<i8").tobytes()).hexdigest()[:12]

    found = [
        *(digest(interleaving(w).owners(positions)) for w in ([0.7, 0.3], [10**9, 5001], UNEVEN)),
        *(digest(LapOrder(count, "0 1").numbers(positions)) for count in (5, 3000, 10**9)),
        digest(ForwardLapOrder(np.array([900, 50, 4000]), "0 1").numbers(positions)),
    ]
    assert found[:3] == ["94d0229cd130", "5461c06f6ee7", "e77609fa5ce1"]
    assert found[3:] == ["cd1c8012b21c", "1d068fcc7c62", "7931129061cf", "7f40429d151b"]
