"""Warns of JSON whose shape makes poor records: a table in one object, or keys that are data."""

from collections.abc import Iterator

from tfshard.errors import quoted
from tfshard.sources.json.evidence import KeyEvidence
from tfshard.sources.json.inference import kinds_of
from tfshard.sources.json.rows_at import option_for
from tfshard.sources.text.messages import IN_SCHEMA

_MANY_KEYS = 16
_LOW_FILL = 0.1  # the share of all keys that an object has, on average
_MOST_NAMED_KEYS = 5


def one_object_warning(root: KeyEvidence) -> str | None:
    """Returns a warning if the only row of the input seems to hold a table."""
    opening = "the JSON input is one object, so it gives one record."
    if keys := [key for key in _lists_of_objects(root, "") if key]:
        choices = " or ".join(map(option_for, keys[:_MOST_NAMED_KEYS]))
        return f"{opening} Add {choices} for a record a row."
    columns = root.keys.values()
    if columns and all(node.seen.keys() & {"lists", "objects"} for node in columns):
        return (
            f"{opening} For a record a row, save an array of objects or JSON Lines "
            '(in pandas: to_json(orient="records")).'
        )
    return None


def sparse_object_warnings(root: KeyEvidence) -> Iterator[str]:
    """Warns of lists of objects with few of many keys, since records store a null for the rest."""
    for column, top in root.keys.items():
        if found := next(_sparse_objects(top, column, in_list=False), None):
            path, node = found
            yield (
                f"the objects at {quoted(path)} have {len(node.keys):,} different keys, and each "
                "has few of them. Records store all of those keys, null where they are absent, "
                f"and grow large. To keep {quoted(column)} as JSON text, give it the type string "
                f"{IN_SCHEMA}"
            )


def _lists_of_objects(node: KeyEvidence, prefix: str) -> Iterator[str]:
    for key, child in node.keys.items():
        if child.item and not child.is_map and "objects" in child.item.seen:
            yield prefix + key
        yield from _lists_of_objects(child, f"{prefix}{key}.")


def _sparse_objects(
    node: KeyEvidence, path: str, in_list: bool
) -> Iterator[tuple[str, KeyEvidence]]:
    if len(kinds_of(node)) > 1:  # kept as text already
        return
    if in_list and len(node.keys) >= _MANY_KEYS and node.wanted is None:
        filled = sum(child.count for child in node.keys.values())
        if filled < _LOW_FILL * node.count * len(node.keys):
            yield path, node
    for key, child in node.keys.items():
        yield from _sparse_objects(child, f"{path}/{key}", in_list)
    if node.item:
        yield from _sparse_objects(node.item, path, in_list=True)
