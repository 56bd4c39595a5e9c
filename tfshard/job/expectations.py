"""Reads what `--expect` asks of a job's new records, from a file or a mapping."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from fractions import Fraction
from typing import Any

from tfshard import storage
from tfshard.errors import UsageError, quoted
from tfshard.schemas.schema_file import load_yaml, refuse_unknown_keys, with_underscores
from tfshard.storage import Store
from tfshard.storage.urls import display_url
from tfshard.where.literals import moment_of, number_of, seconds_of_day


@dataclass(frozen=True)
class FeatureExpectations:
    """The limits of one feature. The bounds stay text until its type is known."""

    max_null_share: float | None = None
    min: str | None = None
    max: str | None = None
    max_drift: float | None = None


@dataclass(frozen=True)
class Expectations:
    """The limits that a job's new records must keep, or it commits nothing."""

    name: str  # of their file, for messages
    min_records: int | None = None
    max_records: int | None = None
    max_drift: float | None = None
    features: Mapping[str, FeatureExpectations] = field(default_factory=dict)

    def max_drift_of(self, feature: str) -> float | None:
        own = self.features.get(feature, FeatureExpectations()).max_drift
        return self.max_drift if own is None else own


def load_expectations(given: str | Mapping[str, Any], store: Store) -> Expectations:
    """Parses and checks a file or a mapping. Raises UsageError, which names the place."""
    name, plain = "expect", given
    if isinstance(given, str):
        url = storage.normalize(given)
        name = display_url(url)
        plain = load_yaml(store.read_bytes(url), name)
    limits = _parse_limits(plain, _JOB_PARSERS, name)
    _require_order(limits, "min_records", "max_records", name, int)
    features = {}
    for key, listed in limits.pop("features", {}).items():
        feature = "null" if key is None else str(key)  # YAML reads that key as nothing
        place = f"{name}, feature {quoted(feature)}"
        own = _parse_limits(listed, _FEATURE_PARSERS, place)
        _require_order(own, "min", "max", place, _amount_of)
        features[feature] = FeatureExpectations(**own)
    return Expectations(name, **limits, features=features)


def _parse_limits(
    plain: Any, parsers: Mapping[str, Callable[[Any], Any]], place: str
) -> dict[str, Any]:
    if not isinstance(plain, Mapping) or not plain:  # a file that was emptied must not pass all
        keys = ", ".join(parsers)
        raise UsageError(f"{place}: expected KEY: VALUE, one a line. The keys are: {keys}.")
    try:
        plain = with_underscores(plain)
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None
    if misplaced := sorted(plain.keys() & _FEATURE_PARSERS.keys() - parsers.keys()):
        raise UsageError(
            f"{place}: {misplaced[0]} belongs to a feature. Put it under `features:` and its name."
        )
    refuse_unknown_keys(plain, list(parsers), place)
    limits = {}
    for key, value in plain.items():
        try:
            limits[key] = parsers[key](value)
        except ValueError as error:
            found = "nothing" if value is None else quoted(value)
            raise UsageError(f"{place}: {key}: expected {error}, found {found}.") from None
    return limits


def _require_order(
    limits: Mapping[str, Any], low: str, high: str, place: str, amount: Callable[[Any], Any]
) -> None:
    if low in limits and high in limits and amount(limits[low]) > amount(limits[high]):
        raise UsageError(
            f"{place}: {low} is {limits[low]}, which is more than {high}, {limits[high]}. "
            "No records could pass."
        )


def _text_of(value: Any) -> str:
    """Returns a value as YAML would give it, without the underscores of 1_000."""
    text = value.isoformat() if isinstance(value, date | time) else str(value).strip()
    return re.sub(r"(?<=\d)_(?=\d)", "", text)


def _amount_of(text: str) -> int | Decimal | Fraction | None:
    """Returns the number that a bound writes, or a time's seconds. None: it writes neither."""
    if (number := number_of(text)) is not None:
        return number
    return moment.seconds if (moment := moment_of(text)) else seconds_of_day(text)


def _parse_count(value: Any) -> int:
    number = number_of(text := _text_of(value))
    # Much of the world writes a thousand as 1.000.
    if number is None or number < 0 or number != int(number) or re.search(r"\.\d{3}$", text):
        raise ValueError("a whole number such as 1000")
    return int(number)


def _parse_share(value: Any) -> float:
    number = number_of(_text_of(value))
    if number is None or not 0 <= number <= 1:
        raise ValueError("a number from 0 to 1, such as 0.05")
    return float(number)


def _parse_bound(value: Any) -> str:
    if _amount_of(text := _text_of(value)) is None:
        raise ValueError("a number such as 1.5, or a time such as 2026-01-31 or 2026-01-31 18:00")
    return text


def _parse_features(value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping) or not value:
        raise ValueError("features' names, each with its limits, as in `price: {min: 0}`")
    return value


_JOB_PARSERS: dict[str, Callable[[Any], Any]] = {
    "min_records": _parse_count,
    "max_records": _parse_count,
    "max_drift": _parse_share,
    "features": _parse_features,
}
_FEATURE_PARSERS: dict[str, Callable[[Any], Any]] = {
    "max_null_share": _parse_share,
    "min": _parse_bound,
    "max": _parse_bound,
    "max_drift": _parse_share,
}
