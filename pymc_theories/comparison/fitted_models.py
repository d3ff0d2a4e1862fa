"""A comparison's draws as a DataTree, and what its theories predict."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from pymc_theories.comparison import posteriors
from pymc_theories.comparison.posteriors import texts
from pymc_theories.comparison.run_draws import DATA_GROUPS
from pymc_theories.comparison.run_fitter import RunFitter
from pymc_theories.comparison.run_groups import MOST_VALUES, NO_SAMPLER, RunGroups
from pymc_theories.comparison.totals import Totals

QUANTILES = (0.025, 0.25, 0.5, 0.75, 0.975)
_MOST_STORED = 2**21
_MOST_SHOWN = 2000
_PREDICTIVE_DRAWS = 400


class FittedModels(RunGroups):
    """The groups of ArviZ's DataTree, for any mixture of a comparison's branches."""

    def __init__(self, totals: Totals, fitter: RunFitter | None) -> None:
        super().__init__(totals, fitter)
        self._predictive: dict[int, xr.Dataset] = {}

    def tree(
        self,
        branches: np.ndarray,
        log_weights: Any,
        study: int,
        units: Sequence[int],
        kinds: Sequence[str],
    ) -> xr.DataTree:
        """Gather the groups that can be had for some of a study's units."""
        positions = [int(self.totals.edges[study] + i) for i in units]
        labels, groups = [self.totals.labels[study][i] for i in units], {}
        for kind in kinds:
            chosen, shares = self.weigh(branches, log_weights, kind)
            if found := self._mixed(
                kind, [self.run_at(b, positions[0]) for b in chosen], shares, positions
            ):
                arrange = posteriors.by_observation if kind in DATA_GROUPS else posteriors.by_unit
                groups[kind] = arrange(found[0], labels)
                owners = self.totals.branches["theory"]
                if kind == "posterior" and len(set(owners[branches])) > 1:
                    names = self.totals.theories.to_numpy(object)[owners[chosen]][
                        found[1].reshape(4, -1)
                    ]
                    groups["sample_stats"] = xr.Dataset({"theory": (("chain", "draw"), names)})
        if not groups["posterior"]:
            # A theory with no free variable still has a posterior, from which ArviZ reads the dims.
            sample = groups.get("log_likelihood", xr.Dataset()).coords
            groups["posterior"] = xr.Dataset(
                coords={d: sample[d] for d in ("chain", "draw") if d in sample}
            )
        return xr.DataTree.from_dict({k: x for k, x in groups.items() if x or k == "posterior"})

    def predictive(self, study: int) -> xr.Dataset:
        """Summarise what each theory predicts for a study's observations."""
        stored = self.totals.record.children.get("predictive")
        if stored is not None and str(study) in stored.children:
            return stored[str(study)].to_dataset().copy(deep=True)
        if study not in self._predictive:
            self._predictive[study] = self._summarised(study)
        return self._predictive[study].copy(deep=True)

    def _summarised(self, study: int) -> xr.Dataset:
        totals = self.totals
        shown = totals.with_draws(study)
        rows = [self._predictions(theory, study) for theory in shown]
        whole = xr.concat(rows, "theory", join="outer", fill_value={"variable": "", "unit": ""})  # type: ignore[arg-type]
        return whole.assign_coords(theory=texts(totals.theories[shown]))

    def _predictions(self, theory: int, study: int) -> xr.Dataset:
        positions = range(self.totals.edges[study], self.totals.edges[study + 1])
        positions = positions[:: -(-len(positions) // _MOST_SHOWN)]
        branches, room = self.totals.branches_of(theory), _MOST_SHOWN // len(positions)
        runs = {branch: self.run_draws(self.run_at(branch, positions[0])) for branch in branches}
        columns: dict[str, list[Any]] = {
            name: [] for name in ("observed", "variable", "unit", "prior", "posterior")
        }
        for unit in (self.units[i] for i in positions):
            observed = runs[branches[0]].values("observed_data", unit)
            flat = np.concatenate([np.empty(0), *(x.ravel() for x in observed.values())])
            shown = np.arange(len(flat))[:: -(-len(flat) // room) or 1]
            names = np.repeat(texts(observed), [x.size for x in observed.values()])
            columns["observed"] += list(flat[shown])
            columns["variable"] += list(names[shown])
            columns["unit"] += [str(unit[1])] * len(shown)
            size = int(np.clip(MOST_VALUES // 4 // max(len(flat), 1), 40, _PREDICTIVE_DRAWS))
            for stage in ("prior", "posterior"):
                summary = np.full((len(shown), len(QUANTILES) + 1), np.nan)
                if stage == "prior" or np.isfinite(self.totals.scores(branches).max()):
                    chosen, shares = self.weigh(branches, 0.0, stage)
                    with suppress(*NO_SAMPLER):
                        drawn = (runs[b].values(f"{stage}_predictive", unit, size) for b in chosen)
                        parts = [posteriors.flat(x)[:, shown] for x in drawn if x]
                        if parts:
                            draws = posteriors.interleaved(parts, shares)
                            found = np.quantile(draws, QUANTILES, axis=0, method="inverted_cdf")
                            summary = np.c_[found.T, _mean(draws)]
                columns[stage] += list(summary)
        bands = np.reshape([columns["prior"], columns["posterior"]], (2, -1, len(QUANTILES) + 1))
        return xr.Dataset(
            {
                "observed": ("observation", np.array(columns["observed"], float)),
                "predicted": (("stage", "observation", "quantile"), bands[..., :-1]),
                "expected": (("stage", "observation"), bands[..., -1]),
                **{name: ("observation", texts(columns[name])) for name in ("variable", "unit")},
            },
            {
                "stage": texts(["prior", "posterior"]),
                "observation": np.arange(bands.shape[1]),
                "quantile": list(QUANTILES),
            },
        )

    def for_storage(self) -> dict[str, xr.Dataset]:
        """Compute the nodes that let a loaded result be plotted and checked like a live one."""
        totals, nodes = self.totals, self._pools_for_storage() if self.totals.unrecorded else {}
        rows = np.unique(totals.rows(np.flatnonzero(totals.branches["flipped"] < 0)))
        runs = {
            int(run): totals.fits["position"][totals.fits["run"] == run].tolist()
            for run in np.unique(totals.fits["run"][rows])
            if run not in totals.unrecorded
        }
        is_small = (
            sum(self._size(run, positions) for run, positions in runs.items()) <= _MOST_STORED
        )
        for run, positions in runs.items():
            has_draws = np.isfinite(totals.fits["log_evidence"][totals.fits["run"] == run]).all()
            for kind in (
                "prior",
                *["observed_data", "log_likelihood"] * int(is_small and has_draws),
            ):
                nodes |= self._computed(kind, run, positions)
        return nodes | {f"predictive/{i}": self.predictive(i) for i in range(len(totals.studies))}


@np.errstate(invalid="ignore", over="ignore")
def _mean(draws: np.ndarray) -> np.ndarray:
    """Average some predictions. Where a prior lets them run off to infinity, there is no mean."""
    return draws.mean(0)
