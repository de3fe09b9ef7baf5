"""Planted conflicts."""

from itertools import product

import cvxpy as cp
import numpy as np
import pytest

import icl_opt as icl
from icl_opt import families

pytestmark = pytest.mark.slow

w = cp.Variable(200)
DOMAINS = {"none": [], "box": [w >= -1, w <= 1], "ball": [cp.norm(w) <= 5]}


def stream(family, is_planted=True):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(5, 20, 200)), random.choice([-1.0, 1.0], (5, 20))
    if is_planted:
        X[3, 11], y[3, 11] = X[1, 7], -y[1, 7]
    return [family(w, *data, name=f"day {t}") for t, data in enumerate(zip(X, y, strict=True), 1)]


@pytest.mark.parametrize(
    ("loss", "domain"),
    [*product(["least_squares", "absolute", "hinge", "huber"], ["none", "box"]), ("huber", "ball")],
)
def test_a_sample_that_is_repeated_with_another_target(loss, domain):
    found = icl.diagnose(w, stream(getattr(families, loss)), domain=DOMAINS[domain])
    assert (found.steps, found.samples) == ([2, 4], {2: [7], 4: [11]})
    assert str(found).splitlines()[2].split() == ["4", "day", "4", "11"] and w.value is None


def test_tasks_that_agree_have_no_diagnosis():
    assert icl.diagnose(w, stream(families.least_squares, False)) is None
    assert icl.diagnose(w, []) is None


def test_three_tasks_that_agree_in_pairs():
    x = cp.Variable(3)
    tasks = [cp.abs(x[0] - 1), cp.square(x[2]), lambda x: cp.abs(x[1] - 1), cp.abs(x[0] + x[1])]
    found = icl.diagnose(x, tasks)
    assert found.to_dict() == {"steps": [1, 3, 4], "samples": {"1": [], "3": [], "4": []}}


def test_a_conflict_that_only_the_domain_makes():
    x = cp.Variable(2)
    tasks = [families.absolute(x, np.eye(2)[[k]], [1]) for k in range(2)]
    assert icl.diagnose(x, tasks) is None
    assert icl.diagnose(x, tasks, domain=[cp.sum(x) <= 1]).samples == {1: [0], 2: [0]}


def test_a_task_with_no_minimizer_is_to_blame_alone():
    x = cp.Variable()
    found = icl.diagnose(x, [cp.abs(x), cp.exp(x)])
    assert found.steps == [2] and "even alone" in found._repr_html_()


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_rare_category_with_one_class_is_to_blame(unit):
    random, x = np.random.default_rng(0), cp.Variable(3)
    X, y = random.normal(size=(200, 3)) * [1, 1, 0], random.random(200) < 0.5
    X[5:8, 2], y[5:8] = unit, True
    assert icl.diagnose(x, [families.logistic(x, X, y)]).samples == {1: [5, 6, 7]}


def test_a_task_over_other_variables_is_named():
    with pytest.raises(icl.TaskError, match="task 2: the variable"):
        icl.diagnose(w, [cp.norm1(w), cp.abs(cp.Variable())])


def test_verify_names_both_sides():
    x = cp.Variable(2)
    tasks = [icl.Task(cp.square(x[k % 2] - k), name=name) for k, name in enumerate("abc")]
    detail = icl.verify(x, tasks).checks["assumption-1"].reason
    assert "'c'" in detail and "'a'" in detail and "'b'" not in detail
