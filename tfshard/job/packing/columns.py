"""Decides the features of a packed dataset, and how the input's column gives its documents."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from tfshard.errors import UsageError, quoted
from tfshard.job.packing.records import Packing
from tfshard.options import Options
from tfshard.schemas import Feature, Schema
from tfshard.schemas.layout import element_type
from tfshard.schemas.mapping import ColumnMapping, map_columns
from tfshard.schemas.schema import listed, require_columns
from tfshard.schemas.schema_file import Entry, SchemaFile
from tfshard.schemas.tensors import is_list, tensor_of
from tfshard.schemas.type_names import type_name


def plan_packing(
    source: pa.Schema, options: Options, declared: SchemaFile | None, previous: Schema | None
) -> tuple[ColumnMapping, Packing]:
    """Returns the output's mapping, and the Packing. `previous` is appended to."""
    assert options.pack
    ((name, length),) = options.pack.items()
    entries = _entries(source, options, declared)
    require_columns([name], [entry.name for entry in entries], "--pack")
    entry = next(entry for entry in entries if entry.name == name)
    alone = SchemaFile(declared.name if declared else "--pack", (entry,), "example")
    rows = map_columns(source, Options(lossless=options.lossless, to=options.to), alone, None)

    lengths = f"{name}_lengths"
    fields = {name: pa.list_(_item_type(rows.schema[name]), length), lengths: pa.list_(pa.int32())}
    if previous:
        _refuse_other_records(previous, name, lengths, length)
    packed = pa.schema(pa.field(*pair, nullable=False) for pair in fields.items())
    mapping = map_columns(packed, replace(options, columns=()), None, previous)
    dropped = [other.name for other in entries if other is not entry]
    warnings = (*rows.warnings, *mapping.warnings, *_notes(name, lengths, dropped))
    packing = Packing(_as_documents(rows, entry, mapping), mapping.schema, length)
    return replace(mapping, warnings=warnings), packing


def _entries(source: pa.Schema, options: Options, declared: SchemaFile | None) -> tuple[Entry, ...]:
    """Returns the features that the job would write without --pack."""
    if declared:
        return declared.entries
    chosen = options.columns if options.columns and not options.transform else source.names
    require_columns(chosen, source.names, "--columns")
    return tuple(map(Entry, chosen))


def _as_documents(rows: ColumnMapping, entry: Entry, packed: ColumnMapping) -> ColumnMapping:
    """Returns the column's mapping to lists of the packed values' type, which an append keeps."""
    type = pa.large_list(element_type(packed.schema[entry.name].type))
    defaults = {name: pa.scalar(each.as_py(), type) for name, each in rows.defaults.items()}
    schema = Schema((Feature(entry.name, type, required=entry.required),))
    return replace(rows, schema=schema, defaults=defaults, kept=packed.kept)


def _refuse_other_records(previous: Schema, name: str, lengths: str, length: int) -> None:
    tensor = tensor_of(previous[name].type) if previous.names == [name, lengths] else None
    if tensor is None or tensor.shape != (length,):
        raise UsageError(
            f"the dataset's records are not those of --pack {name}={length}. Add to it as it was "
            "written, or convert all inputs again with --overwrite."
        )


def _item_type(feature: Feature) -> pa.DataType:
    if feature.labels is not None:
        raise UsageError(
            f"--pack: column {quoted(feature.name)} holds labels, so its padding would read as "
            "one. Pack their plain numbers, from a --transform."
        )
    type = feature.type
    if pa.types.is_null(type) or (is_list(type) and pa.types.is_null(type.value_type)):
        return pa.int64()  # no row has a value
    tensor, item = tensor_of(type), element_type(type)
    is_flat = tensor is not None and len(tensor.shape or ()) == 1
    if is_flat and (pa.types.is_integer(item) or pa.types.is_floating(item)):
        return item
    advice = "Make it one with --transform"
    if pa.types.is_string(type) or pa.types.is_large_string(type):
        advice = "Tokenize it with --transform, and pack the tokens"
    raise UsageError(
        f"--pack: expected a list of numbers in column {quoted(feature.name)}, found "
        f"{type_name(type)}. {advice}."
    )


def _notes(name: str, lengths: str, dropped: list[str]) -> Iterator[str]:
    if dropped:
        yield f"--pack keeps only {quoted(name)}, and has dropped {listed(dropped)}."
    if lengths in dropped:
        yield (
            f"the input has {quoted(lengths)}. If it is packed already, each of its records now "
            "counts as one document, padding included. Pack its own inputs again instead."
        )
