"""Reads the arrays that a table's column holds as raw bytes or as flat lists."""

import pyarrow as pa

from tfshard.codec.encoded_arrays import ArrayCodec
from tfshard.codec.values import BadValueError
from tfshard.schemas import Feature
from tfshard.schemas.casting import WrongSizeError, cast
from tfshard.schemas.encodings import encoded_form


def read_arrays(column: pa.Array, feature: Feature) -> pa.Array:
    """Returns the arrays that a table's column holds in the feature's Encoding.

    Raises one of CAST_ERRORS for a value that holds none.
    """
    assert feature.encoding
    codec = ArrayCodec(feature)
    type = codec.parts[0].type
    if feature.encoding.values == "list":  # a table's float64 has not been narrowed
        type = pa.large_list(type.value_field.with_type(encoded_form(feature).element))
    try:
        return codec.decode([cast(column, type)])
    except BadValueError as error:
        raise WrongSizeError(error.reason) from None
