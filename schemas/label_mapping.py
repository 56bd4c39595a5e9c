"""Decides which features get labels, and how their columns' values become those numbers."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import pyarrow as pa

from tfshard.errors import DataError, UsageError, quoted
from tfshard.options import FOLDER_LABEL
from tfshard.schemas.label_numbers import NO_LABEL, LabelLookup, Numbering, declared_labels
from tfshard.schemas.labels import (
    has_numeric_name,
    is_name,
    is_number,
    labels_by_path,
    leaf_types,
    listed_labels,
    merged_labels,
    with_labels,
    with_later_labels,
    with_leaves,
    with_room_for_labels,
)
from tfshard.schemas.schema import Feature, Labels, Schema, listed, require_columns
from tfshard.schemas.schema_file import Entry
from tfshard.schemas.tensors import is_list
from tfshard.schemas.type_names import type_name

_OVERWRITE = "convert all inputs again with --overwrite"


@dataclass(frozen=True)
class KnownLabels:
    """The names that a job has from elsewhere than its columns' types and its schema file."""

    found: Mapping[str, Labels] = field(default_factory=dict)  # in its rows, sorted, by feature
    # Of a dataset whose records are all replaced, the features that keep their numbers.
    replaced: Sequence[Feature] = ()


def with_label_option(
    entries: Sequence[Entry], asked: Sequence[str], previous: Schema | None
) -> tuple[Entry, ...]:
    """Returns the entries with `labels: true` for each feature that --labels names."""
    earlier = previous.names if previous else []
    known = list(dict.fromkeys([*(entry.name for entry in entries), *earlier]))
    if FOLDER_LABEL in asked and known == ["path", "bytes"]:
        raise UsageError(
            f"--labels: there is no column {quoted(FOLDER_LABEL)}. Add --label-from-folder."
        )
    require_columns(asked, known, "--labels")
    return tuple(
        msgspec.structs.replace(entry, labels=True)
        if entry.name in asked and not isinstance(entry.labels, tuple)
        else entry
        for entry in entries
    )


