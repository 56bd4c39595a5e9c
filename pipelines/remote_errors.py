"""Finds our own short error in the pages of text with which a runner reports a failure."""

import re

from tfshard import errors
from tfshard.errors import DataError, TfshardError, printable

_STEP_SUFFIX = " [while running '"  # what Beam adds to the message of an exception in a step
_OUR_ERROR = re.compile(r"^(?:RuntimeError: )?tfshard\.[\w.]+\.(\w+): ", re.MULTILINE)
_ANY_ERROR = re.compile(r"^[\w.]*(?:Error|Exception)\b.*", re.MULTILINE)
_DATA_ERROR_NAMES = ("RowsError", "RecordError", "InflateError")


def error_from_report(report: str, runner: str) -> TfshardError:
    """Returns the tfshard error that a worker raised, or else a short one that gives the cause."""
    raised, in_step, _ = report.partition(_STEP_SUFFIX)
    # Chained causes come before the frame that adds the suffix. A message may hold a traceback too.
    last = raised.rpartition("_reraise_augmented")[2]
    if in_step and (ours := _OUR_ERROR.search(last)):
        kind = DataError if ours[1] in _DATA_ERROR_NAMES else getattr(errors, ours[1], TfshardError)
        lines = last[ours.end() :].split("\n")
        return kind("\n".join(map(printable, lines)))
    lines = _ANY_ERROR.findall(raised) or raised.strip().splitlines()[-3:]
    reason = lines[-1] if _ANY_ERROR.search(raised) else " ".join(lines)
    advice = "Set TFSHARD_TRACEBACK=1 to see Beam's log."
    if re.search(r"No module named 'tfshard\b", reason):
        advice = "The workers' image must hold tfshard; deploy/Dockerfile builds one."
    return TfshardError(f"the job failed on {runner}: {printable(reason[:600])}\n{advice}")
