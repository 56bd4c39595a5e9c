"""Checks Beam's flags, and makes them from a mapping.

Beam itself would drop a misspelt flag without a word, and takes "false" for true.
"""

import argparse
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NoReturn

from apache_beam.options.pipeline_options import PipelineOptions

from tfshard.errors import UsageError, printable, quoted
from tfshard.option_values import parse_switch
from tfshard.options import Options


def _beam_parser() -> argparse.ArgumentParser:
    """Returns the parser of all of Beam's options. It raises UsageError for a bad value."""

    def refuse(message: str) -> NoReturn:  # in place of pages of usage
        raise UsageError(f"Beam's {printable(message)}.")

    parsers: list[argparse.ArgumentParser] = []
    PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append)
    parsers[0].error = refuse  # type: ignore[method-assign]
    return parsers[0]


def actions_by_flag() -> dict[str, argparse.Action]:
    """Returns the action of each of Beam's flags, by the flag's name without its dashes.

    This is our one use of a private member. argparse cannot list a parser's actions, and Beam's
    `get_all_options` has neither the aliases nor the switches that turn an option off.
    """
    actions = _beam_parser()._actions
    return {name[2:]: action for action in actions for name in action.option_strings}


def _refuse_misspelt(name: str, known: Iterable[str], min_similarity: float) -> None:
    plain = name.replace("-", "_")
    if plain in Options.declared():
        raise UsageError(f"Beam has no option --{name}. tfshard's own go before `--`.")
    if close := get_close_matches(plain, known, 1, min_similarity):
        raise UsageError(f"Beam has no option --{printable(name)}. Did you mean --{close[0]}?")


def unknown_names(arguments: Sequence[str], local: bool = False) -> list[str]:
    """Refuses bad values and misspelt flags, and returns the names that only a runner may know."""
    left_over = _beam_parser().parse_known_args(arguments)[1]
    names = [given[2:].partition("=")[0] for given in left_over if given.startswith("--")]
    for name in names:
        _refuse_misspelt(name, actions_by_flag(), 0.8 if local else 0.9)
        if local:
            raise UsageError(
                f"Beam has no option --{printable(name)}. tfshard's own go before `--`."
            )
    return names


def flags_of(given: Mapping[Any, Any]) -> list[str]:
    """Returns the flags that set these options."""
    actions = actions_by_flag()
    flags = []
    for key, value in given.items():
        name = str(key)
        items = value if isinstance(value, list | tuple) else [value]
        # A switch may be named by what it sets: `pipeline_type_check` has only a --no_ flag.
        action = actions.get(name) or next((a for a in actions.values() if a.dest == name), None)
        if action is None:
            _refuse_misspelt(name, actions, 0.9)
        for item in (item for item in items if item is not None):
            if action is None:
                flags.append(_unknown_flag(name, item))
            elif action.nargs == 0:
                flags += _switch_flags(name, item, action, actions)
            elif action.default is not False or _is_on(name, item):  # Beam takes "false" as true
                spelt = name if name in actions else action.option_strings[0][2:]
                flags.append(f"--{spelt}={str(item).lower() if isinstance(item, bool) else item}")
    return flags


def _is_on(name: str, value: Any) -> bool:
    try:
        return parse_switch(value)
    except ValueError as error:
        raise UsageError(f"Beam's {name}: expected {error}, found {quoted(value)}.") from None


def _switch_flags(
    name: str, value: Any, switch: argparse.Action, actions: Mapping[str, argparse.Action]
) -> list[str]:
    """Returns the switch, if one is needed, that gives the option this value."""
    on = _is_on(name, value)
    wanted = switch.const == on if name in actions else on
    for other, action in actions.items():
        if action.dest == switch.dest and action.const is wanted:
            return [f"--{other}"]
    if bool(switch.default) != wanted:
        raise UsageError(f"Beam has no flag that turns {name} off. Leave it out.")
    return []


def _unknown_flag(name: str, value: Any) -> str:
    """Returns the flag for an option whose type only the runner knows. 0 and 1 stay numbers."""
    word = str(value).lower()
    if word in ("false", "no", "off"):
        raise UsageError(
            f"Beam has no option --{printable(name)}, so no flag that turns it off is known. Leave "
            "it out, or give `beam` as a list of the runner's own flags."
        )
    return f"--{name}" if word in ("true", "yes", "on") else f"--{name}={value}"
