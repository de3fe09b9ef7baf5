import math

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2

import icl_opt as icl
from icl_opt import families


def regression(m, n=2, seed=0):
    rng, w = np.random.default_rng(seed), cp.Variable(n)
    return w, families.least_squares(w, rng.normal(size=(m, n)), 2 * rng.normal(size=m))


def record_of(w, task, slack, **options):
    learner = icl.RelaxedLearner(w, slack, **options)
    learner.learn(task)
    return learner.past[0]


@pytest.mark.parametrize(("memory", "m"), [(None, 100), (20, 20)])
def test_the_uniform_slack_is_equation_14(memory, m):
    slack = icl.UniformSlack(2, 3, 0.1, constant=0.5)
    record = record_of(*regression(100, 4), slack, memory=memory)
    for t in (2, 7):
        assert slack(record, t) == pytest.approx(3 * math.sqrt(4 * np.log(m) * np.log(40 * t) / m))


def test_the_uniform_slack_grows_with_the_step_and_does_not_bound_the_norm():
    w = cp.Variable()
    learner = icl.RelaxedLearner(w, icl.UniformSlack(1, 1, 0.5))
    learner.learn(icl.Task(cp.abs(w - 10), samples=9))
    for t in (2, 3):
        learner.learn(icl.Task(1e-3 * cp.abs(w - 20), samples=9))
        assert_allclose(learner.point, 10 + math.sqrt(np.log(9) * np.log(2 * t) / 9))


@pytest.mark.parametrize("samples", [None, 1])
def test_the_uniform_slack_needs_two_samples(samples):
    w, slack = cp.Variable(), icl.UniformSlack(1, 1, 0.1)
    record = record_of(w, icl.Task(cp.square(w), name="a", samples=samples), slack)
    with pytest.raises(icl.TaskError, match="at least 2 samples of task 'a'"):
        slack(record, 2)


def test_the_bootstrap_on_two_samples_by_hand():
    # A resample of 0 and 2 has the mean 1, or with equal chance 0 or 2, where the excess is 1.
    w, slack = cp.Variable(1), icl.BootstrapSlack(0.8, draws=60, seed=0)
    record = record_of(w, families.least_squares(w, np.ones((2, 1)), [0, 2]), slack)
    assert_allclose([slack(record, 1), slack(record, 8)], [0, 1], atol=1e-12)


@pytest.mark.slow
def test_the_bootstrap_finds_the_chi_squared_quantile():
    slack = icl.BootstrapSlack(0.5, draws=300, seed=0)
    record = record_of(*regression(1000, 5), slack)
    for t in (2, 5):
        assert slack(record, t) == pytest.approx(4 * chi2.ppf(1 - 0.5 / t, 5) / 1000, rel=0.15)


def test_the_bootstrap_follows_its_seed_also_inside_a_function():
    first, same, other = (icl.BootstrapSlack(0.5, draws=8, seed=seed) for seed in (1, 1, 2))
    expected = first(record_of(*regression(30), first), 2)
    wrapped = record_of(*regression(30), lambda record, t: same(record, t))
    assert same(wrapped, 2) == pytest.approx(expected) != other(wrapped, 2)


def test_too_few_draws_give_a_warning():
    slack = icl.BootstrapSlack(0.1, draws=20, seed=0)
    record = record_of(*regression(30), slack)
    with pytest.warns(UserWarning, match="draws=30 or more") as caught:
        assert slack(record, 2) <= slack(record, 3)
    assert len(caught) == 1


def test_separable_resamples_give_an_infinite_slack_and_a_warning():
    w, slack = cp.Variable(1), icl.BootstrapSlack(0.2, draws=10, seed=0)
    record = record_of(w, families.logistic(w, np.ones((2, 1)), [0, 1]), slack)
    with pytest.warns(UserWarning, match="of 10 resamples of task 1 have no minimizer"):
        assert slack(record, 2) == math.inf


def test_the_bootstrap_needs_a_family():
    w = cp.Variable()
    with pytest.raises(icl.TaskError, match="`BootstrapSlack` needs the task's samples"):
        record_of(w, cp.square(w), icl.BootstrapSlack(0.1))


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: icl.UniformSlack(-1, 1, 0.1), "lipschitz"),
        (lambda: icl.UniformSlack(1, math.nan, 0.1), "radius"),
        (lambda: icl.UniformSlack(1, 1, 0), "delta"),
        (lambda: icl.BootstrapSlack(1), "delta"),
        (lambda: icl.BootstrapSlack(0.1, draws=0), "draws"),
        (lambda: icl.BootstrapSlack(0.1, seed=-1), "seed"),
    ],
)
def test_a_bad_argument_is_named(make, name):
    with pytest.raises(icl.TaskError, match=f"Slack: {name} must be"):
        make()


@pytest.mark.parametrize("family", [icl.families.least_squares, icl.families.absolute])
def test_the_bootstrap_widens_for_a_time_series(family):
    """Signs that last for ten rows have the autocorrelation 0.8 at lag 1, and so a factor of 9."""
    rng, w = np.random.default_rng(0), cp.Variable(1)
    y = np.tile(np.repeat([1.0, -1.0], 10), 10) * rng.uniform(0.9, 1.1, 200)
    y = y if family is icl.families.least_squares else y * rng.uniform(0, 1, 200)

    def slack(targets):
        learner = icl.RelaxedLearner(w, icl.BootstrapSlack(0.5, draws=60, seed=0))
        learner.learn(family(w, np.ones((200, 1)), targets))
        return learner.slack(learner.past[0], 2)

    assert 4 < slack(y) / slack(rng.permutation(y)) < 20
