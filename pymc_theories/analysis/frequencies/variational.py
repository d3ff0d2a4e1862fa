"""The variational scheme of Stephan et al. (2009), as in SPM but run to convergence."""

import numpy as np
from scipy.special import digamma, gammaln, logsumexp, polygamma, softmax

from pymc_theories.analysis.frequencies.solver import Problem, Solution, dirichlet_summary


def variational(problem: Problem) -> Solution:
    """Approximate the posterior by one Dirichlet, and bound the evidence from below."""
    counts, identity = problem.prior_counts, np.eye(len(problem.prior_counts))
    for iteration in range(100_000):
        bound, attribution = _bound(problem, counts)
        step = problem.prior_counts + attribution.sum(axis=0) - counts
        if np.abs(step).max() < 1e-13 * counts.sum():
            break
        # SPM's own steps come first and pick its fixed point; with weak evidence they then crawl.
        if iteration >= 200:
            leap = np.linalg.solve(identity - _feedback(problem, counts, attribution), step)
            leap *= np.sign(leap @ (polygamma(1, counts) * step))
            for trial in 0.25 ** np.arange(6)[:, None] * leap:
                if (counts + trial > 0).all() and _bound(problem, counts + trial)[0] >= bound:
                    step = trial
                    break
        counts = counts + step

    totals = counts @ problem.groups
    gradient = np.zeros((*attribution.shape, 0))
    if problem.with_gradient and not problem.null:
        nudges = np.diag(1e-5 * np.sqrt(totals))
        up, down = np.split(dirichlet_summary(np.vstack([totals + nudges, totals - nudges])), 2)
        direct = problem.groups @ ((up - down) / (2 * np.diag(nudges)[:, None]))
        # A unit moves the counts, which move every unit's attribution, and so on.
        effect = np.linalg.solve((identity - _feedback(problem, counts, attribution)).T, direct)
        gradient = attribution[..., None] * (effect - (attribution @ effect)[:, None, :])
    return Solution(bound, dirichlet_summary(totals[None])[0], attribution, gradient)


def _bound(problem: Problem, counts: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the free energy of a Dirichlet with these counts, and the best attribution."""
    blocks, prior = problem.blocks, problem.prior_counts
    expected = digamma(counts) - blocks @ digamma(counts @ blocks)
    score = problem.log_evidence + expected - np.log(blocks.shape[1])
    log_beta = [gammaln(c).sum() - gammaln(c @ blocks).sum() for c in (counts, prior)]
    bound = logsumexp(score, axis=1).sum() + log_beta[0] - log_beta[1] + (prior - counts) @ expected
    return float(bound), softmax(score, axis=1)


def _feedback(problem: Problem, counts: np.ndarray, attribution: np.ndarray) -> np.ndarray:
    """Return the Jacobian of the next counts in the present ones."""
    blocks = problem.blocks
    response = np.diag(polygamma(1, counts)) - blocks * polygamma(1, counts @ blocks) @ blocks.T
    return (np.diag(attribution.sum(axis=0)) - attribution.T @ attribution) @ response
