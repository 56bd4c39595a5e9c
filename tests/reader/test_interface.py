"""Code outside reader/ uses a Dataset's public API or its DatasetReader, and nothing private."""

import ast
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
READER = ROOT / "tfshard" / "reader"
FOLDERS = ("tfshard", "schemas", "transforms", "pipelines", "examples")


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def is_own(attribute):
    return isinstance(attribute.value, ast.Name) and attribute.value.id in ("self", "cls")


@cache
def private_members():
    """The private methods and attributes of Dataset and of the classes behind it."""
    names = set()
    for name in ("dataset", "dataset_reader", "indexed", "unindexed"):
        for node in ast.walk(ast.parse((READER / f"{name}.py").read_text())):
            if isinstance(node, ast.FunctionDef):
                names.add(node.name)
            elif isinstance(node, ast.Attribute) and is_own(node):
                names.add(node.attr)
    return set(filter(is_private, names))


def intrusions(source):
    members = private_members()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and node.attr in members and not is_own(node):
            yield node.attr
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("tfshard.reader"):
            yield from (alias.name for alias in node.names if is_private(alias.name))


def test_the_check_sees_private_members_and_private_imports():
    source = "from tfshard.reader.dataset import _x\nself.ds._reader._codec\nself._reader.decode"
    assert sorted(intrusions(source)) == ["_codec", "_reader", "_x"]


def test_no_module_outside_the_reader_touches_a_private_member_of_a_dataset():
    paths = [p for top in FOLDERS for p in (ROOT / top).rglob("*.py") if READER not in p.parents]
    assert len(paths) > 100
    assert [(path, name) for path in paths for name in intrusions(path.read_text())] == []
