"""The TensorFlow code that a plan calls.

Emitted parsers get copies of these functions, so they may use only `tf`, `Any` and each other.
"""

from typing import Any

import tensorflow as tf


def ragged_feature(dtype: tf.DType) -> tf.io.RaggedFeature:
    return tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)


def require_none(missing: tf.Tensor, name: str) -> Any:
    """Returns a context in which ops fail if any row is `missing`: a null without a filler."""
    advice = "has a null inside a list. Say what it becomes with defaults=, or a filler."
    check = tf.debugging.Assert(~tf.reduce_any(missing), ["column", name, advice])
    return tf.control_dependencies([check])


def is_missing(rows: tf.RaggedTensor) -> tf.Tensor:
    return tf.equal(rows.row_lengths(), 0)


def dense(rows: tf.RaggedTensor, shape: list[int], filler: Any, name: str) -> tf.Tensor:
    """Stacks rows of one shape. An absent one is all `filler`, or an error if that is None."""
    if filler is None:
        with require_none(is_missing(rows), name):
            return tf.reshape(rows.flat_values, [rows.nrows(), *shape])
    size = tf.TensorShape(shape).num_elements()
    flat = rows.merge_dims(1, -1).to_tensor(tf.constant(filler, rows.dtype), shape=[None, size])
    return tf.reshape(flat, [rows.nrows(), *shape])


def fill_nulls(
    rows: tf.RaggedTensor, positions: tf.RaggedTensor, filler: Any, name: str
) -> tf.RaggedTensor:
    """Puts `filler` in place of each row's null items. If it is None, they are an error."""
    places = positions.values + tf.gather(rows.row_starts(), positions.value_rowids())
    if filler is None:
        with require_none(places >= 0, name):
            return rows.with_values(tf.identity(rows.values))
    counts = tf.scatter_nd(places[:, None], tf.ones_like(places), rows.row_splits[-1:])
    null = tf.reshape(counts > 0, [-1] + [1] * (rows.values.shape.rank - 1))
    return rows.with_values(tf.where(null, tf.constant(filler, rows.dtype), rows.values))


def nest(rows: tf.RaggedTensor, lengths: tf.RaggedTensor) -> tf.RaggedTensor:
    """Splits each row into lists of these lengths."""
    lists = tf.RaggedTensor.from_row_lengths(rows.values, lengths.values)
    return lengths.with_values(lists)


def group(rows: tf.RaggedTensor, size: int) -> tf.RaggedTensor:
    """Splits each row into lists of one size."""
    splits = rows.row_splits // size
    if isinstance(rows.values, tf.RaggedTensor):
        lists = tf.RaggedTensor.from_uniform_row_length(rows.values, size)
    else:
        lists = tf.reshape(rows.values, [splits[-1], size, *rows.values.shape[1:]])
    return tf.RaggedTensor.from_row_splits(lists, splits)


def steps(lists: tf.RaggedTensor) -> tf.RaggedTensor:
    """Returns a row for each step of all the records."""
    return lists.values


def steps_like(lists: tf.RaggedTensor, others: tf.RaggedTensor) -> tf.RaggedTensor:
    """Returns the `steps` of a feature list that some records leave out: those get empty ones."""
    present = tf.repeat(lists.row_lengths() > 0, others.row_lengths())
    lengths = tf.scatter_nd(tf.where(present), lists.values.row_lengths(), others.row_splits[-1:])
    return tf.RaggedTensor.from_row_lengths(lists.flat_values, lengths)


def by_record(rows: Any, lists: tf.RaggedTensor) -> tf.RaggedTensor:
    """Undoes `steps`."""
    return lists.with_values(rows)


