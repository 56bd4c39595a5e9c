"""Reads and writes schema files: the YAML that `tfshard schema` prints and a user edits."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import chain
from typing import Any, ClassVar, get_args

import msgspec
import pyarrow as pa
import yaml

from tfshard.errors import DataError, UsageError, quoted
from tfshard.schemas.schema import EncodedValues, Encoding, Labels, MediaKind, RecordKind, Schema
from tfshard.schemas.tensors import ELEMENT_TYPES, nested_types
from tfshard.schemas.type_names import parse_type

_MAX_EXPANSION = 1_000_000  # characters that aliases may add to a file
_RELEASED_KEYS = 8  # of an Entry: from `name` to `default`

_GUIDE = """\
# Edit this and pass it to `tfshard convert --schema`. Only the features listed are kept.
# Each may have: type, source (the column to read), required, default, tensor, sequence,
# labels, media, encoding.
"""


# The reprs of these two are part of a job's identity: their names and fields must stay.
class TensorEntry(msgspec.Struct, frozen=True):
    dtype: str | None = None
    shape: tuple[int | None, ...] | msgspec.UnsetType | None = msgspec.UNSET


class Entry(msgspec.Struct, frozen=True):
    """One feature as the user wrote it. What is left out follows from the input."""

    name: str
    type: str | None = None
    source: str | None = None
    tensor: TensorEntry | bool | None = None
    sequence: bool | None = None
    key: str | None = None
    required: bool = False
    default: Any = None
    labels: Labels | bool | None = None  # true: the sorted names that the input has
    media: MediaKind | bool | None = None  # false: not the kind that the input declares
    field_labels: dict[str, Labels] | None = None
    encoding: EncodedValues | Encoding | None = None

    def __repr__(self) -> str:
        # The keys that version 0.1.0 lacks show only when they are set, so its jobs stay the same.
        pairs = enumerate(msgspec.structs.asdict(self).items())
        shown = [f"{k}={v!r}" for at, (k, v) in pairs if at < _RELEASED_KEYS or v is not None]
        return f"Entry({', '.join(shown)})"

    @property
    def column(self) -> str:
        return self.name if self.source is None else self.source

    @property
    def arrow_type(self) -> pa.DataType | None:
        return None if self.type is None else parse_type(self.type)

    @property
    def array_encoding(self) -> Encoding | None:
        return Encoding(self.encoding) if isinstance(self.encoding, str) else self.encoding


class _Document(msgspec.Struct, frozen=True):
    features: tuple[Entry, ...]
    record: RecordKind | None = None


@dataclass(frozen=True)
class SchemaFile:
    name: str
    entries: tuple[Entry, ...]
    record: RecordKind | None


class _ExpansionError(Exception):
    pass


def _expanded_size(node: yaml.Node, sizes: dict[yaml.Node, float]) -> float:
    """Returns about how many characters a node has with each alias written out."""
    if isinstance(node, yaml.ScalarNode):
        return len(node.value) + 1
    if node not in sizes:
        sizes[node] = math.inf  # for an alias inside its own anchor
        children = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        sizes[node] = sum((_expanded_size(child, sizes) for child in children), 1.0)
    return sizes[node]


class _Loader(yaml.SafeLoader):
    """Leaves every scalar but null as text: YAML would read `no` as false and `02134` as 1116."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, form) for tag, form in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_document(self, node: yaml.Node) -> Any:
        sizes: dict[yaml.Node, float] = {}
        if _expanded_size(node, sizes) > node.end_mark.index * 2 + _MAX_EXPANSION:
            raise _ExpansionError
        return super().construct_document(node)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if not node.tag.endswith((":str", ":null", ":seq", ":map", ":binary")):
            problem = f"the tag {quoted(node.tag)} is not supported. Write the plain value"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        return super().construct_object(node, deep)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"{quoted(key.value)} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def load_yaml(data: bytes, name: str) -> Any:
    """Parses YAML into dicts, lists, None and text. The caller decides what the text means."""
    try:
        return yaml.load(data, _Loader)
    except yaml.reader.ReaderError:
        raise UsageError(f"{name}: not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if r"'\t'" in str(error.problem) else ""
        if "\N{NO-BREAK SPACE}".encode() in data:
            hint += " The file has no-break spaces: replace them with plain ones."
        raise UsageError(f"{name}{line}: not valid YAML: {error.problem}.{hint}") from None
    except _ExpansionError:
        raise UsageError(
            f"{name}: its aliases (*name) repeat more than the limit of {_MAX_EXPANSION:,} "
            "characters. Use fewer, and none inside its own anchor."
        ) from None
    except RecursionError:
        raise UsageError(f"{name}: it nests too deeply.") from None


def dump_schema(schema: Schema, is_sample: bool = False) -> str:
    """Returns a schema file for this schema. A sample may lack some labels, so it lists none."""
    plain = schema.to_dict()
    for feature in plain["features"]:
        if "labels" in feature and (is_sample or _repeated_name(feature["labels"]) is not None):
            feature["labels"] = True
        if is_sample or any(map(_repeated_name, feature.get("field_labels", {}).values())):
            feature.pop("field_labels", None)
    # Names are quoted wherever they are not plainly text, so they come back as they are.
    lines = [
        yaml.safe_dump(feature, default_flow_style=True, sort_keys=False, width=1 << 30).strip()
        for feature in plain["features"]
    ]
    features = "".join(f"\n  - {line}" for line in lines) or " []"
    return f"{_GUIDE}record: {schema.record}\nfeatures:{features}\n"


def refuse_unknown_keys(plain: Any, known: Sequence[str], place: str) -> None:
    """Raises UsageError for a mapping's first key that is not known, suggesting the nearest."""
    for key in plain if isinstance(plain, dict) else ():
        if key not in known:
            near = get_close_matches(str(key), known, 1)
            advice = f"Did you mean {near[0]}?" if near else f"The keys are: {', '.join(known)}."
            raise UsageError(f"{place}: there is no key {quoted(key)}. {advice}")


def with_underscores(plain: Mapping[Any, Any]) -> dict[str, Any]:
    """Returns the mapping with `shard-size` spelt `shard_size`, and refuses one that has both."""
    spellings: dict[str, str] = {}
    options = {}
    for key, value in plain.items():
        spelt = str(key or "null")  # YAML reads the key `null` as nothing
        option = spelt.replace("-", "_")
        if option in spellings:
            raise UsageError(
                f"{quoted(spellings[option])} and {quoted(spelt)} are the same option. Keep one."
            )
        spellings[option], options[option] = spelt, value
    return options


def load_schema_file(data: bytes, name: str) -> SchemaFile:
    """Parses and checks a schema file. Raises UsageError, which names the file."""
    plain = load_yaml(data, name)
    refuse_unknown_keys(plain, _Document.__struct_fields__, name)
    listed = plain.get("features") if isinstance(plain, dict) else None
    if not isinstance(listed, list) or not listed:
        raise UsageError(f"{name}: expected a list under `features`, as `tfshard schema` prints.")
    if plain.get("record") not in (None, *get_args(RecordKind)):
        found = quoted(plain["record"])
        raise UsageError(f"{name}: `record` is example, sequence or raw, not {found}.")
    listed[:] = [{"name": item} if isinstance(item, str) else item for item in listed]
    for number, item in enumerate(listed, 1):
        refuse_unknown_keys(item, Entry.__struct_fields__, f"{name}, feature {number}")
        if isinstance(item, dict):
            refuse_unknown_keys(
                item.get("tensor"), TensorEntry.__struct_fields__, f"{name}, feature {number}"
            )
            refuse_unknown_keys(
                item.get("encoding"), ("values", "lists"), f"{name}, feature {number}"
            )
            for key in ("tensor", "sequence", "required", "labels", "media"):
                if isinstance(item.get(key), str):
                    item[key] = yaml.SafeLoader.bool_values.get(item[key].lower(), item[key])
    try:
        document = msgspec.convert(plain, _Document, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"{name}: {error}.") from None
    seen = set()
    for entry in document.features:
        place = f"{name}, feature {quoted(entry.name)}"
        if entry.name in seen:
            raise UsageError(f"{place}: it is listed twice.")
        seen.add(entry.name)
        _check_entry(entry, place)
    return SchemaFile(name, document.features, document.record)


def _check_entry(entry: Entry, place: str) -> None:
    try:
        type = entry.arrow_type
    except DataError as error:
        raise UsageError(f"{place}: {error}") from None
    for inner in () if type is None else nested_types(type):
        _check_zone(inner, place)
    _check_labels(entry, place)
    if isinstance(entry.tensor, TensorEntry):
        if math.prod(size or 1 for size in entry.tensor.shape or ()) >= 2**31:
            raise UsageError(f"{place}: a tensor of this shape is past a record's limit of 2 GiB.")
        if entry.tensor.dtype not in (None, *ELEMENT_TYPES):
            raise UsageError(f"{place}: a tensor's dtype is one of {', '.join(ELEMENT_TYPES)}.")
        if any(size is not None and size < 0 for size in entry.tensor.shape or ()):
            raise UsageError(f"{place}: write null for a dimension that varies.")


def _check_labels(entry: Entry, place: str) -> None:
    for names in (entry.labels, *(entry.field_labels or {}).values()):
        if isinstance(names, tuple) and (twice := _repeated_name(names)) is not None:
            raise UsageError(f"{place}: the label {quoted(twice)} is listed twice.")


def _repeated_name(names: Sequence[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)


def _check_zone(type: pa.DataType, place: str) -> None:
    if pa.types.is_timestamp(type) and type.tz:
        try:
            pa.scalar(0, type).as_py()  # which looks the zone up
        except (KeyError, ValueError):
            raise UsageError(
                f"{place}: {quoted(type.tz)} is no time zone, as UTC, Asia/Tokyo and +01:00 are."
            ) from None
