"""The characters that give CSV text its structure: delimiter, quote and escape."""

import re
from dataclasses import dataclass

from tfshard.sources.read_options import TextOptions


@dataclass(frozen=True)
class Dialect:
    """The delimiter, quote and escape of one file.

    An escape makes a delimiter, quote, line end or escape plain. Before anything else it is text,
    so that neither a Windows path nor a database's marker for null loses its backslash.
    """

    delimiter: bytes
    padded: bool = False  # spaces around cells are layout, so a quote after them still opens
    quote: bytes = b'"'  # empty if quotes are text
    escape: bytes = b""

    @property
    def spaces(self) -> bytes:
        return b" \t".replace(self.delimiter, b"")

    @property
    def separators(self) -> bytes:
        return self.delimiter + b"\r\n"

    @property
    def filler(self) -> bytes:
        """The bytes that a blank row consists of. Old Windows programs end a file with Ctrl-Z."""
        return self.separators + b" \t\x1a"

    def skeleton(self, text: bytes) -> bytes:
        """Returns text of the same length and structure, with `"` for the quote and no escapes.

        Rows and cells are found in this, so one grammar serves every dialect.
        """
        letter = b"y" if self.delimiter == b"x" else b"x"
        if self.escape:
            text = re.sub(self._escaped, 2 * letter, text)
        if self.quote != b'"':
            text = text.replace(b'"', letter)
            text = text.replace(self.quote, b'"') if self.quote else text
        return text

    def unescape(self, text: str, in_quotes: bool) -> str:
        """Returns the value of one cell, with its escapes and doubled quotes resolved."""
        if not self.escape:
            quote = self.quote.decode()
            return text.replace(2 * quote, quote) if in_quotes else text
        doubled = b"|" + re.escape(2 * self.quote) if in_quotes else b""
        return re.sub((self._escaped + doubled).decode(), lambda pair: pair[0][1], text)

    @property
    def _escaped(self) -> bytes:
        # Python's writer escapes " even where it quotes nothing.
        special = self.separators + self.escape + (self.quote or b'"')
        return b"%b[%b]" % (re.escape(self.escape), re.escape(special))


def dialect_for(delimiter: bytes, options: TextOptions, padded: bool = False) -> Dialect:
    quote = "" if options.quote == "none" else options.quote or '"'
    return Dialect(delimiter, padded, quote.encode(), (options.escape or "").encode())
