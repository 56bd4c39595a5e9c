"""Turns the content of a features.json, in its present or its older form, into Features."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow as pa

from tfshard.errors import DataError, quoted
from tfshard.schemas import Feature, Tensor
from tfshard.schemas.encodings import array_type, nested_type
from tfshard.schemas.layout import leaves
from tfshard.schemas.schema import Encoding, MediaKind
from tfshard.schemas.tensors import ELEMENT_TYPES, Shape
from tfshard.schemas.type_names import MAX_DEPTH

_PACKAGE = "tensorflow_datasets.core.features."
_ABOUT_THE_FEATURE = {"pythonClassName", "description", "valueRange"}
_DTYPE_ALIASES = {"object": "string", "object_": "string", "str": "string", "bool_": "bool"}


class DeclaredFeature(NamedTuple):
    """One value that a features.json declares, outside its dicts."""

    name: str
    feature: Feature | None  # None: it is of no kind that can be read
    kind: str
    labels_file: str | None = None  # where a ClassLabel's names are, if it has any
    classes: int = 0
    may_be_absent: bool = False  # from every record


@dataclass(frozen=True)
class _Place:
    """Where in the tree of features a node lies."""

    name: str = ""
    file_stem: str = ""  # TFDS names a feature's side files in another way than its keys
    lists: Shape = ()  # the lengths of the Sequences around it
    depth: int = 0

    def child(self, name: str) -> "_Place":
        stem = name.replace("/", ".")
        return replace(
            self,
            name=f"{self.name}/{name}" if self.name else name,
            file_stem=f"{self.file_stem}-{stem}" if self.name else stem,
            depth=self.depth + 1,
        )

    def in_list(self, length: Any) -> "_Place":
        return replace(self, lists=(*self.lists, _size(length)), depth=self.depth + 1)


def is_features_json(plain: Any) -> bool:
    """Whether this is what TFDS writes, and not another program's file of that name."""
    if not isinstance(plain, dict):
        return False
    return "pythonClassName" in plain or ("content" in plain and isinstance(plain.get("type"), str))


