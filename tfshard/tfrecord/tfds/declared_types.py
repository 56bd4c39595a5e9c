"""Gives records the types that their TFDS folder declares, once they are seen to fit them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from tfshard import storage
from tfshard.errors import DataError, quoted
from tfshard.schemas import Feature, Schema
from tfshard.schemas.infer import Inference, infer
from tfshard.schemas.labels import labels_by_path, with_labels, with_leaves
from tfshard.schemas.layout import element_type
from tfshard.schemas.observation import Observation
from tfshard.schemas.schema import listed
from tfshard.schemas.stored_form import needed_keys
from tfshard.schemas.tensors import is_list
from tfshard.storage import FileInfo
from tfshard.tfrecord.tfds.features_json import DeclaredFeature
from tfshard.tfrecord.tfds.folder import TfdsFolder

_ADVICE = (
    "Restore the file, rename it to have the types told from the records, or leave the feature "
    "out with --columns."
)
_INFERRED_TYPES = (pa.int64(), pa.float32(), pa.string(), pa.binary())


def common_folder(
    folders: Mapping[str, TfdsFolder], files: Sequence[FileInfo]
) -> tuple[TfdsFolder | None, list[str]]:
    """Returns a folder whose features are those of all the files, or else a note on why not."""
    if not folders:
        return None, []
    first = next(iter(folders.values()))
    are_alike = all(folder.features == first.features for folder in folders.values())
    if are_alike and all(storage.parent(file.url) in folders for file in files):
        return first, []
    return None, [
        f"{first.features_file} is not true of all of these files, so their types are told from "
        "the records, without shapes or class names. Name one folder, or merge them with "
        "tfshard convert."
    ]


def infer_declared(
    folder: TfdsFolder | None,
    parts: Iterable[tuple[str, Observation]],
    wanted: Schema | None = None,
    columns: Collection[str] | None = None,
    first_row: int = 0,
    earlier: Mapping[str, Feature] | None = None,
) -> Inference:
    """Works as `infer`, and then puts the folder's features in the place of their keys.

    `wanted` overrules them where it reads the same keys. `earlier` are the features of a dataset
    that is appended to. Raises DataError if the records do not fit the folder's features.
    """
    if folder is None or (wanted is not None and wanted.record == "raw"):
        return infer(parts, wanted, columns, first_row)
    declared = {each.name: each for each in folder.features if each.feature}
    places = {feature.name: at for at, feature in enumerate(wanted or ())}
    if wanted is not None:
        own = tuple(f for f in wanted if _reads_its_keys(f, declared.get(f.name)))
        wanted = replace(wanted, features=own)
    records = 0

    def counting() -> Iterable[tuple[str, Observation]]:
        nonlocal records
        for name, seen in parts:
            records += seen.records
            yield name, seen

    inference = infer(counting(), wanted, columns, first_row)
    if inference.conflict or inference.schema.record != "example":
        return inference
    features = {feature.name: feature for feature in inference.schema}
    overruling = [f for f in wanted or () if features.get(f.name) == f]
    claimed = {key for feature in overruling for key in needed_keys(feature)}
    for name, each in declared.items():
        assert each.feature
        keys, old = needed_keys(each.feature).keys(), earlier or {}
        pieces = keys - {name}
        # Version 0.1.0 made a column of each key, and its datasets and jobs go on as they were.
        keeps_keys = any(k in old or k in (columns or ()) for k in pieces) or (
            name in old and _was_inferred(old[name], each.feature)
        )
        if keeps_keys:
            continue
        if keys & claimed:
            if name in features:
                features[name] = _with_marks(features[name], each.feature)
        elif columns is None or name in columns or keys <= features.keys() or not records:
            seen = {key: features.pop(key) for key in keys if key in features}
            is_used = columns is None or name in columns
            if records and (problem := _misfit(each, seen)):
                if is_used:
                    raise DataError(
                        f"{folder.features_file}, feature {quoted(name)}: {problem}. {_ADVICE}"
                    )
                features |= seen
            else:
                features[name] = _as_seen(each.feature, list(seen.values()), bool(records))
    ordered = sorted(features.values(), key=lambda f: (places.get(f.name, len(places)), f.name))
    notes = (*inference.notes, *_unknown_kind_notes(folder, columns))
    return replace(inference, schema=Schema(tuple(ordered)), notes=notes)


def _reads_its_keys(wanted: Feature, declared: DeclaredFeature | None) -> bool:
    """Whether a schema file's type reads a declared feature's keys. If not, it is a cast."""
    if declared is None or declared.feature is None or wanted.encoding:
        return True
    return needed_keys(wanted).items() <= needed_keys(declared.feature).items()


def _was_inferred(old: Feature, declared: Feature) -> bool:
    """Whether a dataset holds a feature's key in the type that its records alone suggest."""
    item = old.type.value_type if is_list(old.type) else old.type
    is_plain = item in _INFERRED_TYPES and not (old.tensor or old.encoding)
    return is_plain and old.type != declared.type and needed_keys(old) == needed_keys(declared)


def _with_marks(feature: Feature, declared: Feature) -> Feature:
    """Returns a schema file's feature with the class names and the mark of the declared one."""
    media = declared.media if element_type(feature.type) == pa.binary() else None
    return replace(with_labels(feature, labels_by_path(declared)), media=media)


def _misfit(declared: DeclaredFeature, seen: Mapping[str, Feature]) -> str | None:
    """Says how the features that were inferred for its keys contradict a declared one."""
    assert declared.feature
    for key, kind in needed_keys(declared.feature).items():
        if key not in seen and not declared.may_be_absent:
            return f"no record has the key {quoted(key)}"
        if key in seen and (found := needed_keys(seen[key]).get(key, kind)) != kind:
            return f"expected {kind}_list in the records, found {found}_list"
    return None


def _as_seen(feature: Feature, seen: list[Feature], has_records: bool) -> Feature:
    """Returns the feature with what only records tell: whether all have it, and if it is text."""
    if has_records and not (seen and all(each.required for each in seen)):
        feature = replace(feature, required=False)
    if any(element_type(each.type) == pa.binary() or each.tensor for each in seen):
        type = with_leaves(feature.type, lambda _, own: pa.binary() if own == pa.string() else own)
        return replace(feature, type=type)
    return feature


def _unknown_kind_notes(folder: TfdsFolder, columns: Collection[str] | None) -> list[str]:
    unknown = [f for f in folder.features if not f.feature and (not columns or f.name in columns)]
    if not unknown:
        return []
    return [
        f"{folder.features_file} declares {listed([each.name for each in unknown])} in a way that "
        f"tfshard does not know ({listed(list(dict.fromkeys(each.kind for each in unknown)))}), "
        "so the records alone decide those types."
    ]
