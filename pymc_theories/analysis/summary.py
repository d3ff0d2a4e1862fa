"""All that the record of a comparison says by itself, with no further fit."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, override

import numpy as np
import pandas as pd
import xarray as xr

from pymc_theories.analysis import claims, ranking, trajectories, verdict
from pymc_theories.analysis.observers import Observers, observers
from pymc_theories.analysis.probabilities import Weights, log_weights
from pymc_theories.analysis.random_effects import RandomEffects
from pymc_theories.analysis.robustness import Robustness, robustness, stored_checks
from pymc_theories.comparison import record
from pymc_theories.comparison.alternatives import Checks
from pymc_theories.comparison.fitted_models import FittedModels
from pymc_theories.comparison.run_fitter import RunFitter
from pymc_theories.comparison.specification import ATTRIBUTE, Specification
from pymc_theories.comparison.totals import Totals, choose
from pymc_theories.display import table_caveat
from pymc_theories.errors import check_choice
from pymc_theories.results import Result


class ComparisonSummary(Result):
    """The part of a `Comparison` that analyses, plots and reports read."""

    __slots__ = ("_claims", "_fitted", "_table")
    _plot = "plot_evidence"

    def __init__(self, tree: xr.DataTree, fitter: RunFitter | None = None) -> None:
        self._fitted = FittedModels(Totals(tree), fitter)
        self._claims: dict[str, pd.DataFrame] | None = None
        self._table: pd.DataFrame | None = None

    @property
    def _totals(self) -> Totals:
        return self._fitted.totals

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._totals.record,)

    @property
    def table(self) -> pd.DataFrame:
        """The theories, best first.

        ``log_evidence`` is in nats, ``log_bf`` is that minus the best's, and ``probability`` starts
        from the theories' weights; each has its numerical error beside it. ``evidence_against``
        grades the gap by Kass & Raftery. ``accuracy`` minus ``complexity`` is the log evidence.
        ``kind`` is "exact", "estimate" or "approximate", and ``doubtful`` marks a total that holds
        a doubtful fit.
        """
        if self._table is None:  # No later fit changes it.
            self._table = ranking.theory_table(self._totals)
        return self._table.copy()

    @property
    def verdict(self) -> str:
        """The result in plain sentences, with the pooling and whatever else qualifies it."""
        return "\n".join(verdict.verdict(self._totals, self.table))

    @property
    def doubt(self) -> str | None:
        """Which fits in the totals failed their checks, and why, if any did."""
        return self._doubt_of(np.flatnonzero(self._totals.branches["flipped"] < 0))

    @property
    def is_approximate(self) -> bool:
        """Whether some total rests on Laplace's method or an ELBO."""
        return bool((self.table["kind"] == "approximate").any())

    @property
    def studies(self) -> list[str]:
        """The names of the studies, in order."""
        return self._totals.studies.tolist()

    @property
    def theories(self) -> pd.DataFrame:
        """One row for each theory: its ``statement``, ``weight``, ``authors`` and ``rationale``.

        The last two are empty where none were given or recorded.
        """
        totals = self._totals
        columns = {"statement": totals.stated["statement"], "weight": totals.weights}
        notes = {name: totals.stated.get(name, "") for name in ("authors", "rationale")}
        return pd.DataFrame(columns | notes, totals.theories, copy=True)

    @property
    def predictions(self) -> pd.DataFrame:
        """One row for each prediction: its ``stance``, and the studies it was ``tested_in``."""
        stated = self._totals.stated
        theories, effects, studies = (
            stated[x].astype(object) for x in ("theory", "effect", "study")
        )
        rows = [
            (
                theories[i],
                effects[j],
                stated["prediction"][i, j],
                stated["stance"][i, j],
                tuple(studies[stated["tested"][i, j].astype(bool)]),
            )
            for i, j in np.argwhere(stated["stance"] != "")
        ]
        columns = ["theory", "effect", "prediction", "stance", "tested_in"]
        return pd.DataFrame(rows, columns=columns).set_index(["theory", "effect"])

    @property
    def diagnostics(self) -> pd.DataFrame:
        """One row for each fit in the totals: its method, error, checks and ``doubt``."""
        totals = self._totals
        own = [np.unique(totals.rows(totals.branches_of(i))) for i in range(len(totals.theories))]
        rows, theories = np.concatenate(own), totals.theories.repeat([*map(len, own)])
        units = zip(theories, totals.fits["position"][rows], strict=True)
        index = pd.MultiIndex.from_tuples(
            [(theory, *totals.units[j]) for theory, j in units], names=["theory", "study", "unit"]
        )
        names = ("log_evidence", "se", *record.TEXTS, *record.DIAGNOSTICS)
        return pd.DataFrame({name: totals.fits[name][rows] for name in names}, index)

    def to_datatree(self) -> xr.DataTree:
        """Copy the tree that backs the result. docs/storage.md describes it."""
        return self._totals.record.copy(deep=True)

    def specification(self, study: str | None = None) -> Specification | None:
        """Give a study's likelihood, priors and data, written out so that they can be rebuilt.

        It is None if the study was stored by a release that did not record them.
        """
        node = self._totals.record[f"studies/{choose('study', study, self.studies)}"]
        return Specification.from_json(node.attrs[ATTRIBUTE]) if ATTRIBUTE in node.attrs else None

    def units(self, study: str | None = None) -> xr.DataArray:
        """Give each unit's log evidence in a study.

        Returns
        -------
        xarray.DataArray
            With dims ``("theory", "unit")``, and the coordinates ``se`` and ``doubtful``. It sums
            to the study's total. Where pooling or `Agnostic` couples the units, each entry is
            log p(unit | earlier units).
        """
        return trajectories.unit_evidence(self._totals, choose("study", study, self.studies))

    def trajectory(self, by: Literal["unit", "study"] = "unit") -> xr.Dataset:
        """Give the cumulative evidence after each unit or study, in the order given.

        Returns
        -------
        xarray.Dataset
            ``log_evidence`` and ``probability``, with their errors, by ``("theory", "step")``.
        """
        check_choice("by", by, ("unit", "study"))
        return trajectories.trajectory(self._totals, by == "study")

    def influence(self) -> pd.DataFrame:
        """Say how much the verdict owes to each unit.

        Returns
        -------
        DataFrame
            By study and unit. ``contribution`` is the part of the winner's lead over the runner-up
            that goes with the unit, and ``lead_without`` its lead over all rivals without the
            unit. The unit ``decides`` if another theory is then ``best_without``. A row is
            ``doubtful`` if it rests on a doubtful fit or on unchecked weights, or is unknown.

        Notes
        -----
        Coupled units are left out by reweighting. Where that fails the others are fitted again,
        by `compare` for the first few such units, and for the rest by this call or by `save`.
        """
        return trajectories.influence(self._with_left_out(), self.table)

    def robustness(self, *, unbounded: bool = False) -> Robustness:
        """Say how far the verdict survives other priors and poolings of the disputed effects.

        The comparison is repeated with those priors half and twice as wide, and with each other
        way to pool the units and the studies. docs/sensitivity.md defines them. The first call
        fits them. A stored result gives what was checked before it was stored.

        Parameters
        ----------
        unbounded : bool
            Whether to fit even the alternatives that would take much work, which are otherwise
            listed as not checked. Later calls, `save` and `report` keep what this finds.

        Returns
        -------
        Robustness
        """
        winner = str(self.table.index[0])
        return self._marked(robustness(self._totals, winner, self._checks(unbounded)))

    def claims(self, statistic: Literal["claim", "se", "doubtful"] = "claim") -> pd.DataFrame:
        """Score each commitment as Corcoran, Hohwy & Friston (2023) do.

        A commitment claims the log evidence of the theory as stated, minus that of the same theory
        with this one effect flipped. A hypothesis in text flips to its complement. `Agnostic` and
        silence claim 0, and a flip that the prior cannot make gives NaN. Differences between claims
        are not Bayes factors. The first call fits the flipped theories.

        Parameters
        ----------
        statistic : {"claim", "se", "doubtful"}
            The claims, their numerical errors, or whether each holds a doubtful fit.

        Returns
        -------
        DataFrame
            Theories by effects, in nats.
        """
        check_choice("statistic", statistic, claims.STATISTICS)
        totals = self._with_flips(is_checked=statistic == "claim")
        is_committed = np.isin(totals.stated["stance"], claims.COMMITTED).any()
        if (
            not totals.branches["fitted"].all()
            or is_committed > (totals.branches["flipped"] >= 0).any()
        ):
            raise ValueError(
                "The flipped theories were not fitted before this result was stored. Run compare "
                "again, and call .claims() or .save() on its result."
            )
        if self._claims is None:
            self._claims = claims.claims(totals)
        return self._claims[statistic].copy()

    def inclusion(self, prior: Weights | None = None, *, matched: bool = False) -> pd.DataFrame:
        """Give each effect's inclusion Bayes factor: how the data moved the odds that it is there.

        Parameters
        ----------
        prior : mapping, optional
            From each theory to its prior weight, in place of the theories' own.
        matched : bool
            Whether to weigh only theories that have a twin which differs in this effect alone. In
            an ANOVA a main effect then gets no credit for its interactions.

        Returns
        -------
        DataFrame
            By effect: its ``prior`` and posterior ``probability`` among the theories that are
            weighed, and ``log_bf`` for presence. ``strength`` grades that, and says whether it is
            for or against.
        """
        return claims.inclusion(self._totals, self._log_prior(prior), matched)

    def families(self, families: Mapping[Any, Iterable[str]]) -> pd.DataFrame:
        """Rank families of theories, given as a mapping from each name to its members.

        Each family starts with the same probability, whatever its size. The columns are `table`'s.
        """
        return ranking.family_table(self._totals, families)

    def observers(self, priors: Mapping[Any, Weights]) -> Observers:
        """Update each party's own prior, given as ``{party: {theory: weight}}``."""
        table = self.table
        return self._marked(observers(table["log_evidence"], priors, se=table["se"]))

    def idata(
        self,
        theory: str | None = None,
        study: str | None = None,
        unit: Hashable | None = None,
        *,
        prior: Weights | None = None,
        predictive: bool = False,
        pointwise: bool = True,
    ) -> xr.DataTree:
        """Give a theory's fit to a study, or the average over all the theories.

        Parameters
        ----------
        theory : str, optional
            Without it, draws come from each theory in proportion to its posterior probability,
            and ``sample_stats`` names the theory of each.
        study : str, optional
        unit : optional
            One unit's label. Without it, a study of several units has a ``unit`` dim.
        prior : mapping, optional
            The theories' prior weights in the average, in place of their own.
        predictive : bool
            Whether to add prior and posterior predictive draws, which a stored result cannot.
        pointwise : bool
            Whether to give ``log_likelihood`` and ``observed_data``, which can be large.

        Returns
        -------
        xarray.DataTree
            For ArviZ: ``posterior``, ``prior`` unless it is improper, ``log_likelihood`` and
            ``observed_data``. docs/storage.md gives the sizes above which those two are left out.
            Its attribute ``caveat`` says so if a fit is "approximate" or "doubtful".
        """
        totals, i = self._totals, choose("study", study, self.studies)
        labels, everyone = totals.labels[i], range(len(totals.theories))
        units = range(len(labels)) if unit is None else [choose("unit", unit, labels)]
        chosen = everyone if theory is None else [choose("theory", theory, totals.theories)]
        branches = np.concatenate([totals.branches_of(j) for j in chosen])
        kinds = ["posterior", "prior", *["log_likelihood", "observed_data"] * pointwise]
        if predictive and self._fitted.fitter:
            kinds += ["prior_predictive", "posterior_predictive"]
        weights = self._log_prior(prior)[totals.branches["theory"][branches]]
        tree = self._fitted.tree(branches, weights, i, units, kinds)
        if note := table_caveat(self.table.loc[totals.theories[list(chosen)]]):
            tree.attrs["caveat"] = note
        return tree

    def predictive(self, study: str | None = None) -> xr.Dataset:
        """Set a study's observations beside each theory's predictions, before and after the fit.

        Each prediction is given the subject's own history; `falsify` simulates in closed loop.

        Returns
        -------
        xarray.Dataset
            ``observed``, with its ``variable`` and ``unit``, by ``("theory", "observation")``, and
            ``predicted`` by ``("theory", "stage", "observation", "quantile")``, with its mean as
            ``expected``. The stages are "prior" and "posterior". A study of over 2,000
            observations is thinned evenly.
        """
        return self._fitted.predictive(choose("study", study, self.studies))

    def _log_prior(self, prior: Weights | None) -> np.ndarray:
        if prior is None:
            return np.log(self._totals.weights)
        return log_weights(prior, self._totals.theories, "the prior")

    @override
    def _shown(self) -> dict[str, pd.DataFrame | None]:
        columns = ["log_evidence", "se", "log_bf", "probability", "evidence_against"]
        return {"": self.table[columns + ["kind", "doubtful"] * bool(self.caveat)]}

    def _marked[T: (Observers, RandomEffects, Robustness)](self, result: T) -> T:
        """Pass the doubt on to what was computed from the evidence."""
        return replace(result, doubt=self.doubt, is_approximate=self.is_approximate)

    def _doubt_of(self, branches: np.ndarray) -> str | None:
        is_doubtful = len(self._totals.doubts(branches))
        return verdict.doubts_text(self._totals, branches) if is_doubtful else None

    def _with_flips(self, is_checked: bool = False) -> Totals:
        """Give the totals with the flipped theories, which a live `Comparison` fits here."""
        return self._totals

    def _checks(self, unbounded: bool) -> list[Checks]:
        """Give the evidence under other priors and poolings, which a live `Comparison` fits."""
        return stored_checks(self._totals)

    def _with_left_out(self) -> Totals:
        """Likewise, give them with the evidence without each unit."""
        return self._totals
