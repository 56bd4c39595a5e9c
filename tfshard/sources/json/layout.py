"""Finds how a JSON file sets out its rows, from its start."""

import json
import re
from collections.abc import Iterable
from typing import Literal

# One row a line; the items of an array; or objects that follow each other over many lines.
JsonLayout = Literal["lines", "array", "objects"]

HEAD_BYTES = 64 << 10

_LONGEST_FIRST_LINE = 4 << 20  # that is read in order to see the next
_LONGEST_TOKEN = len("-Infinity")
_NOT_BLANK = re.compile(r"[^ \t\r\n]")


def read_head(chunks: Iterable[bytes]) -> bytes:
    """Returns the first 64 KiB; after a longer first line, that line and 64 KiB more."""
    head, wanted = bytearray(), HEAD_BYTES
    for chunk in chunks:
        head += chunk if head else chunk.lstrip()
        if (line_end := head.find(b"\n", 0, _LONGEST_FIRST_LINE)) >= 0:
            wanted = HEAD_BYTES if line_end < HEAD_BYTES // 2 else line_end + HEAD_BYTES
        if len(head) >= (wanted if line_end >= 0 else _LONGEST_FIRST_LINE):
            break
    return bytes(head[:wanted])


def layout_of(head: bytes) -> JsonLayout:
    """Returns the layout that the start of a file shows, even where its first line is a bad row."""
    text = head.decode(errors="replace")
    if not text.startswith(("{", "[")):  # a title, a comment or a Markdown fence
        found = re.search(r"^[{\[]", text, re.MULTILINE)
        text = text[found.start() :] if found else ""
    second_line = text.partition("\n")[2].lstrip("\r\n")
    values = _leading_values(text, goes_on=len(head) >= HEAD_BYTES)
    spread = any("\n" in text[start:stop] for start, stop in values)
    if text.startswith("["):
        return "lines" if values and not spread and second_line.startswith("{") else "array"
    if not values:
        return "objects" if second_line.startswith((" ", "\t", '"')) else "lines"
    crowded = text[values[0][1] :].lstrip(" \t\r").startswith(("{", ","))
    return "objects" if spread or crowded else "lines"


def _leading_values(text: str, goes_on: bool) -> list[tuple[int, int]]:
    """Returns where the first values lie. If the file goes on, one that is sound so far counts."""
    spans: list[tuple[int, int]] = []
    decoder, stop = json.JSONDecoder(parse_int=str), 0
    while len(spans) < 20 and (found := _NOT_BLANK.search(text, stop)):
        try:
            stop = decoder.raw_decode(text, found.start())[1]
        except json.JSONDecodeError as error:
            at_end = error.pos >= len(text) - _LONGEST_TOKEN or error.msg.startswith("Unterminated")
            # A later row that was cut short, as by a crash, could run on into the next line.
            if goes_on and at_end and not spans:
                spans.append((found.start(), error.pos))
            break
        except RecursionError:
            break
        spans.append((found.start(), stop))
    return spans
