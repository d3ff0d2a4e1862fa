"""One of ArviZ's groups for a mixture of runs: from the record, or else from the live models."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import xarray as xr

from pymc_theories.checkpoint import digest
from pymc_theories.comparison import posteriors
from pymc_theories.comparison.conjugate_runs import Conjugate, interleaved
from pymc_theories.comparison.posteriors import POSITION
from pymc_theories.comparison.record import MOST_DEFERRED, run_nodes, unit_list
from pymc_theories.comparison.run_draws import DATA_GROUPS, PRIOR_GROUPS, RunDraws
from pymc_theories.comparison.run_fits import Unit
from pymc_theories.comparison.run_fitter import RunFitter
from pymc_theories.comparison.totals import Totals, mix
from pymc_theories.density.forward import Values
from pymc_theories.errors import InvalidModelError

MOST_VALUES = 2**27
NO_SAMPLER = InvalidModelError, NotImplementedError
"""What drawing raises for an improper prior, and for a distribution that has no sampler."""


class RunGroups:
    """Finds a comparison's runs, and mixes their draws."""

    def __init__(self, totals: Totals, fitter: RunFitter | None) -> None:
        self.totals, self._fitter, self._run_draws = totals, fitter, dict[int, RunDraws]()
        self.units = unit_list(fitter.plan) if fitter else []

    @property
    def fitter(self) -> RunFitter:
        """The live models."""
        if self._fitter is None:
            raise ValueError(
                "This needs the models themselves, and a stored result holds no code. Call it on "
                "what compare returns."
            )
        return self._fitter

    def run_draws(self, run: int) -> RunDraws:
        """Give access to a run's live models."""
        if run not in self._run_draws:
            self._run_draws[run] = RunDraws(self.fitter, list(self.fitter.results)[run])
        return self._run_draws[run]

    def run_at(self, branch: int, position: int) -> int:
        """Find the run that fitted a unit under a branch."""
        return int(self.totals.fits["run"][self.totals.rows(np.array([branch]))[0, position]])

    def weigh(
        self, branches: np.ndarray, log_weights: Any, kind: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Keep the branches that have any probability, before the data or after, and give that."""
        totals = self.totals
        scores = (
            totals.branches["log_prior"][branches]
            if kind in PRIOR_GROUPS
            else totals.scores(branches)
        )
        shares = mix(scores + log_weights)[1]
        if kind not in PRIOR_GROUPS and not np.isfinite(scores.max()):
            theory = totals.branches["theory"][branches[np.isnan(scores).argmax()]]
            raise ValueError(
                f"{totals.theories[theory]!r} "
                "has no posterior, because the data are impossible under it or a fit failed. See "
                ".diagnostics."
            )
        return branches[shares > 0], shares[shares > 0]

    def _mixed(
        self, kind: str, runs: Sequence[int], shares: np.ndarray, positions: Sequence[int]
    ) -> tuple[xr.Dataset, np.ndarray] | None:
        """Mix some runs' values of one group. Also say which of them each draw is from."""
        pools = np.array([self._pool(run) for run in runs])
        if pools.any() and kind in PRIOR_GROUPS:
            return None
        apart, places = np.flatnonzero(pools == 0), np.cumsum(pools == 0) - 1
        parts = [
            x for i in apart.tolist() if (x := self._group(kind, runs[i], positions)) is not None
        ]
        if len(parts) < len(apart):
            return None
        sizes = [4 * part.sizes.get("draw", 1) for part in parts]
        source = posteriors.picks(shares, min(sizes or [self._draw_count]))
        for pool in dict.fromkeys(filter(None, pools[source])):
            picked = {i: runs[i] for i in np.unique(source[pools[source] == pool]).tolist()}
            if (pooled := self._pooled(kind, picked, source, positions)) is None:
                return None
            places[pools == pool] = len(parts)
            parts.append(pooled)
        parts = [x.isel(draw=slice(len(source) // 4), missing_dims="ignore") for x in parts]
        return posteriors.mixed(parts, places[source]), source

    def _pool(self, run: int) -> int:
        """Identify the linear model of a sub-model whose draws are not recorded, or give 0.

        There may be thousands, so they are drawn from together, and only as far as needed.
        """
        if run not in self.totals.unrecorded or self._fitter is None:
            return int(run in self.totals.unrecorded)
        return id(cast(Conjugate, self.run_draws(run).prepared).models)

    @property
    def _draw_count(self) -> int:
        return self._fitter.settings.draws if self._fitter else 4

    def _pooled(
        self, kind: str, runs: Mapping[int, int], source: np.ndarray, positions: Sequence[int]
    ) -> xr.Dataset | None:
        if self._fitter is None:
            return self._stored_pool(kind, source, positions)
        first, results = next(iter(runs.values())), list(self.fitter.results.values())
        if kind in DATA_GROUPS and self._size(first, positions) > MOST_VALUES:
            return None
        source = np.resize(source, self._draw_count)
        draws = {
            unit: interleaved({i: results[run].fits[unit].draws for i, run in runs.items()}, source)
            for unit in (self.units[i] for i in positions)
        }
        return _joined(self._computed(kind, first, positions, draws).values(), positions)

    def _stored_pool(
        self, kind: str, source: np.ndarray, positions: Sequence[int]
    ) -> xr.Dataset | None:
        if kind != "posterior":
            return None
        stored = self.totals.record.children.get("pooled")
        for node in () if stored is None else stored.children.values():
            if node.attrs["source"] == digest(source.tolist()) and positions[0] in node[POSITION]:
                return _joined([node.to_dataset()], positions)
        raise ValueError(
            f"A stored result has the draws of a linear model's {MOST_DEFERRED} most probable "
            "sub-models, and of the average under the theories' own weights. For others, call this "
            "on what compare returns."
        )

    def _pools_for_storage(self) -> dict[str, xr.Dataset]:
        """Keep the draws that unrecorded sub-models give to the average over the theories."""
        totals, nodes = self.totals, {}
        stated = np.concatenate([totals.branches_of(i) for i in range(len(totals.theories))])
        weights = np.log(totals.weights)[totals.branches["theory"][stated]]
        chosen, shares = self.weigh(stated, weights, "posterior")
        source = posteriors.picks(shares, self._draw_count)
        for study in range(len(totals.studies)):
            positions = range(totals.edges[study], totals.edges[study + 1])
            runs = {i: self.run_at(chosen[i], positions[0]) for i in np.unique(source).tolist()}
            runs = {i: run for i, run in runs.items() if run in totals.unrecorded}
            if len({*map(self._pool, runs.values())}) == 1:
                draws = cast(xr.Dataset, self._pooled("posterior", runs, source, positions))
                nodes[f"pooled/{study}"] = posteriors.escaped(draws).assign_attrs(
                    source=digest(source.tolist())
                )
        return nodes

    def _group(self, kind: str, run: int, positions: Sequence[int]) -> xr.Dataset | None:
        stored = self.totals.record.children.get(kind)
        if stored is not None and str(run) in stored.children:
            parts = [node.to_dataset() for node in stored[str(run)].children.values()]
        elif kind == "posterior":
            parts = []
        elif self._fitter is None or (
            kind in DATA_GROUPS and self._size(run, positions) > MOST_VALUES
        ):
            return None
        else:
            parts = list(self._computed(kind, run, positions).values())
        found = _joined(parts, positions)
        return xr.Dataset() if found is None and kind == "posterior" else found

    def _size(self, run: int, positions: Sequence[int]) -> int:
        observed = (self.run_draws(run).values("observed_data", self.units[i]) for i in positions)
        return self.fitter.settings.draws * sum(
            x.size for values in observed for x in values.values()
        )

    def _computed(
        self,
        kind: str,
        run: int,
        positions: Sequence[int],
        draws: Mapping[Unit, Values] | None = None,
    ) -> dict[str, xr.Dataset]:
        units = [self.units[i] for i in positions]
        try:
            found = list(self.run_draws(run).by_structure(kind, units, draws or {}))
        except NO_SAMPLER:
            return {}
        return run_nodes(self.fitter, kind, run, found, {self.units[i]: i for i in positions})


def _joined(nodes: Iterable[xr.Dataset], positions: Sequence[int]) -> xr.Dataset | None:
    parts = [x.isel({POSITION: np.isin(x[POSITION], positions)}) for x in nodes]
    parts = [posteriors.restored(x) for x in parts if x.sizes[POSITION]]
    return posteriors.joined(parts, positions) if parts else None
