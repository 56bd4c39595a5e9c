from types import SimpleNamespace

import pytest


@pytest.fixture
def t():
    """The loaders and datasets, imported late: `make test` collects these files without torch."""
    import torch
    from torchdata import stateful_dataloader

    import tfshard.torch

    names = vars(torch.utils.data) | vars(stateful_dataloader) | vars(tfshard.torch)
    return SimpleNamespace(**names)
