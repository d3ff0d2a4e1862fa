"""A theory's evidence over a grid of priors, and where a Bayes factor changes sign."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from pymc_theories.analysis import reweighting
from pymc_theories.comparison.plan import Run
from pymc_theories.comparison.running import Engine
from pymc_theories.theory.theory import Key, Theory
from pymc_theories.workers import Advance

ALIKE = 0.3
"""Log widths that differ by less than this may differ by chance."""
_TAIL_GAIN = 1.0
"""The nats by which a prior's tail may exceed the largest weight that the error allows for."""
_AGREEING = 3
"""The standard errors within which a fit confirms a reweighting."""
_COLUMNS = ["log_evidence", "se", "refitted", "doubtful", "width"]


def sweep(
    engine: Engine,
    settings: Sequence[Theory],
    tolerance: float,
    fit: Callable[[Theory], None],
    advance: Advance,
) -> pd.DataFrame:
    """Fit the widest prior that is still unknown, reweight it to the others, and repeat."""
    count = len(settings)
    values, errors = np.full(count, np.nan), np.full(count, np.inf)
    refitted, doubtful = np.zeros((2, count), bool)
    with np.errstate(all="ignore"):
        priors = reweighting.varied_priors(settings)
    widths = sum((prior.widths for prior in (priors or {}).values()), np.zeros(count))

    def fit_at(i: int) -> dict[Run, np.ndarray]:
        fit(settings[i])
        runs = engine.runs_of(settings[i])
        own = {run: np.array(engine.scores[run].total) for run in runs}
        values[i], errors[i] = engine.mixture(settings[i], own)
        refitted[i] = True
        doubtful[i] = any(x.doubt for run in runs for x in engine.scores[run].fits.values())
        return own

    while len(left := np.flatnonzero(~refitted & ~(errors <= tolerance))):
        anchor = _next_anchor(left, widths, is_first=not refitted.any())
        own, others = fit_at(anchor), left[left != anchor]
        if priors is not None and len(others) and not doubtful[anchor]:
            with np.errstate(all="ignore"):
                value, error = _reweighted(engine, settings[anchor], own, priors, anchor, others)
                gains = [prior.tail_gains(others, anchor) for prior in priors.values()]
            is_good = error <= tolerance
            # A prior with more in a tail than the anchor's may raise a mode that no draw visited.
            # The setting with the most there shows whether it does.
            for side in (side for gain in gains for side in gain.T):
                if (is_exposed := is_good & (side > _TAIL_GAIN)).any():
                    j = int(np.where(is_exposed, side, -np.inf).argmax())
                    if not refitted[i := others[j]]:
                        fit_at(i)
                    if not abs(values[i] - value[j]) <= _AGREEING * np.hypot(errors[i], error[j]):
                        is_good &= ~is_exposed
            is_good &= ~refitted[others]
            values[others[is_good]], errors[others[is_good]] = value[is_good], error[is_good]
        advance(len(left) - int((~refitted & ~(errors <= tolerance)).sum()))
    return pd.DataFrame(
        dict(zip(_COLUMNS, (values, errors, refitted, doubtful, widths), strict=True))
    )


def _reweighted(
    engine: Engine,
    theory: Theory,
    own: Mapping[Run, np.ndarray],
    priors: Mapping[Key, reweighting.Priors],
    anchor: int,
    others: np.ndarray,
) -> np.ndarray:
    """Give a row of other settings' log evidences, and one of errors, infinite where unsound."""
    moved = {run: reweighting.shifts(engine, run, priors, anchor, others) for run in own}
    found = np.tile([np.nan, np.inf], (len(others), 1))
    for j in range(len(others)):
        totals = {r: (own[r][0] + x[j, 0], np.hypot(own[r][1], x[j, 1])) for r, x in moved.items()}
        if all(np.isfinite(se) for _, se in totals.values()):
            found[j] = engine.mixture(theory, totals)
    return found.T


def _next_anchor(left: np.ndarray, widths: np.ndarray, is_first: bool) -> int:
    if np.ptp(widths) < ALIKE:
        return left[len(left) // 2]
    # A fit serves all much wider priors if the data dominate it, and else only slightly wider ones.
    aim = widths[left].max() - (0 if is_first else ALIKE / 2)
    return left[np.where(widths[left] >= aim, widths[left], np.inf).argmin()]


def flips(table: pd.DataFrame) -> pd.DataFrame:
    """Interpolate where the log Bayes factor crosses zero, along each setting in turn."""
    names, found = list(table.index.names), []
    flat = table.reset_index()
    for name in names:
        others = [x for x in names if x != name]
        for _, line in flat.groupby(others) if others else [(None, flat)]:
            known = line.dropna(subset="log_bf").sort_values(name)
            x, y, se = known[[name, "log_bf", "se"]].to_numpy(float).T
            # A grid that is even on the log scale is interpolated on it.
            is_log = (
                len(x) > 2
                and x.min() > 0
                and np.ptp(np.diff(np.log(x))) < np.ptp(np.diff(x)) / x.mean()
            )
            for i in np.flatnonzero((y[:-1] > 0) != (y[1:] > 0)).tolist():
                at, error = _crossing(np.log(x) if is_log else x, y, se, i)
                if is_log:
                    at, error = np.exp(at), np.exp(at) * np.expm1(2 * error) / 2
                found.append({**line[others].iloc[0], name: at, "along": name, "se": error})
    return pd.DataFrame(found, columns=[*names, "along", "se"])


def _crossing(x: np.ndarray, y: np.ndarray, se: np.ndarray, i: int) -> tuple[float, float]:
    """Place the zero that follows a point. Its error covers the curve's bend as well as noise."""
    step = x[i + 1] - x[i]
    if not np.isfinite(y[i : i + 2]).all():
        return x[i] + step / 2, step / 4
    share, slopes = (
        y[i] / (y[i] - y[i + 1]),
        np.diff(y[max(i - 1, 0) : i + 3]) / np.diff(x[max(i - 1, 0) : i + 3]),
    )
    slope = (y[i + 1] - y[i]) / step
    # Two errors reach the further end of the step, so that much is always enough.
    error = max(share, 1 - share) * step / 2
    # The slopes on either side bound the bend only if they are both known, and near this one.
    if len(slopes) == 3 and (change := abs(slopes / slope - 1).max()) < 1:
        error = min(error, change * share * (1 - share) * step)
    return x[i] + share * step, np.hypot(error, se[i : i + 2].max() / abs(slope))
