"""Search the shared parameters with all units at once, for modes that adding them in turn lost."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pymc_theories.estimators import proposal
from pymc_theories.estimators.base import Points, Streams, log_mean_exp, resample, usable
from pymc_theories.estimators.inner import Cohort, Common, Units, cohorts_of
from pymc_theories.estimators.modes import Mode, missed_modes

_INNER = 8


@dataclass(frozen=True)
class _Marginal:
    """The joint density of the shared parameters. Fixed inner draws make it a smooth function."""

    common: Common
    cohorts: Sequence[Cohort]
    seed: int

    @property
    def dim(self) -> int:
        return self.common.prior.dim

    @property
    def levels(self) -> np.ndarray:
        return self.common.prior.levels

    def __len__(self) -> int:
        return 1

    def take(self, units: Any) -> Self:
        return self

    def gradient(self, x: np.ndarray, power: float = 1.0) -> None:
        return None

    def initial(self) -> np.ndarray:
        return np.empty((1, 0, self.dim))

    def draw(self, rngs: Streams, size: int) -> np.ndarray:
        return self.common.prior.draw(rngs, size)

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
    shared: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
) -> list[Mode]:
    """List the peaks that lie apart from a weighted sample of the posterior."""
    cohorts: list[Cohort] = []
    for units, positions in groups:
        if units.dim:
            cohorts += (x for x, _ in cohorts_of(units, positions, common, None, rng))
        else:
            cohorts.append(Cohort(units, positions))
    target: Any = _Marginal(common, cohorts, int(rng.integers(2**63)))
    fitted = proposal.fit(shared[None], weights[None], 4, [rng])
    known = target.evaluate(shared[None, resample(weights, 64, rng)])
    # The known mass is measured on this same rough scale, so that the peaks compare with it.
    mass = -log_mean_exp(fitted.log_density(known.x) - known.density)
    if not np.isfinite(mass).all():
        mass = known.density.max(1)
    scouts = 128 if any(units.dim for units, _ in groups) else 2048
    return [x for x in missed_modes(target, [rng], known, mass, fitted, scouts)[0] if x.is_summit]
