"""Moving goods, traffic and information."""

import cvxpy as cp
import numpy as np
from scipy.spatial.distance import cdist

from tests.catalogue.registry import model


def marginals(seed, sources, sinks):
    """Two distributions on points of the unit square, and the squared distances between them."""
    rng = np.random.default_rng(seed)
    costs = cdist(rng.random((sources, 2)), rng.random((sinks, 2)), "sqeuclidean")
    return rng.dirichlet(np.full(sources, 5)), rng.dirichlet(np.full(sinks, 5)), costs


@model("loop", "matrix")
def optimal_transport(spelling):
    """The cheapest plan that moves one distribution to another."""
    supply, demand, costs = marginals(601, 20, 25)
    P = cp.Variable((20, 25), nonneg=True)
    if spelling == "loop":
        rules = [cp.sum(P[i]) == supply[i] for i in range(20)]
        rules += [cp.sum(P[:, j]) == demand[j] for j in range(25)]
    else:
        rules = [cp.sum(P, axis=1) == supply, cp.sum(P, axis=0) == demand]
    return cp.Problem(cp.Minimize(cp.sum(cp.multiply(costs, P))), rules)


@model()
def entropic_transport():
    """A 15 x 15 transport plan, smoothed by its entropy."""
    supply, demand, costs = marginals(602, 15, 15)
    P = cp.Variable((15, 15), nonneg=True)
    cost = cp.sum(cp.multiply(costs, P)) - 0.1 * cp.sum(cp.entr(P))
    return cp.Problem(cp.Minimize(cost), [cp.sum(P, axis=1) == supply, cp.sum(P, axis=0) == demand])


@model()
def power_control():
    """The least power, in logarithms, at which every radio link rises above its interference."""
    rng = np.random.default_rng(603)
    gains, noise = rng.uniform(0.005, 0.05, size=(10, 10)), rng.uniform(0.05, 0.1, 10)
    log_power = cp.Variable(10)
    rules = [log_power <= np.log(5)]
    for i in range(10):
        others = np.delete(np.arange(10), i)
        heard = cp.hstack([log_power[others] + np.log(gains[i, others]), np.log(noise[[i]])])
        rules.append(log_power[i] - cp.log_sum_exp(heard) >= np.log(2.5))
    return cp.Problem(cp.Minimize(cp.sum(cp.exp(log_power))), rules)


@model("loop", "matrix")
def network_flow(spelling):
    """The cheapest flow through a network with whole costs and capacities."""
    rng, nodes = np.random.default_rng(604), 40
    tails = np.tile(np.arange(nodes), 4)
    heads = (tails + np.repeat([1, 3, 8, -5], nodes)) % nodes
    costs, capacities = rng.integers(1, 10, 160), rng.integers(3, 12, 160)
    supply = rng.permutation(np.repeat([6, -6, 0], [6, 6, 28]))
    flow = cp.Variable(160, nonneg=True)
    if spelling == "loop":
        rules = [
            cp.sum(flow[tails == node]) - cp.sum(flow[heads == node]) == supply[node]
            for node in range(nodes)
        ]
    else:
        rules = [(np.eye(nodes)[:, tails] - np.eye(nodes)[:, heads]) @ flow == supply]
    return cp.Problem(cp.Minimize(costs @ flow), [*rules, flow <= capacities])


@model("terms", "vector")
def water_filling(spelling):
    """Share power among noisy channels for the highest total rate."""
    noise = np.random.default_rng(605).uniform(0.2, 2, 60)
    power = cp.Variable(60, nonneg=True)
    if spelling == "terms":
        rate = sum(cp.log(1 + power[i] / noise[i]) for i in range(60))
    else:
        rate = cp.sum(cp.log(1 + power / noise))
    return cp.Problem(cp.Maximize(rate), [cp.sum(power) == 15])


@model()
def channel_capacity():
    """The input distribution that sends the most information through a discrete channel."""
    channel = np.random.default_rng(606).dirichlet(np.full(30, 0.5), size=20)
    p = cp.Variable(20, nonneg=True)
    information = cp.sum(cp.entr(channel.T @ p)) + np.sum(channel * np.log(channel), axis=1) @ p
    return cp.Problem(cp.Maximize(information / np.log(2)), [cp.sum(p) == 1])
