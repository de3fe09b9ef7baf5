"""Draw the pictures of the docs: `python docs/images/draw.py [NAME ...]`, by default all."""

import runpy
import sys
from pathlib import Path

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import icl_opt as icl
from icl_opt import baselines, plots

FOLDER = Path(__file__).resolve().parent


def minimizers(task, w):
    return icl.argmin(cp.Problem(cp.Minimize(task.loss)), over=w)


def sets():
    """Figure 2 of the paper, and the same picture for losses whose minimizers are not affine."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(9.6, 4.2), layout="constrained")
    w = cp.Variable(2)

    lines = [icl.Task(cp.square(w[1] - 0.2 * w[0] - 1.2)), icl.Task(cp.square(w[1] - w[0] + 1.2))]
    learners = {
        "sequential: 12 steps": baselines.Sequential(w),
        "ideal: 2 steps": icl.IdealLearner(w),
    }
    sequential, ideal = icl.compare(learners, 6 * lines).values()
    shown = {f"minimizers of task {t}": minimizers(task, w) for t, task in enumerate(lines, 1)}
    paths = dict(zip(learners, (sequential.path, ideal.path[:3]), strict=True))
    plots.sets(shown, paths, limits=[(-0.7, 3.7), (-0.9, 2.6)], ax=left)
    left.set_title("Least squares: sequential training zigzags")

    shapes = [
        icl.Task(cp.pos(cp.norm(w - [1.7, 1.5]) - 1.15)),
        icl.Task(cp.sum(cp.pos(cp.abs(w - [2.8, 1.2]) - [0.7, 1.15]))),
        icl.Task(cp.square(w[1] - 0.7 * w[0] - 0.3)),
    ]
    learners = {"sequential": baselines.Sequential(w), "ideal": icl.IdealLearner(w)}
    paths = {name: run.path for name, run in icl.compare(learners, shapes).items()}
    shown = {f"task {t}": minimizers(task, w) for t, task in enumerate(shapes, 1)}
    shown["all three"] = learners["ideal"].solutions
    plots.sets(shown, paths, limits=[(-0.7, 3.7), (-0.6, 2.9)], ax=right)
    common, entry = right.lines[1], right.get_legend().legend_handles[3]
    plt.setp([common, entry], color="black", linewidth=4)
    end, pointer = paths["sequential"][-1], {"arrowstyle": "-", "color": "gray"}
    right.annotate("has forgotten\ntask 2", end, (1.3, 1.85), ha="center", arrowprops=pointer)
    right.set_title("Any convex losses: the ideal learner keeps the set")

    for ax in (left, right):
        ax.annotate("start", (0, 0), (0, -13), textcoords="offset points", ha="center")
        ax.set(xticks=[], yticks=[], xlabel="", ylabel="")
        ax.spines[:].set_color("lightgray")
    return figure


def plots_overview():
    figure, axes = plt.subplots(2, 2, figsize=(9, 6.4), layout="constrained")
    w = cp.Variable(12)
    tasks = icl.scenarios.Planted(n=12, steps=4, rank=3, seed=0).tasks(w)
    learners = {"ideal": icl.IdealLearner(w), "sequential": baselines.Sequential(w)}
    scores = icl.compare(learners, tasks)["sequential"].scores
    plots.scores(scores, ax=axes[0, 0]).set_title("scores (sequential)")
    plots.losses(scores, ax=axes[0, 1]).set_title("losses (sequential)")
    plots.dims(learners, ax=axes[1, 0]).set_title("dims")
    v = cp.Variable(2)
    apart = [cp.sum_squares(v - corner) for corner in np.array([[0, 0], [2, 0], [1, 3]])]
    plots.tradeoff(v, apart, np.arange(0.5, 10.1, 0.5), ax=axes[1, 1]).set_title("tradeoff")
    return figure


def tutorial(name):
    return lambda: runpy.run_path(str(FOLDER.parents[1] / "tutorials" / f"{name}.py"))["figure"]


PICTURES = {
    "sets": sets,
    "plots": plots_overview,
    "overparameterization": tutorial("overparameterization"),
    "compare_learners": tutorial("compare_learners"),
    "experiment": tutorial("experiment"),
}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(PICTURES):
        sys.exit(f"The pictures are: {', '.join(PICTURES)}.")
    plt.switch_backend("Agg")
    for name in sys.argv[1:] or PICTURES:
        PICTURES[name]().savefig(FOLDER / f"{name}.png", dpi=100)
