"""The frontier and uniform samples beside their peers: python -m tests.benchmarks.tradeoffs

One thread. The frontier's peer is one CVXPY problem with the slack as a parameter, solved by
Clarabel at the frontier's own slacks, after the tasks' optima. The samples' peer needs cobra.
"""

import sys
import time
import warnings

import cvxpy as cp
import numpy as np
from scipy.special import expit
from threadpoolctl import threadpool_limits

import icl_opt as icl
from icl_opt.display import Table


def timed(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def curves(name):
    rng, w = np.random.default_rng(0), cp.Variable(30)
    truth, tasks = rng.normal(size=30) / 4, []
    for _ in range(4):
        X = rng.normal(size=(600, 30))
        z = X @ (truth + rng.normal(size=30) / 8)
        y = z + rng.normal(size=600) if name == "least_squares" else rng.random(600) < expit(z)
        tasks.append(getattr(icl.families, name)(w, X, y))

    def peer():
        optima = [cp.Problem(cp.Minimize(task.loss)).solve(cp.CLARABEL) for task in tasks[:3]]
        slack, values = cp.Parameter(), []
        rules = [task.loss <= c + slack for task, c in zip(tasks, optima, strict=False)]
        problem = cp.Problem(cp.Minimize(tasks[3].loss), rules)
        for slack.value in curve.slacks[1:]:
            try:
                values.append(problem.solve(cp.CLARABEL))
            except cp.SolverError:
                values.append(np.nan)
        return values

    own, curve = timed(lambda: icl.frontier(w, tasks[3], tasks[:3]))
    theirs, values = timed(peer)
    assert np.nanmax(np.abs(values - curve.values[1:])) < 1e-3 * np.ptp(curve.values)
    return [f"{name}, {len(curve.slacks)} slacks", own, theirs, theirs / own]


def samples():
    import cobra

    model = cobra.io.load_model("textbook")
    S, v = cobra.util.create_stoichiometric_matrix(model), cp.Variable(len(model.reactions))
    low, high, growth = np.array([(*r.bounds, r.objective_coefficient) for r in model.reactions]).T
    problem = cp.Problem(cp.Maximize(growth @ v), [S @ v == 0, v >= low, v <= high])
    own, points = timed(lambda: icl.argmin(problem, relative_slack=0.05).sample(10_000, seed=0))
    model.reactions[int(growth.argmax())].lower_bound = 0.95 * model.slim_optimize()
    theirs, table = timed(lambda: cobra.sampling.sample(model, 10_000, processes=1, seed=0))
    spreads = np.std(points, axis=0)
    gaps = np.abs(np.mean(points, axis=0) - table.mean())[spreads > 1e-9] / spreads[spreads > 1e-9]
    assert gaps.max() < 0.3
    return ["10,000 samples of textbook", own, theirs, theirs / own]


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Solution may be inaccurate")
    names = sys.argv[1:] or ["least_squares", "logistic", "hinge", "samples"]
    with threadpool_limits(1):
        rows = [samples() if name == "samples" else curves(name) for name in names]
    print(Table(["work", "icl-opt, s", "peer, s", "times faster"], rows).text())
