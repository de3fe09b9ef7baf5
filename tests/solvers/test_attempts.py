import logging

import numpy as np
import pytest
from numpy.testing import assert_allclose

from icl_opt.atoms import Logistic
from icl_opt.certificates import check
from icl_opt.certificates.state import Guess
from icl_opt.solvers import one_minimizer as module
from icl_opt.solvers.one_minimizer import Search, Unrefined, solve
from icl_opt.solvers.plan import Attempt, attempts
from tests.solvers.build import Vertex, ball, equal, linear, program, smooth, squares


@pytest.fixture
def log(caplog):
    """A function that gives the method, the form and the outcome of each attempt so far."""
    caplog.set_level(logging.DEBUG, module.logger.name)

    def read():
        lines = [r.getMessage() for r in caplog.records if r.name == module.logger.name]
        return [(*line.split(", ")[:2], line.split(": ")[1].split()[0]) for line in lines]

    return read


@pytest.mark.parametrize(
    ("problem", "first"),
    [
        (Vertex().program, "simplex"),
        (program(squares(np.eye(2)), equal([[1, 1]], 1)), "start"),
        (program(smooth(Logistic(), [[1], [-1]])), "newton"),
        (program(linear([1, 1]), ball([0, 0], 1)), "CLARABEL"),
    ],
)
def test_the_cheapest_method_is_first_and_the_unscaled_program_last(problem, first):
    listed = attempts(problem, None, started=False)
    assert listed[0][:2] == (first, "scaled")
    assert [a[:2] for a in listed if a.form != "backup"][-1] == ("CLARABEL", "declared")
    assert len(set(listed)) == len(listed)


def test_the_users_solver_is_first():
    assert attempts(Vertex().program, "SCS", started=False)[0].method == "SCS"


@pytest.mark.parametrize("seed", range(3))
def test_one_attempt_is_enough_in_any_units(seed, log):
    vertex = Vertex(decades=9, seed=seed)
    solution = solve(vertex.program, None)
    assert_allclose(solution.point, vertex.x, rtol=1e-13)
    assert_allclose(solution.scaling.multipliers(solution.ys)[1], vertex.ys[1], rtol=1e-13)
    assert solution.residual <= check.ROUNDING
    assert log() == [("simplex", "scaled", "checked")]


def test_a_solver_that_fails_is_followed_by_the_next(monkeypatch, log):
    monkeypatch.setattr(module.Simplex, "optimum", lambda _: None)
    assert_allclose(solve(Vertex().program, None).point, [1.6, 1.2], rtol=1e-13)
    assert log()[0] == ("simplex", "scaled", "failed")
    assert log()[-1][::2] == ("CLARABEL", "checked")


def test_a_solver_that_is_wrong_is_not_believed(monkeypatch):
    monkeypatch.setattr(module.Simplex, "optimum", lambda _: Guess.at(Vertex().program))
    assert_allclose(solve(Vertex().program, None).point, [1.6, 1.2], rtol=1e-13)


def test_a_refinement_that_is_wrong_is_not_believed(monkeypatch, log):
    refine = module.refine_with_apexes

    def shifted(*arguments):
        found = refine(*arguments)
        return found._replace(x=found.x * (1 + 1e-10))

    monkeypatch.setattr(module, "refine_with_apexes", shifted)
    with pytest.raises(Unrefined) as caught:
        solve(Vertex().program, None)
    listed = [a for a in attempts(Vertex().program, None, started=False) if a.form != "backup"]
    assert log() == [(a.method, a.form, "failed") for a in listed]
    assert caught.value.guesses
    for guess in caught.value.guesses:
        assert_allclose(guess.point, [1.6, 1.2], rtol=1e-6)


def test_a_refinement_that_stops_short_of_rounding_still_improves_the_guess(monkeypatch):
    def coarse(_):
        return Guess(np.array([1.6, 1.2]) + 1e-3, [y + 1e-3 * (y > 0) * (y < 1) for y in exact.ys])

    exact, problem = Vertex(), Vertex().program
    monkeypatch.setattr(module, "attempts", lambda *_: [Attempt("simplex", "declared")])
    monkeypatch.setattr(module.Simplex, "optimum", coarse)
    monkeypatch.setattr(check, "optimality", lambda *_: 1.0)
    with pytest.raises(Unrefined) as caught:
        solve(problem, None)
    assert_allclose(caught.value.guesses[-1].point, [1.6, 1.2], rtol=1e-12)


def test_a_cone_without_strict_complementarity_is_as_close_as_its_gap():
    """The disc's point nearest to (1, 0) is that point, with the multiplier 0."""
    problem, root = program(squares(np.eye(2), [1, 0]), ball([0, 0], 1)), 1e-5

    def distance(first):
        ys = [np.ones(1), 2 * (1 - first) * np.array([-1.0, 1.0, 0.0])]
        return check.distance(problem, np.array([first, 0.0]), ys)

    assert distance(1 - root) == pytest.approx(2 * root**2)
    assert distance(1 + root) > root / 2


def test_a_candidate_is_a_guess_in_the_programs_own_units():
    vertex = Vertex(decades=6)
    search = Search(vertex.program, None)
    (candidate,) = search.candidates(Attempt("simplex", "scaled"))
    assert_allclose([candidate.point, search.lowest], [vertex.x] * 2, rtol=1e-9)


def test_a_candidate_that_cannot_be_refined_is_kept_for_an_inexact_answer():
    search = Search(Vertex().program, None, np.zeros(2))
    (candidate,) = search.candidates(Attempt("start", "scaled", pivots=0))
    with np.errstate(all="ignore"):
        assert search.refined(candidate) is None and search.failure.guesses
        found = search.refined(candidate._replace(attempt=Attempt("start", "scaled")))
    assert_allclose(found.point, [1.6, 1.2], rtol=1e-13)


def test_other_solvers_are_tried_only_while_none_has_given_a_point():
    search = Search(Vertex().program, None)
    assert any(attempt.form == "backup" for attempt in search.attempts())
    list(search.candidates(Attempt("simplex", "scaled")))
    assert not any(attempt.form == "backup" for attempt in search.attempts())
