"""Keeps the credentials of a database's URL out of what is shown."""

import re
from urllib.parse import quote, unquote

from tfshard.errors import printable

_SECRET_OPTION = re.compile(r"(?:pass\w*|pwd|secret\w*|token|key)=([^&;]+)", re.IGNORECASE)
_LONGEST_MESSAGE = 400


def without_secret_options(url: str) -> str:
    return _SECRET_OPTION.sub("", url)


def without_secrets(message: str, url: str) -> str:
    """Returns a driver's message as one short line, with stars for the URL's credentials."""
    rest = url.rpartition("://")[2]
    found = _SECRET_OPTION.findall(url)
    for userinfo in (rest.rpartition("@")[0], rest.partition("@")[0] if "@" in rest else ""):
        found.append(userinfo.partition(":")[2])
    # A driver that misreads a URL may show a piece of the password as a host or a port.
    pieces = {piece for secret in found for piece in re.split(r"[@/:?#&;=]", secret)}
    forms = {form for s in {*found, *pieces} for form in (s, unquote(s), quote(s, safe="")) if form}
    for secret in sorted(forms, key=len, reverse=True):
        # A short one is no secret where it is only a part of a word.
        edge = r"\b" if len(secret) < 4 and secret.isalnum() else ""
        message = re.sub(edge + re.escape(secret) + edge, "***", message)
    line = " ".join(message.split()).rstrip(".")
    return printable(line[:_LONGEST_MESSAGE]) + ("..." if line[_LONGEST_MESSAGE:] else "")
