"""Arrow types as text, such as `list<int32>`: the spelling of manifests and schema files."""

import json
import re

import pyarrow as pa

from tfshard.errors import DataError, quoted

MAX_DEPTH = 32

_SIMPLE: dict[str, pa.DataType] = {
    name: pa.type_for_alias(name)
    for name in (
        *("null", "bool", "float16", "float32", "float64", "date32", "date64"),
        *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("string", "large_string", "binary", "large_binary"),
    )
}
_SIMPLE_NAMES = {type: name for name, type in _SIMPLE.items()}
_WITH_UNIT = {"time32": pa.time32, "time64": pa.time64, "duration": pa.duration}
_DECIMALS = {f"decimal{bits}": getattr(pa, f"decimal{bits}") for bits in (32, 64, 128, 256)}
_WORD = r"[\w+\-/]+"
_TOKEN = re.compile(rf'"(?:[^"\\]|\\.)*"|{_WORD}|\S')


def type_name(type: pa.DataType) -> str:
    """Returns the text that `parse_type` turns back into this type."""
    if isinstance(type, pa.FixedShapeTensorType):
        return f"tensor<{', '.join([type_name(type.value_type), *map(str, type.shape)])}>"
    if pa.types.is_map(type):
        return f"map<{type_name(type.key_type)}, {_child_name(type.item_field)}>"
    if pa.types.is_fixed_size_list(type):
        return f"list<{_child_name(type.value_field)}, {type.list_size}>"
    if pa.types.is_list(type):
        return f"list<{_child_name(type.value_field)}>"
    if pa.types.is_large_list(type):
        return f"large_list<{_child_name(type.value_field)}>"
    if pa.types.is_struct(type):
        return f"struct<{', '.join(f'{_word(f.name)}: {_child_name(f)}' for f in type)}>"
    if pa.types.is_decimal(type):
        return f"decimal{type.bit_width}[{type.precision}, {type.scale}]"
    if pa.types.is_fixed_size_binary(type):
        return f"binary[{type.byte_width}]"
    if pa.types.is_timestamp(type) and type.tz:
        return f"timestamp[{type.unit}, {_word(type.tz)}]"
    if isinstance(type, pa.BaseExtensionType):
        return str(type)
    return _SIMPLE_NAMES.get(type) or str(type)


def _child_name(field: pa.Field) -> str:
    return type_name(field.type) + ("" if field.nullable else " not null")


def _word(text: str) -> str:
    return text if re.fullmatch(_WORD, text) else json.dumps(text, ensure_ascii=False)


def parse_type(text: str) -> pa.DataType:
    """Returns the type that this text names. Raises DataError if it names none."""
    if text in _SIMPLE:
        return _SIMPLE[text]
    parser = _Parser(text)
    try:
        type = parser.type(0)
        parser.expect("")
    except (ValueError, TypeError, OverflowError) as error:
        raise DataError(
            f"{quoted(text)} is not a type: {error}. Types are written as int64, float32, string, "
            "timestamp[us, UTC], list<int32>, list<float32, 4> or struct<a: bool>."
        ) from None
    return type


class _Parser:
    """Reads a type by recursive descent. The next token is the last of `tokens`."""

    def __init__(self, text: str) -> None:
        self.tokens = ["", *reversed(_TOKEN.findall(text))]

    def accept(self, token: str) -> bool:
        found = bool(self.tokens) and self.tokens[-1] == token
        if found:
            self.tokens.pop()
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise ValueError(f"expected {quoted(token) if token else 'the end'}")

    def word(self) -> str:
        if len(self.tokens) < 2:
            raise ValueError("it ends too early")
        token: str = self.tokens.pop()
        return str(json.loads(token)) if token.startswith('"') else token

    def child(self, name: str, depth: int) -> pa.Field:
        type = self.type(depth + 1)
        required = self.accept("not")
        if required:
            self.expect("null")
        return pa.field(name, type, nullable=not required)

    def type(self, depth: int) -> pa.DataType:
        if depth > MAX_DEPTH:
            raise ValueError(f"it nests deeper than {MAX_DEPTH} levels")
        name = self.word()
        if self.accept("<"):
            type = self.nested(name, depth)
            self.expect(">")
        elif self.accept("["):
            type = self.with_arguments(name)
            self.expect("]")
        elif name in _SIMPLE:
            type = _SIMPLE[name]
        else:
            raise ValueError(f"{quoted(name)} is unknown")
        return type

    def nested(self, name: str, depth: int) -> pa.DataType:
        if name == "list":
            item = self.child("item", depth)
            return pa.list_(item, int(self.word())) if self.accept(",") else pa.list_(item)
        if name == "large_list":
            return pa.large_list(self.child("item", depth))
        if name == "map":
            key = self.type(depth + 1)
            self.expect(",")
            return pa.map_(key, self.child("value", depth))
        if name == "tensor":
            element, shape = self.type(depth + 1), []
            while self.accept(","):
                shape.append(int(self.word()))
            return pa.fixed_shape_tensor(element, shape)
        if name == "struct":
            fields: list[pa.Field] = []
            while self.accept(",") if fields else self.tokens[-1] != ">":
                field_name = self.word()
                self.expect(":")
                fields.append(self.child(field_name, depth))
            return pa.struct(fields)
        raise ValueError(f"{quoted(name)} holds no other type")

    def with_arguments(self, name: str) -> pa.DataType:
        first = self.word()
        if name == "timestamp":
            return pa.timestamp(first, self.word() if self.accept(",") else None)
        if name == "binary":
            return pa.binary(int(first))
        if name in _DECIMALS:
            self.expect(",")
            return _DECIMALS[name](int(first), int(self.word()))
        if name in _WITH_UNIT:
            return _WITH_UNIT[name](first)
        raise ValueError(f"{quoted(name)} takes no arguments")
