"""Seeds for tar_target.c: short archives with each kind of header."""

import tarfile

from support.tars import member, tarred, with_checksum

MENDS_CHECKSUMS, NEEDS_DATA, HAS_LIMIT = 1, 2, 4

_LONG = "d" * 70 + "/" + "k" * 60


def _archives():
    for format in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        yield tarred({f"{_LONG}.seg.png": b"x", "./b.cls": b"1"}, format)
    yield tarred({"a.x": b"", "a.y": b"", "__m__/a": b"", "d/._a": b"", "d/.e": b"", "f": b""})
    kinds = (tarfile.LNKTYPE, tarfile.SYMTYPE, tarfile.DIRTYPE, tarfile.XGLTYPE)
    yield tarred([member("a.b", type=kind) for kind in kinds])
    yield tarred([member("a.b", type=tarfile.LNKTYPE, linkname=_LONG)], tarfile.GNU_FORMAT)
    pax = {"size": "3", "GNU.sparse.name": "a.b", "path": "é.c", "mtime": "1.5"}
    yield tarred([member("a.c", b"abc", pax_headers=pax)])
    plain = tarred({"a.b": b"x"}, tarfile.GNU_FORMAT)[:1024]
    yield with_checksum(plain[:124] + b"\x80" + (1).to_bytes(11) + plain[136:]) + plain[512:]
    sparse = with_checksum(plain[:156] + b"S" + plain[157:482] + b"\1" + plain[483:])
    yield sparse + (bytes(504) + b"\1").ljust(1024, b"\0") + plain[512:]
    yield plain + bytes(512) + plain


def seeds():
    for archive in _archives():
        blocks = -(-len(archive.rstrip(b"\0")) // 512)
        ended = archive[: blocks * 512] + bytes(512)
        for flags in (MENDS_CHECKSUMS, MENDS_CHECKSUMS | NEEDS_DATA | HAS_LIMIT):
            yield bytes([2, flags]) + ended
