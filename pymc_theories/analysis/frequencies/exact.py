"""Choose a route to the exact posterior of the frequencies, and say how far to trust it."""

import numpy as np

from pymc_theories.analysis.frequencies.assignments import count, is_feasible
from pymc_theories.analysis.frequencies.sampling import Sampler, effective_size
from pymc_theories.analysis.frequencies.solver import Problem, Solution

_REPLICATES = 32


def exact(problem: Problem, rng: np.random.Generator) -> tuple[list[Solution], str]:
    """Return the solution, or independent replicates of it, and the name of the route."""
    if is_feasible(problem):
        return [count(problem, rng)], "enumeration"
    units, theories = problem.log_evidence.shape
    if theories <= 64 or units > 4 * theories:
        draws = 2 ** int(np.clip(np.log2(4e6 / (units + 20 * theories)), 8, 12))
        sampler = Sampler(problem, rng, max(2 * draws, 2 ** int(np.log2(256 * theories))))
        runs, weights = zip(*(sampler.replicate(draws) for _ in range(_REPLICATES)), strict=True)
        # Replicates show their true spread only if no few draws hold the weight.
        if effective_size(np.concatenate(weights)) > 0.05 * _REPLICATES * draws:
            return list(runs), "importance sampling"
    # Many theories or small prior counts give the frequencies many modes; counts cope with that.
    if units * theories <= 50_000:
        keep = int(np.clip(1e7 / (units * theories), 256, 2048))
        thinned = [count(problem, rng, keep) for _ in range(_REPLICATES)]
        if np.std([run.log_evidence for run in thinned]) < 0.7:
            return thinned, "particle filter"
    raise ValueError(
        f"The exact posterior of {theories} theories over {units} units could not be computed with "
        "a trustworthy error bar. Compare fewer theories, raise `prior_counts` (the smallest in "
        f"use is {problem.prior_counts.min():.3g}), or use method='variational'."
    )
