"""Learners as a user would write them."""

import cvxpy as cp

import icl_opt as icl


class Minimax(icl.Learner):
    def compile(self, task):
        excess = [p.task.loss - p.optimum for p in self.past] + [task.loss - self.optimum(task)]
        return cp.Problem(cp.Minimize(cp.max(cp.hstack(excess))), self.domain)


class ByValues(icl.Learner):
    """Proposition 2."""

    def compile(self, task):
        protected = [p.task.loss <= p.optimum for p in self.past]
        return cp.Problem(cp.Minimize(task.loss), self.domain + protected)
