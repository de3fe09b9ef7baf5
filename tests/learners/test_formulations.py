"""`formulate`: the program as it is stated, as a problem, as text and as LaTeX."""

import re
import shutil
import subprocess
from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt import baselines
from icl_opt import families as F
from icl_opt.cli import main
from tests.storage import atoms

AWKWARD = ["a_b", "50%", "back\\slash", "{x}^2 & #1 ~ $", "é λ 中", "<b>it's</b>\n"]


class WorstCase(icl.Learner):
    def compile(self, task):
        t = cp.Variable(name="t")
        rules = [record.task.loss - record.optimum <= t for record in self.past[1:]]
        rules += [rule for record in self.past[:1] for rule in record.solutions.constraints()]
        return cp.Problem(cp.Minimize(t), [*rules, task.loss <= t])


LEARNERS = {
    **{
        form: partial(icl.IdealLearner, form=form)
        for form in ("exact", "value", "gradient", "multitask", "intersection", "svd")
    },
    "relaxed": partial(icl.RelaxedLearner, slack=0.25),
    "truncated": partial(icl.TruncatedLearner, rank=9),
    "gem": partial(baselines.GEM, memory=3, seed=0),
    "ogd": baselines.OGD,
    "rehearsal": baselines.Rehearsal,
    "regularized": partial(baselines.Regularized, strength=0.5),
    "hessian": partial(baselines.Regularized, strength=0.5, metric="hessian"),
    "sequential": baselines.Sequential,
    "variant": WorstCase,
}


def stream(w, names=("mon", "tue", "wed"), family=F.least_squares):
    """Tasks of rank 2 whose residuals are not 0, and which share a minimizer."""
    rng = np.random.default_rng(0)
    truth, tasks = rng.normal(size=w.shape), []
    for name in names:
        X, misses = np.repeat(rng.normal(size=(2, w.size)), 4, axis=0), [0.5, -0.5] * 4
        tasks.append(family(w, X, X @ truth + misses, name=name))
    return tasks


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("name", LEARNERS)
def test_plain_cvxpy_finds_the_steps_value(name, count):
    w = cp.Variable(8)
    learner, (*earlier, task) = LEARNERS[name](w), stream(w)[:count]
    learner.learn_all(earlier)
    before, problem = learner.solutions, learner.formulate(task).problem
    assert learner.solutions is before and len(learner.history) == count - 1
    assert len({rule.label for rule in problem.constraints} - {None}) == len(problem.constraints)
    problem.solve(cp.CLARABEL)
    value = task.value(w.value)
    assert value == pytest.approx(learner.learn(task).value, abs=1e-3 if name == "value" else 1e-6)


@pytest.mark.parametrize("form", ["exact", "value", "multitask", "intersection"])
def test_a_domain_and_local_variables_are_in_the_problem(form):
    w, u = cp.Variable(2), cp.Variable(nonneg=True)
    learner = icl.IdealLearner(w, form=form, domain=[w[1] <= 1])
    learner.learn(icl.Task(u, constraints=[w[0] - 2 <= u], local=[u]))
    task = icl.Task(u + cp.square(w[0] - 2), constraints=[4 - w[1] <= u], local=[u])
    learner.formulate(task).problem.solve(cp.CLARABEL)
    assert_allclose(w.value, [2, 1], atol=1e-3)


@pytest.mark.parametrize("slack", [0.01, 1, 16])
def test_a_slack_is_a_parameter(slack):
    w = cp.Variable(2)
    learner = icl.RelaxedLearner(w, 0)
    learner.learn(icl.Task(cp.sum_squares(w) + 5, name="mon"))
    problem = learner.formulate(cp.sum_squares(w - np.array([3, 4]))).problem
    assert {name: p.value for name, p in problem.param_dict.items()} == {"c_mon": 5, "zeta_mon": 0}
    problem.param_dict["zeta_mon"].value = learner.slack = slack
    assert problem.solve(cp.CLARABEL) == pytest.approx((5 - slack**0.5) ** 2, rel=1e-6)
    assert learner.learn(cp.sum_squares(w - np.array([3, 4]))).value == pytest.approx(problem.value)


def test_the_gradient_form_states_its_equations_and_compiles_a_convex_program():
    w = cp.Variable(8)
    learner, tasks = icl.IdealLearner(w, form="gradient"), stream(w, family=F.huber)
    learner.learn_all(tasks[:2])
    stated, compiled = learner.formulate(tasks[2]), learner.compile(tasks[2])
    assert "grad L_mon(w) = 0" in str(stated) and r"\nabla" in stated.latex()
    assert not stated.problem.is_dcp() and compiled.solve() == pytest.approx(0.25)
    assert max(np.abs(rule.expr.value).max() for rule in stated.problem.constraints) < 1e-6
    w.value = w.value + 1
    assert min(np.abs(rule.expr.value).max() for rule in stated.problem.constraints) > 1e-2


