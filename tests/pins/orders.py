"""The orders in which records are read, and the states from which a loader resumes."""

import os

import tfshard

BATCHES = {
    f"{dataset} size={size} seed={seed} start={start}": (dataset, size, seed, start)
    for dataset, size, seed, start in [
        ("one", 16, 0, 0),
        ("five", 16, 0, 0),
        ("five", 7, 1, 0),
        ("five", 7, 1, 100),
        ("gzip", 50, 2, 0),
        ("five", 64, 2**40 + 5, 0),
    ]
}
# The dataset, the epoch, the loader's workers, and the options of StreamingDataset.
STREAMS = {
    "default": ("five", 0, 0, {}),
    "one-shard": ("one", 0, 0, {"seed": 5}),
    "epoch-3": ("five", 3, 0, {"seed": 5}),
    "small-buffer": ("five", 1, 0, {"buffer_size": "64kB"}),
    "gzip": ("gzip", 1, 0, {"buffer_size": "64kB"}),
    "two-workers": ("five", 1, 2, {"buffer_size": "64kB"}),
    "in-order": ("five", 0, 2, {"shuffle": False, "rank": 1, "world_size": 2}),
    "rank-and-workers": ("five", 2, 3, {"rank": 1, "world_size": 2, "seed": 9}),
} | {
    f"{remainder}-rank-{rank}": ("five", 1, 0, {"rank": rank, "world_size": 3} | more)
    for remainder in ("keep", "drop", "pad")
    for more in [{"remainder": remainder}]
    for rank in range(3)
}
RESUMED = ["default", "small-buffer", "gzip", "two-workers", "rank-and-workers", "pad-rank-2"]
STEPS_DONE = 5


def dataset(name):
    path = f"numbered/{name}"
    if not os.path.exists(path):
        options = {"one": {}, "five": {"num_shards": 5}}.get(name)
        options = {"num_shards": 3, "compression": "gzip"} if options is None else options
        rows = [{"id": i, "text": "x" * (i % 13 * 300)} for i in range(203)]
        tfshard.write(rows, path, workers=1, **options)
    return path


def ids(batches):
    return " | ".join(" ".join(map(str, batch["id"].tolist())) for batch in batches)


def batches(name):
    source, size, seed, start = BATCHES[name]
    with tfshard.open(dataset(source)) as ds:
        return ids(ds.batches(size, shuffle=True, seed=seed, start=start))


def loader(name, stateful=False):
    from torch.utils.data import DataLoader
    from torchdata.stateful_dataloader import StatefulDataLoader

    from tfshard.torch import StreamingDataset

    source, epoch, workers, options = STREAMS[name]
    stream = StreamingDataset(dataset(source), 8, **options)
    stream.set_epoch(epoch)
    kind = StatefulDataLoader if stateful else DataLoader
    return kind(stream, batch_size=None, num_workers=workers)


def stream(name):
    return ids(loader(name))


def our_parts(state):
    """The dicts that tfshard put into a loader's state. The rest is torchdata's own."""
    for key, value in sorted(state.items()):
        if isinstance(value, dict):
            yield from [value] if key == "dataset_iter_state" else our_parts(value)


def interrupted(name):
    """A loader's state after some steps, and its remaining batches."""
    running = loader(name, stateful=True)
    remaining = iter(running)
    for _ in range(STEPS_DONE):
        next(remaining)
    return running.state_dict(), remaining


def state(name):
    saved, remaining = interrupted(name)
    return {"saved": [dict(part) for part in our_parts(saved)], "remaining": ids(remaining)}
