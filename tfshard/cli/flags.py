"""Makes command-line flags from the Job's declared options."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import click

from tfshard.errors import UsageError
from tfshard.options import Topic, flag_name
from tfshard.pipelines.job import Job

F = TypeVar("F", bound=Callable[..., Any])

_NOT_FLAGS = ("inputs", "output", "beam")


def job_flags(*names: str) -> Callable[[F], F]:
    """Returns a decorator that adds the flags of these options, or of all."""
    declared = Job.declared()

    def add(command: F) -> F:
        for name in reversed([name for name in names or declared if name not in _NOT_FLAGS]):
            option, flag = declared[name], flag_name(name)
            settings: dict[str, Any] = {"metavar": option.metavar, "multiple": option.repeats}
            if not option.metavar:
                flag += "/--no-header" if name == "header" else ""
                settings = {"is_flag": True, "default": None}
            if option.only_once:
                settings |= {"multiple": True, "callback": _only_value}
            if name == "storage_options":
                settings["callback"] = _parse_json
            command = click.option(flag, help=option.help, **settings)(command)
        return command

    return add


def _only_value(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> Any:
    if len(values) > 1:
        flag = parameter.opts[0]
        raise UsageError(f"{flag} is given twice. Give it once, as in {flag} {parameter.metavar}.")
    return values[0] if values else None


def _parse_json(context: click.Context, parameter: click.Parameter, value: str | None) -> Any:
    try:
        return None if value is None else json.loads(value)
    except ValueError:
        raise UsageError('--storage-options: expected JSON, such as {"token": "anon"}.') from None


def given_flags(flags: dict[str, Any]) -> dict[str, Any]:
    """Returns only the flags that the user gave."""
    return {name: value for name, value in flags.items() if value is not None and value != ()}


class JobCommand(click.Command):
    """A command that runs a job, and gets what follows `--` as the argument `beam`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        beam = tuple(args[cut + 1 :])
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["beam"] = beam
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- BEAM OPTIONS]"]


class ConversionCommand(JobCommand):
    """A JobCommand with all of a conversion's flags, which its help groups by topic."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        topics = {name: o.topic for name, o in Job.declared().items() if name not in _NOT_FLAGS}
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Options", *Topic)}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections[topics.get(parameter.name or "", "Options")].append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)