@pytest.mark.parametrize("solver", ["OSQP", "HIGHS", "SCS", "CLARABEL"])
def test_any_solver_takes_the_normal_equations(solver):
    w = cp.Variable(8)
    learner, tasks = icl.IdealLearner(w, form="gradient"), stream(w)
    learner.learn_all(tasks[:2])
    problem = learner.compile(tasks[2])
    (X, y), w.value = tasks[0].data, np.ones(8)
    entries = problem.constraints[0].expr.value[:, None]
    assert np.isclose(entries, X.T @ (X @ w.value - y) / 4, rtol=1e-12).sum(axis=1).tolist() == [
        1,
        1,
    ]
    assert problem.solve(solver) == pytest.approx(0.25, abs=1e-4)


def squeezed(shown):
    return [" ".join(line.split()) for line in str(shown).splitlines()]


@pytest.mark.parametrize("saved", [False, True])
def test_the_text_of_definition_3(saved, tmp_path):
    w = cp.Variable(5)
    learner = icl.RelaxedLearner(w, 0.25, domain=[cp.norm(w) <= 30])
    learner.learn(stream(w, family=F.huber)[0])
    if saved:
        learner.save(tmp_path / "state")
        learner = icl.load(tmp_path / "state", w)
    assert squeezed(learner.formulate(stream(w)[1])) == [
        "minimize L_tue(w) w: 5",
        "subject to L_mon(w) <= c_mon + zeta_mon c_mon = 0.25, zeta_mon = 0.25",
        "||w||_2 <= 30",
        "where L_mon(w) = mean(huber(X_mon w - y_mon)) X_mon: 8 x 5, y_mon: 8",
        "L_tue(w) = mean((X_tue w - y_tue)^2) X_tue: 8 x 5, y_tue: 8",
    ]


def test_definition_1_is_a_bilevel_program():
    w = cp.Variable(8)
    learner, tasks = icl.IdealLearner(w), stream(w)
    learner.learn_all(tasks[:2])
    assert squeezed(learner.formulate(tasks[2]))[1:4] == [
        "subject to w in K_2 dim K_2 = 4",
        "where K_2 = argmin { L_tue(w) : w in K_1 }",
        "K_1 = argmin { L_mon(w) : w in domain }",
    ]


def test_a_variant_shows_its_tasks_and_its_own_variables():
    w = cp.Variable(8)
    learner, tasks = WorstCase(w), stream(w)
    learner.learn_all(tasks[:2])
    assert squeezed(learner.formulate(tasks[2]))[:4] == [
        "minimize t w: 8, t: scalar",
        "subject to w in G_mon dim G_mon = 6",
        "L_tue(w) - 0.25 <= t",
        "L_wed(w) <= t",
    ]


def test_a_task_that_is_kept_as_a_factor_shows_as_it_was_declared():
    w = cp.Variable(3)
    learner, tasks = icl.RelaxedLearner(w, 1), stream(w)
    learner.learn(tasks[0])
    assert learner.past[0].task is not tasks[0]
    assert "L_mon(w) = mean((X_mon w - y_mon)^2)" in str(learner.formulate(tasks[1]))


x = cp.Variable(3, name="x")


@pytest.mark.parametrize(
    "loss, text",
    [
        (cp.square(x[0] - 2 * (x[1] - 1)), "(x[0] - 2 (x[1] - 1))^2"),
        (-(x[0] + x[1]) / 3 - cp.log(x[2]), "(-(x[0] + x[1])) / 3 - log(x[2])"),
        (x[0] - (-2) * x[1] - (x[2] - 1), "x[0] - (-2 x[1]) - (x[2] - 1)"),
        (x[0] + -2 * x[1] + 1e-7 * cp.norm1(x[1:]), "x[0] - 2 x[1] + 1e-07 ||x[1:3]||_1"),
        (cp.sum(cp.power(x, -0.5)), "sum(x^(-0.5))"),
        (np.array([1, 2, 3]) @ x + cp.huber(x[0], 2), "a' x + huber(x[0], 2) a = (1, 2, 3)"),
        (
            cp.sum_squares(x - cp.Parameter(3, "goal", value=np.arange(3))),
            "||x - goal||_2^2 goal = (0, 1, 2)",
        ),
        (
            sum(cp.abs(x[0] - k) for k in range(1, 999)),
            "|x[0] - 1| + |x[0] - 2| + ... + |x[0] - 998|",
        ),
    ],
)
def test_a_task_prints_its_formula(loss, text):
    assert squeezed(icl.Task(loss)) == [f"L(x) = {text}"]


