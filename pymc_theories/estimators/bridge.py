"""Bridge sampling between posterior draws and a Gaussian, after Warp-III.

For the unnormalised posterior p, a Gaussian q and any bridge function a, the evidence is
``E_q[p a] / E_posterior[q a]``. The best a depends on the evidence, so the two are iterated (Meng &
Wong 1996; Gronau et al. 2017).
"""

from dataclasses import dataclass, replace

import numpy as np
from arviz_stats.base import array_stats
from scipy import special

from pymc_theories.estimators.base import Estimate, NoEstimateError, Reason, Target, log_mean_exp
from pymc_theories.estimators.hierarchy.standardised import Standardised
from pymc_theories.estimators.proposals.power_transform import PowerTransform
from pymc_theories.estimators.proposals.whitening import LowRankGaussian, fit_gaussian

_MOST_RHAT = 1.05
_LEAST_OVERLAP = 25
"""The effective draws that must lie where the Gaussian has its mass."""
_MOST_MISMATCH = 6
"""The z score beyond which the two samples cannot have come from the densities they claim."""
_FITTED, _FITTED_EACH = 3000, 20
"""The draws that the Gaussian is fitted to: so many, and so many more for each dimension."""
_UNTHINNED, _MOST_THINNED = 5000, 3
"""Chains with several times so many draws are thinned, since neighbours add little."""
_AUTOCORRELATION = 4.0
"""About how many draws of a chain are worth one."""
_SLOPES_FROM = 16
"""From this dimension on, gradients improve the Gaussian by more than they cost."""
_BLOCK = 2**21
_LEAST_GAUSSIAN_DRAWS, _MOST_PER_DRAW = 4096, 16
"""The Gaussian's draws: the fewest in a batch, and the most for each effective posterior draw."""
_MOST_ITERATIONS, _PRECISION = 500, 1e-8


@dataclass(frozen=True)
class _WarpedGaussian:
    """A Gaussian, in the coordinates that some powers make."""

    powers: PowerTransform
    gaussian: LowRankGaussian

    @classmethod
    def fit(cls, target: Target, chains: np.ndarray) -> _WarpedGaussian:
        """Use powers only if they raise the likelihood of the draws."""
        x = chains.reshape(1, -1, target.dim)
        weights = np.full(x.shape[:2], 1 / x.shape[1])
        skewed = PowerTransform.for_heavy_tails(x, weights).fitted(x, weights, _AUTOCORRELATION)
        found = target.gradient(x) if target.dim > _SLOPES_FROM else None
        options = []
        for powers in (PowerTransform.shift(skewed.centre), skewed):
            (u, log_slopes), slopes = powers.forward(x), found and powers.pull_back(x, found[1])
            gaussian = fit_gaussian(u.reshape(chains.shape), slopes)
            options.append(
                (np.mean(gaussian.log_density(u) + log_slopes.sum(-1)), powers, gaussian)
            )
        return cls(*max(options, key=lambda option: option[0])[1:])

    def outward(self, offsets: np.ndarray) -> np.ndarray:
        return self.powers.backward(self.gaussian.mean + offsets)[0]

    def log_ratio(self, target: Target, x: np.ndarray, density: np.ndarray) -> np.ndarray:
        """Divide the density, made symmetric about the Gaussian's mean, by the Gaussian."""
        [u], log_slopes = self.powers.forward(x)
        mirror = self.outward(self.gaussian.mean - u)
        mirrored = target.evaluate(mirror[None]).density - self.powers.forward(mirror)[1].sum(-1)
        both = np.logaddexp(density - log_slopes.sum(-1), mirrored)[0]
        return both - np.log(2) - self.gaussian.log_density(u)


