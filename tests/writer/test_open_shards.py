"""A shard takes its records as they come, and appears only once it is finished."""

from contextlib import ExitStack

import pyarrow as pa
import pytest

from support.shards import EVERY_FORMAT, encoded, files_in, format_for
from tfshard.storage import Store
from tfshard.writer.formats import parquet

SCHEMA, BLOCK = encoded({"text": [f"record {i} " * (i % 90) for i in range(3000)]})
every_format = pytest.mark.parametrize("kind", EVERY_FORMAT)


@pytest.fixture(autouse=True)
def small_row_groups(monkeypatch):
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES", 200_000)


def urls(folder):
    return Store(), str(folder / "shard"), str(folder / "index")


@every_format
def test_shards_that_are_open_at_once_equal_those_written_whole(tmp_path, kind):
    format = format_for(kind, SCHEMA)
    whole = format.write(*urls(tmp_path / "whole"), [BLOCK])
    with ExitStack() as stack:
        shards = [stack.enter_context(format.open(*urls(tmp_path / name))) for name in "ab"]
        for cut in [(0, 0), (0, 1), (1, 700), (700, 701), (701, 3000)]:
            for shard in shards:
                shard.add(BLOCK.slice(*cut))
        assert not (tmp_path / "a" / "shard").exists()
        assert [shard.finish() for shard in shards] == [whole, whole]
        assert files_in(tmp_path / "a") == files_in(tmp_path / "b") == files_in(tmp_path / "whole")
    assert len(files_in(tmp_path / "a")) == 1 + format.has_index


@every_format
@pytest.mark.parametrize("records", [0, 1, 3000])
def test_an_unfinished_shard_leaves_no_file(tmp_path, kind, records):
    format = format_for(kind, SCHEMA)
    with format.open(*urls(tmp_path)) as shard:
        shard.add(BLOCK.slice(0, records))
    assert not files_in(tmp_path)

    def blocks():
        yield BLOCK.slice(0, records)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        format.write(*urls(tmp_path), blocks())
    assert not files_in(tmp_path)


@pytest.mark.parametrize(
    ("type", "value", "depends"),
    [
        (pa.list_(pa.int32()), [1, 2], False),
        (pa.list_(pa.int32(), 2), [1, 2], True),
        (pa.list_(pa.list_(pa.int32(), 2)), [[1, 2]], False),  # stored as a plain list either way
    ],
)
def test_nulls_matter_only_to_parquets_lists_of_fixed_size(type, value, depends):
    schema, _ = encoded({"x": pa.array([value], type)})
    assert format_for("parquet-none", schema).depends_on_nulls == depends
    assert not format_for("tfrecord-none", schema).depends_on_nulls
