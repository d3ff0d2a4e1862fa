"""Many local searches at once, and the curvature where they end."""

from collections.abc import Callable

import numpy as np

from pymc_theories.estimators.base import Target

_STEP_LENGTHS = 4.0 ** -np.arange(-1, 5)


def _exact(target: Target, x: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Evaluate the model's gradient, unless an infinite predictor makes it NaN for no reason."""
    result = target.gradient(x)
    return None if result is None or np.isnan(result[1][np.isfinite(result[0])]).any() else result


def value_and_slope(target: Target, x: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, ...]:
    """Evaluate the log density, and its gradient in whichever way works."""
    return _exact(target, x) or (target.evaluate(x).density, slope(target, x, scale, exact=False))


def slope(target: Target, x: np.ndarray, scale: np.ndarray, exact: bool) -> np.ndarray:
    """Find the gradient at `x`: the model's if `exact` and it has one, else by differences.

    `scale`, shaped ``(units, dim)``, is the distance over which the density changes.
    """
    if exact and (result := _exact(target, x)) is not None:
        return result[1]
    units, size, dim = x.shape
    step = np.maximum(1e-4 * scale[:, None], 1e-12 * np.abs(x))
    gradient = np.empty_like(x)
    for axes in np.array_split(np.arange(dim), -(-x.size * dim // 2**21)):
        offsets = np.eye(dim)[axes] * step[:, :, None]
        shifted = x[:, None, :, None] + np.stack([offsets, -offsets], 1)
        values = target.evaluate(shifted.reshape(units, -1, dim)).density
        up, down = np.moveaxis(values.reshape(units, 2, size, len(axes)), 1, 0)
        gradient[..., axes] = (up - down) / (2 * step[..., axes])
    return gradient


def climb(
    target: Target,
    x: np.ndarray,
    scale: np.ndarray,
    *,
    exact: bool = False,
    iterations: int = 60,
    precision: float = 1e-3,
    pointless: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run BFGS uphill from one start, a row of `x`, for each of the target's units.

    A search ends when a step gains under `precision` three times running, or when
    ``pointless(searches, x)`` says so.

    Returns
    -------
    x, log_density, scale
        Where each search ended, and the width that it estimates for each coordinate.
    """
    count, dim = x.shape
    x, value = x.copy(), target.evaluate(x[:, None]).density[:, 0]
    gradient = np.nan_to_num(slope(target, x[:, None], scale, exact)[:, 0], posinf=0, neginf=0)
    # The first step is about one scale long, however steep the start.
    steepness = np.maximum(np.linalg.norm(gradient * scale, axis=-1), 1.0)
    inverse = np.eye(dim) * (scale**2 / steepness[:, None])[:, None]
    stalls, live = np.zeros(count, int), np.flatnonzero(np.isfinite(value))
    for _ in range(iterations):
        if not len(live):
            break
        searches, rows = target.take(live), np.arange(len(live))
        direction = (inverse[live] @ gradient[live, :, None]).mT
        trial = searches.evaluate(x[live, None] + _STEP_LENGTHS[:, None] * direction)
        best = trial[rows, trial.density.argmax(-1)]
        gain = best.density - value[live]
        stalls[live] = np.where(gain < precision, stalls[live] + 1, 0)
        inverse[live[gain <= 0]] *= 1e-3
        moved, best = live[gain > 0], best[gain > 0]
        if len(moved):
            width = np.sqrt(np.diagonal(inverse[moved], axis1=1, axis2=2))
            new = slope(target.take(moved), best.x[:, None], width, exact)[:, 0]
            new = np.nan_to_num(new, posinf=0, neginf=0)
            inverse[moved] = _bfgs_update(inverse[moved], best.x - x[moved], gradient[moved] - new)
            x[moved], value[moved], gradient[moved] = best.x, best.density, new
        live = live[stalls[live] < 3]
        if pointless is not None:
            live = live[~pointless(live, x[live])]
    return x, value, np.sqrt(np.diagonal(inverse, axis1=1, axis2=2))


def _bfgs_update(inverse: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    s, y = step[..., None], change[..., None]
    curvature = s.mT @ y
    pulled = inverse @ y
    cross = s @ pulled.mT
    updated = inverse + (1 + y.mT @ pulled / curvature) * (s @ s.mT) / curvature
    updated -= (cross + cross.mT) / curvature
    diagonal = np.diagonal(updated, axis1=1, axis2=2)
    sound = (curvature[:, 0, 0] > 0) & ((diagonal > 0) & np.isfinite(diagonal)).all(-1)
    # Where the density curves upward there is no mode in sight, so take longer steps.
    return np.where(sound[:, None, None], updated, 4 * inverse)


def curvature_factor(
    target: Target, x: np.ndarray, scale: np.ndarray, *, exact: bool = False
) -> np.ndarray | None:
    """Find the Cholesky factor of the inverse negative Hessian at one unit's point, if any."""
    scale = _axis_widths(target, x, scale)
    steps = np.diag(scale) * 1e-2
    gradients = slope(target, x + np.vstack([steps, -steps])[None], scale[None] * 30, exact)[0]
    hessian = np.subtract(*np.split(gradients, 2)) * scale / -2e-2
    if not np.isfinite(hessian).all():
        return None
    try:
        return scale[:, None] * np.linalg.cholesky(np.linalg.inv((hessian + hessian.T) / 2))
    except np.linalg.LinAlgError:
        return None


def _axis_widths(target: Target, x: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Refine a guess of how far each coordinate moves for the density to fall by half a nat."""
    for _ in range(12):
        steps = np.diag(scale)
        values = target.evaluate(x + np.vstack([0 * x, steps, -steps])[None]).density[0]
        fall = np.nan_to_num(2 * values[0] - np.add(*np.split(values[1:], 2)), nan=np.inf)
        if (np.abs(np.log(np.abs(fall))) < 1).all():
            break
        scale = scale / np.sqrt(np.abs(fall).clip(1e-4, 1e4))
    return scale
