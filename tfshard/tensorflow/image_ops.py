"""The TensorFlow code that decodes images, into the arrays that `tfshard.open` gives.

Emitted parsers get copies of these functions, so they may use only `tf`, `Any` and each other.
"""

from typing import Any

import tensorflow as tf


def first_bytes(data: tf.Tensor, count: int) -> tf.Tensor:
    """Returns the first bytes as numbers, with zeros past the end."""
    return tf.cast(tf.io.decode_raw(data, tf.uint8, fixed_length=count), tf.int64)


def little_endian(numbers: tf.Tensor) -> tf.Tensor:
    """Joins the bytes on the last axis into one number."""
    return tf.reduce_sum(numbers * [256**at for at in range(numbers.shape[-1])], axis=-1)


def has_at(data: tf.Tensor, start: int, text: bytes) -> tf.Tensor:
    return tf.equal(tf.strings.substr(data + b" " * start, start, len(text)), text)


def declared_pixels(data: tf.Tensor) -> tf.Tensor:
    """Returns the number of pixels that a file's header declares, or -1 for an unknown format."""
    start = tf.strings.substr(data, 0, 32)
    head = first_bytes(start, 32)

    def pair(at: int, width: int) -> tf.Tensor:
        return tf.reshape(head[at : at + 2 * width], [2, width])

    def webp() -> tf.Tensor:
        lossless = little_endian(head[21:25]) // [1, 2**14] % 2**14 + 1
        plain = tf.where(has_at(start, 15, b"L"), lossless, little_endian(pair(26, 2)) % 2**14)
        return tf.where(has_at(start, 15, b"X"), little_endian(pair(24, 3)) + 1, plain)

    sizes = [
        (
            has_at(start, 0, b"\xff\xd8\xff"),
            lambda: tf.image.extract_jpeg_shape(data, tf.int64)[:2],
        ),
        (has_at(start, 0, b"\x89PNG"), lambda: little_endian(pair(16, 4)[:, ::-1])),
        (has_at(start, 0, b"GIF8"), lambda: little_endian(pair(6, 2))),
        # A BMP's height is negative if its rows run from the top.
        (
            has_at(start, 0, b"BM"),
            lambda: abs((little_endian(pair(18, 4)) + 2**31) % 2**32 - 2**31),
        ),
        (has_at(start, 0, b"RIFF") & has_at(start, 8, b"WEBP"), webp),
    ]
    unknown = tf.constant([-1, 1], tf.int64)
    return tf.reduce_prod(tf.minimum(tf.case(sizes, lambda: unknown), 2**31))


def upright(pixels: tf.Tensor, jpeg: tf.Tensor) -> tf.Tensor:
    """Turns a JPEG's pixels as its EXIF orientation says, which TensorFlow's decoder ignores."""
    parts = tf.strings.split([tf.strings.substr(jpeg, 0, 2**16)], b"Exif\0\0", 1).values

    def turned() -> tf.Tensor:
        tiff = first_bytes(parts[1], 4096)

        def number(numbers: tf.Tensor) -> tf.Tensor:
            return little_endian(tf.where(tiff[0] == ord("M"), numbers[..., ::-1], numbers))

        table = tf.concat([tiff[number(tiff[4:8]) :], tf.zeros(4096, tf.int64)], 0)
        entries = tf.reshape(table[2 : 2 + 12 * 256], [256, 12])
        is_listed = tf.range(256, dtype=tf.int64) < number(tf.ensure_shape(table[:2], [2]))
        found = is_listed & (number(entries[:, :2]) == 0x112)
        code = tf.reduce_max(number(entries[:, 8:10]) * tf.cast(found, tf.int64))

        def is_any(*codes: int) -> tf.Tensor:
            return tf.reduce_any(code == codes)

        own = tf.cond(is_any(5, 6, 7, 8), lambda: tf.transpose(pixels, [1, 0, 2]), lambda: pixels)
        return tf.reverse(own, tf.where([is_any(3, 4, 7, 8), is_any(2, 3, 6, 7)])[:, 0])

    return tf.cond(tf.size(parts) > 1, turned, lambda: pixels)


