"""A theory's evidence over a grid of priors, and where a Bayes factor changes sign."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np
import pandas as pd

from pymc_theories.analysis.sweep import reweighting
from pymc_theories.analysis.sweep.redrawing import Redrawn, redrawn
from pymc_theories.comparison.coupled import Coupled
from pymc_theories.comparison.coupling import passes
from pymc_theories.comparison.plan import Run
from pymc_theories.comparison.run_fits import RunFits
from pymc_theories.comparison.run_fitter import RunFitter
from pymc_theories.comparison.workers import Advance
from pymc_theories.engine.fit import Fit
from pymc_theories.theory.theory import Key, Theory

ALIKE = 0.3
"""Log widths that differ by less than this may differ by chance."""
_TAIL_GAIN = 1.0
"""The nats by which a prior's tail may exceed the largest weight that the error allows for."""
_AGREEING = 3
"""The standard errors within which a fit confirms a reweighting."""
_ALL_AGREEING = 6
"""The same for each of thousands of units, whose errors are themselves estimates."""
_EXPOSED = np.log(10)
"""A setting that could raise a lost mode's share more than tenfold calls for a fit as a check."""
_MOST_FAILURES = 2
"""Fresh draws may disagree with a fit once by chance. After that they are not tried again."""
_COLUMNS = ["log_evidence", "se", "refitted", "doubtful", "width"]


def sweep(
    fitter: RunFitter,
    settings: Sequence[Theory],
    tolerance: float,
    fit: Callable[[Theory], None],
    advance: Advance,
) -> pd.DataFrame:
    """Fit the widest prior that is still unknown, move that fit to the others, and repeat."""
    with np.errstate(all="ignore"):
        priors = reweighting.varied_priors(settings)
    curve = _Curve(fitter, settings, priors or {}, tolerance, fit)
    widths = sum((prior.widths for prior in curve.priors.values()), np.zeros(len(settings)))
    failures = 0
    while len(left := curve.unknown()):
        anchor = _next_anchor(left, widths, is_first=not curve.refitted.any())
        curve.fit_at(anchor)
        if priors is not None and not curve.doubtful[anchor]:
            # The few draws that each of many units keeps serve too few settings to be worth a try.
            is_single = all(
                isinstance(fitter.prepared[run], Coupled) or len(fitter.results[run].fits) == 1
                for run in fitter.runs_of(settings[anchor])
            )
            if is_single:
                curve.reweight(anchor)
            if failures < _MOST_FAILURES:
                failures += not curve.redraw(anchor)
            if not is_single:
                curve.reweight(anchor)
        advance(len(left) - len(curve.unknown()))
    columns = curve.values, curve.errors, curve.refitted, curve.doubtful, widths
    return pd.DataFrame(dict(zip(_COLUMNS, columns, strict=True)))


