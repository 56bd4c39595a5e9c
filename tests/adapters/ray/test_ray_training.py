"""Fixed-size lists and tensors in Ray's NumPy, torch and TensorFlow batches."""

import ml_dtypes
import msgspec
import numpy as np
import pyarrow as pa
import pytest

import tfshard
from support import foreign
from support.datasets import edit_manifest, write_dataset
from support.frameworks import plain, tensor_batch
from support.local_ray import local_ray
from tfshard.schemas import Feature, Schema

pytestmark = pytest.mark.full

NUMBERS = ["bool", "float16", "float32", "float64"]
NUMBERS += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
PAIR = pa.list_(pa.float32(), 2)


@pytest.fixture(scope="module")
def in_ray():
    with local_ray(tensorflow=True) as run:
        yield run


def read(in_ray, path, use=lambda dataset: dataset.take_batch(99), **options):
    def work():
        import tfshard.ray

        return use(tfshard.ray.read(path, **options))

    return in_ray(work)


def test_every_dtype_is_dense_in_numpy_torch_and_tensorflow(in_ray, tmp_path):
    ramp = np.arange(9 * 6).reshape(9, 2, 3) % 5
    expected = {f"tensor {dtype}": ramp.astype(dtype) for dtype in NUMBERS}
    tensors = {name: (a.dtype.name, (2, 3), list(a)) for name, a in expected.items()}
    tensors["bfloat16"] = "bfloat16", (2, 3), list(ramp.astype(ml_dtypes.bfloat16))
    tensors["one bfloat16"] = "bfloat16", (), list(ramp[:, 0, 0].astype(ml_dtypes.bfloat16))
    expected |= {"bfloat16": ramp.astype("f4"), "one bfloat16": ramp[:, 0, 0].astype("f4")}
    for dtype, part in (("complex64", "f4"), ("complex128", "f8")):
        tensors[dtype] = dtype, (2, 3), list((ramp - 2j * ramp).astype(dtype))
        expected[dtype] = np.stack([ramp, -2 * ramp], -1).astype(part)
    batch, schema = tensor_batch(tensors)
    lists = {"label": pa.array(range(9))}
    for dtype in NUMBERS:
        flat = pa.FixedSizeListArray.from_arrays(pa.array(ramp.astype(dtype).ravel()), 3)
        lists[f"list {dtype}"], expected[f"list {dtype}"] = (
            flat[:9],
            ramp.reshape(-1, 3)[:9].astype(dtype),
        )
    lists["nested"] = pa.FixedSizeListArray.from_arrays(flat, 2)
    expected["nested"] = ramp.astype(dtype)
    schema = Schema((*schema, *(Feature(name, array.type) for name, array in lists.items())))
    write_dataset(
        tmp_path, pa.record_batch([*batch.columns, *lists.values()], schema.names), schema
    )
    names = list(expected)

    def use(dataset):
        from_tf = dataset.to_tf(names, "label", batch_size=4)
        batches = [
            list(dataset.iter_batches(batch_size=4)),
            list(dataset.iter_torch_batches(batch_size=4)),
            [features for features, _ in from_tf],
        ]
        shapes = {name: spec.shape.as_list() for name, spec in from_tf.element_spec[0].items()}
        return shapes, [{n: np.concatenate([b[n] for b in own]) for n in names} for own in batches]

    shapes, routes = read(in_ray, tmp_path, use, as_floats=True)
    assert shapes == {name: [None, *array.shape[1:]] for name, array in expected.items()}
    for columns in routes:
        for name, array in expected.items():
            np.testing.assert_array_equal(columns[name], array, name, strict=True)


def test_numbers_that_arrow_lacks_keep_their_arrow_form_by_default(in_ray, tmp_path):
    ramp = np.arange(3 * 2).reshape(3, 2)
    tensors = {
        "half": ("bfloat16", (2,), list(ramp.astype(ml_dtypes.bfloat16))),
        "one half": ("bfloat16", (), list(ramp[:, 0].astype(ml_dtypes.bfloat16))),
        "complex": ("complex64", (2,), list(ramp.astype("complex64"))),
    }
    write_dataset(tmp_path, *tensor_batch(tensors))
    rows = read(in_ray, tmp_path, lambda dataset: dataset.take_all())
    assert rows == tfshard.open(tmp_path).to_arrow().to_pylist()


def test_keras_learns_from_other_programs_records(in_ray, tmp_path):
    points = np.random.default_rng(0).standard_normal((256, 3)).tolist()
    records = [foreign.example(x=x, y=x[0] - 2 * x[2]) for x in points]
    foreign.write(tmp_path / "a.tfrecord", records)

    def fit(dataset):
        import keras

        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.2), "mse")
        model.fit(dataset.to_tf("x", "y", batch_size=8), verbose=0)
        return model.get_weights()[0].ravel()

    np.testing.assert_allclose(read(in_ray, tmp_path, fit), [1, 0, -2], atol=0.01)


def test_other_flat_lists_are_ragged_in_tensorflow(in_ray, tmp_path):
    words = pa.array([["a", "b"], ["c", "d"]], pa.list_(pa.string(), 2))
    ids = pa.array([[1], [2, 3]], pa.large_list(pa.int32()))
    write_dataset(tmp_path, pa.record_batch({"words": words, "ids": ids}))

    def use(dataset):
        return [
            [one.to_list() for one in pair] for pair in dataset.to_tf("words", "ids", batch_size=2)
        ]

    assert read(in_ray, tmp_path, use) == [[plain(words.to_pylist()), ids.to_pylist()]]


@pytest.mark.parametrize("counted", [True, False])
def test_nulls_stay_nulls(in_ray, tmp_path, counted):
    rows = {"row": [[1, 2], None, [3, 4]], "item": [[1, None], [2, 3], None]}
    batch = pa.record_batch({name: pa.array(values, PAIR) for name, values in rows.items()})
    figures = write_dataset(tmp_path, batch, shards=2).statistics["train"]
    if not counted:  # as 0.1.0 wrote them
        figures = {n: msgspec.structs.replace(f, null_items=None) for n, f in figures.items()}
        edit_manifest(tmp_path, statistics={"train": figures})
    found, batch = read(in_ray, tmp_path, lambda ds: (ds.take_all(), ds.take_batch(3)))
    assert {name: [plain(row[name]) for row in found] for name in rows} == rows
    assert isinstance(found[0]["row"], np.ndarray)
    assert plain(list(batch["row"])) == rows["row"]


def test_an_uncounted_null_item_is_an_error_whose_advice_works(in_ray, tmp_path):
    write_dataset(tmp_path, pa.record_batch({"x": pa.array([[1, None]], PAIR)}))
    edit_manifest(tmp_path, statistics={})
    with pytest.raises(AssertionError, match=r'column "x" has a null.*keep_arrow=\["x"\]'):
        read(in_ray, tmp_path)
    assert read(in_ray, tmp_path, lambda ds: ds.take_all(), keep_arrow=["x"]) == [{"x": [1, None]}]
    with pytest.raises(AssertionError, match='keep_arrow: there is no column "y"'):
        read(in_ray, tmp_path, keep_arrow=["y"])
