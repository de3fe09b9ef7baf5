"""The package keeps to the layers of docs/architecture.md."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).resolve().parents[1]


class Import(NamedTuple):
    source: str
    target: str


def name_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


TREES = {name_of(path): ast.parse(path.read_bytes()) for path in ROOT.glob("icl_opt/**/*.py")}


def imports(source, node):
    """The imports under a node, those in functions and those for type checkers included.

    The one exception is left out: a `save` method imports `storage` when it is called.
    """
    if isinstance(node, ast.Import):
        yield from (Import(source, alias.name) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, f"{source} has a relative import"
        for alias in node.names:
            inner = f"{node.module}.{alias.name}"
            yield Import(source, inner if inner in TREES else node.module)
    else:
        is_save = isinstance(node, ast.FunctionDef) and node.name == "save"
        for child in ast.iter_child_nodes(node):
            for item in imports(source, child):
                if not (is_save and item.target == "icl_opt.storage"):
                    yield item


IMPORTS = {item for name, tree in TREES.items() for item in imports(name, tree)}
# The package's own `__init__` and `__main__` stand above all layers.
FRONT = {"icl_opt", "icl_opt.__main__"}
INNER = {item for item in IMPORTS if item.target in TREES and item.source not in FRONT}


def part(module):
    return module.split(".")[1]


def depths(heading="Layers"):
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    cells = re.findall(r"^\| (`[^|]+)\|", page.split(f"## {heading}")[1].split("\n## ")[0], re.M)
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)`", cell)}


def test_every_part_has_a_layer():
    assert set(depths()) == {part(name) for name in TREES.keys() - FRONT}


def test_imports_point_down():
    depth = depths()

    def allowed(item):
        if item.target in FRONT:
            return part(item.source) == "cli"
        source, target = part(item.source), part(item.target)
        return source == target or depth[source] < depth[target]

    wrong = [i for i in INNER if not allowed(i)]
    assert wrong == []


@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("def save(): from icl_opt import storage", 0),
        ("def save(): from icl_opt import cli", 1),
        ("def learn(): from icl_opt import storage", 1),
        ("if TYPE_CHECKING: from icl_opt import storage", 1),
    ],
)
def test_only_a_save_method_may_import_storage_from_below(code, count):
    assert len(list(imports("icl_opt.learners.base", ast.parse(code)))) == count


def test_imports_point_down_within_the_solvers():
    depth = depths("Inside the solvers")
    inner = {name: name.split(".")[2] for name in TREES if name.startswith("icl_opt.solvers.")}
    assert set(depth) == set(inner.values())
    pairs = {(inner[a], inner[b]) for a, b in INNER if a in inner and b in inner}
    assert [(a, b) for a, b in pairs if a != b and depth[a] >= depth[b]] == []


def test_no_import_closes_a_cycle():
    graph = TopologicalSorter()
    for item in INNER:
        graph.add(item.source, item.target)
    graph.prepare()


def test_geometry_needs_no_cvxpy():
    targets = {i.target for i in IMPORTS if i.source.startswith("icl_opt.geometry")}
    packages = {target.split(".")[0] for target in targets}
    assert packages - sys.stdlib_module_names == {"icl_opt", "highspy", "numpy", "scipy"}
    below = {i.target.split(".")[0] for i in IMPORTS if i.source in targets}
    assert below <= packages | sys.stdlib_module_names


def test_importing_the_package_imports_no_extra():
    code = "import sys, icl_opt, icl_opt.cli, icl_opt.plots, icl_opt.scenarios; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, check=True)
    loaded = set(done.stdout.decode().split())
    assert "icl_opt" in loaded
    assert not loaded & {"matplotlib", "sklearn", "dask", "distributed", "pandas"}


def test_the_check_imports_nothing_from_the_solvers():
    reached, new = set(), {name for name in TREES if name.startswith("icl_opt.certificates")}
    while new:
        reached |= new
        new = {item.target for item in INNER if item.source in new} - reached
    parts = {part(name) for name in reached}
    basics = {"deadline", "errors", "tolerances"}
    assert parts == {"certificates", "program", "atoms", "geometry", *basics}


def solves_a_problem(node):
    """Whether a node calls CVXPY's `solve`, which is given nothing but a solver and keywords.

    Our own and NumPy's take two positional arguments or more, or one that is a `Right`.
    """
    if not (isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "solve"):
        return False
    if "problem" in ast.unparse(node.func.value).lower():
        return True
    if len(node.args) == 1 and isinstance(node.args[0], ast.Call):
        return not ast.unparse(node.args[0].func).endswith(("Right", "right._replace"))
    return len(node.args) < 2


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("p.solve()", True),
        ("p.solve(cp.SCS, eps=1)", True),
        ("p.solve(pick())", True),
        ("cp.Problem(cost).solve(name, True)", True),
        ("system.solve(kkt.Right(g, r))", False),
        ("np.linalg.solve(A, b)", False),
    ],
)
def test_cvxpys_solve_is_told_from_the_others(call, expected):
    assert solves_a_problem(ast.parse(call, mode="eval").body) == expected


def test_problem_solve_is_called_in_one_place():
    callers = {n for n, tree in TREES.items() for node in ast.walk(tree) if solves_a_problem(node)}
    assert callers == {"icl_opt.solvers.engines.backend"}