def decode_colours(data: tf.Tensor, channels: int) -> tf.Tensor:
    """Returns uint8 RGB, or with four `channels` RGBA. An animation gives its first frame."""
    start = tf.strings.substr(data, 0, 32)
    head = first_bytes(start, 32)

    def jpeg() -> tf.Tensor:  # by Pillow's method, where TensorFlow's default is a rougher one
        return upright(tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE"), data)

    def png() -> tf.Tensor:
        if channels == 3:
            return tf.io.decode_png(data, 3)
        # The alpha that TensorFlow adds to a file of fewer than 8 bits is not 255.
        has_alpha = (head[25] >= 4) | (tf.size(tf.strings.split([data], b"tRNS", 1).values) > 1)
        return tf.cond(
            has_alpha, lambda: tf.io.decode_png(data, 4), lambda: tf.io.decode_png(data, 3)
        )

    def as_stored() -> tf.Tensor:
        return tf.io.decode_image(data, expand_animations=False)

    def through_palette() -> tf.Tensor:  # TensorFlow takes a BMP's palette numbers for gray
        table = first_bytes(tf.strings.substr(data, 14 + head[14], tf.cast(1024, tf.int64)), 1024)
        colours = tf.cast(tf.reshape(table, [256, 4])[:, 2::-1], tf.uint8)
        return tf.gather(colours, tf.cast(as_stored()[..., 0], tf.int32))

    is_bmp = has_at(start, 0, b"BM")
    decoders = [
        (has_at(start, 0, b"\xff\xd8\xff"), jpeg),
        (has_at(start, 0, b"\x89PNG"), png),
        (is_bmp & (head[28] == 8), through_palette),
        (is_bmp, lambda: as_stored()[..., :3]),
    ]
    pixels = tf.case(decoders, as_stored)
    if channels == 4:
        pixels = tf.pad(pixels, [[0, 0], [0, 0], [0, 1]], constant_values=255)
    return tf.ensure_shape(pixels[..., :channels], [None, None, channels])


def decode_mask(data: tf.Tensor) -> tf.Tensor:
    """Returns the number that a gray or palette PNG stores for each pixel."""
    head = first_bytes(tf.strings.substr(data, 0, 32), 32)

    def indices() -> tf.Tensor:
        # TensorFlow gives only colours, so the palette is replaced by one of the grays 0 to 255.
        before, after = tf.unstack(tf.strings.split([data], b"PLTE", 1).values, 2)
        end = tf.strings.length(before) - 4
        size = little_endian(first_bytes(tf.strings.substr(before, end, 4), 4)[::-1])
        grays = b"\0\0\3\0PLTE" + bytes(at // 3 for at in range(768)) + b"\xe2\xb0\x5d\x7d"
        rest = tf.strings.substr(after, tf.cast(size, tf.int32) + 4, -1)
        pixels = tf.io.decode_png(tf.strings.substr(before, 0, end) + grays + rest, 3)
        return tf.cast(pixels[..., :1], tf.int32)

    def gray(dtype: tf.DType) -> tf.Tensor:
        return tf.cast(tf.io.decode_png(data, 1, dtype), tf.int32)

    decoders = [
        (head[25] == 3, indices),
        (head[24] == 16, lambda: gray(tf.uint16)),
        (head[24] == 1, lambda: gray(tf.uint8) // 255),
    ]
    return tf.case(decoders, lambda: gray(tf.uint8))


def decode_file(data: tf.Tensor, form: str) -> tf.Tensor:
    if form == "mask":
        return decode_mask(data)
    pixels = decode_colours(data, 4 if form == "rgba" else 3)
    if form != "gray":
        return pixels
    weighted = tf.cast(pixels, tf.int32) * [19595, 38470, 7471]  # as Pillow does
    return tf.cast((tf.reduce_sum(weighted, -1, keepdims=True) + 2**15) // 2**16, tf.uint8)


def refusal(data: tf.Tensor, form: str) -> tf.Tensor:
    """Returns why a file is not to be decoded, going by its header, or else empty text."""
    pixels, start = declared_pixels(data), tf.strings.substr(data, 0, 32)
    is_png, head = has_at(start, 0, b"\x89PNG"), first_bytes(start, 32)
    reason = tf.constant("")
    if form == "mask":
        is_single = is_png & ((head[25] == 0) | (head[25] == 3))
        reason = tf.where(is_single, reason, "expected a mask as a gray or palette PNG")
    elif form == "image":
        advice = "its 16-bit values do not fit uint8. Decode it as mask to keep them, or as rgb"
        is_deep = is_png & (head[24] == 16) & (head[25] == 0)
        reason = tf.where(is_deep, advice, reason)
    reason = tf.where(pixels < 0, "expected a JPEG, PNG, GIF, BMP or WebP image", reason)
    too_large = "it declares more than 80,000,000 pixels, the limit"
    return tf.where(pixels > 80_000_000, too_large, reason)


def resized(pixels: tf.Tensor, size: Any, form: str) -> tf.Tensor:
    if form == "mask":  # a blend of two classes' numbers would be a third class
        return tf.image.resize(pixels, size, "nearest")
    return tf.saturate_cast(tf.round(tf.image.resize(pixels, size, antialias=True)), tf.uint8)


def decode_files(
    files: tf.Tensor, nulls: tf.Tensor, places: tf.Tensor, form: str, pad: Any, size: Any
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the images as one tensor, and their sizes. An error names one of `places`."""
    dtype = tf.int32 if form == "mask" else tf.uint8
    channels = {"rgba": 4, "gray": 1, "mask": 1}.get(form, 3)

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def decode_one(at: tf.Tensor, data: tf.Tensor, is_null: tf.Tensor) -> tuple[tf.Tensor, ...]:
        def decoded() -> tf.Tensor:
            pixels = decode_file(data, form)
            return pixels if size is None else resized(pixels, size, form)

        reason = tf.where(is_null, "", refusal(data, form))
        pixels = tf.cond(
            is_null | (reason != ""), lambda: tf.zeros([0, 0, channels], dtype), decoded
        )
        return at, reason, tf.shape(pixels, tf.int64)[:2], pixels

    # A graph cannot catch an error, but a Dataset can leave its element out, and the gap tells
    # which file it was. One more null goes along, so that there is always a batch.
    count = tf.size(files, tf.int64)
    each = tf.range(count + 1), tf.concat([files, [""]], 0), tf.concat([nulls, [True]], 0)
    results = tf.data.Dataset.from_tensor_slices(each).map(decode_one).ignore_errors()
    shapes: Any = [], [], [2], [*(size or [None, None]), channels]
    fillers = None, None, None, tf.constant(pad or 0, dtype)
    at, reasons, sizes, images = results.padded_batch(
        count + 1, shapes, fillers
    ).get_single_element()

    reasons = tf.tensor_scatter_nd_update(
        tf.fill([count + 1], "the image does not decode"), at[:, None], reasons
    )
    if pad is None:
        is_smaller = tf.reduce_any(sizes != tf.reduce_max(sizes, 0), 1) & (sizes[:, 0] > 0)
        advice = (
            "the images of this batch differ in size. Pass image_size=(height, width), or pad=0"
        )
        is_first = tf.reduce_all(reasons == "")
        reasons = tf.cond(is_first, lambda: tf.where(is_smaller, advice, ""), lambda: reasons)
    first = tf.argmax(reasons != "")
    message = tf.concat([places, [""]], 0)[first] + ": " + reasons[first] + "."
    with tf.control_dependencies([tf.debugging.Assert(reasons[first] == "", [message])]):
        return images[:-1], sizes[:-1]


def with_places(read: Any) -> Any:
    """Returns a way to read a file that gives each record with the file's path and its number."""

    def read_file(path: tf.Tensor, compression: tf.Tensor) -> tf.data.Dataset:
        placed = tf.autograph.experimental.do_not_convert(lambda at, record: (record, path, at))
        return (read or tf.data.TFRecordDataset)(path, compression).enumerate().map(placed)

    return read_file


def decode_images(
    batch: dict[str, Any], origins: Any, images: Any, pad: Any, size: Any
) -> dict[str, Any]:
    """Decodes a batch's files. `images` has each result's column, form, and if it may be null."""
    batch, (paths, numbers) = dict(batch), origins
    for name, (column, form, may_be_null) in images.items():
        files = batch.pop(column)
        # Without quotes, which TensorFlow's error would show with backslashes.
        places = paths + ", record " + tf.strings.as_string(numbers) + f", column {name}"
        path = batch.get(f"{name}/path", batch.get("path"))
        if isinstance(path, tf.Tensor) and path.dtype == tf.string and path.shape.rank == 1:
            places += ", file " + path
        is_ragged = isinstance(files, tf.RaggedTensor)
        lists = files.flat_values if is_ragged else files
        if files.shape.rank > 1:
            counts = tf.ones_like(files, tf.int64)
            places = tf.repeat(places, tf.reduce_sum(counts, list(range(1, files.shape.rank))))
        flat, value = tf.reshape(lists, [-1]), pad.get(name) if isinstance(pad, dict) else pad
        results = decode_files(flat, (flat == "") & may_be_null, places, form, value, size)
        decoded, sizes = (
            tf.ensure_shape(
                tf.reshape(own, tf.concat([tf.shape(lists), tf.shape(own)[1:]], 0)),
                lists.shape.concatenate(own.shape[1:]),
            )
            for own in results
        )
        batch[name] = files.with_flat_values(decoded) if is_ragged else decoded
        if value is not None and size is None:
            sizes = files.with_flat_values(sizes).to_tensor() if is_ragged else sizes
            for axis in (0, 1):
                number = 1 + axis + (files.ragged_rank if is_ragged else 0)
                key = f"{name}_length" if number == 1 else f"{name}_length_{number}"
                while key in batch:
                    key += "_"
                batch[key] = sizes[..., axis]
    return batch