def declared_features(plain: Any) -> list[DeclaredFeature]:
    """Returns the features by name. Raises ValueError for content that TFDS would not write."""
    try:
        found = sorted(_walk(plain, _Place()), key=lambda each: each.name)
    except (KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from None
    for each in found:
        each.name.encode()  # JSON can spell half of a surrogate pair
    if len({each.name for each in found}) < len(found):
        raise ValueError("two features have one name")
    return found


def _class_and_content(node: Any) -> tuple[str, dict[str, Any], bool]:
    """Returns a node's class, its settings, and whether those have the present form."""
    content: Any
    if "type" in node:
        name, content, is_proto = node["type"], node["content"], bool(node.get("proto_cls"))
        content = json.loads(content) if isinstance(content, str) else content
    else:
        name, is_proto = node["pythonClassName"], "jsonFeature" not in node
        content = next((node[key] for key in node if key not in _ABOUT_THE_FEATURE), {})
        content = content if is_proto else json.loads(content["json"])
    return name.rpartition(".")[2] if name.startswith(_PACKAGE) else name, content, is_proto


def _walk(node: Any, place: _Place) -> Iterator[DeclaredFeature]:
    if place.depth > MAX_DEPTH:
        raise ValueError(f"its features nest deeper than {MAX_DEPTH} levels")
    kind, content, is_proto = _class_and_content(node)
    if kind == "FeaturesDict":
        for name, child in (content.get("features", {}) if is_proto else content).items():
            yield from _walk(child, place.child(name))
    elif kind in ("Sequence", "Dataset"):
        yield from _walk(content["feature"], place.in_list(content.get("length")))
    elif kind == "Translation" and "use_encoder" not in content:
        for language in content.get("languages", ()):
            yield _leaf("Text", {}, place.child(language))
    elif kind == "TranslationVariableLanguages":
        for name in ("language", "translation"):
            yield _leaf("Text", {}, place.in_list(None).child(name))
    elif kind == "Video":
        frames = _shape(content.get("shape")) or (None,)
        yield _leaf("Image", content, place.in_list(frames[0]))
    else:
        yield _leaf(kind, content, place)


def _leaf(kind: str, content: dict[str, Any], place: _Place) -> DeclaredFeature:
    declared = DeclaredFeature(place.name, None, kind)
    encoding = (content.get("encoding") or "none").lower()
    if kind in ("Image", "LabeledImage"):
        feature = _files(place, _image_mark(content))
    elif kind == "Audio" and (content.get("lazyDecode") or content.get("lazy_decode")):
        feature = _files(place, "audio") if encoding == "none" else None
    elif kind == "Text" and not content.get("use_encoder"):
        feature = _arrays(place, "string", (), "none")
        declared = declared._replace(may_be_absent=True)  # the file does not say if it is optional
    elif kind == "ClassLabel":
        feature = _arrays(place, "int64", (), "none")
        classes = int(content.get("numClasses") or content.get("num_classes") or 0)
        declared = declared._replace(labels_file=f"{place.file_stem}.labels.txt", classes=classes)
    elif kind == "BBoxFeature":
        feature = _arrays(place, "float32", (4,), "none")
    elif kind in ("Tensor", "Scalar", "Audio"):
        feature = _arrays(place, content["dtype"], _shape(content.get("shape")), encoding)
    else:
        feature = None
    if feature and content.get("optional"):
        feature, declared = replace(feature, required=False), declared._replace(may_be_absent=True)
    return declared._replace(feature=feature if place.name else None)


def _image_mark(content: dict[str, Any]) -> MediaKind | None:
    """Returns the mark by which an image decodes to the channels that it declares."""
    dtype, channels = content.get("dtype") or "uint8", _shape(content.get("shape"))[-1:]
    if dtype == "float32":  # TFDS packs each into the four channels of a pixel
        return None
    if dtype != "uint8":  # only this form keeps 16 bits
        return "image"
    return "gray" if channels == (1,) else "rgba" if channels == (4,) else "image"


def _size(given: Any) -> int | None:
    size = -1 if given is None else int(given)
    if size >= 2**31:
        raise ValueError(f"no record can hold a dimension of {quoted(given)}")
    return None if size < 0 else size


def _shape(given: Any) -> Shape:
    return tuple(
        map(_size, given.get("dimensions", ()) if isinstance(given, dict) else given or ())
    )


def _files(place: _Place, media: MediaKind | None) -> Feature | None:
    feature = _arrays(place, "string", (), "none", pa.binary())
    return feature and replace(feature, media=media)


def _arrays(
    place: _Place, dtype: str, shape: Shape, encoding: str, element: pa.DataType | None = None
) -> Feature | None:
    """Returns the feature for arrays in the place's lists, or None if none can read them."""
    dtype, lists = _DTYPE_ALIASES.get(dtype, dtype), place.lists
    if dtype == "bfloat16" and encoding == "none":  # which Arrow lacks
        dtype = "float32"
    sizes = [size for size in (*lists, *shape) if size is not None]
    is_known = dtype in ELEMENT_TYPES and encoding in ("none", "bytes", "zlib")
    if not is_known or not 0 < math.prod(sizes) < 2**31 or len(shape) > MAX_DEPTH:
        return None
    element = element or (pa.string() if dtype == "string" else ELEMENT_TYPES[dtype])
    if encoding == "none" and len(lists) < 2:  # one Sequence is one more dimension of a flat list
        shape, lists = (*lists, *shape), ()
        if None not in shape[1:] and not dtype.startswith(("float64", "complex")):
            return Feature(place.name, nested_type(element, shape), required=True)  # as we store it
    tensor = Tensor(dtype, shape)
    feature = Feature(
        place.name,
        array_type(element, tensor, lists),
        tensor if shape and not lists else None,
        required=True,
        encoding=Encoding.from_plain(
            {"values": "list" if encoding == "none" else encoding, "lists": len(lists)}
        ),
    )
    try:
        leaves(feature)
    except DataError:  # TFDS lets one declare what it cannot read back
        return None
    return feature
