"""`argmin` on every real, continuous, convex problem that CVXPY's own tests solve.

python -m tests.stress.cvxpy_problems [--keep FOLDER] [PYTEST ARGUMENTS]

It runs the tests that ship with the installed CVXPY, and stands in for `Problem.solve`. A problem
counts if Clarabel finds an optimum. An answer is wrong if its value differs from Clarabel's, or if
CVXPY finds its point infeasible. `--keep` pickles the problems that were not exact.
"""

import logging
import os
import pickle
import re
import sys
import tempfile
import time
import warnings
from collections import Counter
from contextlib import chdir, suppress
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

import icl_opt as icl
from icl_opt.modeling.lowering.trees import as_array, walk

SECONDS = 120
# Clarabel's own error, on problems with no interior among them.
TOLERANCE = 1e-3
STRICT = dict.fromkeys(("tol_feas", "tol_gap_abs", "tol_gap_rel"), 1e-12)
SOLVE = cp.Problem.solve


def is_in_scope(problem):
    """Real, continuous and convex, by the eigenvalues of its quadratic forms too; and not empty."""
    nodes = walk([problem.objective.expr, *problem.constraints])
    parts = [node for node in nodes if isinstance(node, cp.Expression)]
    if any(part.is_complex() or not part.size for part in parts) or problem.is_mixed_integer():
        return False
    if any(isinstance(node, cp.FiniteSet) for node in nodes) or not problem.is_dcp():
        return False
    for form in (part for part in parts if isinstance(part, cp.QuadForm)):
        values = np.linalg.eigvalsh(as_array(form.args[1].value)) * (1 if form.is_convex() else -1)
        if values.min() < -1e-13 * abs(values).max():
            return False
    return bool(problem.variables())


def has_optimum(problem, **options):
    try:
        SOLVE(problem, solver="CLARABEL", time_limit=SECONDS, **options)
    except KeyboardInterrupt:
        raise
    except BaseException:  # many tests are of CVXPY's refusals, and a panic is no Exception
        return False
    return problem.status == cp.OPTIMAL


def verdict(problem):
    """What becomes of a problem, and why; `None` if it does not count."""
    try:
        problem = cp.Problem(problem.objective, problem.constraints)
        if not (is_in_scope(problem) and has_optimum(problem)):
            return None
    except Exception:
        return None
    best = problem.solution.opt_val
    size = max(1.0, *(np.abs(v.value).max(initial=0) for v in problem.variables()))
    try:
        found = icl.argmin(problem, time_limit=SECONDS)
    except (icl.NoMinimizerError, icl.InfeasibleError) as error:
        gap = abs(abs(getattr(error, "infimum", np.inf)) - abs(best))
        # Data that are rounded can leave no optimum by less than Clarabel's usual tolerance.
        is_right = gap <= TOLERANCE * max(1, abs(best)) or not has_optimum(problem, **STRICT)
        return "no minimizer" if is_right else "WRONG", str(error)[:80]
    except Exception as error:
        return "REFUSED", f"{type(error).__name__}: {error}"
    if not abs(found.values[0] - best) <= TOLERANCE * max(1, abs(best)):
        return "WRONG", f"{found.values[0]} where Clarabel has {best}"
    worst = max([violation(rule) for rule in problem.constraints], default=0.0)
    if worst > TOLERANCE * size:
        return "WRONG", f"a constraint is missed by {worst:.1e}"
    return ("exact", "") if found.exact else ("inexact", "; ".join(found.reasons))


def violation(rule):
    try:
        return np.max(rule.violation(), initial=0.0)
    except (NotImplementedError, cp.SolverError):
        return 0.0


class Recorder:
    def __init__(self, folder):
        self.counts, self.seen, self.folder = Counter(), set(), folder
        self.test, self.is_busy = "", False

    def pytest_runtest_setup(self, item):
        self.test = item.nodeid.rpartition("/")[2]

    def solve(self, problem, *args, **options):
        if not self.is_busy and not any(options.get(mode) for mode in ("gp", "qcp", "nlp")):
            self.is_busy = True
            try:
                with warnings.catch_warnings(action="ignore"):
                    self.judge(problem)
            finally:
                self.is_busy = False
        return SOLVE(problem, *args, **options)

    def judge(self, problem):
        try:
            text = re.sub(r"(var|param)\d+", r"\1", str(problem))
            key = text, *(str(p.value) for p in problem.parameters())
            key += tuple(str((v.shape, v.attributes)) for v in problem.variables())
            values = [(variable, variable.value) for variable in problem.variables()]
        except Exception:
            return
        if key in self.seen:
            return
        self.seen.add(key)
        start, found = time.perf_counter(), verdict(problem)
        for variable, value in values:
            variable.save_value(value)
        if found is None:
            return
        self.counts[found[0]] += 1
        seconds, number = time.perf_counter() - start, self.counts.total()
        if found[0] != "exact" or seconds > 5:
            print(number, f"{seconds:.1f} s", self.test, *found, file=sys.__stderr__, flush=True)
            if self.folder:
                with suppress(Exception):
                    copy = cp.Problem(problem.objective, problem.constraints)
                    (self.folder / f"{number}.pickle").write_bytes(pickle.dumps(copy))


def main(arguments):
    logging.disable()
    folder = None
    if arguments[:1] == ["--keep"]:
        folder, arguments = Path(arguments[1]), arguments[2:]
        folder.mkdir(parents=True, exist_ok=True)
    recorder, tests = Recorder(folder), Path(cp.__file__).parent / "tests"
    cp.Problem.solve = lambda *args, **options: recorder.solve(*args, **options)
    files = [str(file) for file in sorted(tests.glob("test_*.py"))]
    options = ["-c", os.devnull, "-p", "no:cacheprovider", "-p", "no:terminal", "--capture=sys"]
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        pytest.main([*options, "--continue-on-collection-errors", *arguments, *files], [recorder])
    counts = recorder.counts
    solved = counts.total() - counts["no minimizer"]
    print(dict(counts), f"{counts['exact'] / solved:.1%} of those with a minimizer are exact")
    return int(counts["exact"] < 0.98 * solved or counts["WRONG"] + counts["REFUSED"] > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
