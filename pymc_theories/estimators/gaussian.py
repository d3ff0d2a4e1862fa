"""Gaussian approximations: Laplace's method, and ADVI's lower bound.

At a mode m with negative Hessian H, Laplace's log evidence is
``log p(m) + d log(2 pi) / 2 - log|H| / 2`` (Tierney & Kadane 1986). ADVI maximises the ELBO,
``E_q[log p - log q]``, over Gaussians q on the unconstrained space (Kucukelbir et al. 2017).
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from pymc_theories.estimators import smc, sobol
from pymc_theories.estimators.base import (
    Effort,
    Estimate,
    NoEstimateError,
    NowhereError,
    Points,
    Reason,
    Target,
    gaussian_log_volume,
    normalise,
    quartile_spread,
    replicate_error,
)
from pymc_theories.estimators.search.modes import ModeSearch, likelihood_maxima
from pymc_theories.estimators.search.optimiser import (
    curvature_factor,
    maximise_from_several,
    value_and_slope,
)
from pymc_theories.estimators.tails import pareto_k

_SHORTFALL = 0.015
"""How far, in nats, an ELBO may lie below its optimum."""
_MOST_TEMPERED = 12
"""Up to this many dimensions, a short SMC run is a cheap way to find where to start."""
_MOST_OPTIMISED = 100
"""Beyond this many dimensions Laplace gets fewer starts, and ADVI does not start from a mode."""
_DRAWS = 256
"""The size of a cloud of starts, and of each replicate of draws from a Gaussian."""
_NEWTON_STEPS, _MOST_RESTARTS = 20, 30


def _starts(target: Target, rng: np.random.Generator) -> tuple[Points, np.ndarray]:
    """Find points to search from, best first, and each coordinate's scale."""
    if target.dim <= _MOST_TEMPERED:
        points = smc.temper(target, [rng], _DRAWS).points
    else:
        x = target.draw([rng], _DRAWS)
        centre = quartile_spread(x)[0]
        points = target.evaluate(centre + (x - centre) * np.linspace(0, 1, _DRAWS)[:, None])
    ranked = points[0, np.argsort(-points.density[0])]
    if not np.isfinite(ranked.density[0]):
        raise NowhereError
    return ranked[np.isfinite(ranked.density)], quartile_spread(points.x)[1][0, 0]


