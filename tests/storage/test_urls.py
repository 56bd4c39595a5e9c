import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfshard import storage
from tfshard.errors import UsageError
from tfshard.storage import natural_key

CASES = [
    (storage.normalize, ["/a//b/../c/"], "/a/c"),
    (storage.normalize, ["file:///a/b"], "/a/b"),
    (storage.normalize, [Path("a b")], os.path.abspath("a b")),
    (storage.normalize, ["~/a"], os.path.expanduser("~/a")),
    (storage.normalize, ["GS://b/A/"], "gs://b/A"),
    (storage.normalize, ["https://h/a/?s=x/"], "https://h/a?s=x/"),
    (storage.join, ["/", "a", "b"], "/a/b"),
    (storage.join, ["https://h/a?s=1", "b"], "https://h/a/b?s=1"),
    (storage.parent, ["/a"], "/"),
    (storage.parent, ["gs://b/a"], "gs://b"),
    (storage.parent, ["gs://b"], "gs://b"),
    (storage.parent, ["memory:///a/b"], "memory:///a"),
    (storage.basename, ["https://h/a.csv?s=x/y"], "a.csv"),
    (storage.relative, ["/a/b/c", "/a"], "b/c"),
    (storage.relative, ["/ab/c", "/a"], None),
    (storage.relative, ["/a", "/a"], None),
    (storage.resolve, ["gs://b/d", "../e/f"], "gs://b/e/f"),
    (storage.resolve, ["/d", "s3://b/f"], "s3://b/f"),
    (storage.redact, ["https://me:p@ss@h/a?sig=x/y"], "https://h/a"),
    (storage.redact, ["abfs://box@account/a?sig=x"], "abfs://box@account/a"),
    (storage.redact, ["gs://b/day=1/part-?.csv"], "gs://b/day=1/part-?.csv"),
    (storage.redact, ["gs://b/p?/day=1"], "gs://b/p?/day=1"),
    (storage.redact, ["s3://key:sec/ret@b/a"], "s3://b/a"),
    (storage.redact, ["http://h:80/a@2x.png"], "http://h:80/a@2x.png"),
    (storage.redact, ["/a?b=c"], "/a?b=c"),
    (storage.has_magic, ["gs://b/part-?"], True),
    (storage.has_magic, ["https://h/a?s=1"], False),
    (storage.is_local, ["a:b"], True),
    (storage.is_local, ["memory://a"], False),
]


@pytest.mark.parametrize(("function", "arguments", "expected"), CASES)
def test_each_url_function_gives_the_expected_result(function, arguments, expected):
    assert function(*arguments) == expected


@pytest.mark.parametrize("path", ["", "a\0b", None, 3])
def test_what_is_no_path_is_refused(path):
    with pytest.raises(UsageError, match="expected a path or a URL"):
        storage.normalize(path)


@given(st.lists(st.integers(0, 10**30)), st.integers(0, 40))
def test_numbers_sort_by_value(numbers, width):
    def names(values):
        return [f"part-{value:0{width}}.csv" for value in values]

    assert sorted(names(numbers), key=natural_key) == names(sorted(numbers))


@given(st.sets(st.text("01a/-", max_size=4)))
def test_different_names_never_tie(names):
    assert len(set(map(natural_key, names))) == len(names)
