"""Decides how the values of each input column become the numbers of its feature's labels."""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from tfshard.errors import quoted
from tfshard.schemas.label_numbers import LabelLookup, Numbering, declared_labels
from tfshard.schemas.labels import is_number, labels_by_path, leaf_types
from tfshard.schemas.schema import Feature, Labels
from tfshard.schemas.schema_file import Entry


def plan_numberings(
    entries: Iterable[Entry], fields: Mapping[str, pa.Field], features: Mapping[str, Feature]
) -> tuple[dict[str, Numbering], list[str]]:
    """Returns a Numbering for each feature that needs one, and any warnings."""
    numberings, warnings = {}, []
    for entry in entries:
        if (field := fields.get(entry.column)) is None:
            continue
        given, wanted = declared_labels(field), labels_by_path(features[entry.name])
        if not given and not wanted:
            continue
        types, listed = leaf_types(field.type), _listed_labels(entry)
        lookups = {}
        for path, names in wanted.items():
            own = given.get(path)
            if own is not None and path in listed and _is_renaming(own, listed[path]):
                warnings.append(
                    f"column {quoted(field.name)} has other labels than the schema file, and as "
                    f"many. They are renamed in order: {quoted(own[0])} becomes "
                    f"{quoted(listed[path][0])}."
                )
                own = None
            if own is None and path in listed and is_number(types.get(path)):
                own = listed[path] if listed[path] != names else None
                lookups[path] = LabelLookup(names, own)
            elif own not in (None, names) or (path in types and not is_number(types[path])):
                lookups[path] = LabelLookup(names, own)
        if lookups:
            numberings[entry.name] = Numbering(lookups)
        if given.keys() - wanted.keys() and entry.labels is not False and entry.type is None:
            warnings.append(
                f"column {quoted(field.name)} has labels, and the dataset has none for it, so its "
                "numbers are added as they are. To keep the names, convert all inputs again with "
                "--overwrite."
            )
    return numberings, warnings


def _listed_labels(entry: Entry) -> dict[str, Labels]:
    own = {"": entry.labels} if isinstance(entry.labels, tuple) else {}
    return own | (entry.field_labels or {})


def _is_renaming(given: Labels, listed: Labels) -> bool:
    return len(given) == len(listed) > 0 and set(given).isdisjoint(listed)
