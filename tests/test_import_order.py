import ast
from graphlib import TopologicalSorter
from pathlib import Path

from tfshard.registry import INTERNAL_SOURCES, SHARD_FORMATS, SOURCES

ROOT = Path(__file__).parent.parent
LAYERS = [
    ["_version", "amounts", "cores", "errors", "registry", "streams"],
    ["option_values", "extras", "text_table"],
    ["options"],
    ["schemas", "storage"],
    ["codec", "where"],
    ["format"],
    ["tfrecord"],
    ["reader"],
    ["writer"],
    ["checks", "sources"],
    ["job"],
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
    "tensorflow": {"tensorflow"},
    "torch": {"torch"},
    "ray": {"ray"},
}


def parsed_modules():
    """Each module of the source, by the name that it is installed under."""
    for top in ("tfshard", "schemas", "transforms", "pipelines"):
        for path in (ROOT / top).rglob("*.py"):
            parts = path.relative_to(ROOT).with_suffix("").parts
            yield ("tfshard",) * (top != "tfshard") + parts, ast.parse(path.read_text())


# The C core imports nothing.
MODULES = dict(parsed_modules()) | {("tfshard", "codec", "_core"): ast.parse("")}


def all_imports():
    """Each import anywhere in the source, inside functions too, with the module that makes it."""
    for module, tree in MODULES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from ((module, tuple(alias.name.split("."))) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module} has a relative import"
                yield from ((module, (*node.module.split("."), a.name)) for a in node.names)


def test_imports_go_one_way():
    own = [(module, name[1]) for module, name in all_imports() if name[0] == "tfshard"]
    assert len(own) > 100
    assert [(m, to) for m, to in own if to != m[1] and LEVELS[to] >= LEVELS[m[1]]] == []


def test_no_modules_import_each_other_in_a_circle():
    graph = TopologicalSorter()
    for module, name in all_imports():
        homes = (name, (*name, "__init__"), name[:-1], (*name[:-1], "__init__"))
        if home := next((home for home in homes if home in MODULES), None):
            graph.add(module, *{home} - {module})
    assert len(list(graph.static_order())) > 100  # or it raises, and names the circle


def test_heavy_libraries_stay_in_their_parts():
    found = [(module, name[0]) for module, name in all_imports() if name[0] in ONLY_IN]
    assert {"apache_beam", "fsspec"} <= {library for _, library in found}
    assert [
        (module, library) for module, library in found if module[1] not in ONLY_IN[library]
    ] == []


def test_no_module_compares_a_format_with_a_literal_name():
    formats = {*SOURCES, *INTERNAL_SOURCES, *SHARD_FORMATS}
    asking = {
        module
        for module, tree in MODULES.items()
        for comparison in ast.walk(tree)
        if isinstance(comparison, ast.Compare)
        and any(word in ast.unparse(comparison.left) for word in ("format", ".to", "kinds"))
        and formats & {getattr(node, "value", None) for node in ast.walk(comparison)}
    }
    assert asking == set()
