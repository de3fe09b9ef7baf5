"""For each convex atom and cone of CVXPY, a set of minimizers that is worked out by hand."""

# ruff: noqa: E501

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.atom import Atom
from cvxpy.reductions.dcp2cone.canonicalizers import CANON_METHODS
from cvxpy.transforms.partial_optimize import partial_optimize
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt.modeling.lowering.registry import plain_name
from icl_opt.modeling.lowering.trees import walk

x, S = cp.Variable(3), cp.Variable((3, 3), symmetric=True)
s, z = cp.Variable(nonneg=True), cp.Variable(2)
BOX, UNIT = [x >= -1, x <= 1], [cp.diag(S) == 1, S >> 0]
TOP, e, r = cp.symmetric_wrap(S[:2, :2]), np.e, 2**0.5
u = x[0] + x[1]


def on_line(total):
    """x₀ + x₁ = total within the box, for a total of at least 0."""
    return 2, [total - 1, total - 1, -1], [1, 1, 1]


def at_pair(first, second):
    return 1, [first, second, -1], [first, second, 1]


# The entries S₀₁, S₀₂ and S₁₂ of a correlation matrix whose leading block is the identity: a disc.
DISC = 2, [0, -1, -1], [0, 1, 1]
# And of one whose first two rows are equal.
TWINS = 1, [1, -1, -1], [1, 1, 1]

