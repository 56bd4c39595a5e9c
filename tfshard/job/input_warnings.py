"""Warnings that follow from the list of inputs alone, before any of them is read."""

from collections.abc import Iterable
from itertools import groupby

from tfshard.format.manifest import Manifest
from tfshard.job.context import JobContext
from tfshard.options import flag_name
from tfshard.registry import SOURCES
from tfshard.sources.input_file import InputFile
from tfshard.sources.read_options import TEXT_OPTIONS
from tfshard.sources.registered import source_named
from tfshard.tfrecord import discover


def repeated_file_warnings(
    inputs: Iterable[InputFile],
    formats: set[str],
    advice: str = "convert the original inputs, each once, with --overwrite",
) -> list[str]:
    """Warns of a table's file that is among the inputs twice. `formats` are those of `inputs`."""
    # A small file's path is part of its record, so two paths to one file give two records.
    formats = {format for format in formats if source_named(format).is_table_per_file}
    inputs = (input for input in (inputs if formats else ()) if input.format in formats)
    return [
        f"{warning} If that is a mistake, {advice}."
        for _, of_table in groupby(inputs, lambda input: input.table)
        for warning in discover.repeat_warnings(input.file.url for input in of_table)
    ]


def unused_option_warnings(
    formats: set[str], previous: Manifest | None, context: JobContext
) -> list[str]:
    """Warns of text options that no input heeds, such as `--null -999` for Parquet."""
    before, now = previous.options if previous else {}, context.options.recorded()
    heeded = {name for format in formats for name in source_named(format).text_options}
    warnings = []
    for name in TEXT_OPTIONS:
        # An append is told to repeat the dataset's options.
        if now.get(name) not in (None, before.get(name)) and name not in heeded:
            heeding = (kind.upper() for kind in SOURCES if name in source_named(kind).text_options)
            warnings.append(
                f"{flag_name(name)} had no effect: it is for {' or '.join(heeding)} only."
            )
    return warnings
