import numpy as np
import pytest

from tfshard.reader.values import masks

MOVED = "NumPy has changed MaskedArray's private attributes, which masks.masked_array sets"


def masked_pair(dtype, nulls):
    values = np.ones(2, dtype)
    return masks.masked_array(values, np.array(nulls), masks.filler_of(values.dtype))


def test_numpy_still_has_the_private_attributes_that_are_set():
    assert masks.forging_template() is not None, MOVED


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float16", "datetime64[us]"])
@pytest.mark.parametrize("nulls", [[True, False], [False, False]])
def test_a_forged_array_equals_one_from_numpys_constructor(dtype, nulls, monkeypatch):
    forged = masked_pair(dtype, nulls)
    monkeypatch.setattr(masks, "forging_template", lambda: None)
    constructed = masked_pair(dtype, nulls).unshare_mask()
    assert type(forged) is type(constructed), MOVED
    assert repr(sorted(vars(forged).items())) == repr(sorted(vars(constructed).items())), MOVED
    assert forged.mask.tolist() == constructed.mask.tolist() == nulls, MOVED