# Each has a loss, constraints, the dimension, and the least and greatest values.
CASES = {
    "abs": (cp.abs(u - 1), BOX, *on_line(1)),
    "norm1": (cp.norm1(x[:2]), [*BOX, u >= 1], 2, [0, 0, -1], [1, 1, 1]),
    "maximum": (cp.maximum(u, 0, x[2]), BOX, 3, [-1, -1, -1], [1, 1, 0]),
    "minimum": (-cp.minimum(u, 1), BOX, 3, [0, 0, -1], [1, 1, 1]),
    "max": (cp.max(x), [*BOX, x[0] >= 0], 2, [0, -1, -1], [0, 0, 0]),
    "min": (-cp.min(x), [*BOX, x[0] <= 0], 2, [0, 0, 0], [0, 1, 1]),
    "norm_inf": (cp.norm_inf(x), [x[0] == 2], 2, [2, -2, -2], [2, 2, 2]),
    "sum_largest": (cp.sum_largest(x, 2), [*BOX, u == 1], 2, [0, 0, -1], [1, 1, 0.5]),
    "dotsort": (cp.dotsort(x, [1, 2, 2]), [cp.sum(x) == 1, x[0] <= 0], 1, [0, 0, 0], [0, 1, 1]),
    "cummax": (cp.sum(cp.cummax(x)), [*BOX, x[0] >= 0], 2, [0, -1, -1], [0, 0, 0]),
    "Power": (u**4 - 4 * u, BOX, *on_line(1)),
    "huber": (cp.huber(u, 0.5) - u, BOX, 3, [-0.5, -0.5, -1], [1, 1, 1]),
    "quad_over_lin": (cp.quad_over_lin(x[0], x[1]) + x[1] - 2 * x[0], BOX, 2, [0, 0, -1], [1, 1, 1]),
    "QuadForm": (cp.quad_form(x[:2], np.ones((2, 2))) - 2 * u, BOX, *on_line(1)),
    "Pnorm": (cp.pnorm(x[:2], 3) - x[0], BOX, 2, [0, 0, -1], [1, 0, 1]),
    "Pnorm, a ball at its axis": (-x[0], [*BOX, cp.pnorm(x[:2], 1.5) <= 1], *at_pair(1, 0)),
    "Pnorm, a flat ball at its axis": (-x[0], [*BOX, cp.pnorm(x[:2], 7) <= 1], *at_pair(1, 0)),
    "Pnorm, concave": (2 * u - cp.pnorm(x[:2], 0.5), BOX, 2, [0, 0, -1], [1, 1, 1]),
    "Pnorm, harmonic": (u / 2 - cp.harmonic_mean(x[:2]), BOX, 2, [0, 0, -1], [1, 1, 1]),
    "logistic": (cp.logistic(u) - u / 2, BOX, *on_line(0)),
    "exp": (cp.exp(u) - e * u, BOX, *on_line(1)),
    "xexp": (cp.xexp(cp.pos(u)) - 2 * e * u, BOX, *on_line(1)),
    "log": (u - cp.log(u), BOX, *on_line(1)),
    "log1p": (u / 2 - cp.log1p(u), BOX, *on_line(1)),
    "entr": (-cp.entr(u), BOX, *on_line(1 / e)),
    "log_sum_exp": (cp.log_sum_exp(x[:2]) - u / 2, [*BOX, x[0] >= 0], 2, [0, 0, -1], [1, 1, 1]),
    "rel_entr": (cp.rel_entr(x[0], x[1]) + x[1] / e, BOX, 2, [0, 0, -1], [1 / e, 1, 1]),
    "rel_entr, on its edge": (cp.rel_entr(x[0], x[1]), [*BOX, x[1] == 0], *at_pair(0, 0)),
    "kl_div": (cp.kl_div(x[0], 2 * x[1]), BOX, 2, [0, 0, -1], [1, 0.5, 1]),
    "GeoMean": (cp.sum(x) / 3 - cp.geo_mean(x), BOX, 1, [0, 0, 0], [1, 1, 1]),
    "GeoMean, weighted": (-cp.geo_mean(x, [1, 3, 0]), [*BOX, u <= 1], *at_pair(0.25, 0.75)),
    "GeoMean, on its edge": (-cp.geo_mean(x), [*BOX, x[0] <= 0], 2, [0, 0, 0], [0, 1, 1]),
    "GeoMean, a product": (cp.inv_prod(x[:2]), [*BOX, u <= 1], *at_pair(0.5, 0.5)),
    "perspective": (cp.perspective(cp.sum_squares(x) + 1, s) - 2 * x[0], [s <= 1], 1, [0, 0, 0], [1, 0, 0]),
    "perspective, of exp": (cp.perspective(cp.exp(x[0]), s) - x[0] - s, [*BOX, x[1] == s], 2, [0, 0, -1], [0, 1, 1]),
    "SuppFuncAtom": (cp.suppfunc(z, [cp.norm(z) <= 1])(x[:2]) - x[0], BOX, 2, [0, 0, -1], [1, 0, 1]),
    "log_det": (-cp.log_det(S[:2, :2]), UNIT, *DISC),
    "log_det, in a constraint": (0 * S[0, 0], [*UNIT, cp.log_det(S[:2, :2]) >= 0], *DISC),
    "tr_inv": (cp.tr_inv(S[:2, :2]), UNIT, *DISC),
    "von_neumann_entr": (-cp.von_neumann_entr(TOP), UNIT, *DISC),
    "quantum_rel_entr": (cp.quantum_rel_entr(TOP, np.eye(2)), UNIT, *DISC),
    "lambda_max": (cp.lambda_max(S[:2, :2]), UNIT, *DISC),
    "sigma_max": (cp.sigma_max(S[:2, :2]), UNIT, *DISC),
    "MatrixFrac": (cp.matrix_frac(np.ones(2), S[:2, :2]), UNIT, *TWINS),
    "normNuc": (cp.normNuc(S[:2, :2]), [cp.diag(S) == 1, S[2, :2] == 0], 1, [-1, 0, 0], [1, 0, 0]),
    "lambda_sum_largest": (cp.lambda_sum_largest(S, 2), [S[0, 0] == 2, S[1, 1] == 1, S >> 0], 2, [-r, 0, 0], [r, 0, 0]),
    "SOC": (x[0] - x[1], [*BOX, cp.SOC(x[0], x[1:])], 1, [0, 0, 0], [1, 1, 0]),
    "PSD": (-S[0, 1], UNIT, *TWINS),
    "PowConeND": (u / 2 - x[2], [*BOX, cp.PowConeND(x[:2], x[2], np.full(2, 0.5))], 1, [0, 0, 0], [1, 1, 1]),
    "RelEntrConeQuad": (x[2], [*BOX, x[0] == x[1], cp.RelEntrConeQuad(x[0], x[1], x[2], 2, 2)], 1, [0, 0, 0], [1, 1, 0]),
    "OpRelEntrConeQuad": (S[0, 0] + S[1, 1], [S[2, 2] == 1, S >> 0, cp.OpRelEntrConeQuad(cp.Constant(np.eye(2)), cp.Constant(np.eye(2)), TOP - np.eye(2), 2, 1)], *DISC),
}  # fmt: skip
for name, cone, faces in [
    ("ExpCone", cp.ExpCone(*x), {
        "interior": ([0, 0, 0], 3, [-1, 0, 0], [1 / e, 1, 1]),
        "ray": ([-1, -1, 1], 1, [0, 0, 0], [0, 1, 1]),
        "flat boundary": ([0, 1, 0], 2, [-1, 0, 0], [0, 0, 1]),
        "edge": ([0, 0, 1], 1, [-1, 0, 0], [0, 0, 0]),
        "apex": ([-1, 1, 1], 0, [0, 0, 0], [0, 0, 0]),
    }),
    ("PowCone3D", cp.PowCone3D(*x, 0.3), {
        "interior": ([0, 0, 0], 3, [0, 0, -1], [1, 1, 1]),
        "ray": ([0.3, 0.7, 1], 1, [0, 0, -1], [1, 1, 0]),
        "flat boundary": ([1, 0, 0], 1, [0, 0, 0], [0, 1, 0]),
        "apex": ([1, 1, 0.1], 0, [0, 0, 0], [0, 0, 0]),
    }),
]:  # fmt: skip
    for face, (cost, *answer) in faces.items():
        CASES[f"{name}, {face}"] = (np.array(cost) @ x, [*BOX, cone], *answer)
