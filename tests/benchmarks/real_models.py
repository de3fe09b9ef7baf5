"""Real kinds of model beside their peers: python -m tests.benchmarks.real_models [WORD ...]

One thread, and every answer checked. Our time includes the declaration, `dim` and the least-norm
point, and a quarter of a second of it is free. The words pick rows by their names. The metabolic
rows need the cobra package, and the SVM needs the embeddings. It exits with 1 if a row misses.
"""

import importlib.util
import sys
import time
import warnings
from functools import cache, partial
from pathlib import Path

import cvxpy as cp
import numpy as np
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

import icl_opt as icl
from icl_opt.display import Table
from tests import models
from tests.benchmarks.public_programs import FREE
from tests.benchmarks.speed import timed

EMBEDDINGS = Path(__file__).parents[3] / "shared" / "data" / "banking77.npz"
# What the loop gives away at each goal, without which its solver would find no point.
SLACK = {"HIGHS": 1e-12, "CLARABEL": 1e-5}


def ranked(model):
    goals, rules = model()
    found = icl.lexicographic(goals, rules)
    assert found.exact and found.dim is not None
    assert all(np.max(rule.violation()) < 1e-9 for rule in rules)
    assert_allclose([goal.value for goal in goals], found.values, rtol=1e-11, atol=1e-9)
    return found.values


def loosened(optimum, solver):
    return optimum + SLACK[solver] * max(1, abs(optimum))


def loop(model, solver):
    """Solve each goal, and then bound it by its optimum."""
    (goals, rules), values = model(), []
    for goal in goals:
        values.append(cp.Problem(cp.Minimize(goal), rules).solve(solver))
        rules = [*rules, goal <= loosened(values[-1], solver)]
    return values


def against_loop(model, solver, tolerance=1e-6):
    (seconds, ours), (peer, theirs) = (
        timed(partial(ranked, model)),
        timed(partial(loop, model, solver)),
    )
    assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
    return seconds, peer


@cache
def bacterium():
    import cobra

    return cobra.io.read_sbml_model(Path(cobra.__file__).parent / "data" / "iJO1366.xml.gz")


def fluxes():
    return against_loop(models.metabolism(bacterium()), "HIGHS")


def flux_ranges(share=1.0):
    from cobra.flux_analysis import flux_variability_analysis

    model = models.metabolism(bacterium())

    def bounds():
        goals, rules = model()
        found = icl.argmin(cp.Problem(cp.Minimize(goals[0]), rules), relative_slack=1 - share)
        return found.bounds(*goals[0].variables())

    seconds, ours = timed(bounds)
    peer, theirs = timed(
        partial(flux_variability_analysis, bacterium(), fraction_of_optimum=share, processes=1)
    )
    # GLPK lets the growth fall short by its tolerance, and some fluxes magnify that.
    assert_allclose(np.transpose(ours), theirs[["minimum", "maximum"]], rtol=0, atol=1e-3)
    return seconds, peer


def contradiction():
    """The peer solves the program without the contradiction."""

    def named():
        problem, _, rows = models.contradiction()
        try:
            icl.argmin(problem)
        except icl.InfeasibleError as error:
            return [np.flatnonzero(mask).tolist() for _, mask in error.constraints] == [list(rows)]

    seconds, is_right = timed(named)
    assert is_right
    return seconds, timed(lambda: models.contradiction()[1].solve("HIGHS"))[0]


def support_vectors():
    with np.load(EMBEDDINGS) as data:
        rows = np.random.default_rng(0).choice(len(data["y_train"]), 1000, replace=False)
        X, signs = data["X_train"][rows].astype(float), np.sign(data["y_train"][rows] - 37.5)
    return against_loop(partial(models.support_vectors, X, signs), "CLARABEL")