def _highest_mode(
    target: Target, starts: Points, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Optimise from several starts, and finish by Newton's method.

    Return the highest mode and its covariance's Cholesky factor, or None if it is no smooth peak.
    """
    count = 8 if target.dim <= _MOST_OPTIMISED else 2
    x = starts.x[np.geomspace(1, len(starts.x), count).astype(int) - 1]
    origins = np.concatenate([x[None, :1], target.initial()], 1)
    x = np.vstack(
        [x, origins[0, 1:], likelihood_maxima(target, origins, scale[None], ModeSearch())[0]]
    )
    [x], [value], [width] = maximise_from_several(
        target, x[None], scale, exact=True, iterations=500, precision=1e-7
    )
    for _ in range(_NEWTON_STEPS):
        factor = curvature_factor(target, x, width, exact=True)
        if factor is None:
            return None
        width = np.linalg.norm(factor, axis=1)
        whitened = value_and_slope(target, x[None, None], width[None])[1][0, 0] @ factor
        if whitened @ whitened < 1e-8:
            return x, factor
        trial = target.evaluate(x + np.outer(2.0 ** -np.arange(8), factor @ whitened)[None])[0]
        if not trial.density.max() > value:
            return (x, factor) if whitened @ whitened < 1e-2 else None
        x, value = trial.x[trial.density.argmax()], trial.density.max()
    return None


def laplace_peak(target: Target, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, float]:
    """Find one unit's highest mode, the Cholesky factor of the Gaussian there, and its log mass."""
    mode = _highest_mode(target, *_starts(target, rng))
    if mode is None:
        raise NoEstimateError(
            "The posterior has no smooth peak for Laplace's method: its highest point lies on an "
            "edge, on a ridge or down a funnel. Use method='auto'.",
            Reason.NO_PEAK,
        )
    x, factor = mode
    peak = target.evaluate(x[None, None]).density[0, 0]
    return x, factor, float(peak + gaussian_log_volume(np.diag(factor)))


def laplace(target: Target, rng: np.random.Generator) -> Estimate:
    """Approximate one unit's evidence by the Gaussian at the highest mode of its density."""
    x, factor, log_evidence = laplace_peak(target, rng)
    points, log_ratio = _gaussian_sampler(target, rng, x, factor)(_DRAWS)
    weights = normalise(np.where(np.isfinite(points.density), 0.0, -np.inf))
    diagnostics = {"pareto_k": pareto_k(log_ratio)}
    return Estimate("laplace", "approximation", log_evidence, 0.0, points, weights, diagnostics)


def advi(
    target: Target,
    rng: np.random.Generator,
    method: str,
    effort: Effort,
) -> Estimate:
    """Maximise one unit's ELBO over Gaussians, and estimate it from fresh draws.

    The draws are fixed while optimising (Giordano, Ingram & Broderick 2024), so L-BFGS applies
    and there is a point of convergence to reach.
    """
    starts, scale = _starts(target, rng)
    full = method == "fullrank_advi"
    guesses = [
        (np.median(starts.x, 0), np.diag(scale / (1 if len(scale) <= _MOST_TEMPERED else 10)))
    ]
    if target.dim <= _MOST_OPTIMISED and (mode := _highest_mode(target, starts, scale)) is not None:
        guesses.append(mode if full else (mode[0], np.diag(np.diag(mode[1]))))
    size = max(4, 2 ** int(np.ceil(np.log2(target.dim / 4))) if full else 0)
    noise = _balanced_noise(rng, size, target.dim)
    fits = [_maximise_elbo(target, noise, mean, factor, full) for mean, factor in guesses]
    _, converged, mean, factor = max(fits, key=lambda fit: fit[0])
    gain = np.inf
    # A fit to few draws falls short by a constant over their number, so a third of the last gain
    # is what remains to be had.
    while gain > 3 * _SHORTFALL and effort.room(target) > 0:
        size *= 4
        noise = _balanced_noise(rng, size, target.dim)
        gain, converged, mean, factor = _refine(target, noise, mean, factor, full)
    converged = converged and not gain > 3 * _SHORTFALL
    found = elbo(target, rng, mean, factor, method, effort)
    doubt = "the ELBO was still rising when the optimiser stopped"
    return found if converged else found.doubted(Reason.NOT_CONVERGED, doubt)


def elbo(
    target: Target,
    rng: np.random.Generator,
    mean: np.ndarray,
    factor: np.ndarray,
    method: str,
    effort: Effort,
) -> Estimate:
    """Estimate the lower bound that the Gaussian with this mean and Cholesky factor gives."""
    sample, runs = _gaussian_sampler(target, rng, mean, factor), np.empty(0)
    while True:
        points, log_ratio = sample(_DRAWS)
        if not np.isfinite(log_ratio).all():
            raise NoEstimateError(
                "The ELBO is minus infinity: the density is zero or NaN in places that any "
                "Gaussian reaches. Use method='auto'."
            )
        runs = np.append(runs, log_ratio.reshape(sobol.REPLICATES, -1).mean(-1))
        se = replicate_error(runs)
        if se <= effort.tolerance or effort.room(target) < 0:
            break
    weights = np.full(len(log_ratio), 1 / len(log_ratio))
    diagnostics = {"pareto_k": pareto_k(log_ratio)}
    return Estimate(method, "lower bound", float(runs.mean()), se, points, weights, diagnostics)


def _gaussian_sampler(
    target: Target, rng: np.random.Generator, mean: np.ndarray, factor: np.ndarray
) -> Callable[[int], tuple[Points, np.ndarray]]:
    constant = gaussian_log_volume(np.abs(np.diag(factor)))

    def sample(size: int) -> tuple[Points, np.ndarray]:
        z = special.ndtri(sobol.uniforms(rng, size, target.dim)).reshape(-1, target.dim)
        points = target.evaluate((mean + z @ factor.T)[None])[0]
        return points, points.density + np.square(z).sum(-1) / 2 + constant

    return sample


def _refine(
    target: Target, noise: np.ndarray, mean: np.ndarray, factor: np.ndarray, full: bool
) -> tuple[float, bool, np.ndarray, np.ndarray]:
    """Maximise again on new draws, and give the gain on them in place of the ELBO."""
    values = target.evaluate((mean + noise @ factor.T)[None]).density
    before = values.mean() + np.log(np.diag(factor)).sum()
    after, converged, mean, factor = _maximise_elbo(target, noise, mean, factor, full)
    return after - before if np.isfinite(before) else 0.0, converged, mean, factor


def _balanced_noise(rng: np.random.Generator, size: int, dim: int) -> np.ndarray:
    """Draw mirrored normals with exact moments, so that a Gaussian posterior is fitted exactly."""
    z = special.ndtri(sobol.uniforms(rng, size, dim)).reshape(-1, dim)
    if len(z) > 2 * dim:
        z = z @ np.linalg.inv(np.linalg.cholesky(z.T @ z / len(z))).T
    return np.vstack([z, -z]) / np.sqrt(np.square(z).mean(0))


def _maximise_elbo(
    target: Target, noise: np.ndarray, mean: np.ndarray, factor: np.ndarray, full: bool
) -> tuple[float, bool, np.ndarray, np.ndarray]:
    """Run L-BFGS in the coordinates that the current Gaussian whitens, and restart until flat."""
    from scipy.optimize import minimize  # Slow to import.

    size, dim = noise.shape
    below = np.tril_indices(dim if full else 0, -1)

    def unpack(change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        stretch = np.diag(np.exp(change[dim : 2 * dim].clip(-30, 30)))
        stretch[below] = change[2 * dim :]
        return mean + factor @ change[:dim], factor @ stretch if full else factor * stretch

    def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
        centre, root = unpack(change)
        x = (centre + (noise @ root.T if full else noise * np.diag(root)))[None]
        values, scores = value_and_slope(target, x, np.linalg.norm(root, axis=1)[None])
        # A finite penalty in place of -inf, so that the line search can back away from it.
        usable = np.isfinite(values[0]) & np.isfinite(scores[0]).all(-1)
        value = np.where(usable, values[0], values[0, usable].min(initial=0) * 2 - 1e4).mean()
        scores = np.where(usable[:, None], scores[0], 0.0)
        scores = scores @ factor if full else scores * np.diag(factor)
        spread = (scores * noise).mean(0) * np.diag(root) / np.diag(factor) + 1
        shear = (scores.T @ noise / size)[below] if full else []
        gradient = np.concatenate([scores.mean(0), spread, shear])
        return -(value + np.log(np.diag(root)).sum()), -gradient

    # In whitened coordinates, slopes this small leave about a thousandth of a nat.
    best, flat = -np.inf, 0.01 / np.sqrt(2 * dim + len(below[0]))
    for _ in range(_MOST_RESTARTS):
        start = np.zeros(2 * dim + len(below[0]))
        options = {"maxiter": 60, "ftol": 1e-13, "gtol": flat}
        result = minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
        mean, factor = unpack(result.x)
        gain, best = -result.fun - best, -result.fun
        if gain < 1e-3 or np.abs(result.jac).max() < flat:
            return best, True, mean, factor
    return best, False, mean, factor