CASES["RSOC"] = u - r * x[2], [*BOX, cp.RSOC(x[0], x[1], x[2:])], 1, [0, 0, 0], [1 / r, 1 / r, 1]
CASES["HuberPerspectiveAtom"] = (
    cp.huber(x[0], 2, t=x[1]) + x[1] - 2 * x[0],
    BOX,
    2,
    [0, 0, -1],
    [1, 1, 1],
)

LINEAR = {"Equality", "Inequality", "Zero", "NonNeg", "NonPos"}
# These need whole numbers, or arise only inside CVXPY's reductions.
OUTSIDE = {"And", "Or", "Not", "Xor", "FiniteSet", "SvecPSD", "Cone"}


def descendants(kind):
    for child in kind.__subclasses__():
        yield child
        yield from descendants(child)


def test_every_atom_and_cone_that_cvxpy_can_solve_has_a_case():
    atoms = (k for k in descendants(Atom) if k in CANON_METHODS and not issubclass(k, AffAtom))
    kinds = [k for k in (*atoms, *descendants(cp.Constraint)) if k.__module__.startswith("cvxpy")]
    wanted = {plain_name(object.__new__(kind)) for kind in kinds if kind.__name__ not in OUTSIDE}
    assert len(wanted) > 40 and wanted - LINEAR <= {name.partition(",")[0] for name in CASES}


@pytest.mark.parametrize("name", CASES)
def test_the_set_is_exact_and_survives_a_file(name, tmp_path):
    loss, rules, dim, low, high = CASES[name]
    assert name.partition(",")[0] in map(plain_name, walk([loss, *rules]))
    w = S if any(v is S for v in cp.Problem(cp.Minimize(loss), rules).variables()) else x
    icl.argmin(cp.Problem(cp.Minimize(loss), rules), over=w).save(tmp_path / "set")
    found = icl.load(tmp_path / "set")
    (v,) = found.variables
    assert found.exact and found.dim == dim
    assert_allclose(found.bounds(v if w is x else v[[0, 0, 1], [1, 2, 2]]), [low, high], atol=1e-9)


def test_a_matrix_that_is_not_strictly_complementary_is_not_called_exact():
    """S[0, 0] = 0 clears its row, and then the second too. No multiplier shows the second."""
    problem = cp.Problem(cp.Minimize(S[0, 0]), [S >> 0, S[1, 1] == S[0, 2], cp.trace(S) <= 1])
    with pytest.warns(icl.InexactWarning, match="sublevel set"):
        found = icl.argmin(problem)
        assert_allclose(found.point[:2], 0, atol=1e-6)
    assert not found.exact
    assert_allclose(found.values, 0, atol=1e-9)


class Cosh(cp.exp):
    """A user's atom, exp(x) + exp(−x)."""

    def numeric(self, values):
        return 2 * np.cosh(values[0])

    def is_incr(self, idx):
        return False


def cosh_canon(expr, args, solver_context=None):
    tops, ones = cp.Variable((2, *expr.shape)), np.ones(expr.shape)
    cones = [cp.ExpCone(sign * args[0], ones, tops[k]) for k, sign in enumerate((1, -1))]
    return tops[0] + tops[1], cones


def inner_distance():
    """The distance of x₀ + x₁ from [0.5, 1], by one minimization inside another."""
    a, b = cp.Variable(), cp.Variable()
    first = partial_optimize(cp.Problem(cp.Minimize(cp.abs(u - a)), [a <= 1, a >= b]), [a])
    return partial_optimize(cp.Problem(cp.Minimize(first), [b >= 0.5]), [b])


@pytest.mark.parametrize(
    ("declare", "low", "high"),
    [
        (lambda: Cosh(u - 1), 1, 1),
        (inner_distance, 0.5, 1),
        (lambda: cp.suppfunc(z, [cp.norm(z) <= 1])(cp.hstack([u - 1, 0])), 1, 1),
    ],
    ids=["a user's atom", "nested", "suppfunc"],
)
def test_tasks_and_domains_with_variables_of_their_own_save_and_load(
    declare, low, high, monkeypatch, tmp_path
):
    monkeypatch.setitem(CANON_METHODS, Cosh, cosh_canon)

    def fresh():
        return icl.RelaxedLearner(x, 0.0, domain=[declare() <= 3])

    learner = fresh()
    assert learner.learn(declare()).exact
    learner.save(tmp_path / "state")
    for twin in (icl.load(tmp_path / "state"), icl.load(tmp_path / "state", into=fresh())):
        assert twin.learn(cp.square(twin.w[2])).exact
        assert_allclose(twin.solutions.bounds(twin.w[0] + twin.w[1]), [low, high], atol=1e-9)


