"""Reads the argument `decode`: which features are decoded, and into which form."""

from collections.abc import Mapping
from typing import Any

from tfshard.errors import UsageError, quoted
from tfshard.schemas import Feature, Schema
from tfshard.schemas.media import holds_files
from tfshard.schemas.schema import describe_feature, require_columns

Decode = bool | Mapping[str, str | bool]

IMAGE_FORMS = ("image", "rgb", "rgba", "gray", "mask")
AUDIO_FORMS = ("audio", "mono", "stereo")

MAX_PIXELS = 80_000_000  # just below where Pillow starts to warn
MAX_SAMPLES = 1 << 28  # of all channels: 1 GiB as float32


class UndecodableError(Exception):
    """Why a file cannot be decoded. The caller knows which record holds it."""

    def __init__(self, reason: str, better_form: str | None = None) -> None:
        super().__init__(reason)
        self.better_form = better_form


def checked_decode(decode: Any) -> Decode:
    """Returns the argument as a bool or a dict. Raises UsageError for anything else."""
    if decode is None or isinstance(decode, bool):
        return bool(decode)
    if not isinstance(decode, Mapping):
        raise UsageError(
            'decode: expected True, or a form for some columns, as in {"bytes": "image"}, '
            f"found {quoted(decode)}."
        )
    for name, form in decode.items():
        if form is not False and form not in (*IMAGE_FORMS, *AUDIO_FORMS):
            raise UsageError(
                f"decode: expected one of {', '.join((*IMAGE_FORMS, *AUDIO_FORMS))} or False for "
                f"column {quoted(name)}, found {quoted(form)}."
            )
    return dict(decode)


def chosen_forms(decode: Decode, schema: Schema, stored: list[str]) -> dict[str, str]:
    """Returns the form of each feature to decode: the one that `decode` names, or else its mark.

    `stored` has the names of all the dataset's features, of which `schema` may have only some.
    """
    if decode is False:
        return {}
    named = {} if decode is True else decode
    require_columns(map(str, named), stored, "decode")
    forms = {}
    for feature in schema:
        if isinstance(form := named.get(feature.name, feature.media), str):
            if not holds_files(feature):
                raise UsageError(
                    f"decode: column {quoted(feature.name)} holds {describe_feature(feature)}, "
                    "not the bytes of files. To store the files that paths name, convert with "
                    "--embed."
                )
            forms[feature.name] = form
    if not forms and not named:
        raise _nothing_marked_error([f for f in schema if holds_files(f)])
    return forms


def decode_example(name: str, form: str) -> str:
    """Returns the argument that asks for this form, to show in a message."""
    return f'decode={{{quoted(name)}: "{form}"}}'


def _nothing_marked_error(candidates: list[Feature]) -> UsageError:
    if not candidates:
        return UsageError(
            "decode: none of these columns holds the bytes of files. Leave decode= out, or add "
            "such a column to columns=."
        )
    likely = [f for f in candidates if any(w in f.name for w in ("encoded", "bytes", "audio"))]
    name = (likely or candidates)[0].name
    return UsageError(
        "decode: none of these columns is marked as an image or as audio. Say what one holds, as "
        f"in {decode_example(name, 'image')} or {decode_example(name, 'audio')}."
    )
