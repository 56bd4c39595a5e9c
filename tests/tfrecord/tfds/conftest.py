import shutil

import pytest

from support.tfds_folders import prepare, read_back
from support.tfds_toy import IMAGES, SPLITS, example, kinds


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    splits = {name: list(map(example, numbers)) for name, numbers in SPLITS.items()}
    return prepare(tmp_path_factory.mktemp("tfds"), kinds(), splits, shards=2)


@pytest.fixture(scope="session")
def expected(folder):
    return {split: read_back(folder, split, IMAGES) for split in SPLITS}


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")
