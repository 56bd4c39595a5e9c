"""Declares a Job: inputs, an output, options and where to run. It imports no heavy library."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from tfshard.errors import UsageError
from tfshard.option_values import integer_parser, named_split, parse_inputs, parse_text
from tfshard.options import Options, Topic, flag_name, option, switch
from tfshard.pipelines.runner import beam_flags_of, runner_name


def _parse_beam(value: Mapping[str, Any] | list[str] | tuple[str, ...]) -> tuple[str, ...]:
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return tuple(value)
    raise ValueError("Beam's flags as a list, or a mapping of their names to values")


@dataclass(frozen=True, kw_only=True, repr=False)
class Job(Options):
    """A whole conversion, as the command line, a job file or a Python call describes it."""

    inputs: tuple[str, ...] = option(
        Topic.INPUTS, (), parse_inputs, "INPUT...", "Files, folders, globs or URLs."
    )
    output: str = option(Topic.SHARDS, "", parse_text, "OUTPUT", "The dataset's folder or URL.")
    dry_run: bool = switch(Topic.RUN, "Estimate the schema, shards, route and room from a sample.")
    workers: int | None = option(
        Topic.RUN, None, integer_parser(1), "N", "Cores for a local run. Default: all."
    )
    beam: tuple[str, ...] = option(
        Topic.RUN,
        (),
        _parse_beam,
        "BEAM OPTIONS",
        "Beam's options, as a mapping or as a list of flags.",
    )

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        # Not in the parser: these errors are whole messages, and must not quote Beam's options.
        if isinstance(beam := given.get("beam"), Mapping):
            given = {**given, "beam": beam_flags_of(beam)}
        return super().of(given)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.output and not self.dry_run:
            raise UsageError("the output is missing. Name its folder with -o.")
        for name in ("split", "split_column", "split_from_path") if self.names_splits else ():
            if getattr(self, name):
                raise UsageError(
                    f"the inputs name their splits, and so would {flag_name(name)}. Leave that "
                    "out, or give the inputs as a list."
                )

    @property
    def names_splits(self) -> bool:
        return any(map(named_split, self.inputs[:1]))

    @property
    def is_local(self) -> bool:
        """Whether it runs in this process, and not on a runner such as Dataflow."""
        return runner_name(self.beam) is None


# The options that Python takes as keywords: for a conversion, and for `index`.
CONVERT_KEYWORDS = [name for name in Job.declared() if name not in ("inputs", "output", "dry_run")]
INDEX_KEYWORDS = ["schema", "overwrite", "workers", "beam", "storage_options"]