class _Curve:
    """What is known so far of a theory's evidence at each setting."""

    def __init__(
        self,
        fitter: RunFitter,
        settings: Sequence[Theory],
        priors: Mapping[Key, reweighting.Priors],
        tolerance: float,
        fit: Callable[[Theory], None],
    ) -> None:
        self._fitter, self._settings, self._tolerance, self._fit = fitter, settings, tolerance, fit
        self.priors = priors
        self.values, self.errors = np.full(len(settings), np.nan), np.full(len(settings), np.inf)
        self.refitted, self.doubtful = np.zeros((2, len(settings)), bool)

    def unknown(self) -> np.ndarray:
        return np.flatnonzero(~self.refitted & ~(self.errors <= self._tolerance))

    def _reachable(self, anchor: int) -> np.ndarray:
        """List the unknown settings whose priors lie within the support of the anchor's."""
        others = self.unknown()
        with np.errstate(all="ignore"):
            for prior in self.priors.values():
                others = others[prior.within_support(others, anchor)] if len(others) else others
        return others

    def _totals(self, i: int) -> dict[Run, np.ndarray]:
        runs = self._fitter.runs_of(self._settings[i])
        return {run: np.array(self._fitter.results[run].total) for run in runs}

    def fit_at(self, i: int) -> None:
        if self.refitted[i]:
            return
        self._fit(self._settings[i])
        own, scores = self._totals(i), self._fitter.results
        self.values[i], self.errors[i] = self._fitter.mixture(self._settings[i], own)
        self.refitted[i] = True
        self.doubtful[i] = any(x.doubt for run in own for x in scores[run].fits.values())

    def reweight(self, anchor: int) -> None:
        """Serve the settings for which the anchor's own draws are enough."""
        if not len(others := self._reachable(anchor)):
            return
        theory, own = self._settings[anchor], self._totals(anchor)
        with np.errstate(all="ignore"):
            value, error = _reweighted(self._fitter, theory, own, self.priors, anchor, others)

        def is_confirmed(j: int) -> bool:
            self.fit_at(i := others[j])
            return abs(self.values[i] - value[j]) <= _AGREEING * np.hypot(self.errors[i], error[j])

        self._accept(anchor, others, value, error, is_confirmed)

    def redraw(self, anchor: int) -> bool:
        """Serve settings by fresh draws from the anchor's density. Say whether that is any use."""
        fitter, theory, others = self._fitter, self._settings[anchor], self._reachable(anchor)
        if len(others) < 2:  # The check would fit a lone setting anyway.
            return True
        chosen, found = np.r_[anchor, others], dict[Run, Redrawn]()
        with np.errstate(all="ignore"):
            for run in fitter.runs_of(theory):
                own = redrawn(fitter, run, self.priors, chosen, self._tolerance)
                if own is None or not _agrees(own, 0, fitter.results[run]):
                    return False
                found[run] = own
        sums = {r: np.c_[x.values.sum(0), np.hypot.reduce(x.errors)] for r, x in found.items()}
        value, error = _mixed(fitter, theory, {run: x[1:] for run, x in sums.items()})

        @cache
        def is_confirmed(j: int) -> bool:
            pairs = zip(found.values(), self._checks(others[j]), strict=True)
            return all(_agrees(own, j + 1, check) for own, check in pairs)

        # The draws follow the modes that the anchor has. The settings that could raise another
        # the most are fitted, and each vouches for those that lie between it and the anchor.
        exposure = np.max([x.exposure[1:] for x in found.values()], 0)
        while (is_exposed := (error <= self._tolerance) & (exposure > _EXPOSED)).any():
            j = int(np.where(is_exposed, exposure, -np.inf).argmax())
            if not is_confirmed(j):
                return False
            covered = [x.lie_between(others, anchor, others[j]) for x in self.priors.values()]
            exposure[np.all(covered, 0)] = exposure[j] = 0.0
        self._accept(anchor, others, value, error, is_confirmed)
        return True

    def _checks(self, i: int) -> list[RunFits | Fit]:
        """Fit a setting's runs as a check. Of tied units that needs only the total."""
        fitter, theory = self._fitter, self._settings[i]
        runs = dict.fromkeys(x for own in fitter.check_theories([theory]).values() for x in own)
        models = [fitter.prepared[run] for run in runs]
        tied = [x for x in models if isinstance(x, Coupled) and x.method == "auto"]
        if len(tied) == len(models) and not self.refitted[i]:
            with np.errstate(all="ignore"):
                return [passes.evidence_of(x, fitter.settings, x.order) for x in tied]
        self.fit_at(i)
        return [fitter.results[run] for run in runs]

    def _accept(
        self,
        anchor: int,
        others: np.ndarray,
        value: np.ndarray,
        error: np.ndarray,
        is_confirmed: Callable[[int], bool],
    ) -> None:
        is_good = error <= self._tolerance
        with np.errstate(all="ignore"):
            gains = [prior.tail_gains(others, anchor) for prior in self.priors.values()]
        # A prior with more in a tail than the anchor's may raise a mode that no draw visited.
        # The setting with the most there shows whether it does.
        for side in (side for gain in gains for side in gain.T):
            is_exposed = is_good & (side > _TAIL_GAIN)
            if is_exposed.any() and not is_confirmed(int(np.where(is_exposed, side, 0).argmax())):
                is_good &= ~is_exposed
        is_good &= ~self.refitted[others]
        self.values[others[is_good]], self.errors[others[is_good]] = value[is_good], error[is_good]


def _agrees(drawn: Redrawn, column: int, check: RunFits | Fit) -> bool:
    """Tell whether a sound fit agrees with fresh draws, in total and in each independent unit."""
    values, errors = drawn.values[:, column], drawn.errors[:, column]
    if isinstance(check, Fit):
        fits, (total, se) = [check], (check.log_evidence, check.se)
    else:
        fits, (total, se) = list(check.fits.values()), check.total
        for (unit, *tied), value, error in zip(drawn.blocks, values, errors, strict=True):
            own = check.fits[unit]
            if not tied and abs(value - own.log_evidence) > _ALL_AGREEING * np.hypot(error, own.se):
                return False
    is_near = abs(values.sum() - total) <= _AGREEING * np.hypot(np.linalg.norm(errors), se)
    return is_near and not any(fit.doubt for fit in fits)


def _reweighted(
    fitter: RunFitter,
    theory: Theory,
    own: Mapping[Run, np.ndarray],
    priors: Mapping[Key, reweighting.Priors],
    anchor: int,
    others: np.ndarray,
) -> np.ndarray:
    """Give a row of other settings' log evidences, and one of errors, infinite where unsound."""
    moved = {run: reweighting.shifts(fitter, run, priors, anchor, others) for run in own}
    totals = {r: np.c_[own[r][0] + x[:, 0], np.hypot(own[r][1], x[:, 1])] for r, x in moved.items()}
    return _mixed(fitter, theory, totals)


def _mixed(fitter: RunFitter, theory: Theory, totals: Mapping[Run, np.ndarray]) -> np.ndarray:
    """Combine the runs' values and errors, which have a row for each setting, into the theory's."""
    return np.transpose(
        [
            fitter.mixture(theory, dict(zip(totals, rows, strict=True)))
            if all(np.isfinite(se) for _, se in rows)
            else (np.nan, np.inf)
            for rows in zip(*totals.values(), strict=True)
        ]
    )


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
