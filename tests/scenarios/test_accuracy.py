"""`accuracy` on heads in several parts, and on objects that predict."""

from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import icl_opt as icl
from icl_opt.scenarios import accuracy

RANDOM = np.random.default_rng(0)
X, W, B = RANDOM.normal(size=(200, 4)), RANDOM.normal(size=(4, 4)), RANDOM.normal(size=4)
Y = (X @ W + B).argmax(axis=1)


def predicting(values):
    return SimpleNamespace(predict=lambda _: np.array(values))


def test_heads_and_intercepts():
    assert accuracy((X, Y), [W, B]) == accuracy((sp.csr_array(X), Y), (W, B[None])) == 1
    assert accuracy((X, Y), [W[:, :1], B[0], W[:, 1:], B[1:]]) == 1
    plain = np.mean((X @ W).argmax(axis=1) == Y)
    assert accuracy((X, Y), [W[:, :3], W[:, 3:]]) == accuracy((X, Y), [W]) == plain < 1
    for d in (1, 2, 4):
        w = W[:d, 0]
        assert accuracy((X[:, :d], np.sign(X[:, :d] @ w + 0.5)), [w, np.array(0.5)]) == 1


def test_a_familys_task_stands_for_its_data():
    assert accuracy(icl.families.softmax(cp.Variable((4, 4)), X, Y), [W, B]) == 1


@pytest.mark.parametrize(
    ("predicted", "y"),
    [
        (list("abca"), list("abcc")),
        ([0, 1, 2, 0], np.eye(3)[[0, 1, 2, 2]]),
        ([[0.2, 0.1], [0, 3], [1, 2], [1, 0]], [0, 1, 1, 1]),
        ([0.3, -2.5, 1.5, 0.1], [[1], [-1], [1], [-1]]),
    ],
)
def test_an_object_predicts_labels_or_scores(predicted, y):
    assert accuracy((X[:4], y), predicting(predicted)) == 0.75


@pytest.mark.parametrize(
    ("data", "point", "cause"),
    [
        ((X, Y), [W[:, :2], W[:, 2:], B], "must be W"),
        ((X, Y), [W[:, :2], B[:2], W[:, 2:]], "must be W"),
        ((X, Y), [B, W], "must be W"),
        ((X, Y), [W[:, 0], W[:, 1]], "must be W"),
        ((X, Y), [], "must be W"),
        ((X, Y), list(W), "rows or the columns"),
        ((X[:, :1], Y), [W[:1, :2], W[:1, 2:]], "two ways"),
        ((X[:2], [0, 1]), predicting([0.2, 0.9]), "must then be ±1"),
        ((X[:2], [0, 1]), predicting(["a", "b"]), "labels such as"),
        ((X[:2], np.eye(2)), predicting([1, 2]), "from 0 to 1"),
        ((X[:2], [0, 1]), predicting([1]), "shape"),
    ],
)
def test_what_is_unclear_is_refused(data, point, cause):
    with pytest.raises(icl.TaskError, match=cause):
        accuracy(data, point)
