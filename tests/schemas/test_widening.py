import json

import pyarrow as pa
import pytest

from tfshard.schemas.extensions import VARIABLE_TENSOR
from tfshard.schemas.tensors import contains_type, shaped_type
from tfshard.schemas.widening import plain_type


def variable_shape_tensor(permutation):
    storage = pa.struct({"data": pa.list_(pa.int8()), "shape": pa.list_(pa.int32(), 2)})
    metadata = {
        "ARROW:extension:name": VARIABLE_TENSOR,
        "ARROW:extension:metadata": json.dumps({"permutation": permutation}),
    }
    return pa.ipc.read_schema(pa.schema([pa.field("x", storage, True, metadata)]).serialize())[
        0
    ].type


def fixed_shape_tensor(permutation):
    return pa.fixed_shape_tensor(pa.int8(), [2, 3], permutation=permutation)


def test_pyarrow_still_shows_a_variable_shape_tensors_permutation_in_its_text():
    assert "permutation=[1,0]" in str(variable_shape_tensor([1, 0])), (
        "widening._is_permuted reads this text, which pyarrow has changed"
    )


@pytest.mark.parametrize("tensor_type", [fixed_shape_tensor, variable_shape_tensor])
def test_permuted_tensors_are_refused(tensor_type):
    with pytest.raises(ValueError, match="permutation"):
        plain_type(pa.list_(tensor_type([1, 0])))


def test_a_permutation_that_changes_nothing_is_dropped():
    assert plain_type(fixed_shape_tensor([0, 1])) == fixed_shape_tensor(None)
    assert plain_type(variable_shape_tensor([0, 1])) == shaped_type(pa.int8())


@pytest.mark.parametrize(
    ("type", "found"),
    [
        (pa.float64(), True),
        (pa.map_(pa.string(), pa.list_view(pa.float64())), True),
        (pa.dictionary(pa.int8(), pa.float64()), True),
        (pa.run_end_encoded(pa.int32(), pa.float64()), True),
        (pa.fixed_shape_tensor(pa.float64(), [2]), True),
        (pa.struct({"double": pa.int8()}), False),
    ],
)
def test_a_type_is_found_at_any_depth_and_never_by_a_fields_name(type, found):
    assert contains_type(type, pa.types.is_float64) == found
