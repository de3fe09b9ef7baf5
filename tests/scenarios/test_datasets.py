import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import icl_opt as icl
from icl_opt.scenarios import accuracy, permuted, split

X, Y = np.arange(48.0).reshape(16, 3), np.tile([3, 5, 7, 9], 4)


@pytest.mark.parametrize(
    ("labels", "first"),
    [("keep", [7, 9]), ("local", [0, 1]), ("sign", [-1, 1]), ("one-hot", np.eye(4)[2:])],
)
def test_split_labels(labels, first):
    stream = split(X, Y, labels=labels)
    assert stream.names == ["3/5", "7/9"] and not stream.held_out
    assert_array_equal(stream.data[1][0], X[Y > 6])
    assert_array_equal(stream.data[1][1][:2], first)


def test_given_groups_of_text_labels_in_a_frame():
    stream = split(
        pd.DataFrame(X), pd.Series(list("abcd") * 4), [["d", "a"], ["b"]], labels="local"
    )
    assert stream.names == ["d/a", "b"]
    assert_array_equal(stream.data[0][1], [1, 0] * 4)


def test_each_class_is_held_out_in_proportion():
    stream, w = split(sp.csr_array(X), Y, 4, hold_out=0.25, seed=0), cp.Variable(3)
    (kept, _), (aside, labels) = stream.data[0], stream.held_out[0]
    assert sorted(labels) == [3, 5, 7, 9]
    assert_array_equal(np.sort(sp.vstack([kept, aside]).toarray(), axis=0), X)
    assert stream.tasks(w)[0].samples == 12
    test = stream.test_tasks(w, icl.families.quantile, tau=0.25)[0]
    assert test.value(np.zeros(3)) == pytest.approx(0.25 * 6) and test.name == "3/5/7/9"


def test_permuted_moves_held_out_columns_alike():
    wide = np.arange(160.0).reshape(16, 10)
    stream = permuted(wide, np.arange(16), 3, hold_out=0.25, seed=0)
    orders = []
    for (kept, rows), (aside, others) in zip(stream.data, stream.held_out, strict=True):
        orders.append(tuple(kept[0] % 10))
        assert sorted(orders[-1]) == list(range(10)) and sorted([*rows, *others]) == list(range(16))
        assert_array_equal(aside, 10 * others[:, None] + orders[-1])
    assert orders[0] == tuple(range(10)) and len(set(orders)) == 3


def test_accuracy():
    for labels in ([1, -1, -1, 1], [1, 0, 0, 1]):
        assert accuracy((np.eye(4), labels), [2, -1, 3, 0]) == (1 + 1 + 0 + 0.5) / 4
    scores = [[0, 2, 1], [3, 0, 0], [0, 0, 0]]
    for labels in ([1, 2, 0], np.eye(3)[[1, 2, 0]]):
        assert accuracy((np.eye(3), labels), scores) == pytest.approx((1 + 0 + 1 / 3) / 3)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: split(X, Y[1:]), r"\(16, 3\).*\(15,\)"),
        (lambda: split(X, np.where(Y == 3, np.nan, Y)), "missing"),
        (lambda: split(X, [None, "a"] * 8), "missing"),
        (lambda: split(X, Y, [[3, 4]]), r"got \[3, 4\]"),
        (lambda: split(X, Y, [3, 5]), "each group"),
        (lambda: split(X, Y, 3, labels="sign"), "two classes"),
        (lambda: split(X, Y, hold_out=0.95), "class 3"),
        (lambda: split(X, Y).test_tasks(cp.Variable(3)), "held out"),
        (lambda: split(X, Y).tasks(cp.Variable(3), "hinge"), "family"),
        (lambda: permuted(X, Y, 0), "steps"),
        (lambda: accuracy((X, Y), np.ones(3)), "2 classes"),
        (lambda: accuracy((X, Y), np.ones(4)), "shape"),
        (lambda: accuracy(icl.Task(0.0), np.ones(3)), "pair"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(icl.TaskError, match=cause):
        call()
