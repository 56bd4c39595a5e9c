"""Decodes one audio file with soundfile."""

import io

import numpy as np

from tfshard.errors import quoted
from tfshard.reader.media.forms import MAX_SAMPLES, UndecodableError
from tfshard.reader.values.arrays import Array

# libsndfile has parsers for a score of rarer formats, which untrusted bytes need not reach.
_SIGNATURES = (b"RIFF", b"RF64", b"fLaC", b"OggS", b"FORM", b"NIST", b".snd", b"ID3", b"\xff")
_FORMATS = "WAV, FLAC, Ogg, MP3, AIFF, AU, NIST"
_UNKNOWN_FRAMES = 2**63 - 1


def decode_audio(data: bytes, form: str) -> tuple[Array, int]:
    """Returns float32 samples, as (frames,) or (frames, channels), and the sample rate."""
    import soundfile

    if not data.startswith(_SIGNATURES):
        raise UndecodableError(f"expected audio ({_FORMATS}), found {quoted(data[:16])}")
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            _check_size(file.frames, file.channels)
            if file.seekable():
                file.seek(0)  # as soundfile.read does, which changes the last bits of an MP3
            samples, rate = file.read(file.frames, "float32", always_2d=True), file.samplerate
            if len(samples) < file.frames and file.format != "MP3":  # whose length is an estimate
                raise UndecodableError(
                    f"it declares {file.frames:,} frames, and ends after {len(samples):,}"
                )
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".")
        raise UndecodableError(f"the audio does not decode: {reason}") from None
    return _in_form(samples, form), rate


def _check_size(frames: int, channels: int) -> None:
    if frames == _UNKNOWN_FRAMES:
        raise UndecodableError("it does not state its length: it is cut short, or was piped")
    if frames * channels > MAX_SAMPLES:
        raise UndecodableError(
            f"it declares {frames * channels:,} samples, past the limit of {MAX_SAMPLES:,}"
        )


def _in_form(samples: Array, form: str) -> Array:
    channels = samples.shape[1]
    if form == "stereo":
        if channels > 2:
            raise UndecodableError(f"expected one or two channels, found {channels}", "mono")
        return samples if channels == 2 else np.repeat(samples, 2, axis=1)
    if channels == 1:
        return samples[:, 0]
    return samples.mean(axis=1) if form == "mono" else samples
