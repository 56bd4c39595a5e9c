"""TFRecord files as other programs write them, made without tfshard's own writer."""

import struct

from crc32c import crc32c


def masked_crc(data):
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def header(length):
    packed = struct.pack("<Q", length)
    return packed + masked_crc(packed)


def framed(payloads):
    return b"".join(header(len(payload)) + payload + masked_crc(payload) for payload in payloads)


def write(path, payloads, compress=bytes):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(compress(framed(payloads)))
    return path


def flipped(data, position, bit=0):
    return data[:position] + bytes([data[position] ^ 1 << bit]) + data[position + 1 :]


def _fill(feature, values):
    """None is a Feature with no kind; `int`, `float` or `bytes` is an empty list of that kind."""
    feature.SetInParent()
    if values is None:
        return
    if isinstance(values, type):
        kind, values = values, []
    else:
        values = values if isinstance(values, list) else [values]
        kind = type(values[0])
    held = {int: feature.int64_list, float: feature.float_list, bytes: feature.bytes_list}[kind]
    held.SetInParent()
    held.value.extend(values)


def example(**features):
    from tfshard.codec.messages import Example

    message = Example()
    for name, values in features.items():
        _fill(message.features.feature[name], values)
    return message.SerializeToString(deterministic=True)


def sequence(context, **lists):
    from tfshard.codec.messages import SequenceExample

    message = SequenceExample.FromString(example(**context))
    for name, steps in lists.items():
        held = message.feature_lists.feature_list[name]
        for step in steps:
            _fill(held.feature.add(), step)
    return message.SerializeToString(deterministic=True)


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
HTML_PAGE = b"<!DOCTYPE html>\n<html><body>Please sign in</body></html>\n"


def write_manifest(folder, shards, schema):
    from tfshard.format.manifest import Inputs, Manifest, encode_manifest

    manifest = Manifest(
        written_by="a test",
        commit="0",
        job="",
        plain_schema=schema.to_dict(),
        splits=tuple(dict.fromkeys(shard.split for shard in shards)),
        shards=tuple(shards),
        inputs=Inputs(0, "", 0, ()),
    )
    (folder / "_manifest.json").write_bytes(encode_manifest(manifest))


def adopt(path, folder, wanted=None):
    """The steps of `tfshard index`, without Beam."""
    from tfshard.storage import Store
    from tfshard.tfrecord.discover import find_shards
    from tfshard.writer.adopt import adopt_file, build_adoption

    store = Store()
    found = find_shards(store, str(path))
    adopted = [
        adopt_file(store, file, str(folder / "_index" / f"{number}.idx"))
        for number, file in enumerate(found.files)
    ]
    adoption = build_adoption(adopted, found.splits, str(folder), wanted)
    write_manifest(folder, adoption.shards, adoption.schema)
    return adoption
