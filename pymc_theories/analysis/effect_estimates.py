"""Estimate the effects under each theory, and averaged over the theories."""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
import xarray as xr

from pymc_theories.analysis.averaging import COLUMNS, Average
from pymc_theories.analysis.contrasts import chosen_theories
from pymc_theories.analysis.effect_densities import effect_draws, predicted_effects
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.comparison.posteriors import POSITION
from pymc_theories.comparison.totals import choose, mix
from pymc_theories.display import caveat, table_caveat

AVERAGED = "(averaged)"
_POOLED = -1
"""The key, among the runs' numbers, of draws that were mixed over all the theories already."""


def effect_estimates(
    result: ComparisonSummary,
    study: str | None,
    unit: Hashable | None = None,
    effects: str | Sequence[str] | None = None,
    theories: Iterable[str] | None = None,
    ci_prob: float = 0.95,
    most: int | None = None,
) -> pd.DataFrame:
    """Give `Comparison.estimates`, for the first `most` effects. ``attrs`` counts the rest."""
    if not 0 < ci_prob < 1:
        raise ValueError(f"ci_prob must lie strictly between 0 and 1, not {ci_prob!r}.")
    totals, table, i = result._totals, result.table, choose("study", study, result.studies)
    labels = totals.labels[i]
    units = range(len(labels)) if unit is None else [choose("unit", unit, labels)]
    posterior = _Posterior.of(result, i, units)
    groups = {(str(run), "posterior"): x for run, x in posterior.draws.items()}
    names = posterior.effects() if effects is None else np.atleast_1d(effects).tolist()
    found = effect_draws(groups, names, [], strict=effects is not None)

    drawn = {totals.theories[j]: totals.branches_of(j) for j in totals.with_draws(i)}
    mixtures = {
        name: (posterior.mixture(drawn[name]), posterior.caveat(drawn[name]))
        for name in chosen_theories(result, theories)
        if name in drawn and np.isfinite(table["log_evidence"][name])
    }
    if len(table) > 1 and np.isfinite(table["log_evidence"].max(skipna=False)):
        label = AVERAGED
        while label in table.index:
            label = f"({label})"
        mixtures[label] = posterior.averaged(), table_caveat(table)

    rows = []
    for effect, own in islice(found.items(), most):
        is_mean = any(effect == x or effect.startswith(f"{x}[") for x in posterior.varying)
        for name, ((runs, average), note) in mixtures.items():
            size = average.log_weights.shape[1]
            values = [own.draws.get((str(run), "posterior"), np.empty(0))[:size] for run in runs]
            if all(len(x) == size for x in values):
                rows.append(
                    (effect, name, *average.summary(np.array(values), ci_prob), is_mean, note)
                )
    columns = ["effect", "theory", *COLUMNS, "over_units", "caveat"]
    estimates = pd.DataFrame(rows, columns=columns).set_index(columns[:2])
    estimates.attrs = {} if most is None else {"left_out": max(len(found) - most, 0)}
    return estimates


