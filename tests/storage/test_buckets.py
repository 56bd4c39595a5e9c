"""GCS and S3: what each operation costs, and what happens when the store misbehaves."""

import gzip
import os
import pickle
import random
import signal
import subprocess
import sys
import time
import traceback
import tracemalloc
from urllib.parse import parse_qsl, urlsplit

import crc32c
import pytest

from support import stores
from support.proxy import Spoil
from tfshard.errors import ChangedError, StorageError
from tfshard.storage import Store
from tfshard.storage.remote import reading

MIB = 1 << 20
DATA = random.Random(0).randbytes(12 * MIB)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("tfshard.storage.remote.retrying._FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.setenv("TFSHARD_RETRY_SECONDS", "20")


@pytest.fixture
def store(bucket):
    return Store(bucket.options)


@pytest.fixture
def info(bucket, store):
    store.write_bytes(f"{bucket.url}/data", DATA)
    info = store.stat(f"{bucket.url}/data")
    bucket.proxy.reset()
    return info


def test_the_emulator_itself_enforces_the_preconditions(bucket, store):
    name, url = bucket.url[5:], f"{bucket.url}/m"

    def put(data, version):
        if url.startswith("gs"):
            query = f"uploadType=media&name=m&ifGenerationMatch={version or 0}"
            target = f"/upload/storage/v1/b/{name}/o?{query}"
            return stores.ask(bucket.endpoint, "POST", target, data)[0]
        import s3fs

        client = s3fs.S3FileSystem(**bucket.options)
        condition = {"IfMatch": f'"{version}"'} if version else {"IfNoneMatch": "*"}
        try:
            answer = client.call_s3("put_object", Bucket=name, Key="m", Body=data, **condition)
        except OSError as error:
            answer = error.__cause__.response
        return answer["ResponseMetadata"]["HTTPStatusCode"]

    assert (put(b"1", None), put(b"x", None)) == (200, 412)
    version = store.stat(url).version
    assert (put(b"2", version), put(b"x", version)) == (200, 412)
    assert store.read_bytes(url) == b"2"


def test_each_operation_is_one_request_and_opening_is_none(bucket, store, info):
    url = f"{bucket.url}/small"

    def cost(operation, *arguments):
        bucket.proxy.reset()
        operation(*arguments)
        return len(bucket.proxy.requests)

    assert cost(store.open, info) == 0
    assert cost(store.open(info).read, 5, 5000) == 1
    assert cost(store.swap, url, b"1", None) == cost(store.write_bytes, url, b"2") == 1
    for operation in (store.stat, store.read_bytes, store.read_versioned, store.is_folder):
        assert cost(operation, url) == 1
    assert cost(store.list, bucket.url) == cost(store.delete, [url]) == 1


@pytest.mark.parametrize(
    ("requester_pays", "project"), [(True, "ours"), ("billed", "billed"), (False, None)]
)
def test_every_request_says_who_pays(bucket, requester_pays, project):
    on_gcs = bucket.url.startswith("gs")
    options = {"requester_pays": requester_pays, "gs": {"project": "ours"}}
    store, url = Store(bucket.options | options), f"{bucket.url}/a"
    store.write_bytes(url, b"1")
    assert store.read_many(list(store.walk(bucket.url))) == [b"1"]
    store.delete([store.stat(url).url])
    requests = bucket.proxy.requests
    if on_gcs:
        payers = [dict(parse_qsl(urlsplit(r.target).query)).get("userProject") for r in requests]
        assert payers == [project] * 5
    else:
        payers = [request.headers.get("x-amz-request-payer") for request in requests]
        assert payers == ["requester" if requester_pays else None] * 5


def test_nearby_ranges_are_merged_and_distant_ones_overlap(bucket, store, info):
    bucket.proxy.delay = 0.2
    starts = [cluster * MIB + 1000 * i for i in range(20) for cluster in range(8)]
    found = store.open(info).read_ranges(starts, [start + 100 for start in starts])
    assert found == [DATA[start : start + 100] for start in starts]
    assert len(bucket.proxy.requests) == 8
    assert bucket.proxy.bytes_served == 8 * 19_100
    assert bucket.proxy.most_at_once > 1


def test_a_stream_fetches_each_byte_once_in_few_requests(bucket, store, info):
    stream = store.open(info).stream(0, 11 * MIB)
    assert stream.read(10) == DATA[:10]
    assert bucket.proxy.bytes_served == MIB
    assert b"".join(iter(lambda: stream.read(9999), b"")) == DATA[10 : 11 * MIB]
    assert (len(bucket.proxy.requests), bucket.proxy.bytes_served) == (4, 11 * MIB)


def test_read_ahead_is_bounded(bucket, store, info, monkeypatch):
    monkeypatch.setattr(reading, "REQUEST_BYTES", MIB)
    stream = store.open(info).stream()
    assert stream.read(5 * MIB) == DATA[: 5 * MIB]
    ahead = [future.result() for _, future in stream.raw._prefetched]
    assert len(ahead) == reading.REQUESTS_AHEAD
    assert bucket.proxy.bytes_served == (5 + reading.REQUESTS_AHEAD) * MIB


def test_an_upload_holds_a_few_parts_however_long_it_is(bucket, small_parts):
    direct = stores.direct_bucket(bucket.url[:2])  # the proxy's memory would count
    store = Store(direct.options)
    store.write_bytes(f"{direct.url}/warm", b"")
    tracemalloc.start()
    try:
        with store.create(f"{direct.url}/long") as writer:
            for _ in range(8):
                writer.write(memoryview(DATA)[:small_parts])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5 * small_parts
    info = store.stat(f"{direct.url}/long")
    assert (info.size, info.crc32c) == (8 * small_parts, writer.crc32c)


def test_a_listing_goes_on_over_pages(bucket, store, monkeypatch):
    monkeypatch.setattr("tfshard.storage.remote.backend.PAGE_ENTRIES", 3)
    urls = [f"{bucket.url}/p-{i}{'/x' * (i % 2)}" for i in range(11)]
    for url in urls:
        store.write_bytes(url, b"")
    bucket.proxy.reset()
    assert [file.url for file in store.list(bucket.url)[0]] == urls[::2]
    assert len(bucket.proxy.requests) > 1
    assert [file.url for file in store.walk(bucket.url)] == urls


def test_a_folder_marker_is_no_file(bucket, store):
    store.write_bytes(f"{bucket.url}/folder/", b"")
    assert store.is_folder(f"{bucket.url}/folder")
    assert list(store.walk(bucket.url)) == []


def test_the_same_bytes_written_again_are_no_change(store, info):
    assert info.crc32c == crc32c.crc32c(DATA)
    file = store.open(info)
    store.write_bytes(info.url, DATA)
    assert file.read(7, 99) == DATA[7:99]
    file.check()
    store.write_bytes(info.url, b"short")
    with pytest.raises(ChangedError):
        file.read(7, 99)


def test_a_store_that_is_down_for_a_while_loses_nothing(bucket, store, small_parts):
    url, manifest = f"{bucket.url}/data", f"{bucket.url}/manifest"
    bucket.proxy.fail_for(0.5)
    assert store.swap(manifest, b"1", None)
    bucket.proxy.fault = lambda _: 503 if len(bucket.proxy.requests) % 3 else None
    store.write_bytes(url, DATA)
    assert store.read_many(list(store.walk(bucket.url))) == [DATA, b"1"]
    store.delete([url, manifest])
    assert store.list(bucket.url) == ([], [])


def test_a_store_that_stays_down_raises_and_marks_no_file_as_bad(bucket, store, monkeypatch):
    monkeypatch.setenv("TFSHARD_RETRY_SECONDS", "0.2")
    bucket.proxy.fail_for(600)
    with pytest.raises(StorageError, match=r"/a: cannot read: .*503"):
        store.read_many([f"{bucket.url}/a", f"{bucket.url}/b"])


def test_a_refusal_is_not_retried_and_shows_no_credential(bucket, store):
    bucket.proxy.fault = lambda _: 403
    with pytest.raises(StorageError, match=r"cannot write: .*403.*credentials") as caught:
        store.write_bytes(f"{bucket.url}/a", b"")
    assert len(bucket.proxy.requests) == 1
    shown = "".join(traceback.format_exception(caught.value)) + repr(store)
    assert "emulator-secret" not in shown and caught.value.__context__ is None
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_swap_whose_answer_was_lost_knows_that_it_won(bucket, store):
    url = f"{bucket.url}/manifest"
    bucket.proxy.fail_next(how=Spoil.LOSE_ANSWER)
    assert store.swap(url, b"1", None)
    token = store.read_versioned(url)[1]
    bucket.proxy.fail_next(how=Spoil.LOSE_ANSWER)
    assert store.swap(url, b"2", token)


def test_an_upload_whose_last_answer_was_lost_succeeds(bucket, store, small_parts):
    lost = []

    def lose_once(request):
        completes_on_s3 = request.method == "POST" and "?uploadId" in request.target
        if not lost and (completes_on_s3 or "x-goog-hash" in request.headers):
            lost.append(request)
            return Spoil.LOSE_ANSWER
        return None

    bucket.proxy.fault = lose_once
    store.write_bytes(f"{bucket.url}/data", DATA)
    assert lost and store.read_bytes(f"{bucket.url}/data") == DATA


def test_a_damaged_upload_is_sent_again(bucket, store):
    bucket.proxy.fail_next(how=Spoil.DAMAGE_REQUEST)
    store.write_bytes(f"{bucket.url}/data", DATA[:MIB])
    assert len(bucket.proxy.requests) == 2
    assert store.read_bytes(f"{bucket.url}/data") == DATA[:MIB]


def test_a_damaged_part_never_stays_in_a_file(bucket, store, small_parts):
    url = f"{bucket.url}/data"
    bucket.proxy.fail_next(how=Spoil.DAMAGE_REQUEST, method="PUT")
    if url.startswith("s3"):  # S3 checks each part, and GCS only the whole
        store.write_bytes(url, DATA)
        assert store.read_bytes(url) == DATA
    else:
        with pytest.raises(StorageError, match="CRC32C"):
            store.write_bytes(url, DATA)
        assert store.stat(url) is None


@pytest.mark.parametrize("spoil", [Spoil.CUT_ANSWER, Spoil.DAMAGE_ANSWER])
def test_a_spoilt_download_is_fetched_again(bucket, store, spoil):
    store.write_bytes(f"{bucket.url}/data", DATA[:MIB])
    info = store.stat(f"{bucket.url}/data")
    bucket.proxy.reset()
    bucket.proxy.fail_next(how=spoil)
    assert store.read_bytes(info) == DATA[:MIB]
    assert len(bucket.proxy.requests) == 2


def test_a_failed_upload_gives_its_parts_back(bucket, store, small_parts):
    with pytest.raises(ZeroDivisionError), store.create(f"{bucket.url}/data") as writer:
        writer.write(DATA)
        raise ZeroDivisionError
    assert [request.method for request in bucket.proxy.requests].count("DELETE") == 1


def test_the_environment_is_enough_and_ctrl_c_ends_the_retries(bucket, store):
    store.write_bytes(f"{bucket.url}/a", b"hello")
    script = (
        "import sys; from tfshard.storage import Store; store = Store()\n"
        # With pauses that go on doubling, 20 requests can take until the warning after 10 s.
        "from tfshard.storage.remote import retrying; retrying._LONGEST_PAUSE_SECONDS = 0.1\n"
        "print(store.read_bytes(sys.argv[1]), flush=True); input()\n"
        "try: store.read_many(sys.argv[1:] * 9)\n"
        "except KeyboardInterrupt: pass"
    )
    command = [sys.executable, "-c", script, f"{bucket.url}/a"]
    environment = os.environ | bucket.environment | {"TFSHARD_RETRY_SECONDS": "600"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=environment, text=True, **pipes) as child:
        try:
            assert child.stdout.readline() == "b'hello'\n"
            bucket.proxy.fail_for(600)
            print(file=child.stdin, flush=True)
            while len(bucket.proxy.requests) < 20 and child.poll() is None:
                time.sleep(0.01)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60) == ("", "")
        finally:
            child.kill()


