"""Functions on URLs, which are plain strings: absolute local paths, or fsspec URLs."""

import os
import posixpath
import re
from collections.abc import Collection, Sequence

from tfshard.errors import UsageError, printable, quoted

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+_-]*)(?:::[A-Za-z][A-Za-z0-9+_-]*)*://")
_HUB_REPOSITORY = re.compile(
    r"hf://(?>(datasets/|spaces/|buckets/|models/)?)[^/]+/[^/@]+(@(refs/(convert|pr)/)?[^/]+)?"
)
_MAGIC = re.compile(r"[*?]|\[[^/]+\]")
_NUMBER = re.compile(r"0*([0-9]+)")
# In abfs://container@account, what looks like a user is part of the address.
# A password may hold a slash; a port is no password.
_USER = re.compile(r"(?<=://)(?<!abfs://)(?<!abfss://)(?:[^/]*|[^/:\[]*:(?![0-9]+/|:)[^@]*)@")
_QUERY = re.compile(r"\?[^/]*=.*", re.DOTALL)
_CONNECTION_STRING = re.compile(
    r"(?i)^(?:jdbc|postgres(?:ql)?):|^(?:\w+=[^/]*[ ;])?(?:password|pwd)="
)
_OBJECT_STORES = ("abfs", "abfss", "adl", "az", "gcs", "gs", "hdfs", "oss", "s3", "s3a")
_NAMES_AT_ONCE = 4096
_DIGITS_AS_ZEROS = str.maketrans("123456789", "0" * 9)


def scheme(url: str) -> str:
    """Returns the URL's protocol in lower case, or "" for a local path."""
    found = _SCHEME.match(url)
    return found[1].lower() if found else ""


def is_local(url: str) -> bool:
    return url.startswith("/") or scheme(url) in ("", "file", "local")


def may_refer_to(table: str, url: str, other_protocols: Collection[str] = ()) -> bool:
    """Whether a table may name this file. One from elsewhere must not reach this machine's disk.

    That takes a list of what is allowed, as many of fsspec's protocols can lead to a local file.
    """
    protocol, own = url.partition("://")[0], table.partition("://")[0]
    return is_local(table) or protocol in (own, *_OBJECT_STORES, *other_protocols)


def normalize(path: str | os.PathLike[str]) -> str:
    """Returns an absolute path, or a URL without a trailing slash."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"expected a path or a URL, found {type(path).__name__}.")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise UsageError(f"expected a path or a URL, found {quoted(redact(text))}.")
    if not is_local(text):
        address, query = _split_query(text)
        protocol, _, rest = address.partition("://")
        return f"{protocol.lower()}://{rest.rstrip('/')}{query}"
    if _CONNECTION_STRING.match(text) and not os.path.lexists(text):  # errors show a whole path
        raise UsageError(
            "expected a path or a URL, found a database's connection string. Write it as "
            "postgresql://USER@HOST/DATABASE, or as adbc+DRIVER://ADDRESS."
        )
    if scheme(text):
        text = re.sub(r"^localhost(?=/)", "", text.partition("://")[2])
    return _absolute(os.path.expanduser(text))


def _absolute(path: str) -> str:
    """Makes a path absolute. A link is resolved only before `..`, which leaves its target."""
    if ".." in path:
        above, *steps = re.split(r"(?:^|(?<=/))\.\.(?:/|$)", path)
        for below in steps:
            above = os.path.abspath(above)
            above = os.path.realpath(above) if os.path.islink(above) else above
            above = f"{os.path.dirname(above)}/{below}"
        path = above
    return "/" + os.path.abspath(path).lstrip("/")


def join(url: str, *names: str) -> str:
    address, query = _split_query(url)
    for name in filter(None, names):
        address += name if address.endswith("/") else "/" + name
    return address + query


def parent(url: str) -> str:
    """Returns the folder that holds `url`. A root is its own parent."""
    if url.startswith("/"):
        return url.rpartition("/")[0] or "/"
    if _HUB_REPOSITORY.fullmatch(url):  # beside it are other repositories, and no folders
        return url
    address, query = _split_query(url)
    root, path = split_root(address)
    return join(root, path.rpartition("/")[0]) + query


def basename(url: str) -> str:
    return (_split_query(url)[0] if "?" in url else url).rpartition("/")[2]


def relative(url: str, folder: str) -> str | None:
    """Returns the path of `url` below `folder`, or None if it is not below it."""
    address, prefix = _split_query(url)[0], _split_query(folder)[0]
    if not prefix.endswith("/"):
        prefix += "/"
    return address[len(prefix) :] or None if address.startswith(prefix) else None


def resolve(folder: str, path: str) -> str:
    """Returns the URL of a manifest's path, which is relative to `folder` or a whole URL."""
    if path.startswith("/") or scheme(path):
        return normalize(path)
    if not path.startswith(".") and "/." not in path:
        return join(folder, path)
    if folder.startswith("/"):
        return _absolute(f"{folder}/{path}")
    address, query = _split_query(folder)
    root, below = split_root(address)
    return join(root, posixpath.normpath(posixpath.join("/", below, path)).lstrip("/")) + query


def split_root(url: str) -> tuple[str, str]:
    """Splits off the root: ("/", path) for a local path, and ("gs://bucket", path) for a URL."""
    found = _SCHEME.match(url)
    if not found:
        return ("/", url[1:]) if url.startswith("/") else ("", url)
    host, slash, path = url[found.end() :].partition("/")
    return found[0] + (host or slash), path


def redact(url: str) -> str:
    """Returns the URL without the parts that may hold a credential: user, password and query."""
    if url.startswith("/") or not scheme(url):
        return url
    return _QUERY.sub("", _USER.sub("", _split_query(url)[0]))


def display_url(url: str) -> str:
    """Returns a URL as a message shows it: without credentials or control characters."""
    return printable(redact(url))


def has_magic(url: str) -> bool:
    """Returns whether `url` could be a glob. It may still be the plain name of a file."""
    return _MAGIC.search(split_root(_split_query(url)[0])[1]) is not None


def natural_key(text: str) -> str:
    """Returns a key that sorts part-2 before part-10, folder by folder. No two names tie."""
    return "".join([f"{_NUMBER.sub(_number_key, name)}\0{name}\0" for name in text.split("/")])


def sort_names(names: Sequence[str]) -> list[str]:
    """Sorts the names in one folder by `natural_key`, several times quicker."""
    # Where the names differ only in their digits, the plain order is the natural one.
    if len(set(map(len, names))) == 1:
        shapes = "".join(names).translate(_DIGITS_AS_ZEROS)
        if shapes == shapes[: len(names[0])] * len(names):
            return sorted(names)
    keys: list[str] = []
    for first in range(0, len(names), _NAMES_AT_ONCE):
        parts = _NUMBER.split("\0".join(names[first : first + _NAMES_AT_ONCE]))
        parts[1::2] = [f"0{chr(len(digits))}{digits}" for digits in parts[1::2]]
        keys += "".join(parts).split("\0")
    keys = sorted(map("\0".join, zip(keys, names, strict=True)))
    return [key.partition("\0")[2] for key in keys]


def _number_key(number: re.Match[str]) -> str:
    digits = number[1]
    return f"0{chr(len(digits))}{digits}"


def _split_query(url: str) -> tuple[str, str]:
    # Anywhere but on the web, "?" is part of a name or a glob.
    if "?" in url and scheme(url) in ("http", "https"):
        address, mark, query = url.partition("?")
        return address, mark + query
    return url, ""
