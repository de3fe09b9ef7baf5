"""Estimators that a release pickled must load, predict as then, and go on learning."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("sklearn")

from tests.storage.pickles import FOLDER, NAMES, answers, fresh, task


def load(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def recorded(name, what):
    with np.load(FOLDER / "answers.npz") as data:
        return data[f"{name} {what}"]


def test_every_estimator_has_a_pickle():
    assert {path.stem for path in FOLDER.glob("*.pickle")} == set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_predicts_as_then(name):
    model = load(name)
    assert type(model) is type(fresh(name)) and model.get_params() == fresh(name).get_params()
    scores, predictions = answers(model)
    assert_allclose(scores, recorded(name, "scores"), atol=1e-12)
    if name.startswith("classifier"):
        assert_array_equal(predictions, recorded(name, "predictions"))


@pytest.mark.parametrize("name", NAMES)
def test_goes_on_learning(name):
    model = load(name).partial_fit(*task(name, 2))
    assert_allclose(answers(model)[0], recorded(name, "later scores"), atol=1e-7)
    assert_allclose(answers(pickle.loads(pickle.dumps(model)))[0], answers(model)[0], atol=1e-12)


def test_a_truncated_estimator_of_the_second_release_goes_on_learning():
    """Its rank drops nothing, so its coefficients are the least-norm solution of all samples."""
    path = FOLDER.with_name("v2-estimators") / "regressor-truncated.pickle"
    model = pickle.loads(path.read_bytes()).partial_fit(*task("regressor", 2))
    X, y = map(np.concatenate, zip(*(task("regressor", k) for k in range(3)), strict=True))
    assert_allclose(model.coef_, np.linalg.lstsq(X, y)[0], atol=1e-12)
