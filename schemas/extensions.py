"""Arrow extension types, read the same way whether or not their library is imported.

pyarrow gives a column its extension type only if that is registered. Otherwise the column has the
type that stores it, and the extension's name and parameters are in its field's metadata.
"""

import json
import math
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from tfshard.errors import DataError
from tfshard.schemas.schema import Feature
from tfshard.schemas.tensors import Tensor, tensor_of

UUID = "arrow.uuid"
ENUM = "enum.Enum"  # Python's, which Arrow lacks
VARIABLE_TENSOR = "arrow.variable_shape_tensor"

# On a field that has lost its extension types: their names, one a line.
_EXTENSIONS_METADATA = b"tfshard.extensions"
# The extension types whose values are read back as they went in.
_KEPT = ("arrow.fixed_shape_tensor", VARIABLE_TENSOR, "arrow.json")
_RAY_FIXED = ("ray.data.arrow_tensor", "ray.data.arrow_tensor_v2")
_RAY_VARIABLE = "ray.data.arrow_variable_shaped_tensor"
# By the name of the feature in `datasets`.
HUGGING_FACE_ARRAYS = {
    f"Array{n}D": f"datasets.features.features.Array{n}DExtensionType" for n in range(2, 6)
}
_HUGGING_FACE = tuple(HUGGING_FACE_ARRAYS.values())
TENSOR_TYPES = (*_RAY_FIXED, _RAY_VARIABLE, *_HUGGING_FACE)
_MAX_RANK = 64  # NumPy's limit


def extension_name(field: pa.Field) -> str:
    """Returns the name of the field's own extension type, or "" if it has none."""
    name = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode(errors="replace")
    return str(getattr(field.type, "extension_name", name))


def extension_names(field: pa.Field) -> list[str]:
    """Returns the extension types, at any depth, of which a record keeps only the storage."""
    noted = (field.metadata or {}).get(_EXTENSIONS_METADATA, b"").decode(errors="replace")
    names = {*noted.splitlines(), extension_name(field)}
    type = getattr(field.type, "storage_type", field.type)
    if pa.types.is_dictionary(type):
        names.update(extension_names(pa.field("", type.value_type)))
    for at in range(type.num_fields):
        names.update(extension_names(type.field(at)))
    return sorted(names - {"", *_KEPT})


def with_extension_names(field: pa.Field, names: Iterable[str]) -> pa.Field:
    """Notes a column's lost extension types in its metadata, so that a warning can name them."""
    if not (noted := "\n".join(sorted(set(names)))):
        return field
    return field.with_metadata((field.metadata or {}) | {_EXTENSIONS_METADATA: noted})


def refuse_pandas_types(names: Iterable[str], place: str) -> None:
    """Raises DataError for a period or interval, whose stored numbers mean nothing alone."""
    for name in names:
        if name in ("pandas.period", "pandas.interval"):
            raise DataError(
                f"{place}: a record cannot hold a {name}. "
                "Save it with astype(str), or leave it out with --columns."
            )


def tensor_feature(field: pa.Field, storage: pa.DataType) -> Feature | None:
    """Returns the tensor Feature a Ray or Hugging Face column declares, if its storage fits."""
    name = extension_name(field)
    if name not in TENSOR_TYPES or (held := tensor_of(storage)) is None:
        return None
    match _parameters(field), held.shape:
        case int(rank), None if name == _RAY_VARIABLE and 0 <= rank <= _MAX_RANK:
            return Feature(field.name, storage, Tensor(held.dtype, (None,) * rank))
        case [*shape], (None,) if name in _RAY_FIXED and _is_shape(shape) and all(shape):
            type = pa.fixed_shape_tensor(storage.value_type, shape)
            return Feature(field.name, type, Tensor(held.dtype, tuple(shape)))
        case [shape, str()], _ if name in _HUGGING_FACE:
            if tensor := hugging_face_tensor(shape, storage):
                return Feature(field.name, storage, tensor)
    return None


def hugging_face_tensor(shape: Any, storage: pa.DataType) -> Tensor | None:
    """Returns the Tensor of an Array2D to 5D, if it is stored as a level of lists for each size."""
    if not isinstance(shape, list) or not _is_shape(shape) or (held := tensor_of(storage)) is None:
        return None
    return Tensor(held.dtype, tuple(shape)) if held.shape == (None,) * len(shape) else None


def _parameters(field: pa.Field) -> Any:
    """Returns an extension type's parameters, or None unless they are JSON.

    Ray 2.49 to 2.54 pickled them, and a pickle can run code.
    """
    if isinstance(field.type, pa.ExtensionType):
        serialized = field.type.__arrow_ext_serialize__()
    else:
        serialized = (field.metadata or {}).get(b"ARROW:extension:metadata", b"")
    try:
        return json.loads(serialized)
    except (ValueError, RecursionError):
        return None


def _is_shape(sizes: list[Any]) -> bool:
    known = [size for size in sizes if size is not None]
    return (
        0 < len(sizes) <= _MAX_RANK
        and all(type(size) is int and size >= 0 for size in known)
        and math.prod(filter(None, known)) < 2**31
    )