class LabelMapper:
    """Gives features their labels one by one, and collects what their columns need for that."""

    def __init__(self, previous: Schema | None, known: KnownLabels) -> None:
        typed = (feature for feature in previous or () if not pa.types.is_null(feature.type))
        self._earlier = {feature.name: feature for feature in typed}
        self._numbered = {feature.name: feature for feature in known.replaced} | self._earlier
        self._found = known.found
        self.numberings: dict[str, Numbering] = {}  # by feature
        self.searched: dict[str, pa.DataType | None] = {}  # by feature, as `Numbering.read_as`
        self.warnings: list[str] = []

    def labelled(self, feature: Feature, entry: Entry, column: pa.Field) -> Feature:
        """Returns the feature with its names, and with integers in place of their text."""
        earlier, given = self._earlier.get(entry.name), declared_labels(column)
        kept, fixed = labels_by_path(self._numbered.get(entry.name)), listed_labels(entry)
        if not (given or kept or fixed or entry.labels):
            return feature
        if entry.labels is False and not earlier:
            return with_labels(feature, {})
        read_as = _type_to_read(column.type, entry, earlier)
        types = leaf_types(read_as or column.type)
        if earlier and read_as and entry.type is None:
            feature = replace(feature, type=earlier.type)
        own = {} if entry.labels is False else dict(given)
        own = {path: names for path, names in own.items() if is_number(types.get(path))}
        if entry.labels is True and "" not in own:
            own |= self._search(entry, column, read_as, kept.get(""))
        own |= fixed

        if not earlier:  # nothing holds a new schema file to the old order
            kept = {path: kept[path] for path in own if path in kept and path not in fixed}
        labels = merged_labels(kept, own)
        texts = {path for path in labels if is_name(types.get(path))}
        searched = {""} if entry.name in self.searched else set()
        feature = with_labels(_with_numbers(feature, {*fixed, *texts, *searched}), labels)
        _require_labelled(feature, entry, column.type)
        if entry.type is None:
            feature = with_room_for_labels(feature)
        _require_room(feature, earlier)

        lookups = {
            path: lookup
            for path, names in labels_by_path(feature).items()
            if (lookup := self._lookup(entry, path, names, given.get(path), types.get(path)))
        }
        if read_as and is_list(read_as) and not is_list(column.type):
            lookups = {path: replace(each, reads_digits=True) for path, each in lookups.items()}
        if lookups:
            self.numberings[entry.name] = Numbering(lookups, read_as)
        if earlier and labels_by_path(feature).keys() - kept.keys():
            self._warn_of_unnamed(entry, earlier)
        return feature

    def _search(
        self, entry: Entry, column: pa.Field, read_as: pa.DataType | None, kept: Labels | None
    ) -> dict[str, Labels]:
        """Returns the names that a column's rows have, and notes that they must be looked for."""
        type = leaf_types(read_as or column.type).get("")
        if type is not None and pa.types.is_integer(type) and kept is not None:
            return {}
        if type is not None and pa.types.is_integer(type):
            raise UsageError(
                f"column {quoted(column.name)} holds integers already, and --labels numbers text. "
                "To name its numbers, give it `labels: [first, second, ...]` in a schema file. To "
                "number its distinct values anew, give it `type: string` and `labels: true`. Start "
                "from the file that `tfshard schema` prints, as only the listed columns are kept."
            )
        if not (is_name(type) or is_number(type)):
            raise UsageError(
                f"column {quoted(column.name)} holds {type_name(column.type)}, and labels are "
                "text or lists of text. To take its values as names, give it `type: string` and "
                "`labels: true` in a schema file."
            )
        self.searched[entry.name] = read_as
        names = tuple(sorted({*self._found.get(entry.name, ()), *_texts_in(entry.default)}))
        if entry.name in self._found:
            self.warnings += _name_warnings(entry.name, names, kept or ())
        return {"": names}

    def _lookup(
        self, entry: Entry, path: str, names: Labels, given: Labels | None, type: pa.DataType | None
    ) -> LabelLookup | None:
        """Returns what gives the values at a path the numbers of `names`, if they need that."""
        fixed = listed_labels(entry).get(path)
        if type is None or pa.types.is_null(type):
            return None
        if is_name(type):
            if fixed is not None or entry.name in self.searched:
                return LabelLookup(names, None if fixed == names else fixed)
            advice = f"Add --labels {quoted(entry.name)} to take new names"
            return LabelLookup(names, advice=advice)
        if given and fixed and len(given) == len(fixed) and set(given).isdisjoint(fixed):
            self.warnings.append(
                f"column {quoted(entry.column)} has none of the schema file's labels, and as many "
                f"others. They are renamed in order: {quoted(given[0])} becomes {quoted(fixed[0])}."
            )
            given = None
        if given is not None and entry.labels is not False:
            return None if given == names else LabelLookup(names, given)
        if fixed is None and entry.labels is not True:
            return None
        return LabelLookup(names, None if fixed == names else fixed)

    def _warn_of_unnamed(self, entry: Entry, earlier: Feature) -> None:
        """Warns of names that an append cannot keep, and refuses those that it would make up."""
        if entry.name in self.searched:
            raise DataError(
                f"column {quoted(entry.name)}: the dataset has {type_name(earlier.type)} without "
                f"labels, and an append keeps its types. Append without labels, or {_OVERWRITE}."
            )
        self.warnings.append(
            f"column {quoted(entry.column)} has labels, and the dataset has none for it, so its "
            f"numbers are added as they are. To keep the names, {_OVERWRITE}."
        )


def _type_to_read(column: pa.DataType, entry: Entry, earlier: Feature | None) -> pa.DataType | None:
    """Returns the type that a column's values must have before they are looked up, if another.

    That is text where a schema file says so, and lists where each is written in one cell of text.
    """
    wanted = entry.arrow_type or (earlier and earlier.labels is not None and earlier.type) or None
    if wanted is None:
        return None
    if is_name(column) and is_list(wanted):
        return with_leaves(wanted, lambda *_: pa.string())
    takes_names = entry.labels not in (None, False) and is_name(leaf_types(wanted).get(""))
    return wanted if takes_names else None


def _with_numbers(feature: Feature, paths: set[str]) -> Feature:
    """Returns the feature with int64 in place of the text, or the nulls, at these paths."""

    def numbers(path: str, type: pa.DataType) -> pa.DataType:
        return pa.int64() if path in paths and (is_name(type) or pa.types.is_null(type)) else type

    if (type := with_leaves(feature.type, numbers)) == feature.type:
        return feature
    tensor = feature.tensor and replace(feature.tensor, dtype="int64")
    return replace(feature, type=type, tensor=tensor)


