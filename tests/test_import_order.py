import ast
from pathlib import Path

ROOT = Path(__file__).parent.parent
LAYERS = [
    ["_version", "amounts", "errors", "streams"],
    ["options", "monitor", "extras"],
    ["schemas", "storage"],
    ["codec"],
    ["dataset"],
    ["sources", "parsing"],
    ["torch", "ray", "tensorflow", "report", "transforms"],
    ["pipelines"],
    ["cli"],
    ["__init__", "__main__"],
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}
ONLY_IN = {
    "apache_beam": {"transforms", "pipelines"},
    "fsspec": {"storage"},
    "gcsfs": {"storage"},
    "s3fs": {"storage"},
    "tensorflow": {"tensorflow", "parsing"},
    "torch": {"torch"},
    "ray": {"ray"},
}


def all_imports():
    """Each import anywhere in the source, with the part of tfshard that makes it."""
    for top in ("tfshard", "schemas", "transforms", "pipelines"):
        for path in (ROOT / top).rglob("*.py"):
            part = path.relative_to(ROOT / top).parts[0].removesuffix(".py")
            part = part if top == "tfshard" else top
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Import):
                    yield from ((path, part, alias.name.split(".")) for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    assert node.level == 0, f"{path} has a relative import"
                    yield from ((path, part, [*node.module.split("."), a.name]) for a in node.names)


def test_imports_go_one_way():
    own = [(path, part, name[1]) for path, part, name in all_imports() if name[0] == "tfshard"]
    assert len(own) > 100
    upward = [(p, to) for p, part, to in own if to != part and LEVELS[to] >= LEVELS[part]]
    assert upward == []


def test_heavy_libraries_stay_in_their_parts():
    found = [(path, part, name[0]) for path, part, name in all_imports() if name[0] in ONLY_IN]
    assert {"apache_beam", "fsspec"} <= {library for _, _, library in found}
    assert [(path, library) for path, part, library in found if part not in ONLY_IN[library]] == []
