"""The time of `compare` on a cycle of 400 steps over four tasks, beside learning it.

python -m tests.benchmarks.comparing
"""

import time
from functools import partial

import cvxpy as cp
from threadpoolctl import threadpool_limits

import icl_opt as icl
from icl_opt.baselines import Sequential

ROUNDS, REPEATS = 100, 3


def learn(learner, tasks):
    learner.learn_all(tasks * ROUNDS)


def by_order(learner, tasks):
    assert icl.compare({"one": learner}, tasks, order=[0, 1, 2, 3] * ROUNDS).ok


def by_repeating(learner, tasks):
    assert icl.compare({"one": learner}, tasks * ROUNDS).ok


def seconds(work, kind):
    w = cp.Variable(20)
    call = partial(work, kind(w), icl.scenarios.Planted(n=20, steps=4, seed=0).tasks(w))
    start = time.process_time()
    call()
    return time.process_time() - start


def main():
    print("| Learner | Seconds to learn | `order=`, times that | `tasks * 100`, times that |")
    print("|---|---|---|---|")
    for kind in (Sequential, icl.IdealLearner):
        alone, ordered, repeated = (
            min(seconds(work, kind) for _ in range(REPEATS))
            for work in (learn, by_order, by_repeating)
        )
        ratios = f"{ordered / alone:.2f} | {repeated / alone:.2f}"
        print(f"| `{kind.__name__}` | {alone:.2g} | {ratios} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