def or_blank(
    rows: tf.RaggedTensor, dtype: tf.DType, shape: list[int], filler: Any, name: str
) -> tf.Tensor:
    """Returns each row's serialized tensor, or where it has none, one that is all `filler`."""
    if filler is None and 0 not in shape:
        return dense(rows, [], None, name)
    blank = tf.zeros(shape, dtype) if 0 in shape else tf.fill(shape, tf.constant(filler, dtype))
    return rows.to_tensor(tf.io.serialize_tensor(blank), shape=[None, 1])[:, 0]


def parse_each(serialized: tf.Tensor, dtype: tf.DType) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
    """Returns the elements and shapes of serialized tensors. parse_tensor takes one at a time."""
    count = tf.size(serialized)

    def parse_one(at: tf.Tensor, *arrays: tf.TensorArray) -> tuple[Any, ...]:
        tensor = tf.io.parse_tensor(serialized[at], dtype)
        # As it is, a shape has a type of its own: TensorFlow would log that the graph is invalid.
        shape = tf.reshape(tf.shape(tensor, tf.int64), [-1])
        sizes = tf.stack([tf.size(tensor, tf.int64), tf.size(shape, tf.int64)])
        parts = tf.reshape(tensor, [-1]), shape, sizes
        return at + 1, *(array.write(at, part) for array, part in zip(arrays, parts, strict=True))

    # A last, empty part lets a batch without any tensor be joined too.
    empty = [
        tf.TensorArray(kind, count + 1, infer_shape=False, element_shape=[None]).write(
            count, tf.zeros([0], kind)
        )
        for kind in (dtype, tf.int64, tf.int64)
    ]
    _, *arrays = tf.while_loop(lambda at, *_: at < count, parse_one, (0, *empty))
    values, shapes, sizes = (array.concat() for array in arrays)
    ragged = tf.RaggedTensor.from_row_lengths
    return ragged(values, sizes[0::2], validate=False), ragged(shapes, sizes[1::2], validate=False)