@pytest.mark.parametrize(
    "rules",
    [
        [cp.ExpCone(*x), x[1] == 1],
        [cp.ExpCone(*x), x[1] >= 1],
        [cp.ExpCone(x[0], 1, x[2])],
        [x[0] <= cp.log(x[2])],
        [cp.rel_entr(x[1], x[2]) + x[0] <= 0, x[1] == 1],
        [cp.logistic(x[0]) <= x[2]],
        [cp.PowCone3D(x[2], x[1], x[0], 0.3), x[0] == 1],
    ],
)
@pytest.mark.slow
def test_an_infimum_on_a_tail_is_not_attained(rules):
    with pytest.raises(icl.NoMinimizerError) as caught:
        icl.argmin(cp.Problem(cp.Minimize(x[2]), rules))
    assert caught.value.infimum == 0


@pytest.mark.parametrize(
    ("loss", "rules", "error"),
    [
        (-cp.geo_mean(x), [x[0] <= 1], icl.NoMinimizerError),
        (cp.pnorm(x, 3) - 2 * x[0], [], icl.NoMinimizerError),
        (cp.sum(S) - cp.log_det(S), [], icl.NoMinimizerError),
        (-cp.log_det(S), [S[0, 0] == 0], icl.InfeasibleError),
    ],
)
def test_refusals(loss, rules, error):
    with pytest.raises(error):
        icl.argmin(cp.Problem(cp.Minimize(loss), rules))


@pytest.mark.parametrize("units", [[1e-9, 1, 1e9], [1e6, 1e6, 1e6]])
def test_units_and_offsets(units):
    units = np.array(units)
    mean = icl.argmin(cp.Problem(cp.Maximize(cp.geo_mean(x)), [cp.sum(x / units) <= 3]))
    spread = np.array([[2, 1, 0], [1, 2, 1], [0, 1, 2]])
    loss = cp.trace(spread * np.outer(units, units) @ S) - cp.log_det(S)
    precision = icl.argmin(cp.Problem(cp.Minimize(loss)))
    assert mean.exact and precision.exact
    assert_allclose(mean.point, units, rtol=1e-12)
    assert_allclose(precision.point, np.linalg.inv(spread) / np.outer(units, units), rtol=1e-12)
    far = units.max()
    ray = icl.argmin(cp.Problem(cp.Minimize(x[2] - u), [cp.ExpCone(*(x - far)), x <= far + 1]))
    assert ray.exact and ray.dim == 1
    assert_allclose(np.array(ray.bounds(x)) - far, [[0, 0, 0], [0, 1, 1]], atol=1e-15 * far)


def test_a_constraint_that_is_infinite_everywhere_is_not_dropped():
    zero = 0 * x[0]
    for rule in (
        cp.kl_div(zero + 1, zero) <= 1,
        cp.log_det(zero * np.eye(2) + [[1, 2], [2, 1]]) >= -1,
    ):
        with pytest.raises(icl.InfeasibleError):
            icl.argmin(cp.Problem(cp.Minimize(x[0]), [*BOX, rule]))


def test_a_steep_edge_excuses_no_violation():
    w, A = cp.Variable(4), np.array([[-1, -1, 0, 1], [1, 1, -1, 1]])
    rules = [
        w >= -2,
        w <= 2,
        cp.geo_mean(w[[0, 2]] + [1, 2]) >= 1,
        cp.harmonic_mean(A @ w + [0, 2]) >= 1,
    ]
    for point in icl.argmin(cp.Problem(cp.Maximize(w[1]), rules)).sample(2, seed=0):
        assert 2 / np.sum(1 / (A @ point + [0, 2])) >= 1 - 1e-12


@pytest.mark.filterwarnings("ignore::icl_opt.InexactWarning")
@pytest.mark.parametrize("other", [1, 2])
def test_a_matrix_program_on_which_the_solver_stalls_is_still_answered(other):
    X = cp.Variable((2, 2), symmetric=True)
    loss = cp.quantum_rel_entr(X, other * np.eye(2))
    found = icl.argmin(cp.Problem(cp.Minimize(loss), [cp.trace(X) == 1, X >> 0]))
    assert_allclose(found.values, [-np.log(2 * other)], atol=1e-6)
    assert_allclose(found.point, np.eye(2) / 2, atol=1e-4)
