"""Writes pipelines/keywords.py from the declared options. Run it after changing one."""

import json
from pathlib import Path

from tfshard.pipelines.job import CONVERT_KEYWORDS, INDEX_KEYWORDS, Job

TARGET = Path(__file__).parents[2] / "pipelines" / "keywords.py"
_HEADER = '''"""The options as typed keywords, for editors and type checkers, which run no code.

Generated from tfshard/options.py and pipelines/job.py by tests/support/generate_keywords.py.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any, Literal, TypedDict

from tfshard.option_values import StrPath
'''


def _annotation(name, option):
    # Formats stay open, so that a new one needs nothing but its line in the registry.
    if option.choices and name not in ("format", "to"):
        return f"Literal{json.dumps(option.choices)}"
    return option.parse.__annotations__["value"]


def _typed_dict(heading, names):
    lines = [f"\n\nclass {heading}:\n"]
    for name in names:
        option = Job.declared()[name]
        lines.append(f"    {name}: {_annotation(name, option)} | None\n")
        lines.append(f'    """{option.help}"""\n')
    return "".join(lines)


def source():
    others = [name for name in CONVERT_KEYWORDS if name not in INDEX_KEYWORDS]
    return (
        _HEADER
        + _typed_dict("IndexKeywords(TypedDict, total=False)", INDEX_KEYWORDS)
        + _typed_dict("ConvertKeywords(IndexKeywords, total=False)", others)
    )


if __name__ == "__main__":
    TARGET.write_text(source())