def _require_labelled(feature: Feature, entry: Entry, found: pa.DataType) -> None:
    asked = {*listed_labels(entry), *[""] * (entry.labels is True)}
    for path in sorted(asked - labels_by_path(feature).keys()):
        lacks = f"has no such field {quoted(path)}" if path else "is neither"
        raise UsageError(
            f"feature {quoted(entry.name)}: labels are for integers or text, and "
            f"{type_name(entry.arrow_type or found)} {lacks}. Give it such a `type`, or remove "
            "the labels from the schema file."
        )


def _require_room(feature: Feature, earlier: Feature | None) -> None:
    """Refuses a type, fixed by a schema file or a dataset, that cannot number all the names."""
    stored = with_later_labels(earlier, feature) if earlier else feature
    if with_room_for_labels(stored) != stored:
        advice = f"An append keeps that type, so {_OVERWRITE}" if earlier else "Give it int64"
        raise DataError(
            f"feature {quoted(feature.name)}: it has more labels than {type_name(stored.type)} can "
            f"number. {advice}."
        )


def _name_warnings(feature: str, names: Labels, kept: Labels) -> list[str]:
    """Warns if the rows have no names, or names that are all digits but get other numbers."""
    if not (names or kept):
        return [f"column {quoted(feature)} has no value in any row, so it has no labels."]
    if not all(name.isascii() and name.isdigit() for name in names) or has_numeric_name(kept):
        return []
    if kept and names:
        return [
            f"column {quoted(feature)} has only digits here ({listed(list(names))}), which are "
            f"added as new labels. If they are the labels' numbers, write names, and {_OVERWRITE}."
        ]
    odd = [at for at, name in enumerate(names) if (name.lstrip("0") or "0") != str(at)]
    return [
        f"the labels of {quoted(feature)} are sorted as text ({listed(list(names))}), so "
        f"{quoted(names[number])} is stored as {number}. For another order, list `labels` in a "
        "schema file."
        for number in odd[:1]
    ]


def _texts_in(default: Any) -> list[str]:
    if isinstance(default, list):
        return [text for item in default for text in _texts_in(item)]
    return [default] if isinstance(default, str) and default != str(NO_LABEL) else []


def numbered_default(default: Any, feature: Feature) -> Any:
    """Returns a schema file's default with a label's number in place of its name."""
    if (labels := feature.labels) is None or default is None:
        return default
    if isinstance(default, list):
        return [numbered_default(item, feature) for item in default]
    if default in labels:
        return str(labels.index(default))
    if default not in map(str, range(NO_LABEL, len(labels))):
        raise UsageError(
            f"feature {quoted(feature.name)}: its default, {quoted(default)}, is none of its "
            f"labels. Give one of them, or {NO_LABEL} for no label."
        )
    return default


def label_columns(
    entries: Sequence[Entry], asked: Sequence[str], previous: Schema | None
) -> dict[str, bool]:
    """Returns the input columns that hold labels, each with whether digits in it are names.

    Otherwise a column of text cells that are all whole numbers holds the labels' numbers.
    """
    columns = {entry.name: entry.column for entry in entries}
    names = {f.name: f.labels for f in previous or () if f.labels is not None}
    names |= {entry.name: entry.labels for entry in entries if isinstance(entry.labels, tuple)}
    fixed = {entry.name for entry in entries if isinstance(entry.labels, tuple)}
    as_text = {name: has_numeric_name(own) for name, own in names.items()}
    as_text |= {name: True for name in asked if name not in fixed}
    for entry in entries:
        if entry.labels is True or (entry.name in as_text and is_name(entry.arrow_type)):
            as_text[entry.name] = True
    return {columns.get(name, name): is_text for name, is_text in as_text.items()}


def without_label_types(
    wanted: Mapping[str, Feature], entries: Sequence[Entry], labelled: Container[str]
) -> dict[str, Feature]:
    """Returns the columns to read without the integer types of labels, which may come as text."""
    fields = {entry.column: entry.field_labels for entry in entries if entry.field_labels}

    def loosened(name: str, feature: Feature) -> Feature:
        paths = {*feature.field_labels, *fields.get(name, ()), *[""] * (name in labelled)}
        if not paths:
            return feature
        type = with_leaves(
            feature.type, lambda path, own: pa.null() if path in paths and is_number(own) else own
        )
        return replace(feature, type=type)

    return {name: loosened(name, feature) for name, feature in wanted.items()}
