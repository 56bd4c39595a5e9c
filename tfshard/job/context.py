"""The JobContext, which every step of a job is given."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from tfshard import storage
from tfshard.format.commits import digest_of
from tfshard.format.manifest import Recipe
from tfshard.format.origins import recipe_of
from tfshard.job.expectations import Expectations, load_expectations
from tfshard.job.history.kept_labels import labels_option
from tfshard.job.monitor import Monitor, ProgressListener
from tfshard.job.run_state import RunState, StoppedError
from tfshard.job.user_transform import UserTransform, load_transform
from tfshard.job.worker_settings import StoreWithSettings
from tfshard.job.workers import LocalWorkers
from tfshard.options import Options
from tfshard.schemas import Feature, Schema
from tfshard.schemas.appending import kept_names
from tfshard.schemas.feature_typing import declared_as
from tfshard.schemas.label_mapping import label_columns, without_label_types
from tfshard.schemas.schema_file import SchemaFile, load_schema_file
from tfshard.schemas.stored_form import stored_keys
from tfshard.schemas.widening import widen
from tfshard.sources.read_options import TEXT_OPTIONS, ReadOptions, TextOptions
from tfshard.sources.registered import source_named
from tfshard.sources.source import RecordSource
from tfshard.storage import Store
from tfshard.storage.urls import display_url
from tfshard.where.conditions import Condition, columns_in
from tfshard.where.parsing import parse_condition
from tfshard.writer.formats.shard_format import ShardFormat, shard_format_named


@dataclass(frozen=True, repr=False)
class JobContext:
    """A job's options, the schema file and transform that they name, and its run's state."""

    options: Options
    store: Store
    monitor: Monitor
    workers: LocalWorkers
    state: RunState
    declared: SchemaFile | None  # from --schema
    transform: UserTransform | None
    zipped: tuple[str, ...]  # the --zip tables' URLs
    digest: str  # of all that shapes the output, apart from the inputs
    recipe: Recipe
    storage_options: dict[str, Any] | None
    encoded_as: Schema | None = None  # of records that come straight from EncodeRecords
    is_spooled: bool = False  # the inputs are data from memory, in staging files
    sizes_only: bool = False  # as in ReadOptions
    where: Condition | None = None  # --where, as parsed
    expectations: Expectations | None = None  # from --expect
    only_columns: tuple[str, ...] | None = None  # it reads just these, and the condition's
    names_splits: bool = False  # the inputs were given as a mapping of splits

    @classmethod
    def of(
        cls,
        given: Options,
        workers: int = 1,
        listener: ProgressListener | None = None,
        output: str | None = None,
    ) -> Self:
        """Loads what the options name, and computes the digest by which the job is known again.

        An append or a sync takes on the --labels of the dataset at `output`.
        """
        store = StoreWithSettings(given.storage_options)
        options = Options(**{name: getattr(given, name) for name in Options.declared()})
        where = None if options.where is None else parse_condition(options.where)
        expected = None if options.expect is None else load_expectations(options.expect, store)
        declared = transform = None
        contents = {}
        if options.schema:
            url = storage.normalize(options.schema)
            declared = load_schema_file(store.read_bytes(url), display_url(url))
            contents["schema"] = repr((declared.record, declared.entries))
        if options.transform:
            transform = load_transform(options.transform)
            contents["transform"] = transform.fingerprint
        if output and options.extends:
            labels = labels_option(options, declared, store, storage.normalize(output))
            options = replace(options, labels=labels)
        zipped = tuple(map(storage.normalize, options.zip))
        # The options go into the manifest, so they keep only names, without credentials.
        options = replace(
            options,
            schema=options.schema and storage.basename(storage.redact(url)),
            transform=transform and transform.name,
            zip=tuple(map(storage.redact, zipped)),
            expect=None,
            storage_options=None,
        )
        text = json.dumps([options.recorded(), list(contents.values())], sort_keys=True)
        digest = hashlib.sha256(text.encode()).hexdigest()
        recipe = recipe_of(options.recorded(), **{k: digest_of(v) for k, v in contents.items()})
        local = Monitor(listener), LocalWorkers(workers), RunState()
        loaded = declared, transform, zipped
        context = cls(options, store, *local, *loaded, digest, recipe, given.storage_options)
        return replace(context, where=where, expectations=expected, names_splits=given.names_splits)

    def advance(self, stage: str, amount: int) -> None:
        """Reports finished work, or raises StoppedError if another step has failed."""
        if self.state.error is not None:
            raise StoppedError
        self.monitor.advance(stage, amount)

    @property
    def has_asked_for_splits(self) -> bool:
        """Whether each file is in the split that the user has named, or that its path names."""
        return self.names_splits or self.options.split_from_path

    @property
    def split_columns(self) -> tuple[str, ...]:
        """The input columns that decide a row's split, also if given by their features' names."""
        options = self.options
        names = (options.split_column,) if options.split_column else options.split_key
        return tuple(map(self.input_column, names))

    @property
    def dedup_columns(self) -> tuple[str, ...]:
        """The input columns of --dedup, likewise."""
        return tuple(map(self.input_column, self.options.dedup))

    def input_column(self, name: str) -> str:
        """Returns the column of a schema file's feature, or else the name as it is."""
        entries = self.declared.entries if self.declared else ()
        return next((entry.column for entry in entries if entry.name == name), name)

    @property
    def needed_columns(self) -> tuple[str, ...] | None:
        """The input columns that the job uses, or None if it uses all."""
        options = self.options
        if self.only_columns is not None:
            return self.only_columns
        if self.transform:
            return options.columns or None
        chosen = [e.column for e in self.declared.entries] if self.declared else options.columns
        keys = *self.split_columns, *self.dedup_columns
        return tuple(dict.fromkeys([*chosen, *keys])) if chosen else None

    @property
    def where_columns(self) -> list[str]:
        """The input columns that --where tests. They are read even if the job leaves them out."""
        return [] if self.where is None else columns_in(self.where)

    @property
    def pushed_where(self) -> Condition | None:
        """The condition by which a source may leave rows out. With --zip, all must line up."""
        return None if self.options.zip else self.where

    @property
    def may_keep_records(self) -> bool:
        """Whether the options let TFRecord inputs pass through with their bytes unchanged."""
        options = self.options
        changes = (options.columns, options.tensor, options.labels, options.zip, options.embed)
        return not (self.declared or self.transform or options.pack or any(changes))

    @property
    def may_slice(self) -> bool:
        """Whether the options make rows so costly that segments may be cut into slices."""
        return bool(self.transform or self.options.embed)

    @property
    def finds_labels(self) -> bool:
        """Whether the options ask for labels whose names only the rows can tell."""
        entries = self.declared.entries if self.declared else ()
        return bool(self.options.labels) or any(entry.labels is True for entry in entries)

    def label_columns(self, previous: Schema | None) -> dict[str, bool]:
        """Returns the input's columns of labels, as in ReadOptions. `previous` is appended to."""
        entries = self.declared.entries if self.declared else ()
        return {} if self.transform else label_columns(entries, self.options.labels, previous)

    def _keeps_encoded_types(self, previous: Schema | None) -> bool:
        """Whether `encoded_as` gives the input's types: no schema file or dataset disagrees.

        The dataset that is appended to disagrees if its types were inferred from such records.
        """
        if self.encoded_as is None or self.declared:
            return False
        if previous is None:
            return True
        taken = {key for feature in previous for key, *_ in stored_keys(feature)}
        for feature in self.encoded_as:
            if feature.name in previous.names:
                old = previous[feature.name]
                widens = widen(old.type, feature.type) is not None
                agrees = widens and stored_keys(old) >= stored_keys(feature)
                if not (agrees or pa.types.is_null(old.type)):
                    return False
            elif any(key in taken for key, *_ in stored_keys(feature)):
                return False
        return True

    def shard_format(self, schema: Schema, with_nulls: frozenset[str] = frozenset()) -> ShardFormat:
        """Returns the writer of this job's shards. `with_nulls` names the features with a null."""
        if self.options.one_pass:  # its first shard is written before that is known
            with_nulls = frozenset(feature.name for feature in schema if not feature.required)
        return shard_format_named(self.options.to)(schema, self.options.compression, with_nulls)

    def read_options(self, format: str, previous: Schema | None = None) -> ReadOptions:
        """Returns what a source needs to read this job's inputs. `previous` is appended to."""
        options = self.options
        previous = None if options.pack else previous  # packed records do not type their inputs
        wanted: dict[str, Feature] = {}
        targets: dict[str, Feature] = {}
        kept: frozenset[str] = frozenset()
        entries = self.declared.entries if self.declared else ()
        labels = self.label_columns(previous)
        if not self.transform:
            columns = {entry.name: entry.column for entry in entries}
            named = (replace(f, name=columns.get(f.name, f.name)) for f in previous or ())
            wanted = {f.name: f for entry in entries if (f := declared_as(entry))}
            targets = {feature.name: feature for feature in named} | wanted
            if not isinstance(source_named(format), RecordSource):
                wanted = dict(targets)
                kept = frozenset(columns.get(name, name) for name in kept_names(previous))
                wanted = without_label_types(wanted, entries, labels)
            else:  # the records tell whether they hold a label's name or its number
                wanted = {n: f for n, f in wanted.items() if not (n in labels and _is_plain(f))}
        for name in options.embed:
            wanted[name] = Feature(name, pa.string())
        record = (self.declared and self.declared.record) or "example"
        needed = None if options.zip else self.needed_columns
        return ReadOptions(
            self.store,
            TextOptions(**{name: getattr(options, name) for name in TEXT_OPTIONS}),
            columns=None if needed is None else frozenset((*needed, *self.where_columns)),
            where=self.pushed_where,
            wanted=Schema(tuple(wanted.values()), record) if wanted else None,
            encoded_as=self.encoded_as,
            keeps_encoded_types=self._keeps_encoded_types(previous),
            targets=targets,
            kept=kept,
            label_columns=labels,
            lenient=options.max_bad_rows > 0,
            missing_ok=self.declared is not None,
            appending=options.extends,
            folder_label=options.label_from_folder,
            sizes_only=self.sizes_only,
        )


def _is_plain(feature: Feature) -> bool:
    """Whether a feature is one int64, which a record holds as inference would find it."""
    return feature == Feature(feature.name, pa.int64())
