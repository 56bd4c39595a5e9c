import pyarrow as pa

from tfshard.job.queries.staging import save_rows
from tfshard.storage import Store


def test_a_long_batch_is_saved_in_small_batches_and_several_files(tmp_path):
    batch = pa.record_batch({"id": range(50), "blob": [bytes(1 << 20)] * 50})
    files = list(save_rows([batch[:0], batch], batch.schema, Store(), str(tmp_path)))
    tables = [pa.ipc.open_stream(each.file.url).read_all() for each in files]
    assert len(files) == 3 and [each.detail for each in files] == list(map(len, tables))
    assert max(len(part) for table in tables for part in table.to_batches()) == 7
    assert pa.concat_tables(tables) == pa.table(batch)
