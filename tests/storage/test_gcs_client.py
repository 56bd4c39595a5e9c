"""What the GCS client takes from gcsfs: credentials, and one private method."""

import aiohttp
import pytest
from fsspec.asyn import sync
from gcsfs.core import GCSFileSystem
from google.oauth2.credentials import Credentials

from support import stores
from tfshard.storage import Store
from tfshard.storage.remote.gcs import open_session


def test_gcsfs_still_has_the_private_method_that_opens_its_session():
    fs = GCSFileSystem(
        token="anon",
        endpoint_url="http://127.0.0.1:1",
        session_kwargs={"headers": {"X-Team": "ours"}},
        skip_instance_cache=True,
    )
    assert hasattr(fs, "_set_session"), "gcsfs has moved _set_session: adapt gcs.open_session"
    session = sync(fs.loop, open_session, fs)
    assert isinstance(session, aiohttp.ClientSession) and session is fs.session
    assert session.headers["X-Team"] == "ours"


@pytest.mark.full
def test_every_request_carries_the_credentials():
    with stores.bucket("gs") as bucket:
        store = Store(bucket.options | {"token": Credentials("emulator-token")})
        store.write_bytes(f"{bucket.url}/a", b"1")
        assert store.read_bytes(f"{bucket.url}/a") == b"1"
        sent = [request.headers["authorization"] for request in bucket.proxy.requests]
    assert sent == ["Bearer emulator-token"] * 2
