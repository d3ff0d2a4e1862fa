"""Search the shared parameters with all units at once, for modes that adding them in turn lost."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pymc_theories.estimators.base import (
    Points,
    log_mean_exp,
    quartile_spread,
    resample,
    usable,
)
from pymc_theories.estimators.proposals import mixture
from pymc_theories.estimators.search.modes import Mode, ModeSearch, likelihood_maxima, missed_modes
from pymc_theories.estimators.tied.nested_importance import Joint
from pymc_theories.estimators.tied.unit_integrals import Alone, Cohort, Common, Units, cohorts_of
from pymc_theories.estimators.wrapped import Wrapped

_INNER = 8
_CANDIDATES = 3
"""How many peaks of the approximate density are measured with proposals of their own."""


@dataclass(frozen=True)
class _SharedMarginal(Wrapped):
    """The joint density of the shared parameters. Fixed inner draws make it a smooth function."""

    common: Common
    cohorts: Sequence[Cohort]
    seed: int

    def take(self, units: Any) -> Self:
        return self

    def initial(self) -> np.ndarray:
        return np.empty((1, 0, self.dim))

    def evaluate(self, x: np.ndarray) -> Points:
        flat = x.reshape(1, -1, self.dim)
        values, total = self.common.values(flat)[0], np.zeros(flat.shape[1])
        for cohort in self.cohorts:
            inner = cohort.integrate(
                flat[0], values, _INNER, np.random.default_rng(self.seed), True
            )
            total += inner.log_likelihood.sum(0)
        prior, likelihood = self.common.prior.evaluate(flat), total.reshape(x.shape[:2])
        base, density = (y.reshape(x.shape[:2]) for y in (prior.base, prior.density))
        return Points(x, base, usable(density + likelihood), likelihood)


def lost_modes(
    common: Common,
    groups: Sequence[tuple[Units, np.ndarray]],
    joint: Joint,
    rng: np.random.Generator,
) -> list[Mode]:
    """List the peaks that lie apart from the weighted sample of a joint posterior."""

    def marginal(belief: Mode | None) -> _SharedMarginal:
        cohorts: list[Cohort] = []
        for units, positions in groups:
            if units.dim:
                cohorts += (x for x, _ in cohorts_of(units, positions, common, belief, rng))
            else:
                cohorts.append(Cohort(units, positions))
        return _SharedMarginal(common.prior, common, cohorts, int(rng.integers(2**63)))

    target, has_own = marginal(None), any(units.dim for units, _ in groups)
    fitted = mixture.fit(joint.shared[None], joint.weights[None], 4, [rng])
    known = target.evaluate(joint.shared[None, resample(joint.weights, 64, rng)])
    # The known mass is measured by this same approximation, so that the peaks compare with it.
    mass = -log_mean_exp(fitted.log_density(known.x) - known.density)
    if not np.isfinite(mass).all():
        mass = known.density.max(1)
    [modes] = missed_modes(
        target, [rng], known, mass, fitted, ModeSearch() if has_own else ModeSearch(2048, 64)
    )
    if has_own:
        # A unit's own parameters may lie elsewhere in another mode, so each is measured afresh.
        candidates = [*modes[:_CANDIDATES], _favoured_by_likelihoods(common, joint)]
        total, modes = np.array([joint.log_evidence]), []
        for x in filter(None, candidates):
            modes += missed_modes(
                marginal(x), [rng], known, total, fitted, ModeSearch(1), x.x[None, None]
            )[0]
    return [mode for mode in modes if mode.is_maximum]


def _favoured_by_likelihoods(common: Common, joint: Joint) -> Mode | None:
    """Find where the units' own maxima put the shared parameters, if they fit far better there."""
    best, places, gains = joint.weights.argmax(), [], []
    for cohort, points in joint.own:
        alone: Any = Alone(cohort.units, common, None)
        shared = np.broadcast_to(joint.shared, (len(alone), *joint.shared.shape))
        x = np.concatenate([shared, points.x], -1)
        top = likelihood_maxima(alone, x[:, [best]], quartile_spread(x)[1][:, 0], ModeSearch())
        places.append(top[:, 0, : common.prior.dim])
        # Fitting noise gains half a nat for each parameter.
        gains.append(alone.evaluate(top).likelihood[:, 0] - points.likelihood[:, best] - alone.dim)
    if not np.concatenate(gains).mean() > 0:
        return None
    centre, scale = quartile_spread(np.vstack(places))
    spread = np.sqrt(joint.weights @ np.square(joint.shared - joint.weights @ joint.shared))
    return Mode(centre[0], np.diag(np.minimum(scale[0], spread)), np.nan)
