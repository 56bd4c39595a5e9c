"""Trains a tiny language model on a 70/30 mix, and resumes on any number of ranks.

    pip install torchdata
    python examples/language_model/train.py out/language_model --ranks 2    # kill it, and then
    python examples/language_model/train.py out/language_model --ranks 3

Run prepare.py first. Each step prints its loss and a checksum of its records. Neither depends on
the ranks, or on where the run was stopped. Remove the checkpoint to start again.
"""

import argparse
import sys
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torchdata.stateful_dataloader import StatefulDataLoader

import tfshard
from tfshard.torch import StreamingDataset, as_is

GLOBAL_BATCH_SIZE = 10  # it need not divide by the ranks
VOCABULARY = 50_257
STEPS_PER_CHECKPOINT = 5


def make_loader(folder: Path) -> StatefulDataLoader:
    mixed = tfshard.mix([folder / "prose", folder / "code"], weights=[0.7, 0.3], length=100_000)
    batches = StreamingDataset(mixed, global_batch_size=GLOBAL_BATCH_SIZE)
    return StatefulDataLoader(batches, batch_size=None, collate_fn=as_is, num_workers=1)


def summed_loss(model: nn.Module, batch: dict) -> torch.Tensor:
    """Returns the loss of guessing each token from the one before. Padding is not guessed."""
    tokens = batch["tokens"].long()
    filled = torch.stack([lengths.sum() for lengths in batch["tokens_lengths"]])
    is_token = torch.arange(1, tokens.shape[1]) < filled[:, None]
    guesses = model(tokens[:, :-1][is_token])
    return nn.functional.cross_entropy(guesses, tokens[:, 1:][is_token], reduction="sum")


def report(step: int, loss: torch.Tensor, tokens: torch.Tensor) -> None:
    """Prints the loss of all ranks, and a checksum of their records."""
    ranks = [None] * dist.get_world_size()
    dist.all_gather_object(ranks, (loss.item(), tokens.numpy().tobytes()))
    losses, records = zip(*ranks, strict=True)
    if dist.get_rank() == 0:
        checksum = zlib.crc32(b"".join(records))
        print(f"step {step}: loss {sum(losses):.3f}, records {checksum:08x}", flush=True)


def train(rank: int, arguments: argparse.Namespace, meeting: str) -> None:
    dist.init_process_group("gloo", meeting, rank=rank, world_size=arguments.ranks)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = nn.Sequential(nn.Embedding(VOCABULARY, 8), nn.Linear(8, VOCABULARY))
    model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    loader = make_loader(arguments.folder)

    parts, done = {"model": model, "optimizer": optimizer, "loader": loader}, 0
    checkpoint = arguments.folder / arguments.checkpoint
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        done = saved["steps"]
        if rank == 0:
            print(f"{done} of {arguments.steps} steps are done already", file=sys.stderr)

    for step, batch in zip(range(done, arguments.steps), loader, strict=False):
        loss = summed_loss(model, batch) / (GLOBAL_BATCH_SIZE * batch["tokens"].shape[1])
        optimizer.zero_grad()
        (loss * arguments.ranks).backward()  # the ranks' gradients are averaged, not added
        optimizer.step()
        report(step, loss, batch["tokens"])
        if rank == 0 and (step + 1) % STEPS_PER_CHECKPOINT == 0:  # one rank's state serves all
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save(states | {"steps": step + 1}, checkpoint.with_suffix(".new"))
            checkpoint.with_suffix(".new").replace(checkpoint)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--checkpoint", default="checkpoint.pt")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, suppress(KeyboardInterrupt):
        torch.multiprocessing.start_processes(
            train, (given, f"file://{scratch}/meeting"), given.ranks, start_method="fork"
        )
