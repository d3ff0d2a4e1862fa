"""Sum over the assignments of units to theories, by dynamic programming over their counts."""

from math import comb

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logsumexp

from pymc_theories.analysis.frequencies.solver import Problem, Solution, dirichlet_summary


def is_feasible(problem: Problem) -> bool:
    """Say whether every count vector can be visited in about a second."""
    units, theories = problem.log_evidence.shape
    return (
        comb(units + theories - 1, theories) * theories <= 2_000_000
        and comb(units + theories - 1, units) * theories <= 500_000
    )


def count(problem: Problem, rng: np.random.Generator, keep: int | None = None) -> Solution:
    """Add one unit at a time, merging the assignments that give the same counts.

    This is exact. With `keep`, only that many branches survive each step, chosen and reweighted
    so that the evidence stays unbiased (Fearnhead & Clifford 2003).
    """
    log_evidence, blocks = problem.log_evidence, problem.blocks
    units, theories = log_evidence.shape
    # A sum of fixed random keys identifies a count vector, however many theories there are.
    codes = np.frombuffer(np.random.default_rng(0).bytes(8 * theories), np.uint64)
    keys, counts, log_mass = np.zeros(1, np.uint64), np.zeros((1, theories)), np.zeros(1)
    # Decisive units go first, so that thinning does not drop what they would later call for.
    order = np.argsort(logsumexp(log_evidence, axis=1), kind="stable")
    steps = []
    for unit in order:
        shape = counts + problem.prior_counts
        chance = shape / (shape @ blocks @ blocks.T * blocks.shape[1])
        branches = (log_mass[:, None] + np.log(chance) + log_evidence[unit]).ravel()
        alive, log_weight = _thin(branches, keep, rng)
        parent, theory = np.divmod(alive, theories)
        keys, first, child = np.unique(
            keys[parent] + codes[theory], return_index=True, return_inverse=True
        )
        peak = np.full(len(keys), -np.inf)
        np.maximum.at(peak, child, log_weight)
        weight = np.exp(log_weight - peak[child])
        mass = np.bincount(child, weight)
        steps.append((len(counts), parent, theory, child, weight / mass[child]))
        counts, log_mass = counts[parent[first]], peak + np.log(mass)
        counts[np.arange(len(keys)), theory[first]] += 1

    total = logsumexp(log_mass)
    flow = np.exp(log_mass - total)[:, None]
    summary = np.zeros((len(flow), 0))
    if not problem.null:
        summary = dirichlet_summary((counts + problem.prior_counts) @ problem.groups)
    values = flow[:, 0] @ summary
    if problem.with_gradient:
        # The derivative of a posterior mean is its covariance with the unit's assignment.
        flow = np.hstack([flow, flow * (summary - values)])
    # Send the posterior mass back along the branches that it came by.
    through = np.empty((units, theories, flow.shape[1]))
    for unit, (size, parent, theory, child, share) in zip(order[::-1], steps[::-1], strict=True):
        through[unit] = csr_array((share, (theory, child)), (theories, len(flow))) @ flow
        flow = csr_array((share, (parent, child)), (size, len(flow))) @ flow
    return Solution(float(total), values, through[..., 0], through[..., 1:])


def _thin(
    log_weight: np.ndarray, keep: int | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Keep the heavy branches as they are and a systematic sample of the light ones."""
    alive = np.flatnonzero(log_weight > -np.inf)
    if keep is None or len(alive) <= keep:
        return alive, log_weight[alive]
    peak = log_weight.max()
    weight = np.exp(log_weight - peak)
    level = weight.sum() / keep
    for _ in range(3):
        heavy = weight > level
        level = max(weight[~heavy].sum() / max(keep - heavy.sum(), 1), 1e-300)
    ticks = np.floor(np.cumsum(np.minimum(weight / level, 1.0)) + rng.random())
    alive = np.flatnonzero(np.diff(ticks, prepend=0.0))
    return alive, np.log(np.maximum(weight[alive], level)) + peak
