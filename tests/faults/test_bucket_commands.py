"""The command line, with its inputs and outputs in a bucket."""

import gzip
import json
import logging
import sys
import warnings

import fsspec.config
import pytest

import tfshard
from support.stores import bucket
from tfshard.cli import main
from tfshard.storage import Store

pytestmark = pytest.mark.full


def rows(ids):
    return ("id,text\n" + "".join(f"{i},row {i}\n" for i in ids)).encode()


@pytest.fixture
def runner(monkeypatch, capfd):
    """Runs commands in this process, which finds the bucket as they would: by its environment."""
    # `main` sets these up for a process of its own.
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(warnings, "showwarning", warnings.showwarning)
    logger = logging.getLogger("tfshard")
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(logger, name, getattr(logger, name))
    level = logger.level

    def runner(place, said):
        for name, value in place.environment.items():
            monkeypatch.setenv(name, value)
        for protocol in ("gs", "gcs"):  # fsspec has read its variables already
            monkeypatch.setitem(fsspec.config.conf, protocol, {"token": "anon"})

        def run(*arguments, status=0):
            monkeypatch.setattr(sys, "argv", ["tfshard", *map(str, arguments)])
            with pytest.raises(SystemExit) as ended:
                main()
            out, error = capfd.readouterr()
            assert (ended.value.code or 0) == status, error
            said.append(out + error)
            return out

        return run

    yield runner
    logger.setLevel(level)


def everything_in(store, folder):
    contents = {file.url: store.read_bytes(file) for file in store.walk(folder)}
    return b"".join(gzip.decompress(c) if url.endswith(".gz") else c for url, c in contents.items())


def downloads(proxy):
    return [r.target for r in proxy.requests if "alt=media" in r.target]


def test_every_command_works_on_gcs(runner):
    with bucket("gs") as place:
        store, run, out = Store(place.options), runner(place, []), f"{place.url}/out"
        store.write_bytes(f"{place.url}/in/1.csv", rows(range(10)))
        run("convert", f"{place.url}/in", "-o", out, "--num-shards", 2)
        store.write_bytes(f"{place.url}/in/2.csv", rows(range(10, 15)))
        run("convert", f"{place.url}/in/*.csv", "-o", out, "--append")
        head = run("head", out, "--start", 9, "-n", 2).splitlines()
        assert [json.loads(line) for line in head] == [
            {"id": 9, "text": "row 9"},
            {"id": 10, "text": "row 10"},
        ]
        assert json.loads(run("info", out, "--json"))["records"] == 15
        assert "int64" in run("schema", out)
        run("verify", out)

        place.proxy.reset()
        run("verify", out, "--quick")
        assert downloads(place.proxy)
        assert not [target for target in downloads(place.proxy) if ".tfrecord?" in target]

        shards = [file.url for file in store.list(out)[0] if file.url.endswith(".tfrecord")]
        for number, url in enumerate(shards):
            store.write_bytes(
                f"{place.url}/unindexed/part-{number}.tfrecord", store.read_bytes(url)
            )
        run("index", f"{place.url}/unindexed")
        adopted = tfshard.open(f"{place.url}/unindexed", storage_options=place.options)
        assert len(adopted.manifest.shards) == 3
        assert adopted.to_arrow()["id"].to_pylist() == list(range(15))

        damaged = bytearray(store.read_bytes(shards[0]))
        damaged[20] ^= 1
        store.write_bytes(shards[0], damaged)
        run("verify", out, "--quick", status=1)


def test_convert_and_verify_work_on_s3_and_tell_no_credential(runner):
    with bucket("s3") as place:
        said, store, out = [], Store(place.options), f"{place.url}/out"
        run = runner(place, said)
        store.write_bytes(f"{place.url}/in.csv", rows(range(10)))
        run("convert", f"{place.url}/in.csv", "-o", out, "--json")
        run("verify", out)
        store.write_bytes(f"{place.url}/more.csv", rows(range(10, 12)))
        options = {"storage_options": place.options}
        assert tfshard.convert(f"{place.url}/more.csv", out, append=True, **options).records == 12
        told = everything_in(store, out) + "".join(said).encode()
        assert b"more.csv" in told
        assert place.options["key"].encode() not in told
        assert place.options["secret"].encode() not in told


def test_a_signed_address_is_kept_without_its_signature(tmp_path, runner):
    with bucket("gs") as place:
        said = []
        Store(place.options).write_bytes(f"{place.url}/in.csv", rows(range(10)) + b"1,too,many\n")
        name = place.url.removeprefix("gs://")
        signed = f"{place.endpoint}/download/storage/v1/b/{name}/o/in.csv?alt=media&sig=hush-hush"
        run = runner(place, said)
        run("convert", signed, "-o", tmp_path / "out", "--max-bad-rows", 1, "--json")
        told = everything_in(Store(), str(tmp_path / "out")) + "".join(said).encode()
        assert told.count(b"in.csv") >= 2  # the list of inputs, and the bad row
        assert b"hush-hush" not in told


def test_a_dataset_in_a_bucket_keeps_its_past_and_its_neighbours(runner):
    with bucket("gs") as place:
        store, said, out = Store(place.options), [], f"{place.url}/d/out"
        run = runner(place, said)
        store.write_bytes(f"{place.url}/in/1.csv", rows(range(3)))
        run("convert", f"{place.url}/in", "-o", out)
        [shard] = tfshard.open(out, storage_options=place.options).manifest.shards
        store.write_bytes(f"{out}/backup_{shard.path}", b"theirs")
        store.write_bytes(f"{out}/{shard.index}", b"damaged")
        assert run("index", out, "--overwrite").startswith("Wrote 1 index file")

        other_spelling = out.replace("gs://", "gcs://")
        run("convert", other_spelling, "-o", out, "--append", status=2)
        run("convert", other_spelling, "-o", out, "--overwrite", "--shuffle")
        store.write_bytes(f"{place.url}/in/2.csv", rows(range(3, 5)))
        run("convert", f"{place.url}/in".replace("gs://", "gcs://"), "-o", out, "--append")
        run("convert", f"{place.url}/in/2.csv", "-o", f"{place.url}/d/other")
        both = tfshard.open(f"{place.url}/d/*/train-*", storage_options=place.options)
        assert sorted(both.to_arrow()["id"].to_pylist()) == [0, 1, 2, 3, 3, 4, 4] and both.manifest
        assert store.read_bytes(f"{out}/backup_{shard.path}") == b"theirs"
        assert store.stat(f"{out}/{shard.path}") is None
