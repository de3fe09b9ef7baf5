import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import icl_opt as icl
from icl_opt.learners.span import Span
from icl_opt.learners.subspace import span_of

each_representation = pytest.mark.parametrize("representation", ["auto", "primal", "dual"])


def frame(rng, size, count):
    return np.linalg.qr(rng.normal(size=(size, count)))[0]


@each_representation
def test_a_thousand_tasks(representation):
    rng, n, tasks = np.random.default_rng(0), 120, []
    truth, learner = frame(rng, n, 100), icl.SubspaceLearner(n, representation=representation)
    for t in range(1000):
        rank = t // 10 + 1
        tasks.append(10 ** rng.uniform(-6, 6) * truth[:, :rank] @ rng.normal(size=(rank, 3)))
        assert learner.learn(tasks[-1]) == (t % 10 == 0)
        held = {"auto": min(rank, n - rank), "primal": rank, "dual": n - rank}[representation]
        kept = [*vars(learner).values(), *vars(span_of(learner)).values()]
        arrays = [a for a in kept if isinstance(a, np.ndarray)]
        owned = sum((a if a.base is None else a.base).nbytes for a in arrays)
        assert owned == learner.nbytes == 8 * n * (held + 8)
    both = np.hstack([learner.basis, learner.complement])
    assert_allclose(both.T @ both, np.eye(n), rtol=0, atol=1e-12)
    columns = np.hstack([Y / np.linalg.norm(Y) for Y in tasks])
    assert_allclose(learner.decode(learner.encode(columns)), columns, rtol=0, atol=1e-12)
    assert learner.exact


def test_a_basis_that_decays_is_doubted_and_loses_no_task():
    # One column for each new direction is a random triangular system: hopelessly ill-conditioned.
    rng, learner = np.random.default_rng(0), icl.SubspaceLearner(120)
    Y = frame(rng, 120, 90) @ np.triu(rng.normal(size=(90, 90)))
    with pytest.warns(icl.InexactWarning, match="not certain"):
        for column in Y.T:
            learner.learn(column)
    missed = np.linalg.norm(learner.complement.T @ Y, axis=0) / np.linalg.norm(Y, axis=0)
    assert not learner.exact and missed.max() < 1.01e-6


def test_the_switch_comes_past_half():
    learner = icl.SubspaceLearner(4)
    kinds = [(learner.learn(column), learner.representation) for column in np.tri(4)]
    assert kinds == [(1, "primal"), (1, "primal"), (1, "dual"), (1, "dual")]
    assert learner.learn(np.ones((4, 9))) == 0 and learner.complement.shape == (4, 0)
    assert_allclose(learner.decode(learner.encode([1, 2, 3, 4])), [1, 2, 3, 4])


@each_representation
def test_nothing_new_adds_nothing(representation):
    rng = np.random.default_rng(1)
    Y = rng.normal(size=(9, 5)) * (np.arange(9) % 4 > 0)[:, None]
    learner = icl.SubspaceLearner(9, representation=representation)
    assert learner.learn(np.zeros((9, 2))) == 0 and learner.learn(Y) == 5
    basis = learner.basis
    mixed = Y @ rng.normal(size=(5, 40))
    for again in (Y, 1e200 * Y, 1e-200 * Y, sp.csr_array(mixed), learner.decode(learner.encode(Y))):
        assert learner.learn(again) == 0
    assert_array_equal(learner.basis, basis)


@each_representation
def test_the_rank_is_right_or_doubted(representation):
    rng, sure = np.random.default_rng(2), 0
    for decades in np.repeat(np.arange(15), 6):
        truth = frame(rng, 30, 18)
        weak = truth[:, :10] * np.logspace(0, -decades, 10) @ frame(rng, 12, 10).T
        tasks = [weak, weak[:, :4], truth[:, :10], truth @ rng.normal(size=(18, 20)), truth]
        learner = icl.SubspaceLearner(30, representation=representation)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            added = [learner.learn(Y) for Y in tasks]
        assert learner.exact == (not caught)
        if learner.exact:
            sure += 1
            assert added == [10, 0, 0, 8, 0]
            assert np.abs(learner.complement.T @ truth).max() < 1e-9
    assert sure >= 30


def test_a_close_call_warns_and_can_be_refused():
    learner = icl.SubspaceLearner(3)
    learner.learn([1, 0, 0])
    with pytest.raises(icl.InexactWarning, match=r"task 2.*too close"):  # warnings are errors here
        learner.learn([[1, 0], [1e-12, 0], [0, 1]])
    assert learner.rank == 1 and learner.exact and learner.representation == "primal"


@each_representation
def test_an_interrupted_step_leaves_no_trace(representation, monkeypatch):
    learner = icl.SubspaceLearner(4, representation=representation)
    learner.learn([1, 2, 3, 4])
    basis, take = learner.basis, Span.take

    def interrupted(self, *arguments):
        take(self, *arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(Span, "take", interrupted)
    with pytest.raises(KeyboardInterrupt):
        learner.learn(np.eye(4, 2))
    assert_array_equal(learner.basis, basis)


@each_representation
def test_tol_sets_noise_aside(representation):
    rng = np.random.default_rng(3)
    truth, learner = (
        frame(rng, 20, 6),
        icl.SubspaceLearner(20, representation=representation, tol=1e-3),
    )
    for rank, new in ((3, 3), (3, 0), (6, 3), (6, 0)):
        Y = 1e5 * truth[:, :rank] @ rng.normal(size=(rank, 50)) + rng.normal(size=(20, 50))
        assert learner.learn(Y) == new
        assert np.linalg.norm(learner.complement.T @ Y, 2) <= 1e-3 * np.linalg.norm(Y, 2)


def test_a_code_outlives_later_tasks_under_primal_only():
    first, second = np.random.default_rng(4).normal(size=(2, 5, 2))
    for representation in ("primal", "dual", "auto"):
        learner = icl.SubspaceLearner(5, representation=representation)
        learner.learn(first)
        code = learner.encode(first)
        learner.learn(second)
        if representation == "primal":
            assert_allclose(learner.decode(code), first)
        else:
            with pytest.raises(icl.TaskError, match="Encode the data again"):
                learner.decode(code)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda s: icl.SubspaceLearner(0), "n must be"),
        (lambda s: icl.SubspaceLearner(3, representation="both"), "'primal', 'dual'"),
        (lambda s: icl.SubspaceLearner(3, tol=-1), "tol must be"),
        (lambda s: icl.SubspaceLearner(10**6, representation="dual"), "GiB"),
        (lambda s: s.learn(np.ones((2, 3))), r"task 1.*\(3, m\).*\(2, 3\)"),
        (lambda s: s.learn(np.ones((3, 0))), "at least one"),
        (lambda s: s.learn([1, np.nan, 0]), "NaN"),
        (lambda s: s.learn([1j, 0, 0]), "real"),
        (lambda s: s.decode(np.ones((2, 1))), "0 rows"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(icl.TaskError, match=cause):
        call(icl.SubspaceLearner(3))
