"""Boils the surveys of many TFRecord files down to those that can change their schema."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tfshard.schemas.observation import NEVER, Observation
from tfshard.sources.repeats import SeenFacts
from tfshard.sources.tfrecord.inference import RecordSurveys
from tfshard.sources.tfrecord.listed_shards import ListedShard, TfdsShard, declared_records


def without_repeats(files: Sequence[RecordSurveys]) -> list[RecordSurveys]:
    """Keeps the files that a message may name. Each takes on the figures of its repeats."""
    listed = [(number, file[0][0].detail) for number, file in enumerate(files)]
    folders = [(shard.folder, number) for number, shard in listed if isinstance(shard, ListedShard)]
    firsts_and_lasts = {*dict(folders).values(), *dict(reversed(folders)).values()}
    kept: list[RecordSurveys] = []
    repeats: dict[int, Observation] = {}  # by the last file before that is kept
    # Each TFDS folder is typed by itself, and all other files together.
    seen: dict[str | None, SeenFacts] = defaultdict(SeenFacts)
    last: dict[str | None, int] = {}
    for number, file in enumerate(files):
        if isinstance(detail := file[0][0].detail, ListedShard):  # its manifest has its types
            kept.append(file if number in firsts_and_lasts or _is_miscounted(file) else ())
            continue
        own = sum((s.evidence.unpack() for _, s in file if s.evidence), Observation())
        group = detail.folder if detail else None
        if _is_miscounted(file) and group:  # no repeat joins it, so that its count stays its own
            kept.append(file)
        elif seen[group].add(_facts(own)):
            kept.append(file)
            last[group] = number
        else:
            kept.append(())
            repeats[last[group]] = repeats.get(last[group], Observation()) + own
    for number, added in repeats.items():
        *earlier, (partition, survey) = kept[number]
        if isinstance(detail := partition.detail, TfdsShard) and detail.records is not None:
            # The repeats have their declared counts, and the sum is what will be checked.
            partition = replace(
                partition, detail=replace(detail, records=detail.records + added.records)
            )
        assert survey.evidence
        # The rows only serve to find the first record of some sort, and no repeat has one.
        total = survey.evidence.unpack() + replace(added, rows=0)
        kept[number] = [*earlier, (partition, replace(survey, evidence=total.pack()))]
    return kept


def _is_miscounted(file: RecordSurveys) -> bool:
    declared = declared_records(file[-1][0].detail)
    counts = [survey.evidence.records for _, survey in file if survey.evidence]
    return declared is not None and bool(counts) and sum(counts) != declared


def _facts(seen: Observation) -> Iterator[Hashable]:
    """Yields each sort of record or value that was seen, of which a message may name the first."""
    tallies = seen.examples, seen.strays, seen.extended
    yield bool(seen.rows), bool(seen.records), *(bool(each.records) for each in tallies)
    yield from seen.keys
    for key, kind in np.argwhere(seen.figures["first"] != NEVER).tolist():
        yield seen.keys[key], kind