def bridge(
    target: Target,
    rng: np.random.Generator,
    chains: np.ndarray,
    tolerance: float,
    drivers: np.ndarray,
) -> Estimate:
    """Estimate one unit's evidence from posterior draws shaped ``(chains, draws, dim)``.

    The first third of each chain fits the Gaussian, and the rest enter the optimal bridge (Meng
    & Wong 1996) with the posterior made symmetric about its mean (Meng & Schilling 2002). The
    error is that of Frühwirth-Schnatter (2004), with the draws' effective sample size. The other
    coordinates are first standardised given the `drivers`, which takes most funnels out.
    """
    every = int(np.clip(chains[..., 0].size // _UNTHINNED, 1, _MOST_THINNED))
    count, length, dim = (chains := chains[:, ::every]).shape
    cut, given = min(length // 3, (_FITTED + _FITTED_EACH * dim) // count + 1), chains
    if len(drivers) and np.isfinite(chains).all() and chains[:, :cut].std((0, 1)).all():
        target = standardised = Standardised.fit(target, chains[:, :cut], drivers)
        chains = standardised.inward(chains)
    flat = target.evaluate(chains.reshape(1, -1, dim))[0]
    if not np.isfinite(flat.density).all():
        raise NoEstimateError("Some draws are impossible under the model. Are they from another?")
    if (chains.std((0, 1)) == 0).any():
        raise NoEstimateError("The draws of a parameter never move. Sample the model again.")
    draws = flat[np.arange(count * length).reshape(count, length)]
    used = draws[:, cut:]
    warp = _WarpedGaussian.fit(target, chains[:, :cut])
    own = warp.log_ratio(target, used.x.reshape(-1, dim), used.density.ravel())

    def effective(values: np.ndarray) -> float:
        size = array_stats.ess(values.reshape(count, -1), method="mean")
        return float(np.nan_to_num(np.minimum(size, values.size), nan=values.size))

    own_size, other = effective(own), np.empty(0)
    while True:
        wanted = max(len(other) // 2, 2 * int(own_size), _LEAST_GAUSSIAN_DRAWS)
        for size in np.diff([*range(0, wanted, max(_BLOCK // dim, 1)), wanted]):
            x = warp.outward(warp.gaussian.coloured(rng.standard_normal((size, dim))))
            density = target.evaluate(x[None]).density[0]
            other = np.append(other, warp.log_ratio(target, x, density))
        odds = np.log(own_size / len(other))
        log_evidence = _solve(own, other, odds)
        # The chance that a point came from the Gaussian, and from the posterior.
        own_terms = special.expit(log_evidence - own - odds)
        other_terms = special.expit(other + odds - log_evidence)
        own_error = own_terms.var() / own_terms.mean() ** 2 / effective(own_terms)
        other_error = other_terms.var() / other_terms.mean() ** 2 / len(other)
        se = float(np.nan_to_num(np.sqrt(own_error + other_error), nan=np.inf, posinf=np.inf))
        if (
            se <= tolerance
            or other_error < own_error / 3
            or len(other) >= _MOST_PER_DRAW * own_size
        ):
            break

    columns = np.concatenate([chains, draws.density[..., None]], -1)
    halves = columns[:, length % 2 :].reshape(2 * count, -1, dim + 1)
    rhat = float(np.nanmax(array_stats.rhat(halves, chain_axis=0, draw_axis=1, method="identity")))
    overlap = own_terms.mean() * own_size
    mismatch = _mismatch(own_terms, other_terms, effective(own_terms))
    diagnostics = {"effective_sample": own_size, "rhat": rhat, "overlap": overlap}
    points, weights = replace(flat, x=given.reshape(-1, dim)), np.full(len(flat.x), 1 / len(flat.x))
    estimate = Estimate("bridge", "estimate", log_evidence, se, points, weights, diagnostics)
    if rhat > _MOST_RHAT:
        return estimate.doubted(Reason.CHAINS_DISAGREE, f"the chains disagree (R-hat {rhat:.2f})")
    if not overlap > _LEAST_OVERLAP:
        doubt = "the draws and the Gaussian fitted to them hardly overlap"
        return estimate.doubted(Reason.SMALL_SAMPLE, doubt)
    if mismatch > _MOST_MISMATCH:
        doubt = "the draws do not follow this model's posterior"
        return estimate.doubted(Reason.NOT_CONVERGED, doubt)
    return estimate


def _solve(own: np.ndarray, other: np.ndarray, odds: float) -> float:
    """Iterate the optimal bridge's fixed-point equation."""
    estimate = float(np.median(own))
    for _ in range(_MOST_ITERATIONS):
        above = log_mean_exp(special.log_expit(other + odds - estimate))
        below = log_mean_exp(special.log_expit(estimate - own - odds))
        change = above - below - odds
        estimate += change
        if not abs(change) > _PRECISION:
            break
    return estimate


def _mismatch(own_terms: np.ndarray, other_terms: np.ndarray, own_size: float) -> float:
    """Test, as a z score, that both samples see the same region of overlap (Hahn & Then 2009)."""
    means, variances = [], []
    for terms, chance, size in (
        (own_terms, 1 - own_terms, own_size),
        (other_terms, other_terms, len(other_terms)),
    ):
        means.append(np.average(chance, weights=terms + 1e-300))
        variances.append(np.var(terms * (chance - means[-1])) / terms.mean() ** 2 / size)
    return float(abs(means[0] - means[1]) / np.sqrt(sum(variances) + 1e-8))
