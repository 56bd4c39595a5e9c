import hashlib
import struct
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfshard.codec import _core
from tfshard.codec.digest_set import NEW, REPEATED, DigestSet, digests_in, entries_of, spread
from tfshard.codec.digests import digest_kind, digest_rows, digest_values


def blake(data, person=0):
    return hashlib.blake2b(data, digest_size=16, person=bytes([person])).digest()


def specified(value):
    """A value's digest, as docs/format.md gives it."""
    if value is None or value == []:
        return struct.pack("<QQ", 0, 1 if value is None else 2)
    if isinstance(value, int) or (
        isinstance(value, float) and value.is_integer() and -(2**63) <= value < 2**64
    ):
        return struct.pack("<QQ", int(value) % 2**64, 3 + (value < 0))
    if isinstance(value, float):
        return struct.pack("<dQ", value if value == value else float("nan"), 5)
    if isinstance(value, str | bytes):
        return blake(value.encode() if isinstance(value, str) else value)
    if isinstance(value, dict):
        return blake(b"".join(specified(value[name]) for name in sorted(value)), 1)
    if all(isinstance(item, int) for item in value):
        return blake(struct.pack(f"<{len(value)}q", *value), 2)
    return blake(b"".join(map(specified, value)), 1)


def digests(values, type=None):
    return [row.tobytes() for row in digest_values(pa.array(values, type))]


@pytest.mark.parametrize("count", [1, 2, 3, 9, 400])
def test_bytes_get_the_digests_of_hashlib(cpu_level, count):
    random = np.random.default_rng(count)
    values = [random.bytes(size) for size in random.permutation(400)[:count]] + [bytes(5000)]
    assert digests(values) == list(map(blake, values))


def nullable(values):
    return st.none() | values


INTEGERS = nullable(st.integers(-(2**31), 2**31 - 1))
TEXTS = nullable(st.text(max_size=3))
KINDS = [
    (pa.int32(), INTEGERS),
    (pa.uint64(), st.integers(0, 2**64 - 1)),
    (pa.bool_(), st.booleans()),
    (pa.float64(), st.floats()),
    (pa.float32(), st.floats(width=32)),
    (pa.large_string(), TEXTS),
    (pa.list_(pa.int32()), st.lists(INTEGERS, max_size=4)),
    (pa.list_(pa.int32(), 2), st.lists(INTEGERS, min_size=2, max_size=2)),
    (pa.large_list(pa.list_(pa.string())), st.lists(nullable(st.lists(TEXTS, max_size=2)))),
    (
        pa.struct({"b": pa.string(), "a": pa.int64()}),
        st.fixed_dictionaries({"b": TEXTS, "a": INTEGERS}),
    ),
]


@pytest.mark.parametrize(("type", "values"), KINDS, ids=[str(type) for type, _ in KINDS])
def test_values_get_the_digests_that_the_format_specifies(type, values, monkeypatch):
    monkeypatch.setattr("tfshard.codec.digests._ITEMS_AT_ONCE", 3)

    @settings(max_examples=25, derandomize=True, deadline=None)
    @given(st.lists(nullable(values), max_size=8), st.integers(0, 2))
    def check(rows, start):
        found = digest_values(pa.array(rows, type)[start:])
        assert [row.tobytes() for row in found] == list(map(specified, rows[start:]))

    check()


