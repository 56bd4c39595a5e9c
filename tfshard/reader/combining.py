"""Checks the list of parts of a join or a mix, and settles its `columns` and `decode`."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from tfshard.errors import UsageError, quoted
from tfshard.reader.dataset import Dataset, reader_of
from tfshard.reader.dataset_reader import DatasetReader
from tfshard.reader.media.forms import Decode, chosen_forms
from tfshard.reader.views.combined import CombinedView
from tfshard.storage.urls import display_url

Part = str | os.PathLike[str] | Dataset


def is_part(value: object) -> bool:
    """Whether a value is one path or one Dataset."""
    return isinstance(value, str | os.PathLike | Dataset)


def is_list_of_parts(value: object) -> bool:
    """Whether an argument is meant as several parts. Text, files and Datasets iterate too."""
    is_single = is_part(value) or isinstance(value, bytes | io.IOBase | Mapping)
    return isinstance(value, Iterable) and not is_single


def listed_parts(argument: str, parts: Any) -> list[Part]:
    """Returns an argument as a list of paths and Datasets. Raises UsageError if it is none."""
    if isinstance(parts, Set):
        raise UsageError(f"{argument}: a set has no order. Pass a list, as sorted() gives.")
    if not is_list_of_parts(parts):
        raise UsageError(
            f"{argument}: expected a list of paths or Datasets, found {type(parts).__name__}."
        )
    if not (items := list(parts)):
        raise UsageError(f"{argument}: the list is empty. Name at least one dataset or file.")
    for at, item in enumerate(items):
        if not is_part(item):
            raise UsageError(
                f"{argument}[{at}]: expected a path or a Dataset, found {type(item).__name__}."
            )
    return items


def joint_columns(parts: Sequence[Dataset]) -> list[str] | None:
    """Returns the columns that the parts read, or None if no part chose any."""
    readers = list(map(reader_of, parts))
    if all(reader.columns == readers[0].columns for reader in readers):
        return readers[0].columns
    names = {name: reader for reader in readers for name in reader.schema.names}
    for reader in readers:
        # Its records hold the column, so it could not be null there.
        hidden = set(reader.records.schema.names) - set(reader.schema.names)
        if name := next((name for name in names if name in hidden), None):
            raise UsageError(
                f"column {quoted(name)} is read from {_place(names[name])}, and left out of "
                f"{_place(reader)}, which has it too. Open both with the same columns=."
            )
    return list(names)


def joint_decode(parts: Sequence[Dataset]) -> Decode:
    """Returns the `decode` that gives each column the form that it has in the parts."""
    readers = list(map(reader_of, parts))
    if all(reader.decodes == readers[0].decodes for reader in readers):
        return readers[0].decodes
    forms: dict[str, tuple[str | bool, DatasetReader]] = {}
    for reader in readers:
        own = chosen_forms(reader.decodes, reader.schema, reader.records.schema.names)
        for feature in reader.schema:
            form: str | bool = own.get(feature.name, False)
            known, first = forms.setdefault(feature.name, (form, reader))
            if form != known:
                raise UsageError(
                    f"column {quoted(feature.name)} is decoded in one way from {_place(first)}, "
                    f"and in another from {_place(reader)}. Open both with the same decode=."
                )
    marked = {feature.name for reader in readers for feature in reader.schema if feature.media}
    return {name: form for name, (form, _) in forms.items() if form or name in marked} or False


def combined_dataset(view: CombinedView, columns: list[str] | None, decode: Decode) -> Dataset:
    """Returns the view as a Dataset. Parts that disagree are refused now, if that takes no scan."""
    dataset = Dataset(view, columns, decode)
    if view.is_indexed:
        _ = dataset.schema
    return dataset


def _place(reader: DatasetReader) -> str:
    return display_url(reader.records.url)
