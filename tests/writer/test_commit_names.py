from types import SimpleNamespace

import pytest

from tfshard.format.commits import commit_after
from tfshard.storage import natural_key


@pytest.mark.parametrize("key", [str, natural_key])
def test_the_shards_of_an_append_sort_after_the_earlier_ones(key):
    manifest, names = None, []
    for _ in range(120):
        manifest = SimpleNamespace(commit=commit_after(manifest, "job"))
        names.append(f"train-{manifest.commit}-00000-of-00001.tfrecord")
    assert sorted(names, key=key) == names
