"""Respells the lists that Python and NumPy print as JSON, from which a schema's list is cast."""

import json
import re
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfshard.codec.buffers import Flags, fixed_width_array, string_array, take
from tfshard.sources.csv import arrays

LIST_SYNTAX = "a list such as [1, 2], [1 2] or ['a', 'b']"

_JSON_ITEM = r'(?:-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|"[^"\\\x00-\x1f]*")'
_FLAT_JSON = rf"(?:\[ *(?:{_JSON_ITEM}(?: *, *{_JSON_ITEM})* *)?\])?"
_ITEM = (
    r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|"""
    r"(?:[-+]?(?:(?:(?:0|[1-9][0-9]*+)(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?|inf|nan)"
    r"|True|False|None)(?![^\s,\])])"
)
# NumPy 2 prints the items of a Python list as np.float32(0.5) and np.True_.
_TOKEN = re.compile(
    rf"\s*+(?:([\[\],]|{_ITEM})|np\.\w+\(({_ITEM})\)|np\.(True|False)_|\S.*)", re.DOTALL
)
_WORDS = {"True": "true", "False": "false", "None": "null"}
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_ESCAPED = {"\\": "\\", "'": "'", '"': '"', "n": "\n", "r": "\r", "t": "\t"}
_parse_json = json.JSONDecoder(parse_int=str, parse_float=str).decode


def lists_as_json(cells: pa.Array) -> tuple[pa.Array, Flags]:
    """Returns the cells as JSON, and which are no list. Those become null; JSON stays as it is."""
    others = arrays.present(cells) & ~arrays.matches(cells, _FLAT_JSON)
    unfit = np.zeros(len(cells), bool)
    if not others.any():
        return cells, unfit
    respelled = [_as_json(text) for text in take(cells, np.flatnonzero(others)).to_pylist()]
    unfit[others] = [not text for text in respelled]
    mask = fixed_width_array(others, pa.bool_())
    cells = pc.replace_with_mask(cells, mask, string_array(respelled))
    return arrays.nullify(cells, unfit), unfit


def _as_json(text: str) -> str:
    """Returns a list as JSON, or an empty string for text that is no list."""
    for spell in (str, _respell):
        try:
            spelled = spell(text)
            if isinstance(_parse_json(spelled), list | None):
                return spelled
        except (ValueError, RecursionError):
            pass
    return ""


def _respell(text: str) -> str:
    """Respells a list token by token. The JSON parser then checks how they are arranged."""
    tokens = ["".join(groups) for groups in _TOKEN.findall(text.rstrip())]
    if not all(tokens) or tokens[:1] != ["["]:
        raise ValueError("not a list")
    spaced = "," not in tokens  # as NumPy prints. With both, 1,5 2,5 might hold decimal commas
    parts = []
    for before, token in zip(["[", *tokens], tokens, strict=False):
        if spaced and before != "[" and token != "]":
            parts.append(",")
        if token[0] in "'\"":
            parts.append(json.dumps(_ESCAPE.sub(_unescape, token[1:-1])))
        elif token in "[],":
            parts.append(token)
        else:  # a number stays text, which the cast checks. NumPy prints 2.0 as 2.
            parts.append(_WORDS.get(token) or f'"{token.removesuffix(".")}"')
    return "".join(parts)


def _unescape(escape: re.Match[str]) -> str:
    code = escape[1]
    if code in _ESCAPED:
        return _ESCAPED[code]
    if len(code) == 1 or int(code[1:], 16) > sys.maxunicode:
        raise ValueError("not an escape that Python prints")
    return chr(int(code[1:], 16))
