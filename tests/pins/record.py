"""Records the pins' values with whichever tfshard is importable.

Run it only to add a pin, and against the release: never to make a failing pin pass. It keeps every
value that is already recorded. From a folder outside the checkout:

    PYTHONPATH=RELEASE:CHECKOUT/tests python -m pins.record [TOPIC...]

Values are filed under the version that gave them. Run 0.1.0 (commit e834304) first. Under 0.2.0
are only those that it added or corrected.
"""

import contextlib
import json
import sys
import tempfile

import tfshard
from pins import identity, inputs, jobs, orders, recorded, surface

LACKING = {"lines"} if tfshard.__version__ == "0.1.0" else set()
TOPICS = {
    "outputs": lambda: {name: jobs.observe(name) for name in jobs.JOBS if name not in LACKING},
    "identities": lambda: {name: identity.observe(name) for name in identity.JOBS},
    "batches": lambda: {name: orders.batches(name) for name in orders.BATCHES},
    "streams": lambda: {name: orders.stream(name) for name in orders.STREAMS},
    "states": lambda: {name: orders.state(name) for name in orders.RESUMED},
    "surface": lambda: {
        f"{part}: {key}": value
        for part, find in surface.PARTS.items()
        for key, value in find().items()
    },
}


def record(topic):
    path = recorded.VALUES / f"{topic}.json"
    stored = json.loads(path.read_text()) if path.exists() else {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        inputs.make(folder)
        found = recorded.plain(TOPICS[topic]())
    for name, value in found.items():
        released = stored.get("0.1.0", {}).get(name)
        # A finished job's files name the version that wrote them.
        same_job = topic == "identities" and released and released["job"] == value["job"]
        if value != released and not same_job:
            stored.setdefault(tfshard.__version__, {}).setdefault(name, value)
    path.write_text(_one_pin_a_line(stored))


def _one_pin_a_line(stored):
    sections = []
    for version, pins in stored.items():
        lines = (f"  {json.dumps(name)}: {json.dumps(pins[name])}" for name in sorted(pins))
        sections.append(f' "{version}": {{\n' + ",\n".join(lines) + "\n }")
    return "{\n" + ",\n".join(sections) + "\n}\n"


if __name__ == "__main__":
    print("Recording with", tfshard.__file__)
    for topic in sys.argv[1:] or TOPICS:
        record(topic)