def from_bytes(raw: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    signed = {tf.uint32: tf.int32, tf.uint64: tf.int64}  # decode_raw lacks these two
    return tf.cast(tf.io.decode_raw(raw, signed.get(dtype, dtype)), dtype)


def parse_flat(serialized: tf.Tensor, dtype: tf.DType) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
    """Works as `parse_each`, in one go if all hold raw bytes as serialize_tensor writes them."""
    if dtype == tf.string:
        return parse_each(serialized, dtype)
    decode, ragged = tf.io.decode_proto, tf.RaggedTensor.from_row_lengths
    fields = ["dtype", "tensor_shape", "tensor_content"], [tf.int32, tf.string, tf.string]
    # decode_proto refuses an empty batch, so one more message goes along.
    messages = tf.concat([serialized, [b""]], 0)
    _, (kinds, shapes, contents) = decode(messages, "tensorflow.TensorProto", *fields)
    ranks, (dims,) = decode(shapes[:, 0], "tensorflow.TensorShapeProto", ["dim"], [tf.string])
    _, (sizes,) = decode(dims, "tensorflow.TensorShapeProto.Dim", ["size"], [tf.int64])
    ranks, sizes, contents = tf.cast(ranks[:-1, 0], tf.int64), sizes[:-1, :, 0], contents[:-1, 0]
    used = tf.sequence_mask(ranks, tf.shape(sizes, tf.int64)[1])
    counts = tf.reduce_prod(tf.where(used, sizes, 1), axis=1)
    whole = tf.equal(tf.cast(tf.strings.length(contents), tf.int64), counts * dtype.size)
    raw = tf.reduce_all(whole & tf.equal(kinds[:-1, 0], dtype.as_datatype_enum))

    def at_once() -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
        values = from_bytes(tf.strings.reduce_join(contents), dtype)
        return ragged(values, counts, validate=False), ragged(sizes[used], ranks, validate=False)

    elements, shapes = tf.cond(raw, at_once, lambda: parse_each(serialized, dtype))
    return elements, shapes


def parse_elements(serialized: tf.Tensor, dtype: tf.DType) -> tf.RaggedTensor:
    return parse_flat(serialized, dtype)[0]


def parse_shapes(serialized: tf.Tensor, dtype: tf.DType) -> tf.RaggedTensor:
    return parse_flat(serialized, dtype)[1]


def as_ragged(elements: tf.RaggedTensor, shapes: tf.Tensor, shape: list[Any]) -> tf.RaggedTensor:
    """Gives each row of elements its shape, which varies where `shape` has None."""
    # Column i: how many lists each tensor has on axis i.
    counts = tf.math.cumprod(tf.pad(shapes, [[0, 0], [1, 0]], constant_values=1), axis=1)
    totals = tf.reduce_sum(counts, axis=0)
    last = max(axis for axis, size in enumerate(shape) if size is None)
    result = tf.reshape(elements.values, [totals[last + 1], *shape[last + 1 :]])
    for axis in range(last, -1, -1):
        if shape[axis] is None:
            lengths = tf.repeat(shapes[:, axis], counts[:, axis])
            result = tf.RaggedTensor.from_row_lengths(result, lengths)
        else:
            result = tf.RaggedTensor.from_uniform_row_length(result, shape[axis], totals[axis])
    return result


def parse_ragged(serialized: tf.Tensor, dtype: tf.DType, shape: list[Any]) -> tf.RaggedTensor:
    """Parses serialized tensors whose size varies where `shape` has None."""
    elements, shapes = parse_flat(serialized, dtype)
    return as_ragged(elements, tf.reshape(shapes.values, [-1, len(shape)]), shape)


def parse_dense(serialized: tf.Tensor, dtype: tf.DType, shape: list[int]) -> tf.Tensor:
    """Parses serialized tensors of one shape."""
    count, size = tf.size(serialized), tf.TensorShape(shape).num_elements()

    def one_by_one() -> tf.Tensor:
        return tf.reshape(parse_each(serialized, dtype)[0].values, [count, *shape])

    if dtype == tf.string or not size:
        return one_by_one()
    # As tf.io.serialize_tensor writes them, they are one header and then the raw bytes.
    model, width = tf.io.serialize_tensor(tf.zeros(shape, dtype)), size * dtype.size
    start = tf.strings.length(model) - width
    plain = tf.equal(tf.strings.length(serialized), start + width) & tf.equal(
        tf.strings.substr(serialized, 0, start), tf.strings.substr(model, 0, start)
    )

    def at_once() -> tf.Tensor:
        values = from_bytes(tf.strings.substr(serialized, start, width), dtype)
        return tf.reshape(values, [count, *shape])

    return tf.cond(tf.reduce_all(plain), at_once, one_by_one)


def require_sizes(fits: tf.Tensor, name: str) -> Any:
    """Returns a context in which ops fail unless every array `fits` its dtype and shape."""
    advice = "has a value whose size does not fit its dtype and shape."
    return tf.control_dependencies(
        [tf.debugging.Assert(tf.reduce_all(fits), ["column", name, advice])]
    )


def raw_elements(rows: tf.RaggedTensor, dtype: tf.DType, zlib: bool, name: str) -> tf.RaggedTensor:
    """Puts its elements in the place of each value, which is an array's bytes."""
    raw = tf.io.decode_compressed(rows.values, "ZLIB") if zlib else rows.values
    sizes = tf.cast(tf.strings.length(raw), tf.int64)
    with require_sizes(tf.equal(sizes % dtype.size, 0), name):
        elements = from_bytes(tf.strings.reduce_join(raw), dtype)
    return rows.with_values(tf.RaggedTensor.from_row_lengths(elements, sizes // dtype.size))


def joined(rows: tf.RaggedTensor) -> tf.RaggedTensor:
    """Joins the lists of each row."""
    return rows.merge_dims(1, 2)


def whole_or_empty(rows: tf.RaggedTensor, size: int, name: str) -> tf.RaggedTensor:
    """Passes on rows that have `size` elements, or none."""
    with require_sizes(tf.equal(rows.row_lengths(), size) | is_missing(rows), name):
        return rows.with_values(tf.identity(rows.values))


def as_arrays(elements: tf.RaggedTensor, shape: list[Any], dims: Any, name: str) -> Any:
    """Gives each row of elements the `shape`. Its sizes are in `dims`, or follow from the count."""
    counts = elements.row_lengths()
    if dims is None:
        known = tf.constant([size or 1 for size in shape], tf.int64)
        unknown = tf.constant([size is None for size in shape], tf.bool)
        dims = tf.where(unknown, counts[:, None] // tf.reduce_prod(known), known)
    dims = tf.reshape(dims, [tf.size(counts), len(shape)])
    with require_sizes(tf.equal(tf.reduce_prod(dims, axis=1), counts), name):
        elements = elements.with_values(tf.identity(elements.values))
    if None in shape:
        return as_ragged(elements, dims, shape)
    return tf.reshape(elements.values, [tf.size(counts), *shape])


def arrays_in_rows(
    rows: tf.RaggedTensor, shape: list[Any], dims: Any, name: str
) -> tf.RaggedTensor:
    """Works as `as_arrays`, where each row has any number of them."""
    return rows.with_values(
        as_arrays(rows.values, shape, None if dims is None else dims.values, name)
    )


def pad_batch(batch: dict[str, Any], pad: Any, tensors: list[str]) -> dict[str, Any]:
    """Pads the ragged columns with one value, or those that a dict names, and adds their lengths.

    Nested lists have a length for each inner list; `tensors` have one size on each axis.
    """
    padded = dict(batch)
    for name, column in batch.items():
        if isinstance(pad, dict):
            value = pad.get(name)
        else:
            value = "" if column.dtype == tf.string and pad is not None else pad
        if value is None or not isinstance(column, tf.RaggedTensor):
            continue
        value = bool(value) if column.dtype == tf.bool else value
        padded[name] = column.to_tensor(tf.constant(value, column.dtype))
        varying = [axis for axis in range(1, column.ragged_rank + 1) if column.shape[axis] is None]
        for number, axis in enumerate(varying, 1):
            lengths = column.row_lengths(axis)
            if axis > 1:
                lengths = lengths.to_tensor() if isinstance(lengths, tf.RaggedTensor) else lengths
                if name in tensors:
                    lengths = tf.maximum(tf.reduce_max(lengths, list(range(1, axis))), 0)
            key = f"{name}_length" if number == 1 else f"{name}_length_{number}"
            while key in padded:
                key += "_"
            padded[key] = lengths
    return padded


def read_records(
    files: list[tuple[Any, str, int]], shuffle_buffer: int, seed: int, read: Any = None
) -> tf.data.Dataset:
    """Reads the records of (path, compression, count) files, in order unless there is a buffer."""
    paths, compressions = ([file[at] for file in files] for at in (0, 1))
    names = tf.constant(paths, tf.string), tf.constant(compressions, tf.string)
    listed = tf.data.Dataset.from_tensor_slices(names)

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def read_file(path: tf.Tensor, compression: tf.Tensor) -> tf.data.Dataset:
        return (read or tf.data.TFRecordDataset)(path, compression)

    if shuffle_buffer and files:
        listed = listed.shuffle(len(files), seed)
        records = listed.interleave(read_file, min(len(files), 16)).shuffle(shuffle_buffer, seed)
    else:
        records = listed.flat_map(read_file)
    # Gives len(), and an error for a file that is cut short where TensorFlow would not notice.
    return records.apply(tf.data.experimental.assert_cardinality(sum(file[2] for file in files)))


def parse_batches(batches: tf.data.Dataset, parse: Any) -> tf.data.Dataset:
    parse = tf.autograph.experimental.do_not_convert(parse)
    return batches.map(parse, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)
