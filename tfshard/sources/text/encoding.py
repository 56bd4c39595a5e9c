"""Finds the encoding of text that has neither a byte order mark nor an --encoding.

chardet is asked about whatever is not UTF-8. Its answer is followed only for UTF-16 and
Windows-1252: on short cells it often confuses the others, and a wrong one would change values.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa

from tfshard.errors import quoted
from tfshard.sources.text.messages import files_warning
from tfshard.storage import FileInfo

ENCODING_ADVICE = "Add --encoding with the file's encoding, such as cp1252, cp1251 or shift_jis"

_WINDOWS_1252_NOTE = (
    "the text is not UTF-8, and was read as Windows-1252. Add --encoding if it is something else."
)
_UTF16 = ("utf-16-le", "utf-16-be")
_WESTERN = ("cp1252", "iso8859-1")  # the second stays a candidate despite a stray byte
_OTHER_SCRIPTS = (
    *("cp1251", "koi8-r", "cp866", "cp1253", "cp1255", "cp1256", "cp874"),
    *("cp932", "euc-jp", "gb18030", "big5", "cp949"),
)
# Given a few accents or symbols, chardet often ranks another script first. So that one must be
# this many times as likely as Windows-1252, and above the scores that any bytes get.
_CLEAR_LEAD, _NOISE = 15, 0.005
# Windows-1252 forms valid UTF-8 now and then, as in NESCAFÉ®, but this much more rarely than not.
_INVALID_PER_ACCIDENT = 50
_SAMPLE_BYTES = 2048
_ASCII_LINE = re.compile(rb"[\t -~]{3,}[\r\n]")


@dataclass(frozen=True)
class EncodingEvidence:
    """The bytes above ASCII in some whole rows. The sum is the same however a file is cut."""

    valid: int = 0  # how many are valid UTF-8
    invalid: int = 0
    sample: bytes = b""  # the first lines, or quoted parts of lines, that have invalid ones

    @classmethod
    def of(cls, data: bytes) -> "EncodingEvidence":
        if data.isascii():
            return cls()
        count = int(np.count_nonzero(np.frombuffer(data, np.uint8) > 127))
        if is_utf8(data):
            return cls(valid=count)
        lines = filter(_count_invalid, data.replace(b'"', b"\n").splitlines())
        sample = b"".join(line + b"\n" for line in islice(lines, _SAMPLE_BYTES // 2))
        invalid = _count_invalid(data)
        return cls(count - invalid, invalid, sample[:_SAMPLE_BYTES])

    def __add__(self, later: "EncodingEvidence") -> "EncodingEvidence":
        sample = (self.sample + later.sample)[:_SAMPLE_BYTES]
        return EncodingEvidence(self.valid + later.valid, self.invalid + later.invalid, sample)

    def is_windows_1252(self) -> bool:
        """Return whether the text is Windows-1252, and not another script or damaged UTF-8."""
        # chardet rules out UTF-8 for one broken byte, which would garble all the intact rows.
        if self.invalid <= _INVALID_PER_ACCIDENT * self.valid:
            return False
        # It also takes a lone ¥ or É for another script, whose words have runs of such bytes.
        if not re.search(rb"[\x80-\xff]{3}", self.sample):
            return True
        printable = re.sub(rb"[\0-\t\v-\x1f]", b" ", self.sample)  # or chardet calls it binary
        scores = _detect(printable, (*_WESTERN, *_OTHER_SCRIPTS))
        western = max(scores.get(name, 0) for name in _WESTERN)
        other = max(scores.get(name, 0) for name in _OTHER_SCRIPTS)
        return other <= _CLEAR_LEAD * western + _NOISE


@dataclass(frozen=True)
class DetectedEncodings:
    """The encodings of the files that declare none, decided by all of their rows."""

    windows_1252: frozenset[str]  # URLs. The other files are read as UTF-8
    warnings: tuple[str, ...]

    @classmethod
    def of(cls, partitions: Iterable[tuple[FileInfo, EncodingEvidence]]) -> "DetectedEncodings":
        totals: defaultdict[str, EncodingEvidence] = defaultdict(EncodingEvidence)
        for file, evidence in partitions:
            totals[file.url] += evidence
        urls = [url for url, total in totals.items() if total.is_windows_1252()]
        return cls(frozenset(urls), (files_warning(urls, _WINDOWS_1252_NOTE),) if urls else ())

    def for_file(self, file: FileInfo) -> str:
        return "cp1252" if file.url in self.windows_1252 else "utf-8"


def detect_utf16(head: bytes) -> str | None:
    """Return the codec for a file that starts with these bytes, if it is UTF-16."""
    # chardet takes a few stray zero bytes for UTF-16, even below a line of ASCII.
    if b"\0" not in head or _ASCII_LINE.match(head):
        return None
    scores = _detect(head * 3, ("utf-8", "cp1252", *_UTF16))  # it needs ten bytes
    return next((name for name in _UTF16 if name in scores), None)


def decode_provisionally(data: bytes) -> str:
    """Decode text for a survey, which comes before the encoding of the whole file is known."""
    invalid = _count_invalid(data)
    is_mostly_invalid = invalid and invalid > EncodingEvidence.of(data).valid
    return data.decode("cp1252" if is_mostly_invalid else "utf-8", "replace")


def decoding_fault(text: bytes, encoding: str) -> str | None:
    """Return why a row cannot be decoded, or None if it can."""
    try:
        text.decode(encoding)
    except UnicodeDecodeError as error:
        near = quoted(text[max(0, error.start - 10) : error.end + 10])
        return f"the text is not valid {encoding}, in {near}"
    return None


def is_utf8(data: bytes) -> bool:
    """Return whether the bytes are valid UTF-8. Arrow checks without a copy or the GIL."""
    offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
    text = pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(data)])
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _count_invalid(data: bytes) -> int:
    return len(data) - len(data.decode(errors="ignore").encode())


def _detect(data: bytes, candidates: tuple[str, ...]) -> dict[str | None, float]:
    """Return chardet's confidence in each of the candidates that fits."""
    import chardet  # here, since most jobs never need it

    results = chardet.detect_all(
        data,
        ignore_threshold=True,
        compat_names=False,
        include_encodings=candidates,
        empty_input_encoding=None,
    )
    return {result["encoding"]: result["confidence"] for result in results}
