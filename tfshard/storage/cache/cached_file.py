"""A remote file whose requests are answered from the cache, as far as that has their blocks."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from tfshard.storage.cache.block_cache import BlockCache, CacheSettings, block_cache
from tfshard.storage.cache.block_files import BLOCK_BYTES, KEY_BYTES
from tfshard.storage.cache.locks import runs_of
from tfshard.storage.files import File, FileInfo
from tfshard.storage.remote.client import Client
from tfshard.storage.remote.reading import RemoteFile
from tfshard.storage.remote.retrying import Retrier

_WAIT_SECONDS = 10.0  # for another's request, as its process may have been stopped
_FIRST_NAP_SECONDS, _LONGEST_NAP_SECONDS = 0.001, 0.02


class CachedFile(RemoteFile):
    """Fetches whole blocks, and keeps them. `origin` is what `Client.origin` gives for the file.

    With `bypass`, it reads as if there were no cache, and removes the blocks that it would use.
    """

    def __init__(
        self,
        info: FileInfo,
        client: Callable[[], Client],
        retrier: Retrier,
        origin: str,
        settings: CacheSettings,
        bypass: bool,
    ) -> None:
        super().__init__(info, client, retrier)
        self._origin, self._settings, self._bypass = origin, settings, bypass
        # Only this digest reaches the disk, as a URL may hold a credential.
        identity = ascii((origin, info.url, info.version, info.size))
        self._digest = hashlib.sha256(identity.encode()).digest()[: KEY_BYTES - 4]
        self._first_lock = 1 + int.from_bytes(self._digest[:7])

    def bypassing_cache(self) -> File | None:
        if self._bypass:
            return None
        return CachedFile(
            self.info, self._client, self._retrier, self._origin, self._settings, bypass=True
        )

    def read_ranges(self, starts: Iterable[int], stops: Iterable[int]) -> list[bytes | memoryview]:
        """Reads what is cached on this thread and without the gaps, and then fetches the rest."""
        if self._bypass:
            return super().read_ranges(starts, stops)
        spans = [range(*self._clip(*ends)) for ends in zip(starts, stops, strict=True)]
        wanted: defaultdict[int, dict[int, range]] = defaultdict(dict)
        for at, span in enumerate(spans):
            for number, within in _cut(span):
                wanted[number][at] = within
        cache, missing = block_cache(self._settings.folder), set[int]()
        pieces: list[list[memoryview]] = [[] for _ in spans]
        for number, ranges in sorted(wanted.items()):
            if parts := cache.read(self._key(number), list(ranges.values()), self._settings.user):
                for at, part in zip(ranges, parts, strict=True):
                    pieces[at].append(part)
            else:
                missing.update(ranges)
        # Copies, so that the pages around a small record are not kept.
        results: list[bytes | memoryview] = list(map(b"".join, pieces))
        del pieces
        ends = [spans[at].start for at in missing], [spans[at].stop for at in missing]
        for at, data in zip(missing, super().read_ranges(*ends), strict=True):
            results[at] = data
        return results

    def _fetch_span(self, span: range) -> bytes:
        cache, wanted = block_cache(self._settings.folder), dict(_cut(span))
        if self._bypass:
            cache.remove(list(map(self._key, wanted)))
            return super()._fetch_span(span)
        parts = self._cached(cache, wanted)
        deadline, nap = time.monotonic() + _WAIT_SECONDS, _FIRST_NAP_SECONDS
        while missing := [number for number in wanted if number not in parts]:
            if not cache.is_storing or time.monotonic() > deadline:
                for run in runs_of(missing):  # no more than is wanted, as it will not be kept
                    start, stop = run.start * BLOCK_BYTES, run.stop * BLOCK_BYTES
                    data = super()._fetch_span(range(max(start, span.start), min(stop, span.stop)))
                    parts[run.start] = memoryview(data)
                break
            # A claim is held for one's own requests alone and never while waiting: no deadlock.
            with cache.claiming([self._first_lock + number for number in missing]) as locks:
                ours = {n: wanted[n] for n in (lock - self._first_lock for lock in locks)}
                parts |= self._cached(cache, ours)  # whoever had the claim may have stored them
                for run in runs_of([number for number in ours if number not in parts]):
                    for number, block in self._fetch_blocks(run):
                        cache.add(self._key(number), block, self._settings)
                        parts[number] = block[wanted[number].start : wanted[number].stop]
            if not ours:
                time.sleep(nap)
                nap = min(2 * nap, _LONGEST_NAP_SECONDS)
        return b"".join([parts[number] for number in sorted(parts)])

    def _cached(self, cache: BlockCache, wanted: dict[int, range]) -> dict[int, memoryview]:
        user = self._settings.user
        found = {n: cache.read(self._key(n), [within], user) for n, within in wanted.items()}
        return {number: parts[0] for number, parts in found.items() if parts}

    def _fetch_blocks(self, run: range) -> list[tuple[int, memoryview]]:
        span = range(run.start * BLOCK_BYTES, min(run.stop * BLOCK_BYTES, self.size))
        data = memoryview(super()._fetch_span(span))
        return [(n, data[(n - run.start) * BLOCK_BYTES :][:BLOCK_BYTES]) for n in run]

    def _key(self, number: int) -> bytes:
        # The last digit picks the subfolder, so it must vary with the file and with the block.
        return self._digest + (number ^ self._digest[0]).to_bytes(4)


def _cut(span: range) -> Iterator[tuple[int, range]]:
    """Yields the number of each block that a span touches, and the span's part within it."""
    for number in range(span.start // BLOCK_BYTES, -(-span.stop // BLOCK_BYTES)) if span else ():
        first = number * BLOCK_BYTES
        yield number, range(max(span.start - first, 0), min(span.stop - first, BLOCK_BYTES))
