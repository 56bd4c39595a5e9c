"""The client for hf://, which reads a repository at one commit so as to spare the Hub's API.

The Hub allows few API calls, and asking afresh about a file takes two or more. What a commit holds
never changes, so its listings can be kept, and a range of it needs no check afterwards.
"""

import re
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from fsspec.core import url_to_fs

from tfshard.storage.files import FileInfo
from tfshard.storage.remote.client import NOT_FOUND, Download, RequestError
from tfshard.storage.remote.generic import GenericClient, file_info

_COMMIT = re.compile(r"[0-9a-f]{40}")
_CHECKS_A_MINUTE = 5  # that ask for a branch's newest commit. A job makes one for each partition.


class HubClient(GenericClient):
    retry_seconds = 360.0  # the Hub counts requests over five minutes

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        from huggingface_hub import HfApi

        super().__init__(url, options)
        # Our own instance, whose caches are never cleared. Threads must not see one half filled.
        self._fs = url_to_fs(url, **{**options, "skip_instance_cache": True})[0]
        self._caches = threading.Lock()
        self._api = HfApi(endpoint=self._fs.endpoint, token=self._fs.token)
        self._commits: dict[tuple[str, str, str], str] = {}  # the last one seen of each branch
        self._checked_at: deque[float] = deque(maxlen=_CHECKS_A_MINUTE)

    @contextmanager
    def _for_reading(self, url: str) -> Iterator[tuple[Any, str]]:
        if _is_bucket(url):
            with self._filesystem(url) as opened:
                yield opened
        else:
            with self._caches:
                yield self._fs, self._path_at_commit(url, newest=True)

    def head_again(self, url: str) -> FileInfo | None:
        if _is_bucket(url):
            return self.head(url)
        with self._caches:
            now, earlier = time.monotonic(), self._checked_at
            may_ask = len(earlier) < _CHECKS_A_MINUTE or now - earlier[0] >= 60
            details = self._fs.info(self._path_at_commit(url, newest=may_ask))
            if may_ask:
                earlier.append(now)
        return None if details["type"] == "directory" else file_info(url, details)

    def get(self, url: str, span: range | None, version: str | None) -> Download:
        if _is_bucket(url):
            return super().get(url, span, version)
        with self._caches:
            path, found = self._locate(url, version)
        ends = {} if span is None else {"start": span.start, "end": span.stop}
        # Its default cache would fetch 5 MiB more than the range.
        return Download(self._fs.cat_file(path, cache_type="none", **ends), found)

    def _locate(self, url: str, version: str | None) -> tuple[str, str]:
        """Returns a file's path and version, at the newest commit unless the known one will do."""
        if version is not None:
            path = self._path_at_commit(url, newest=False)
            with suppress(FileNotFoundError):
                if self._version_at(path) == version:
                    return path, version
        path = self._path_at_commit(url, newest=True)
        return path, self._version_at(path)

    def _version_at(self, path: str) -> str:
        details = self._fs.info(path)
        if details["type"] == "directory":
            raise RequestError(NOT_FOUND, "it is a folder")
        return file_info(path, details).version

    def _path_at_commit(self, url: str, newest: bool) -> str:
        """Returns the URL's path with a commit in place of its branch. `newest` takes one call."""
        try:
            place = self._fs.resolve_path(url)
        except FileNotFoundError:
            self._fs.invalidate_cache()  # or the repository would be missing for ever
            raise
        branch = kind, name, revision = place.repo_type, place.repo_id, place.revision
        if _COMMIT.fullmatch(revision):
            self._commits[branch] = revision
        elif newest or branch not in self._commits:
            about = self._api.repo_info(name, repo_type=kind, revision=revision, expand=["sha"])
            if not about.sha:
                raise RequestError(0, "the Hub names no commit for it. Give one after an @")
            self._commits[branch] = about.sha
        root = name if kind == "model" else f"{kind}s/{name}"
        return f"{root}@{self._commits[branch]}/{place.path_in_repo}".rstrip("/")


def _is_bucket(url: str) -> bool:
    """Returns whether a URL is in one of the Hub's buckets, which have no commits."""
    return url.startswith("hf://buckets/")