@pytest.mark.full
def test_an_object_with_a_content_encoding_is_read_as_it_is_stored():
    bucket, packed = stores.direct_bucket("gs"), gzip.compress(b"a,b\n" * 1000)
    target = f"/upload/storage/v1/b/{bucket.url[5:]}/o?uploadType=media&name=t&contentEncoding=gzip"
    assert stores.ask(bucket.endpoint, "POST", target, packed)[0] == 200
    file = Store(bucket.options).open(f"{bucket.url}/t")
    assert (file.read(0, 9), file.read(0, 9999)) == (packed[:9], packed)


@pytest.mark.full
def test_one_store_serves_two_clouds_with_options_for_each():
    buckets = [stores.direct_bucket(kind) for kind in ("gs", "s3")]
    store = Store({bucket.url[:2]: bucket.options for bucket in buckets})
    urls = [f"{bucket.url}/a" for bucket in buckets]
    for url in urls:
        store.write_bytes(url, url.encode())
    assert store.read_many(urls) == [url.encode() for url in urls]


@pytest.mark.full
@pytest.mark.parametrize("kind", ["gs", "s3"])
def test_an_address_that_never_answered_is_given_up_early(kind, monkeypatch):
    monkeypatch.setattr("tfshard.storage.remote.retrying._FIRST_CONTACT_SECONDS", 0.05)
    monkeypatch.setenv("TFSHARD_RETRY_SECONDS", "100")
    with stores.bucket(kind) as stopped:
        pass
    with pytest.raises(StorageError, match=r"for \d s. Check the address"):
        Store(stopped.options).stat(f"{stopped.url}/a")


@pytest.mark.full
def test_a_proxy_in_its_own_process_counts_requests():
    with stores.behind_proxy_process(stores.direct_bucket("gs"), 0.01) as proxied:
        Store(proxied.options).write_bytes(f"{proxied.url}/a", b"1")
        assert [stores.take_counts(proxied)["requests"] for _ in range(2)] == [1, 0]


@pytest.mark.full
def test_a_missing_bucket_is_named():
    store = Store(stores.direct_bucket("s3").options)
    with pytest.raises(StorageError, match="Check that the bucket exists"):
        store.write_bytes("s3://never-made/a", b"")


@pytest.mark.full
def test_checksums_can_be_left_out_for_a_store_that_refuses_them(monkeypatch, small_parts):
    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
    with stores.bucket("s3") as bucket:
        store = Store(bucket.options)
        store.write_bytes(f"{bucket.url}/short", b"1")
        store.write_bytes(f"{bucket.url}/long", DATA)
        assert not [name for r in bucket.proxy.requests for name in r.headers if "checksum" in name]
        assert store.read_many(list(store.walk(bucket.url))) == [DATA, b"1"]