@pytest.mark.parametrize(
    ("values", "types"),
    [
        ([0, 1, -1, 100], [pa.int8(), pa.int64(), pa.float32(), pa.float64()]),
        ([[1, 2], [1], [2, 1], [1, None], []], [pa.list_(pa.uint8()), pa.large_list(pa.int64())]),
        ([[0.5], [1.0], [0.5, 1.0]], [pa.list_(pa.float32()), pa.list_(pa.float64())]),
        ([b"ab", b"ba"], [pa.binary(2), pa.string(), pa.dictionary(pa.int8(), pa.string())]),
        ([date(1969, 1, 1), date(2026, 1, 1)], [pa.date32(), pa.date64()]),
        (
            [datetime(1969, 1, 1, 0, 0, 0, micro, UTC) for micro in (0, 1000, 2000)],
            [pa.timestamp("ms", "UTC"), pa.timestamp("ns", "UTC")],
        ),
        (
            list(map(Decimal, ["0", "1", "10", "0.1", "-0.1", "101"])),
            [pa.decimal128(5, 1), pa.decimal256(50, 9)],
        ),
        ([[("a", 1)], [("a", 2)]], [pa.map_(pa.string(), t) for t in (pa.int8(), pa.int64())]),
    ],
)
def test_a_wider_type_changes_no_digest(values, types):
    first, *others = (digests([*values, None], type) for type in types)
    assert len(set(first)) == len(values) + 1
    assert all(each == first for each in others)


def test_all_nans_are_one_value_and_so_are_both_zeros():
    nans = np.array([0x7FF8 << 48, 0xFFF8 << 48, (0x7FF0 << 48) + 1], np.uint64).view(float)
    for values in (nans, np.array([0.0, -0.0])):
        assert len(set(digests(values))) == len(set(digests([[v] for v in values]))) == 1


def test_the_columns_of_a_key_do_not_run_into_each_other():
    rows = digest_rows([pa.array(["a", "ab", None, ""]), pa.array(["bc", "c", "", None])])
    assert len(np.unique(rows, axis=0)) == 4
    assert rows[0].tobytes() == specified({"1": "a", "2": "bc"})


def test_kinds_differ_where_equal_values_would_not_match():
    assert digest_kind(pa.int8()) == digest_kind(pa.float64()) != digest_kind(pa.string())
    assert digest_kind(pa.list_(pa.int8())) == digest_kind(pa.list_(pa.int64(), 3))
    assert digest_kind(pa.list_(pa.int8())) != digest_kind(pa.list_(pa.float32()))


@pytest.mark.parametrize("expected", [0, 5000])
def test_each_bucket_finds_the_first_of_its_digests(expected, monkeypatch):
    monkeypatch.setattr("tfshard.codec.digest_set._ENTRIES_AT_ONCE", 100)
    values = np.random.default_rng(0).integers(-2000, 2000, 5000)
    entries, offsets = spread(entries_of(digest_values(pa.array(values))), 2)
    assert (digests_in(entries)[:, 0].view(np.int64) == values[entries["row"]]).all()
    firsts, repeated = [], 0
    for bucket in range(8):
        own = entries[offsets[bucket // 2] : offsets[bucket // 2 + 1]]
        verdicts = DigestSet(3, bucket, expected).add(own)
        firsts += own["row"][verdicts == NEW].tolist()
        repeated += np.count_nonzero(verdicts == REPEATED)
    assert sorted(firsts) == sorted(np.unique(values, return_index=True)[1])
    assert len(firsts) + repeated == len(values)


def test_the_core_refuses_buffers_that_do_not_fit():
    entries = entries_of(digest_values(pa.array([1, 2, 3]))).view(np.uint8)
    words, verdicts = np.zeros(2, np.int64), np.zeros(3, np.uint8)
    for call in (
        lambda: _core.digest_ranges(b"ab", words[:1], words[:1] + 3, 0, words),
        lambda: _core.digest_ranges(b"ab", words, words, 0, words.copy()),
        lambda: _core.spread_digests(entries, 1, entries[:20].copy(), words),
        lambda: _core.spread_digests(entries, 2, entries.copy(), words),
        lambda: _core.add_digests(words, 0, 0, entries, verdicts),
        lambda: _core.add_digests(words[:0], 0, 0, entries, verdicts),
        lambda: _core.add_digests(np.zeros(99), 33, 0, entries, verdicts),
        lambda: _core.add_digests(np.zeros(99), 0, 0, entries, verdicts[:2]),
    ):
        with pytest.raises(ValueError, match="the core expected"):
            call()
