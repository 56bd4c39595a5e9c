"""Imports the packages that only an extra installs."""

from importlib import import_module
from types import ModuleType

from tfshard.errors import TfshardError


class MissingExtraError(TfshardError, ImportError):
    """An optional package is not installed."""


def require(module_name: str, extra: str) -> ModuleType:
    """Returns the module, or raise an error that names the extra which installs it."""
    try:
        return import_module(module_name)
    except ModuleNotFoundError as error:
        # A package that is there but lacks a dependency of its own has a better error than ours.
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise MissingExtraError(
            f"this needs {module_name}, which is not installed. "
            f'Run pip install ".[{extra}]" in a clone of tfshard.',
            name=error.name,
        ) from None
