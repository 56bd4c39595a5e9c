"""The recorded values. `record.py` says where they come from."""

import json
from pathlib import Path

VALUES = Path(__file__).parent / "values"


def load(topic):
    """By name: the value of 0.1.0, or that of 0.2.0 where it is new or was corrected."""
    stored = json.loads((VALUES / f"{topic}.json").read_text())
    return stored["0.1.0"] | stored.get("0.2.0", {})


def plain(value):
    """The value as it comes back from JSON."""
    return json.loads(json.dumps(value))
