"""A comparison over seeds, on streams whose scores are known by hand."""

import json
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest

import icl_opt as icl
from icl_opt import baselines

SEEDS = [1, 2, 3]
SQUARES = np.array([1.0, 4.0, 9.0])


def run(seed):
    """The second task is `seed` away from the first."""
    w = cp.Variable()
    strict = icl.IdealLearner(w, on_conflict="raise" if seed == 2 else "ignore")
    learners = {"sequential": baselines.Sequential(w), "strict": strict}
    return icl.compare(learners, [cp.square(w), cp.square(w - seed)])


@pytest.fixture(scope="module")
def result():
    return icl.experiment(run, SEEDS)


def test_the_measures_are_arrays_over_the_seeds(result):
    runs = result["sequential"]
    assert np.allclose(runs.forgetting, SQUARES) and np.allclose(runs.final, SQUARES / 2)
    assert np.allclose(runs.average, SQUARES / 4) and runs.scores.shape == (3, 2, 2)
    assert f"{SQUARES.mean():.3g} ± {SQUARES.std(ddof=1):.2g}" in str(result)


def test_a_learner_that_failed_once_has_no_mean(result):
    assert not result.ok and np.isnan(result["strict"].final).tolist() == [False, True, False]
    (row,) = (line for line in str(result).splitlines() if line.startswith("strict"))
    assert "failed on 1 of 3 seeds" in row and "2.5" not in row
    facts = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert facts["learners"]["strict"]["final"] == [0.5, None, 4.5]


def test_frames(result):
    frame = result.to_frame().set_index(["learner", "seed"])
    assert len(frame) == 6 and frame.forgetting["sequential", 3] == pytest.approx(9)
    assert run(3).to_frame().set_index("learner").average["sequential"] == pytest.approx(9 / 4)


def test_the_band_is_one_standard_deviation(result):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    ax = result.plot(figure.subplots())
    finals = SQUARES / 2
    assert ax.lines[0].get_ydata() == pytest.approx([0, finals.mean()])
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(finals.mean() + finals.std(ddof=1))


def test_executors_give_the_same():
    distributed = pytest.importorskip("distributed")
    with ThreadPoolExecutor(2) as pool:
        assert np.allclose(
            icl.experiment(run, SEEDS, executor=pool)["sequential"].forgetting, SQUARES
        )
    with distributed.Client(processes=False, dashboard_address=None, n_workers=1) as client:
        result = icl.experiment(run, SEEDS, executor=client)
    assert np.allclose(result["sequential"].forgetting, SQUARES)


def test_an_error_names_its_seed():
    with pytest.raises(ZeroDivisionError) as caught:
        icl.experiment(lambda seed: run(1 / seed), [1, 0])
    assert "seed 0" in caught.value.__notes__[0]


def uneven(seed):
    w = cp.Variable()
    return icl.compare({"one": baselines.Sequential(w)}, [cp.square(w)] * seed)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ((run, []), "seeds is empty"),
        ((run, 5), "seeds"),
        ((None, [1]), "run must be a function"),
        ((str, [1]), "seed 1: run must return the result of icl.compare"),
        ((uneven, [1, 2]), "seed 2: every run must have the same number of tasks"),
    ],
)
def test_bad_input(given, cause):
    with pytest.raises(icl.TaskError, match=cause):
        icl.experiment(*given)
