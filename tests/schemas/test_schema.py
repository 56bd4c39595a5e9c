import pyarrow as pa

from tfshard.schemas import Feature, Schema, Tensor


def tensor_feature(name, dtype, shape, **more):
    tensor = Tensor(dtype, shape)
    return Feature(name, tensor.arrow_type(), tensor, **more)


def test_a_schema_prints_a_line_for_each_feature():
    schema = Schema(
        (
            Feature("id", pa.int64(), required=True),
            Feature("words", pa.list_(pa.string()), sequence=True, key="w"),
            tensor_feature("image", "uint8", (None, None, 3)),
            tensor_feature("frames", "float32", None, sequence=True),
        ),
        "sequence",
    )
    assert str(schema) == repr(schema)
    assert repr(schema).splitlines() == [
        "Schema of SequenceExample records, 4 features",
        "  id      int64, required",
        '  words   list<string>, feature list, stored as "w"',
        "  image   uint8 tensor of shape [?, ?, 3]",
        "  frames  float32 tensor of any shape, one for each step",
    ]


def test_a_wide_schema_prints_its_first_features_and_a_count():
    lines = repr(Schema(tuple(Feature(f"f{n}", pa.int8()) for n in range(2000)))).splitlines()
    assert lines[-2:] == ["  f59  int8", "  ... and 1,940 more"]


def test_a_schema_without_features_prints_one_line():
    assert repr(Schema(())) == "Schema of Example records, 0 features"


def test_names_cannot_act_on_the_terminal():
    schema = Schema((Feature("a\x1b[2J\n", pa.struct({"b\x9b": pa.int8()})),))
    assert repr(schema).splitlines()[1:] == [r'  a\x1b[2J\n  struct<"b\x9b": int8>']
