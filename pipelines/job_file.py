"""Reads job files, which hold the options of a conversion as YAML, with parameters."""

import re
from collections.abc import Mapping
from typing import Any

from tfshard import storage
from tfshard.errors import UsageError, quoted
from tfshard.pipelines.job import Job
from tfshard.pipelines.sql_parameters import filled_into_sql
from tfshard.schemas.schema_file import load_yaml, with_underscores
from tfshard.storage import Store
from tfshard.storage.urls import display_url

# `$$`, a parameter, or anything else that starts like one.
_PARAMETER = re.compile(r"\$\$|\$\{(\w+)\}|\$\{[^}]*\}?")
_PATH_OPTIONS = ("inputs", "output", "zip", "schema", "transform")
_MAX_FILLED_CHARACTERS = 100_000_000  # a long list of inputs may use a parameter in each
_BOOLEANS = {"true": True, "false": False}


def load_job(path: str, settings: Mapping[str, str], flags: Mapping[str, Any]) -> Job:
    """Returns a file's job, with `settings` for its `${NAME}`s and the command line's `flags`."""
    url = storage.normalize(path)
    name = display_url(url)
    plain = load_yaml(Store().read_bytes(url), name)
    try:
        return _job(plain, settings, flags)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None


def _job(plain: Any, settings: Mapping[str, str], flags: Mapping[str, Any]) -> Job:
    if not isinstance(plain, dict):
        raise UsageError("expected options such as `inputs:` and `output:`, one a line.")
    parameters = _Parameters(plain.pop("parameters", None) or {}, settings)
    given = {key: parameters.filled(value, key) for key, value in with_underscores(plain).items()}
    if unused := [key for key in settings if key not in parameters.known]:
        known = ", ".join(sorted(parameters.known)) or "none"
        raise UsageError(f"there is no parameter {quoted(unused[0])} to --set. It has: {known}.")
    if "storage_options" in given:
        given["storage_options"] = _with_types(given["storage_options"])
    if flags.get("overwrite"):  # which a sync's errors advise. An append may not name all inputs.
        given = {key: value for key, value in given.items() if key not in ("sync", "allow_shrink")}
    for key, value in flags.items():
        # An error's "Add --null n/a" must not take the file's own markers away.
        if Job.declared()[key].repeats and (own := given.get(key)) is not None:
            value = [*(own if isinstance(own, list) else [own]), *value]
        given[key] = value
    job = Job.of(given)
    if not job.inputs:
        raise UsageError("`inputs` is missing. List the files, folders or globs.")
    return job


class _Parameters:
    """Fills values in after parsing, so that they stay text and cannot add or change options."""

    def __init__(self, defaults: Any, settings: Mapping[str, str]) -> None:
        if not isinstance(defaults, dict):
            raise UsageError("under `parameters`, expected NAME: DEFAULT, one a line.")
        self.known = set(map(str, defaults))
        self._values = {
            name: _parse_default(name, value)
            for name, value in defaults.items()
            if value is not None
        } | dict(settings)
        self._characters_left = _MAX_FILLED_CHARACTERS

    def filled(self, value: Any, option: str, depth: int = 0) -> Any:
        if depth > 8:
            raise UsageError("it nests too deeply.")
        if isinstance(value, dict):
            return {key: self.filled(item, option, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self.filled(item, option, depth + 1) for item in value]
        if isinstance(value, str):
            return _PARAMETER.sub(lambda match: self._value(match, option), value)
        return value

    def _value(self, match: re.Match[str], option: str) -> str:
        if match[0] == "$$":
            return "$"
        if (name := match[1]) is None:
            # The text is left out where it may be a secret.
            found = '"${"' if option in ("storage_options", "inputs") else quoted(match[0])
            raise UsageError(
                f"{found} in {quoted(option)} is not a parameter. Write ${{NAME}} with only "
                "letters, digits and _, and its default under `parameters`. Write $$ for a plain $."
            )
        if name not in self._values:
            raise UsageError(f"${{{name}}} has no value. Add --set {name}=VALUE.")
        # `out/${day}` would become the folder that holds every day.
        is_path = option in _PATH_OPTIONS or (option == "beam" and "/" in match.string)
        if is_path and not self._values[name].strip():
            raise UsageError(
                f"${{{name}}} is empty, and a path in {quoted(option)} uses it. "
                f"Give --set {name}=VALUE."
            )
        self.known.add(name)
        self._characters_left -= len(self._values[name])
        if self._characters_left < 0:
            raise UsageError(
                f"its parameters fill in more than the limit of {_MAX_FILLED_CHARACTERS:,} "
                "characters. Give many inputs as a folder or a glob."
            )
        if option in ("where", "query"):
            return filled_into_sql(self._values[name], match, option)
        return self._values[name]


def _parse_default(name: Any, value: Any) -> str:
    if not isinstance(value, str):
        raise UsageError(
            f"the default of {quoted(name)} must be one value, not a list or a mapping. Give each "
            "value a parameter of its own."
        )
    if any(match[0] != "$$" for match in _PARAMETER.finditer(value)):
        raise UsageError(
            f"the default of {quoted(name)} holds a parameter, and defaults are not filled in. "
            "Use both parameters in the option itself, or write $$ for a plain $."
        )
    return value.replace("$$", "$")


def _with_types(value: Any) -> Any:
    """Turns text into booleans and small numbers for fsspec. Longer digits are ids or secrets."""
    if isinstance(value, dict):
        return {key: _with_types(item) for key, item in value.items()}
    if isinstance(value, str):
        return (
            int(value)
            if re.fullmatch(r"0|[1-9]\d{0,8}", value)
            else _BOOLEANS.get(value.lower(), value)
        )
    return value
