"""Imports run one way, as docs/architecture.md says. Late imports count; those for type checkers alone do not."""

import ast
import graphlib
from pathlib import Path

import pytest

import featpipe

PACKAGE = Path(featpipe.__file__).parent
# From the top down. A part may import those of later rows, and of its own row.
LAYERS = [
    ["__main__"],
    ["cli", "interop"],
    ["pipeline", "corpus", "ops", "extend"],
    ["training"],
    ["jobs"],
    ["streams"],
    ["execution"],
    ["models"],
    ["stages"],
    ["engine"],
    ["io"],
    ["backends"],
    ["ragged"],
    ["common", "native"],
    ["errors", "__version__"],
]
DEPTH = {part: depth for depth, row in enumerate(LAYERS) for part in row}
PARTS = sorted(path.stem for path in PACKAGE.iterdir() if path.suffix == ".py" or (path / "__init__.py").exists())


def imported(node):
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child)


@pytest.mark.parametrize("part", [part for part in PARTS if part != "__init__"])
def test_imports_run_down_the_layers(part):
    assert part in DEPTH, "give the new part its layer"
    wrong = set()
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        for name in imported(ast.parse(path.read_text(encoding="utf-8"))):
            other = name.split(".")[1] if name.startswith("featpipe.") else part
            if DEPTH[other] < DEPTH[part]:
                wrong.add((path.relative_to(PACKAGE).as_posix(), name))
    assert not wrong


def test_no_modules_import_each_other_in_a_circle():
    sources = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {}
    for module, path in sources.items():
        names = imported(ast.parse(path.read_text(encoding="utf-8")))
        graph[module] = {name if name in sources else name.rpartition(".")[0] for name in names} & sources.keys()
    graphlib.TopologicalSorter(graph).prepare()  # Its CycleError lists the modules.
