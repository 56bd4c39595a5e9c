"""Finds the warnings in a manifest that may quote a value of a deleted record."""

import re
from collections.abc import Iterable

from tfshard.errors import quoted
from tfshard.format.manifest import Manifest


def warnings_with_values(warnings: Iterable[str], manifest: Manifest) -> list[str]:
    """Returns the warnings that quote anything but the name of a feature or split."""
    names = {quoted(name) for name in (*manifest.schema.names, *manifest.splits)}
    return [each for each in warnings if not names.issuperset(re.findall(r'"[^"]*"?', each))]