def control_loop(ticks=100):
    """The peer keeps each Jacobian's product with x as it was, which leaves quadratic programs."""
    goals, rules, move = models.hierarchy()
    (x,), problems, reached = goals[-1].variables(), [], {}
    for goal in goals:
        kept = [jacobian @ x == target for jacobian, target in reached.items()]
        problems.append(cp.Problem(cp.Minimize(goal), rules + kept))
        reached |= {p: cp.Parameter(p.shape[0]) for p in goal.parameters() if p.ndim == 2}

    def by_hand():
        for problem, jacobian in zip(problems, reached, strict=False):
            problem.solve("CLARABEL")
            reached[jacobian].value = jacobian.value @ x.value
        problems[-1].solve("CLARABEL")
        return [problem.value for problem in problems]

    def run(tick):
        return [move(moment / 50) or tick() for moment in range(ticks)]

    seconds, ours = timed(partial(run, lambda: icl.lexicographic(goals, rules).values))
    peer, theirs = timed(partial(run, by_hand))
    assert_allclose(ours, theirs, rtol=1e-3, atol=1e-6)
    return seconds, peer


def long_stream(kind):
    """All the tasks, and the first tenth of them."""
    start, (w, losses) = time.process_time(), models.margins(kind)
    learner, share = icl.IdealLearner(w, on_conflict="raise"), (time.process_time() - start) / 10
    middle = time.process_time()
    learner.learn_all(losses[:100])
    first = time.process_time() - middle + share
    learner.learn_all(losses[100:])
    seconds = time.process_time() - start
    assert learner.solutions.exact and max(loss.value for loss in losses) < 1e-10
    return seconds, first


def beside(model, solver, target, **options):
    peer = "loop with HiGHS" if solver == "HIGHS" else "Clarabel"
    return peer, target, partial(against_loop, model, solver, **options)


# Each work's peer, the most of the peer's time that it may take, and the measurement.
ROWS = {
    "transport, 50,000 unknowns": beside(models.transport, "HIGHS", 3),
    "dispatch, 168 hours": beside(models.dispatch, "HIGHS", 3),
    "reservoirs, five years": beside(models.reservoirs, "HIGHS", 3),
    "iJO1366, least total flux": ("loop with HiGHS", 3, fluxes),
    "iJO1366, all bounds": ("cobra", 0.1, flux_ranges),
    "lasso, 1,500 x 12,000": beside(models.lasso, "CLARABEL", 3),
    "portfolio, 300 assets": beside(models.portfolio, "CLARABEL", 3, tolerance=1e-2),
    "iJO1366, ranges at 90% of the growth": ("cobra", 1, partial(flux_ranges, 0.9)),
    "a contradiction in 5,000 unknowns": ("one solve by HiGHS", 10, contradiction),
    "SVM, 1,000 embeddings": ("Clarabel", 1, support_vectors),
    "divergence, 3,000 unknowns": beside(models.divergence, "CLARABEL", 5, tolerance=1e-5),
    "entropy, 3,000 unknowns": beside(models.entropy, "CLARABEL", 5, tolerance=1e-5),
    "entropic transport, 9,000 unknowns": beside(
        models.entropic_transport, "CLARABEL", 5, tolerance=1e-5
    ),
    "robust program, 10,000 unknowns": beside(models.robust_program, "CLARABEL", 5),
    "inpainting, 20 x 20": beside(models.inpainting, "CLARABEL", 5),
    "landing, 100 steps": beside(models.landing, "CLARABEL", 5),
    "graphical lasso, 40 variables": beside(partial(models.graphical_lasso, 40), "CLARABEL", 3),
    "hierarchy, 100 ticks": ("parametrized problems", 3, control_loop),
    "1,000 hinge tasks": ("the first 100", 25, partial(long_stream, "hinge")),
    "1,000 tube tasks": ("the first 100", 25, partial(long_stream, "tube")),
}


def is_here(work):
    if work.startswith("iJO1366"):
        return importlib.util.find_spec("cobra") is not None
    return EMBEDDINGS.exists() or not work.startswith("SVM")


def measured(work):
    peer, target, measure = ROWS[work]
    try:
        with warnings.catch_warnings(action="ignore"):
            warnings.simplefilter("error", icl.InexactWarning)
            ours, theirs = measure()
    except icl.InexactWarning:
        return [work, peer, None, None, None, target, "INEXACT"]
    verdict = "met" if ours - FREE <= target * theirs else "MISSED"
    return [work, peer, ours, theirs, ours / theirs, target, verdict]


def main(words):
    chosen = [work for work in ROWS if not words or any(word in work for word in words)]
    with threadpool_limits(1):
        rows = [measured(work) for work in chosen if is_here(work)]
    print(Table(["work", "peer", "seconds", "peer's", "ratio", "target", ""], rows).text())
    return any(row[-1] != "met" for row in rows)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
