"""Portfolios, bets and cash flows."""

import cvxpy as cp
import numpy as np

from tests.catalogue.registry import model


def returns(seed, periods, assets):
    """Monthly returns that share three factors, one row a period."""
    rng = np.random.default_rng(seed)
    common = rng.normal(size=(periods, 3)) @ rng.normal(0.015, 0.015, size=(3, assets))
    own = rng.normal(size=(periods, assets)) * rng.uniform(0.02, 0.06, assets)
    return rng.uniform(0, 0.02, assets) + common + own


def variance(spelling, w, covariance):
    if spelling == "quad-form":
        return cp.quad_form(w, covariance)
    return cp.sum_squares(np.linalg.cholesky(covariance).T @ w)


@model("quad-form", "root")
def markowitz(spelling):
    """The long portfolio with the best return, less a price for variance."""
    R = returns(501, 240, 50)
    w = cp.Variable(50)
    utility = R.mean(axis=0) @ w - 5 * variance(spelling, w, np.cov(R.T))
    return cp.Problem(cp.Maximize(utility), [cp.sum(w) == 1, w >= 0])


@model("loop", "matrix")
def cvar_portfolio(spelling):
    """The least conditional value-at-risk at 90%, given the mean return."""
    R = returns(502, 120, 20)
    w, level, excess = cp.Variable(20, nonneg=True), cp.Variable(), cp.Variable(120, nonneg=True)
    if spelling == "loop":
        rules = [excess[s] >= -R[s] @ w - level for s in range(120)]
    else:
        rules = [excess >= -R @ w - level]
    rules += [cp.sum(w) == 1, R.mean(axis=0) @ w >= 0.012]
    return cp.Problem(cp.Minimize(level + cp.sum(excess) / 12), rules)


@model("quad-form", "root")
def leveraged_portfolio(spelling):
    """The best return with short sales, under limits on variance and leverage."""
    R = returns(503, 240, 40)
    w = cp.Variable(40)
    rules = [cp.sum(w) == 1, cp.norm1(w) <= 1.6, variance(spelling, w, np.cov(R.T)) <= 0.025**2]
    return cp.Problem(cp.Maximize(R.mean(axis=0) @ w), rules)


@model()
def entropic_value_at_risk():
    """The long portfolio of least entropic value-at-risk at 90%."""
    R = returns(504, 100, 12)
    w, level = cp.Variable(12, nonneg=True), cp.Variable()
    scale, u = cp.Variable(nonneg=True), cp.Variable(100)
    rules = [cp.sum(w) == 1, cp.sum(u) <= scale]
    rules.append(cp.ExpCone(-R @ w - level, scale * np.ones(100), u))
    return cp.Problem(cp.Minimize(level - np.log(0.1 * 100) * scale), rules)


@model("terms", "vector")
def kelly_bets(spelling):
    """The bets, with cash as the last, under which wealth grows fastest."""
    rng = np.random.default_rng(505)
    chances = rng.dirichlet(np.full(50, 5))
    payoffs = np.column_stack([rng.lognormal(-0.15, 0.6, size=(50, 11)), np.ones(50)])
    bets = cp.Variable(12, nonneg=True)
    if spelling == "terms":
        growth = sum(chances[s] * cp.log(payoffs[s] @ bets) for s in range(50))
    else:
        growth = chances @ cp.log(payoffs @ bets)
    return cp.Problem(cp.Maximize(growth), [cp.sum(bets) == 1])


@model()
def robust_portfolio():
    """The best return at the worst mean in a confidence ellipsoid, with a cap on five holdings."""
    R = returns(506, 120, 30)
    root = np.linalg.cholesky(np.cov(R.T) / 120).T
    w = cp.Variable(30, nonneg=True)
    worst = R.mean(axis=0) @ w - 2 * cp.norm(root @ w)
    return cp.Problem(cp.Maximize(worst), [cp.sum(w) == 1, cp.sum_largest(w, 5) <= 0.5])


@model("quad-form", "root")
def risk_parity(spelling):
    """Holdings that all add the same risk, up to a common factor."""
    covariance = 12 * np.cov(returns(507, 240, 30).T)
    x = cp.Variable(30)
    return cp.Problem(cp.Minimize(variance(spelling, x, covariance) / 2 - cp.sum(cp.log(x)) / 30))


@model("loop", "matrix")
def multi_period_trading(spelling):
    """Trade over eight periods on changing forecasts, and pay for risk and turnover."""
    R, T = returns(508, 120, 12), 8
    forecasts, covariance = R.mean(axis=0) + 0.1 * R[:T], np.cov(R.T)
    W = cp.Variable((T + 1, 12), nonneg=True)
    rules = [W[0] == 1 / 12]
    if spelling == "loop":
        gain = 0
        for t in range(1, T + 1):
            gain += forecasts[t - 1] @ W[t] - 3 * cp.quad_form(W[t], covariance)
            gain -= 0.002 * cp.norm1(W[t] - W[t - 1])
            rules.append(cp.sum(W[t]) == 1)
    else:
        risk = cp.sum_squares(W[1:] @ np.linalg.cholesky(covariance))
        turnover = cp.sum(cp.abs(W[1:] - W[:-1]))
        gain = cp.sum(cp.multiply(forecasts, W[1:])) - 3 * risk - 0.002 * turnover
        rules.append(cp.sum(W[1:], axis=1) == 1)
    return cp.Problem(cp.Maximize(gain), rules)


@model()
def index_rebalancing():
    """Move toward an index, with spreads and a market impact of power 3/2."""
    rng, R = np.random.default_rng(509), returns(509, 120, 30)
    held, index = rng.dirichlet(np.full(30, 2), size=2)
    trades = cp.Variable(30)
    cost = 0.0005 * cp.norm1(trades) + rng.uniform(0.005, 0.02, 30) @ cp.abs(trades) ** 1.5
    tracking = cp.quad_form(held + trades - index, np.cov(R.T))
    rules = [cp.sum(trades) == 0, held + trades >= 0]
    return cp.Problem(cp.Minimize(100 * (cost + 20 * tracking)), rules)
