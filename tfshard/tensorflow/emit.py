"""Prints a parse plan as a standalone Python module."""

import ast
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from typing import Any

from tfshard.reader.media.forms import IMAGE_FORMS
from tfshard.storage import redact
from tfshard.tensorflow.dataset_files import DatasetFiles, list_dataset_files
from tfshard.tensorflow.expressions import Call, called, lines, render
from tfshard.tensorflow.image_plan import ImageColumn, plan_images
from tfshard.tensorflow.null_items import warn_of_null_items
from tfshard.tensorflow.parse_plan import ParsePlan, plan_parsing

_HEAD = '''"""Reads one dataset with TensorFlow alone. Made by `tfshard schema --emit tensorflow`.

    for batch in load(batch_size=32, shuffle=True, pad=0):
        ...
"""

from typing import Any

import tensorflow as tf
'''

_LOAD = '''def load(split={split}, batch_size=32, shuffle=False, seed=0, pad=None):
    """Batches as dicts. `pad` is a value, or one for each column; without it, lists are ragged."""
    records = read_records(FILES[split], {buffer:_} if shuffle else 0, seed)
    tensors = {tensors}
    return parse_batches(
        records.batch(batch_size), lambda batch: pad_batch(parse(batch), pad, tensors)
    )
'''

_LOAD_IMAGES = '''def load(
    split={split}, batch_size=32, shuffle=False, seed=0, pad=None, decode=False, image_size=None
):
    """Batches as dicts. `pad` is a value, or one for each column; without it, lists are ragged.

    `decode=True` decodes the IMAGES. If they differ in size, give `image_size` or `pad` too.
    """
    if not isinstance(decode, bool) or (image_size and not decode):
        raise ValueError("Pass decode=True. To choose another form, edit IMAGES.")
    read = with_places(None) if decode else None
    records = read_records(FILES[split], {buffer:_} if shuffle else 0, seed, read)
    tensors = {tensors}

    def prepare(serialized, *origins):
        batch = parse(serialized)
        if decode:
            batch = decode_images(batch, origins, IMAGES, pad, image_size)
        return pad_batch(batch, pad, tensors)

    return parse_batches(records.batch(batch_size), prepare)
'''


def emit_tensorflow(
    path: str | os.PathLike[str],
    split: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> str:
    """Returns Python source that reads this dataset as `load` does, without tfshard.

    It lists the files of `split`, or of all splits.
    """
    source = list_dataset_files(path, split, None, storage_options, every_split=True)
    plan = plan_parsing(source.schema, source.statistics)
    warn_of_null_items(plan, source)
    first = "train" if "train" in source.splits else next(iter(source.splits))
    tensors = f"[{', '.join(map(render, plan.tensors))}]"
    images = plan_images(source, any(feature.media in IMAGE_FORMS for feature in source.schema))
    template = _LOAD_IMAGES if images else _LOAD
    load = template.format(split=render(first), buffer=source.shuffle_buffer, tensors=tensors)
    expressions = [*plan.features.values(), *plan.feature_lists.values()]
    expressions += [c.expression for c in plan.columns if isinstance(c.expression, Call)]
    needed = {name for expression in expressions for name in called(expression)}
    helpers = _helpers("ops.py", needed | {"read_records", "parse_batches", "pad_batch"})
    head = _HEAD + "\n" + _text(_files(source))
    if images:
        head += "\n" + _text(_images(images))
        helpers += _helpers("image_ops.py", {"with_places", "decode_images"})
    parts = [head, _text(_parse(plan)), load, *helpers]
    return "\n\n".join(parts)


def _text(code: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in code)


def _files(source: DatasetFiles) -> Iterator[str]:
    yield "# Each file's path, compression and number of records."
    if source.foreign_compression:
        yield "# TensorFlow may stop early in a file of several gzip members, which is an error."
    yield "FILES = {"
    for split, files in source.splits.items():
        yield f"    {render(split)}: ["
        for file in files:
            url = redact(file.url)
            path = render(url if url.isprintable() else os.fsencode(url))
            yield f"        ({path}, {render(file.compression_type)}, {file.records:_}),"
        yield "    ],"
    yield "}"


def _images(images: Mapping[str, ImageColumn]) -> Iterator[str]:
    yield "# Each image's column of files, its form, and if it may be null. The forms are image,"
    yield '# rgb, rgba, gray and mask. "image" gives colours, and "mask" the numbers of a palette.'
    yield "IMAGES = {"
    for name, (column, form, may_be_null) in images.items():
        yield f"    {render(name)}: ({render(column)}, {render(form)}, {may_be_null}),"
    yield "}"


def _parse(plan: ParsePlan) -> Iterator[str]:
    yield "def parse(records):"
    yield '    """A batch of serialized records as a dict of tensors."""'
    for name, declared in (("features", plan.features), ("feature_lists", plan.feature_lists)):
        if declared:
            yield f"    {name} = {{"
            for key, call in declared.items():
                yield from lines(call, 8, f"{render(key)}: ")
            yield "    }"
    if plan.feature_lists:
        arguments = f"records, {'features' if plan.features else '{}'}, feature_lists"
        yield f"    parsed, lists, _ = tf.io.parse_sequence_example({arguments})"
    elif plan.features:
        yield "    parsed = tf.io.parse_example(records, features)"
    yield "    return {"
    for column in plan.columns:
        *first, last = lines(column.expression, 8, f"{render(column.name)}: ")
        yield from first
        yield f"{last}  # {column.note}" if column.note else last
    yield "    }"


def _helpers(module: str, needed: set[str]) -> list[str]:
    """Returns the source of these functions of a module, and of those that they call."""
    text = resources.files(__package__).joinpath(module).read_text("utf-8")
    code = re.sub(r"  # type: ignore.*", "", text).splitlines()
    functions = {n.name: n for n in ast.parse(text).body if isinstance(n, ast.FunctionDef)}
    # A function calls only those above it.
    for name, function in reversed(functions.items()):
        if name in needed:
            needed = needed | {n.id for n in ast.walk(function) if isinstance(n, ast.Name)}
    kept = [function for name, function in functions.items() if name in needed]
    return [_text(code[function.lineno - 1 : function.end_lineno]) for function in kept]
