"""Many runs of BFGS at once (Nocedal & Wright 2006), and the Hessian where they end.

Each run steps along ``B g``, for the gradient g and its own estimate B of the inverse negative
Hessian. The runs share each batch of evaluations.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from pymc_theories.estimators.base import Target

_DIFFERENCE_STEP = 1e-4
"""The step of a finite difference, over the distance within which the density changes."""
_LONGEST_STEP = 16.0
_WINDOW, _WINDOWS_AHEAD = 8, 30
"""The iterations over which a rate of gain is measured, and how far ahead it is projected."""
_BLOCK = 2**21
_MOST_STALLS = 3
"""A run ends after so many steps that gain or promise too little."""
_WIDTH_ROUNDS = 12


def _exact(target: Target, x: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Evaluate the model's gradient, unless an infinite predictor makes it NaN for no reason."""
    result = target.gradient(x)
    if result is None:
        return None
    is_lost = np.isnan(result[1][np.isfinite(result[0])]).any(-1)
    return None if is_lost.any() and is_lost.all() else result


def value_and_slope(
    target: Target, x: np.ndarray, scale: np.ndarray, exact: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Evaluate the log density, and its gradient: the model's if `exact`, or else by differences.

    `scale`, shaped ``(units, dim)``, is the distance over which the density changes.
    """
    if exact and (result := _exact(target, x)) is not None:
        return result
    units, size, dim = x.shape
    step, gradient = (
        np.maximum(_DIFFERENCE_STEP * scale[:, None], 1e-12 * np.abs(x)),
        np.empty_like(x),
    )
    for axes in np.array_split(np.arange(dim), x.size * dim // _BLOCK + 1):
        offsets = np.eye(dim)[axes] * step[:, :, None]
        shifted = x[:, :, None] + np.concatenate([0 * offsets[:, :, :1], offsets, -offsets], 2)
        values = target.evaluate(shifted.reshape(units, -1, dim)).density.reshape(units, size, -1)
        up, down = np.split(values[..., 1:], 2, -1)
        gradient[..., axes] = (up - down) / (2 * step[..., axes])
    return values[..., 0], gradient


def maximise(
    target: Target,
    x: np.ndarray,
    scale: np.ndarray,
    *,
    exact: bool = False,
    iterations: int = 80,
    precision: float = 1e-3,
    floor: Callable[[np.ndarray], np.ndarray] | None = None,
    stop_early: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run BFGS uphill from one start, a row of `x`, for each of the target's units.

    An iteration is one batch: a step that fails is tried again, shorter, in the next. A search ends
    when its steps promise or gain under `precision`, or when ``stop_early(searches, x)`` says so.
    It is given up if at its present rate it would never reach the ``floor`` of their densities.

    Returns
    -------
    x, log_density, scale
        Where each search ended, and the width that it estimates for each coordinate.
    """

    def measure(rows: np.ndarray, x: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, ...]:
        value, slope = value_and_slope(target.take(rows), x[:, None], scale, exact)
        return value[:, 0], np.nan_to_num(slope[:, 0], posinf=0, neginf=0)

    x, live = x.copy(), np.arange(len(x))
    value, gradient = measure(live, x, scale)
    # The first step is about one scale long, however steep the start.
    steepness = np.maximum(np.linalg.norm(gradient * scale, axis=-1), 1.0)
    inverse = np.eye(x.shape[1]) * (scale**2 / steepness[:, None])[:, None]
    stalls, length, live = np.zeros(len(x), int), np.ones(len(x)), live[np.isfinite(value)]
    earlier = value.copy()
    for count in range(1, iterations + 1):
        if not len(live):
            break
        step = length[live, None] * (inverse[live] @ gradient[live, :, None])[..., 0]
        widths = np.sqrt(inverse[live].diagonal(0, 1, 2))
        new_value, new_slope = measure(live, x[live] + step, widths)
        gain, promise = new_value - value[live], np.vecdot(step, gradient[live])
        up, is_steep = gain > 0, np.vecdot(step, new_slope) > promise / 3
        # A parabola through the failed step tells how much shorter the next should be.
        shorter = length[live] * np.nan_to_num(promise / (promise - gain) / 2).clip(0.05, 0.5)
        longer = np.where(is_steep, np.clip(2 * length[live], 1, _LONGEST_STEP), 1.0)
        length[live] = np.where(up, np.minimum(longer, 8 * length[live]), shorter)
        is_small = np.where(up, gain, promise) < precision
        stalls[live] = np.where(is_small, stalls[live] + 1, stalls[live] * ~up)
        moved = live[up]
        inverse[moved] = _bfgs_update(inverse[moved], step[up], gradient[moved] - new_slope[up])
        x[moved], value[moved], gradient[moved] = x[moved] + step[up], new_value[up], new_slope[up]
        live = live[stalls[live] < _MOST_STALLS]
        if floor is not None and not count % _WINDOW:
            hope, earlier = value + _WINDOWS_AHEAD * (value - earlier), value.copy()
            live = live[(hope >= floor(value))[live]]
        if stop_early is not None:
            live = live[~stop_early(live, x[live])]
    return x, value, np.sqrt(inverse.diagonal(0, 1, 2))


def maximise_from_several(
    target: Target, starts: np.ndarray, scale: np.ndarray, *, prunes: bool = False, **options: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run `maximise` from starts shaped ``(units, starts, dim)``, and keep each unit's best end.

    If it `prunes`, a run is given up once it cannot catch up with its unit's best.
    """
    units, count, dim = starts.shape

    def floor(logps: np.ndarray) -> np.ndarray:
        return np.repeat(logps.reshape(units, count).max(1), count)

    ends, logps, widths = maximise(
        target.take(np.repeat(np.arange(units), count)),
        starts.reshape(-1, dim),
        np.tile(scale, (units * count, 1)),
        floor=floor if prunes else None,
        **options,
    )
    best = logps.reshape(units, count).argmax(1) + count * np.arange(units)
    return ends[best], logps[best], widths[best]


def _bfgs_update(inverse: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    s, y = step[..., None], change[..., None]
    curvature = s.mT @ y
    product = inverse @ y
    cross = s @ product.mT
    updated = inverse + (1 + y.mT @ product / curvature) * (s @ s.mT) / curvature
    updated -= (cross + cross.mT) / curvature
    diagonal = np.diagonal(updated, axis1=1, axis2=2)
    sound = (curvature[:, 0, 0] > 0) & ((diagonal > 0) & np.isfinite(diagonal)).all(-1)
    # Where the density curves upward there is no mode in sight, so take longer steps.
    return np.where(sound[:, None, None], updated, 4 * inverse)


def curvature_factor(
    target: Target, x: np.ndarray, scale: np.ndarray, *, exact: bool = False, step: float = 0.01
) -> np.ndarray | None:
    """Find the Cholesky factor of the inverse negative Hessian at one unit's point, if any.

    The differences are taken over `step` standard deviations.
    """
    scale, dim = _axis_widths(target, x, scale), len(x)
    steps = np.diag(scale) * step
    if exact and (found := _exact(target, x + np.vstack([steps, -steps])[None])) is not None:
        hessian = np.subtract(*np.split(found[1][0], 2)) * scale / (-2 * step)
    else:
        rows, columns = np.tril_indices(dim)
        offsets = (steps[rows] + steps[columns]) / 2
        logps = target.evaluate(np.vstack([x, x + offsets, x - offsets])[None]).density[0]
        falls = np.zeros((dim, dim))
        falls[rows, columns] = falls[columns, rows] = 2 * logps[0] - sum(np.split(logps[1:], 2))
        hessian = (4 * falls - np.add.outer(*[falls.diagonal()] * 2)) / (2 * step**2)
    if not np.isfinite(hessian).all():
        return None
    try:
        return scale[:, None] * np.linalg.cholesky(np.linalg.inv((hessian + hessian.T) / 2))
    except np.linalg.LinAlgError:
        return None


def _axis_widths(target: Target, x: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Refine a guess of how far each coordinate moves for the density to fall by half a nat."""
    for _ in range(_WIDTH_ROUNDS):
        steps = np.diag(scale)
        values = target.evaluate(x + np.vstack([0 * x, steps, -steps])[None]).density[0]
        fall = np.nan_to_num(2 * values[0] - np.add(*np.split(values[1:], 2)), nan=np.inf)
        if (np.abs(np.log(np.abs(fall))) < 1).all():
            break
        scale = scale / np.sqrt(np.abs(fall).clip(1e-4, 1e4))
    return scale