@dataclass(frozen=True)
class _Posterior:
    """Each run's draws for some of a study's units, with their own values averaged.

    Attributes
    ----------
    draws
        By run.
    common, varying
        The variables that pooling gives to all the units, and those of which each has its own.
    """

    result: ComparisonSummary
    study: int
    positions: list[int]
    draws: dict[int, xr.Dataset]
    common: dict[str, None]
    varying: set[str]

    @classmethod
    def of(cls, result: ComparisonSummary, study: int, units: Sequence[int]) -> _Posterior:
        totals, fitted = result._totals, result._fitted
        positions = [int(totals.edges[study] + i) for i in units]
        self = cls(result, study, positions, {}, {}, set())
        branches = self._stated
        branches = branches[np.isfinite(totals.scores(branches))]
        fits = totals.rows(branches)[:, positions[0]]
        runs = dict(
            zip(totals.fits["run"][fits].tolist(), totals.fits["coupled"][fits], strict=True)
        )
        for run in (run for run in runs if run not in totals.unrecorded):
            draws = fitted._group("posterior", run, positions) or xr.Dataset()
            self.draws[run] = self._over_units(draws, bool(runs[run]))
        if totals.unrecorded & runs.keys() and np.isfinite(
            result.table["log_evidence"].max(skipna=False)
        ):
            # Thousands of sub-models are drawn from together, each as far as it is probable.
            chosen, shares = fitted.weigh(self._stated, self._log_priors(self._stated), "posterior")
            own = totals.fits["run"][totals.rows(chosen)[:, positions[0]]].tolist()
            with suppress(ValueError):  # A ledger does not keep these draws, so it has no average.
                if mixed := fitted._mixed("posterior", own, shares, positions):
                    self.draws[_POOLED] = self._over_units(mixed[0], True)
        return self

    @property
    def _stated(self) -> np.ndarray:
        totals = self.result._totals
        return np.concatenate([totals.branches_of(i) for i in range(len(totals.theories))])

    def _log_priors(self, branches: np.ndarray) -> np.ndarray:
        totals = self.result._totals
        return np.log(totals.weights)[totals.branches["theory"][branches]]

    def _over_units(self, draws: xr.Dataset, is_joint: bool) -> xr.Dataset:
        found, rng = {}, np.random.default_rng(0)
        for key, x in draws.data_vars.items():
            name, x = str(key), x.transpose(POSITION, "chain", "draw", ...)
            if is_shared := x.attrs.get("shared"):
                self.common[name] = None
            if is_shared or len(x) == 1:
                found[name] = x.max(POSITION)  # It passes over the units that lack the variable.
                continue
            self.varying.add(name)
            if not is_joint:  # The order of separate fits' draws must not correlate them.
                flat = x.to_numpy().reshape(len(x), -1, *x.shape[3:])
                x = x.copy(data=rng.permuted(flat, axis=1).reshape(x.shape))
            found[name] = x.mean(POSITION)
        return xr.Dataset(found)

    def effects(self) -> list[str]:
        """Name what the theories predict, the group's parameters, and the study's own values."""
        predicted = predicted_effects(self.result, self.result.studies[self.study])
        public = [name for name in self.common if not name.startswith("_")]
        return list(dict.fromkeys([*predicted, *public]))

    def mixture(self, branches: np.ndarray) -> tuple[list[int], Average]:
        """Weigh some branches. Also give the run that holds each one's draws."""
        totals = self.result._totals
        scores = totals.scores(branches) + self._log_priors(branches)
        is_kept = mix(scores)[1] > 0
        branches, scores = branches[is_kept], scores[is_kept]
        fits = totals.rows(branches)[:, self.positions]
        runs = totals.fits["run"][fits[:, 0]].tolist()
        return runs, Average.weighing(totals, branches, scores, self.positions, self._size(runs))

    def caveat(self, branches: np.ndarray) -> str:
        """Label the fits that a theory's estimates rest on. A study that is not tied adds none."""
        totals = self.result._totals
        fits = totals.rows(branches)
        runs = totals.fits["run"][fits]
        # Only a bet that changes this study's fit lets the other studies weigh its branches.
        if (own := runs[:, self.positions[0]]).min() == own.max():
            fits = fits[runs == own[0]]
        return caveat(
            not np.isin(totals.fits["kind"][fits], ("exact", "estimate")).all(),
            (totals.fits["doubt"][fits] != "").any(),
        )

    def averaged(self) -> tuple[list[int], Average]:
        """Weigh every branch of every theory."""
        if _POOLED not in self.draws:
            return self.mixture(self._stated)
        totals, branches = self.result._totals, self._stated
        shares = mix(totals.scores(branches) + self._log_priors(branches))[1]
        branches, shares, size = branches[shares > 0], shares[shares > 0], self._size([_POOLED])
        each = Average.weighing(totals, branches, np.log(shares), self.positions, 1)
        # By Cauchy and Schwarz, this bounds what the evidences' errors add to that of the draws.
        extra = shares @ (each.variances - 1 + np.square(each.errors).sum(1))
        variances = np.array([1 / size + extra])
        return [_POOLED], Average({}, np.zeros((1, size)), variances, np.zeros((1, 1)))

    def _size(self, runs: Iterable[int]) -> int:
        sizes = [self.draws.get(run, xr.Dataset()).sizes for run in runs]
        return min(x.get("chain", 1) * x.get("draw", 1) for x in sizes)
