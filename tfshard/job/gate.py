"""The gate: holds a job's new records to its expectations, before anything is committed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from tfshard.amounts import counted
from tfshard.checks.description import description_of
from tfshard.checks.distance import noise
from tfshard.checks.drift import DriftSample, drift_of, sample_dataset
from tfshard.errors import (
    BrokenExpectation,
    ChangedError,
    DataError,
    GateError,
    NotFoundError,
    UsageError,
    quoted,
)
from tfshard.format.commits import read_current
from tfshard.format.manifest import Manifest
from tfshard.format.selection import LocatedDataset
from tfshard.job.context import JobContext
from tfshard.job.expectations import Expectations
from tfshard.job.new_records import NewRecords
from tfshard.job.run_state import RunState
from tfshard.job.value_bounds import broken_bounds, nans_as_nulls
from tfshard.schemas import Schema
from tfshard.storage.urls import display_url
from tfshard.writer.commit import Attempt

_DRIFT_ADVICE = (
    "To let a feature drift further, as an id or a date always does, give it a max_drift of its "
    "own under `features:`. With 1 it is not compared."
)


@dataclass(frozen=True)
class GateFailure:
    """The verdict on an Attempt that must not be committed."""

    attempt: Attempt
    broken: Sequence[BrokenExpectation]

    def enforce(self, state: RunState) -> None:
        """Removes the Attempt's work and raises GateError, unless a twin has committed it.

        This is apart from the check, so that a runner that tries it again gets the same error.
        """
        if self.attempt.reconcile():
            return
        self.attempt.discard()
        lines = [
            f"the new records break {counted(len(self.broken), 'expectation')}, so nothing was "
            f"committed to {display_url(self.attempt.output)}:",
            *(f"  {each}" for each in self.broken),
            *[_DRIFT_ADVICE] * any(each.expectation == "max_drift" for each in self.broken),
        ]
        # Beam passes on only the message, so the launcher takes the error from the state.
        state.error = error = GateError("\n".join(lines), self.broken)
        raise error


def refuse_misspelt_features(schema: Schema, output: str | None, context: JobContext) -> None:
    """Raises UsageError, ahead of the work, for a feature that is unknown and near a known one."""
    expected = context.expectations
    if expected is None or expected.features.keys() <= set(schema.names):
        return
    known = _feature_names(schema, read_current(context.store, output)[0] if output else None)
    unlisted = {name.lower(): name for name in known if name not in expected.features}
    for name in expected.features:
        if name not in known and (near := get_close_matches(name.lower(), unlisted, 1)):
            raise UsageError(
                f"{expected.name}: there is no feature {quoted(name)}. "
                f"Did you mean {quoted(unlisted[near[0]])}?"
            )


def check_gate(expected: Expectations, new: NewRecords) -> GateFailure | None:
    """Returns every expectation that the new records break, or None if they keep all."""
    attempt = new.attempt
    previous, token = read_current(attempt.store, attempt.output)
    if token != attempt.parent_token and attempt.reconcile():
        return None
    broken = list(_broken_counts(expected, new.count))
    if new.count:
        broken += _broken_features(expected, new, previous)
    if new.count and previous and previous.records:
        broken += _broken_drifts(expected, new, previous)
    return GateFailure(attempt, broken) if broken else None


def _feature_names(schema: Schema, previous: Manifest | None) -> list[str]:
    return list(dict.fromkeys([*schema.names, *(previous.schema.names if previous else ())]))


def _broken_counts(expected: Expectations, count: int) -> Iterator[BrokenExpectation]:
    found = f"found {counted(count, 'new record')}"
    if (least := expected.min_records) is not None and count < least:
        reason = f"expected at least {least:,}, {found}"
        yield BrokenExpectation("min_records", None, least, count, reason)
    if (most := expected.max_records) is not None and count > most:
        reason = f"expected at most {most:,}, {found}"
        yield BrokenExpectation("max_records", None, most, count, reason)


def _broken_features(
    expected: Expectations, new: NewRecords, previous: Manifest | None
) -> Iterator[BrokenExpectation]:
    schema = new.format.schema
    features, known = {f.name: f for f in schema}, set(_feature_names(schema, previous))
    for name, limits in expected.features.items():
        if name not in known:
            reason = "neither the new records nor the dataset have a feature of this name"
            yield BrokenExpectation("features", name, None, None, reason)
        figures = new.statistics.get(name)
        nans = nans_as_nulls(features[name], figures) if figures else 0
        nulls = figures.nulls + nans if figures else new.count
        if (most := limits.max_null_share) is not None and (share := nulls / new.count) > most:
            reason = (
                f"expected at most {most:g}, found {share:.6g}: {nulls:,} of "
                f"{counted(new.count, 'record')} are null{' or NaN' if nans else ''}"
            )
            yield BrokenExpectation("max_null_share", name, most, share, reason)
        if figures and figures.nulls < new.count:
            yield from broken_bounds(features[name], limits, new)


def _broken_drifts(
    expected: Expectations, new: NewRecords, previous: Manifest
) -> Iterator[BrokenExpectation]:
    limits = {
        name: most
        for name in _feature_names(new.format.schema, previous)
        if (most := expected.max_drift_of(name)) is not None and most < 1
    }
    if not limits:
        return
    own, held = new.sample(), _sample_previous(new.attempt, previous)
    chance = noise(own.count, held.count)
    for name, most in limits.items():
        if (drift := drift_of(name, own, held)) is not None and drift > most:
            reason = (
                f"expected at most {most:g}, found {drift:g} between {own.count:,} new records "
                f"and {held.count:,} of the dataset"
            )
            if drift < chance:
                reason += f". With so few, chance alone may give up to {chance:.2g}"
            yield BrokenExpectation("max_drift", name, most, drift, reason)


def _sample_previous(attempt: Attempt, previous: Manifest) -> DriftSample:
    description = description_of(attempt.output, LocatedDataset(attempt.output, previous))
    try:
        return sample_dataset(attempt.store, description)
    except (DataError, NotFoundError, ChangedError) as error:
        # A StorageError makes the step look whether another job's commit has removed the shard.
        kind = DataError if isinstance(error, DataError) else ChangedError
        raise kind(
            f"{error}\nmax_drift reads the dataset's records. To replace a damaged dataset, leave "
            "max_drift out for one run."
        ) from None
