"""From a folder of FLAC clips to padded waveforms in PyTorch. It needs the audio and torch extras.

    python examples/stream_clips_to_torch.py [DATASET]

DATASET is a folder or a URL such as gs://bucket/clips, which holds audio files packed by
`tfshard convert CLIPS -o DATASET --label-from-folder --labels label`. Without it, a small one is
made. Under torchrun, call torch.distributed.init_process_group first; the rest stays as it is.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from torch.utils.data import DataLoader

import tfshard
from tfshard.torch import StreamingDataset, as_is, pad_collate


def stream(path):
    clips = StreamingDataset(path, batch_size=16, seed=1, decode=True, collate_fn=pad_collate)
    loader = DataLoader(
        clips, batch_size=None, collate_fn=as_is, num_workers=2, persistent_workers=True
    )
    print(f"{len(loader)} batches in an epoch")
    for epoch in range(2):
        clips.set_epoch(epoch)
        count = samples = 0
        for batch in loader:
            waveforms = batch["bytes"]  # float32, (clips, longest), beside bytes_sample_rate
            count += len(waveforms)
            samples += int(batch["bytes_length"].sum())
        print(f"epoch {epoch}: {count} clips, {samples:,} samples, last {batch['path'][-1]}")


def pack_some_tones(folder):
    for label, pitch in {"low": 220, "high": 880}.items():
        (folder / "clips" / label).mkdir(parents=True)
        for number in range(50):
            seconds = np.arange(800 + 10 * number) / 8000
            tone = 0.3 * np.sin(2 * np.pi * pitch * seconds)
            soundfile.write(folder / "clips" / label / f"{number}.flac", tone, 8000)
    tfshard.convert(folder / "clips", folder / "packed", label_from_folder=True, labels="label")
    return folder / "packed"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        stream(sys.argv[1] if len(sys.argv) > 1 else pack_some_tones(Path(scratch)))
