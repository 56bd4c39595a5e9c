"""Web servers, and file systems that we know only through fsspec."""

import sys
import threading
import traceback
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tfshard.errors import ChangedError, StorageError
from tfshard.storage import Store
from tfshard.storage.remote.retrying import find_secrets, scrub

DATA = bytes(range(256)) * 1000
store = Store()


@contextmanager
def website(files, ranges=True, lengths=True):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            data = files.get(self.path, 404)
            if isinstance(data, int):
                self.send_error(data)
                return
            asked, body = ranges and self.headers["Range"], data
            self.send_response((206 if data else 416) if asked else 200)
            if asked:
                first, last = map(int, asked.removeprefix("bytes=").split("-"))
                body = data[first : last + 1]
                self.send_header("Content-Range", f"bytes {first}-{last}/{len(data)}")
            if lengths:
                self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", f'"{hash(data)}"')
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # we hang up once we have our range
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(("ranges", "lengths"), [(True, True), (False, True), (False, False)])
def test_a_web_file_is_read_whatever_the_server_can_do(ranges, lengths):
    files = {"/a?sig=1": DATA, "/empty": b""}
    with website(files, ranges, lengths) as site:
        file = store.open(f"{site}/a?sig=1")
        assert (file.size, file.read(70_000, 200_000)) == (len(DATA), DATA[70_000:200_000])
        assert list(store.glob(file.url)) == [file.url]
        assert store.read_bytes(store.stat(f"{site}/empty")) == b""
        assert (store.stat(f"{site}/b"), store.is_folder(site)) == (None, False)
        files["/a?sig=1"] = DATA[::-1]
        with pytest.raises(ChangedError):
            file.read(0, 9)


def test_a_large_file_needs_a_server_with_ranges(monkeypatch):
    monkeypatch.setattr("tfshard.storage.remote.web.WITHOUT_RANGES_BYTES", 1000)
    with website({"/a": DATA}, ranges=False) as site, pytest.raises(StorageError, match="Download"):
        store.stat(f"{site}/a")


def test_the_web_cannot_be_written():
    with website({}) as site, pytest.raises(StorageError, match="can only be read"):
        store.write_bytes(f"{site}/a", b"")


def test_no_error_shows_a_password_or_a_signature():
    with website({"/a?sig=topsecret": 403}) as site:
        url = site.replace("//", "//me:swordfish@") + "/a?sig=topsecret"
        with pytest.raises(StorageError, match=r"/a: cannot read: Forbidden \(403\)") as caught:
            store.stat(url)
    shown = "".join(traceback.format_exception(caught.value))
    assert "topsecret" not in shown and "swordfish" not in shown


def test_a_library_that_repeats_a_credential_is_not_quoted():
    options = {
        "secret": "swordfish",
        "headers": {"Authorization": "Bearer abcdef"},
        "zone": "north",
    }
    text = "swordfish and abcdef\nat https://u:p@h/a?sig=1 in north"
    assert scrub(text, find_secrets("s3://b", options)) == "*** and *** at https://h/a in north"


def test_a_key_in_a_buckets_url_is_refused_and_not_repeated():
    with pytest.raises(StorageError, match="expected the name of one bucket") as caught:
        store.stat("s3://key:sword/fish@b/a")
    assert "sword" not in str(caught.value)


def test_an_unknown_protocol_is_named():
    with pytest.raises(StorageError, match=r"nosuch://b/a: cannot connect: .*nosuch"):
        store.stat("nosuch://b/a")


def test_s3_without_its_extra_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(sys.modules, "tfshard.storage.remote.s3", raising=False)
    with pytest.raises(StorageError, match=r"pip install 'tfshard\[s3\]'"):
        Store({"profile": "without-the-extra"}).stat("s3://b/a")


def test_a_file_inside_an_archive_is_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr("d/a.csv", DATA)
    assert store.open(f"zip://d/a.csv::{tmp_path}/x.zip").read(5, 99) == DATA[5:99]


def test_a_store_without_preconditions_creates_but_does_not_replace(tmp_path, small_parts):
    plain = Store({"path": str(tmp_path), "target_protocol": "file"})
    url = "dir://out/manifest"
    assert not plain.can_swap(url)
    assert plain.swap(url, b"1", None) and not plain.swap(url, b"2", None)
    with pytest.raises(StorageError, match="cannot replace a file safely"):
        plain.swap(url, b"2", plain.read_versioned(url)[1])
    with pytest.raises(KeyboardInterrupt), plain.create("dir://out/failed") as writer:
        writer.write(bytes(small_parts + 1))
        raise KeyboardInterrupt
    plain.write_bytes("dir://out/long", DATA * 30)
    assert plain.read_many(list(plain.walk("dir://out"))) == [DATA * 30, b"1"]
