"""The README, the manual and the tutorials say what the code does."""

import ast
import operator
import re
import runpy
import warnings
from pathlib import Path

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pytest

import icl_opt as icl
from icl_opt import tolerances
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.registry import plain_name
from icl_opt.modeling.lowering.rules import RULES

ROOT = Path(__file__).resolve().parents[1]
README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = sorted(DOCS.glob("*.md"))
TUTORIALS = sorted((ROOT / "tutorials").glob("*.py"))


def read(path):
    return path.read_text(encoding="utf-8")


def blocks(path, language="python"):
    """Each code block, padded so that a traceback gives its line in the page."""
    text = read(path)
    found = re.finditer(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, match.start(1)) + match[1] for match in found]


def run(path):
    namespace = {"__name__": "__main__"}
    for block in blocks(path):
        if "import torch" in block:
            pytest.importorskip("torch")
        exec(compile(block, str(path), "exec"), namespace)


def rows(page, heading=None):
    """The cells of the tables of a page, or of one of its sections, without their headers."""
    text = read(DOCS / page)
    if heading is not None:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    bodies = re.findall(r"^\|[-|]+\|\n((?:\|.*\n)+)", text, re.MULTILINE)
    assert bodies
    return [line[1:-1].split("|") for body in bodies for line in body.splitlines()]


def spans(text):
    return re.findall(r"`([^`]+)`", text)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty folder to run in. Afterwards the rules are as before, and no figure is open."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ICL_OPT_QUICK", "1")
    monkeypatch.delenv("ICL_OPT_FIGURES", raising=False)
    plt.switch_backend("Agg")
    monkeypatch.setattr(plt, "show", lambda: None)
    rules = dict(RULES)
    yield
    RULES.clear()
    RULES.update(rules)
    plt.close("all")


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
@pytest.mark.slow
def test_tutorial(path, scratch):
    runpy.run_path(str(path), run_name="__main__")


@pytest.mark.parametrize("path", list(filter(blocks, PAGES)), ids=lambda path: path.stem)
def test_page(path, scratch):
    run(path)


def test_the_readme_shows_its_examples_output(scratch, capsys):
    run(README)
    assert capsys.readouterr().out == blocks(README, "text")[0].lstrip("\n")


def test_the_readme_links_to_every_page_and_to_nothing_missing():
    links = {ROOT / link for link in re.findall(r"\]\((docs/[^)#]+)", read(README))}
    assert set(PAGES) <= links
    assert [link for link in links if not link.exists()] == []


def test_every_tutorial_is_listed():
    listed = [spans(row[0])[0] for row in rows("tutorials.md")]
    assert sorted(listed) == [path.name for path in TUTORIALS]


def test_every_public_name_is_in_the_reference():
    shown = set(re.findall(r"^::: .*\.(\w+)$", read(DOCS / "api.md"), re.MULTILINE))
    assert set(icl.__all__) - shown - set(vars(icl.errors)) - {"__version__"} == set()


def test_the_files_of_the_architecture_page_exist():
    names = [
        name for name in spans(read(DOCS / "architecture.md")) if re.match(r"\S+/\S+py$", name)
    ]
    assert names
    for name in names:
        assert (ROOT / name).exists() or (ROOT / "icl_opt" / name).exists(), name


def test_each_result_of_the_papers_has_its_function_and_its_test():
    for _, _, functions, test in rows("papers.md"):
        for function in spans(functions):
            if "(" in function:
                eval(function, {"icl": icl, "w": cp.Variable(2)})
            else:
                operator.attrgetter(function.removeprefix("icl."))(icl)
        file, name = spans(test)[0].split("::")
        assert f"\ndef {name}(" in read(ROOT / "tests" / file)


def test_the_tolerances_are_those_of_the_code():
    stated = {}
    for name, value, _ in rows("tolerances.md", "Tolerances") + rows("tolerances.md", "Limits"):
        number, *unit = value.split()
        stated[spans(name)[0]] = float(number) * (2**30 if unit == ["GiB"] else 1)
    actual = {name: value for name, value in vars(tolerances).items() if name.isupper()}
    assert stated | {"EPS": tolerances.EPS} == actual


def has_a_threshold(path):
    """Whether a module writes out a number that is small enough to be a tolerance."""
    numbers = (getattr(node, "value", None) for node in ast.walk(ast.parse(read(path))))
    return any(isinstance(number, float) and 0 < number <= 1e-3 for number in numbers)


@pytest.mark.slow
def test_thresholds_are_only_where_the_manual_says():
    package = ROOT / "icl_opt"
    found = {path for path in package.rglob("*.py") if has_a_threshold(path)}
    places = [name for row in rows("tolerances.md", "Other constants") for name in spans(row[0])]
    listed = {package / name for name in [*places, "tolerances.py"]}
    assert {path for path in found if listed.isdisjoint([path, *path.parents])} == set()
    assert listed - found - {path.parent for path in found} == set()


def test_the_check_and_the_judge_take_every_number_from_the_tolerances():
    for name in ("certificates/check.py", "geometry/judge.py"):
        nodes = ast.walk(ast.parse(read(ROOT / "icl_opt" / name)))
        values = {node.value for node in nodes if isinstance(node, ast.Constant)}
        assert {value for value in values if isinstance(value, int | float)} <= {0, 1}, name


def examples(heading):
    return [example for row in rows("exactness.md", heading) for example in spans(row[1])]


def declared(example):
    """An example of the exactness page, and a problem in which it matters."""
    x, S, a = cp.Variable(3), cp.Variable((2, 2), symmetric=True), np.array([1.0, 2.0, 4.0])
    item = eval(example, {"cp": cp, "np": np, "x": x, "S": S, "a": a})
    pull = cp.sum_squares(x - [2, 3, 0.7]) + cp.sum_squares(S - np.array([[2, 0.5], [0.5, 1]]))
    if isinstance(item, cp.Constraint):
        return item, cp.Problem(cp.Minimize(pull), [item])
    return item, cp.Problem(cp.Minimize(pull + cp.sum(item if item.is_convex() else -item)))


def plain_minimum(example):
    with warnings.catch_warnings(action="ignore"):
        return declared(example)[1].solve(cp.CLARABEL)


def test_the_table_of_exact_atoms_has_every_rule_with_an_example():
    listed = []
    for names, row_examples, _ in rows("exactness.md", "Atoms with a rule"):
        nodes = trees.walk([declared(example)[0] for example in spans(row_examples)])
        assert set(spans(names)) <= set(map(plain_name, nodes))
        listed += spans(names)
    assert sorted(listed) == sorted(set(RULES) - {"RiskSets"})


@pytest.mark.parametrize(
    "example",
    [
        e
        for kind in ("Atoms with a rule", "Canonical forms", "Constraints with a rule")
        for e in examples(kind)
    ],
)
def test_what_is_listed_as_exact_is(example):
    solutions = icl.argmin(declared(example)[1])
    assert solutions.exact and solutions.dim == 0
    assert solutions.values[0] == pytest.approx(plain_minimum(example), abs=1e-5)