a, W = cp.Variable(3, name="a"), cp.Variable((3, 3), name="W")
SPELLINGS = {
    "a - b": a - np.arange(3),
    "x[2::-1]": x[::-1],
    "A (x / a)": np.tri(3) @ (x / np.arange(1, 4)),
    "A (a .* x)": np.tri(3) @ cp.multiply(np.arange(3), x),
    "vec(W)": cp.vec(W, order="F"),
    "vec(W')": cp.vec(W, order="C"),
    "column(x) - W": cp.reshape(x, (3, 1), order="C") - W,
    "-geo_mean(x, a)": -cp.geo_mean(x, [1, 2, 7]),
    "||W||_2[by rows]": cp.norm(W, 2, axis=1),
    "rowmax(W) + max(W)": cp.max(W, axis=1) + cp.max(W),
    "x - 1000001": x - 1000001,
}


@pytest.mark.parametrize("text", SPELLINGS)
def test_other_functions_print_otherwise(text):
    assert f"= sum({text})" in str(icl.Task(cp.sum(SPELLINGS[text])))


def test_a_repeated_label_means_the_same_in_the_problem_and_in_the_step():
    v, u = cp.Variable(), cp.Variable(name="u")
    learner = icl.RelaxedLearner(v, 1)
    first, second = (
        icl.Task(loss, constraints=[rule.set_label("gap")], local=[u])
        for loss, rule in ((4 * cp.pos(u), 2 * u >= v), (cp.pos(u), u >= 3 - v))
    )
    learner.learn(first)
    (problem := learner.formulate(second).problem).solve(cp.CLARABEL)
    stated = {rule.label: float(rule.dual_value) for rule in problem.constraints}
    duals = learner.learn(second).duals
    assert duals == pytest.approx({name: stated[name] for name in ("gap", "gap (2)")})


def test_a_stretch_is_stated():
    v = cp.Variable()
    learner = icl.RelaxedLearner(v, 0.25, on_infeasible="stretch")
    learner.learn_all([cp.abs(v), cp.abs(v - 2)])
    task = cp.square(v - 4)
    assert learner.formulate(task).problem.solve() == pytest.approx(9)
    assert learner.compile(task).solve() == pytest.approx(9)


def head(make):
    rng, W = np.random.default_rng(0), cp.Variable((385, 77), name="W")
    learner, data = make(W), [rng.normal(size=(2 + k, 385)) for k in range(11)]
    *earlier, task = (F.least_squares(W, X, X[:, :77]) for X in data)
    learner.slack = np.inf  # so that a relaxed learner's steps are quick
    learner.learn_all(earlier)
    learner.slack = 0.25
    return learner.formulate(task)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["exact", "gradient", "multitask", "relaxed", "rehearsal"])
def test_a_head_with_ten_earlier_tasks_fits_on_a_screen(name):
    lines = str(head(LEARNERS[name])).splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 120


def awkward_formulations():
    w = cp.Variable(14, name="my_w")
    for make in LEARNERS.values():
        learner, (*earlier, task) = make(w), stream(w, AWKWARD)
        learner.learn_all(earlier)
        yield learner.formulate(task)
    for node in atoms.everything(*atoms.variables()).values():
        if isinstance(node, cp.Constraint):
            yield icl.Task(0, constraints=[node])
        elif node.is_dcp():
            yield icl.Task(cp.sum(node if node.is_convex() else -node))


@pytest.mark.slow
def test_names_stay_text_in_latex(tmp_path):
    blocks = [each.latex() for each in awkward_formulations()]
    for block in blocks:
        bare = re.sub(r"\\[_%#&${}\\]", "", block)
        assert bare.count("{") == bare.count("}") and not set(bare) & set("%#$~中λ")
        assert r"\slash" not in block and "<b>" not in block
    if shutil.which("pdflatex") is None:
        pytest.skip("pdflatex is absent")
    body = "\n".join(f"\\[\n{block}\n\\]" for block in blocks)
    start = r"\documentclass{article}\usepackage{amsmath,amssymb}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{start}\n{body}\n\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "all.tex"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0


def test_tasks_of_one_name_have_symbols_of_their_own():
    w = cp.Variable(8)
    learner, tasks = icl.RelaxedLearner(w, 1), stream(w, ["day", "day", None])
    learner.learn_all(tasks[:2])
    assert [rule.label for rule in learner.formulate(tasks[2]).problem.constraints] == [
        "day",
        "day (2)",
    ]


@pytest.mark.parametrize(
    "options, wanted",
    [([], "w in K_1"), (["--form", "value"], "L_1(w) <= c_1"), (["--latex"], r"w \in K_{1}")],
)
def test_the_command_shows_each_step(options, wanted, tmp_path, capsys):
    source = "import cvxpy as cp\nw = cp.Variable(2)\ntasks = [cp.abs(w[0]), cp.abs(w[1] - 1)]"
    (tmp_path / "mine.py").write_text(source)
    assert main(["show", str(tmp_path / "mine.py"), *options]) == 0
    shown = capsys.readouterr().out
    assert shown.count("minimize") == 2 and wanted in shown
