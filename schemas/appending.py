"""Says how an append may change a dataset's schema."""

from dataclasses import replace

import pyarrow as pa

from tfshard.errors import DataError, quoted
from tfshard.schemas.labels import with_later_labels
from tfshard.schemas.schema import Feature, Schema
from tfshard.schemas.tensors import nested_types
from tfshard.schemas.type_names import type_name
from tfshard.schemas.widening import widen

KEPT_ADVICE = (
    "An append keeps the dataset's types: correct the value, or convert all inputs again with "
    "--overwrite"
)


def kept_names(previous: Schema | None) -> frozenset[str]:
    """Returns the features whose type an append cannot change: all that ever had a value."""
    return frozenset(f.name for f in previous or () if not pa.types.is_null(f.type))


def extend(previous: Schema, added: Schema) -> dict[str, Feature]:
    """Returns the features after an append: the earlier ones, then the new ones as optional."""
    if added.record != previous.record:
        raise DataError(
            f"the dataset holds {previous.record} records, and the new ones would be "
            f"{added.record} records. Convert them into a new dataset."
        )
    features = {feature.name: feature for feature in previous}
    for new in added:
        old = features.setdefault(new.name, replace(new, required=False))
        if pa.types.is_null(old.type):  # it never had a value, so no record says otherwise
            features[new.name] = replace(new, required=False)
        elif not pa.types.is_null(new.type) and not _appendable(old, new):
            raise DataError(
                f"column {quoted(new.name)}: the dataset has {type_name(old.type)}, and the new "
                f"inputs have {type_name(new.type)}. Cast it with --schema, or convert all "
                "inputs again with --overwrite."
            )
        else:
            features[new.name] = with_later_labels(old, new)
    return features


def _appendable(old: Feature, new: Feature) -> bool:
    if old.tensor and new.tensor:
        return old.tensor.dtype == new.tensor.dtype
    wide = widen(old.type, new.type)
    return wide is not None and len([*nested_types(wide)]) == len([*nested_types(old.type)])
