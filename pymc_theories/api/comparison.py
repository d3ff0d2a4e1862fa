"""The result of comparing theories."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pymc_theories.analysis import claims, ranking, trajectories, unit_posteriors, verdict
from pymc_theories.analysis.criteria import Criteria, criteria
from pymc_theories.analysis.held_out import held_out
from pymc_theories.analysis.observers import Observers, Weights, log_weights, observers
from pymc_theories.analysis.peb import PEB
from pymc_theories.analysis.random_effects import RandomEffects, random_effects
from pymc_theories.comparison import record, storage
from pymc_theories.comparison.fitted import Fitted
from pymc_theories.comparison.running import Engine
from pymc_theories.comparison.totals import Totals, choose
from pymc_theories.display import caveat, result_html
from pymc_theories.errors import UnreliableEvidenceError, check_choice
from pymc_theories.files import PathLike, destination
from pymc_theories.report.page import write_comparison

type Finisher = Callable[[Engine], None]


class Comparison:
    """Each theory's evidence over some studies, as `compare`, `load` and a `Ledger` return it.

    It is immutable: every table and array that it gives is a copy. An argument that names a study
    may be left out when there is only one.
    """

    __slots__ = ("_engine", "_finish", "_fitted", "_strict")

    def __init__(
        self,
        tree: xr.DataTree,
        engine: Engine | None = None,
        finish: Finisher | None = None,
        strict: bool = False,
    ) -> None:
        self._engine, self._finish, self._strict = engine, finish, strict
        self._fitted = Fitted(Totals(tree), engine)

    @property
    def _totals(self) -> Totals:
        return self._fitted.totals

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._totals.record,)

    @property
    def table(self) -> pd.DataFrame:
        """The theories, best first.

        ``log_evidence`` is in nats, ``log_bf`` is that minus the best's, and ``probability`` starts
        from even odds; each has its numerical error beside it. ``evidence_against`` grades the gap
        by Kass & Raftery. ``accuracy`` minus ``complexity`` is the log evidence. ``kind`` is
        "exact", "estimate" or "approximate", and ``doubtful`` marks a total that holds an
        unreliable fit.
        """
        return ranking.theory_table(self._totals)

    @property
    def verdict(self) -> str:
        """The result in plain sentences, with the pooling and whatever else qualifies it."""
        return "\n".join(verdict.verdict(self._totals, self.table))

    @property
    def studies(self) -> list[str]:
        """The names of the studies, in order."""
        return self._totals.studies.tolist()

    @property
    def predictions(self) -> pd.DataFrame:
        """One row for each prediction: its ``stance``, and the studies it was ``tested_in``."""
        totals, stated = self._totals, self._totals.stated
        rows = [
            (
                totals.theories[i],
                totals.effects[j],
                stated["prediction"][i, j],
                stated["stance"][i, j],
                tuple(totals.studies[stated["tested"][i, j].astype(bool)]),
            )
            for i, j in np.argwhere(stated["stance"] != "")
        ]
        columns = ["theory", "effect", "prediction", "stance", "tested_in"]
        return pd.DataFrame(rows, columns=columns).set_index(["theory", "effect"])

    @property
    def diagnostics(self) -> pd.DataFrame:
        """One row for each fit in the totals: its method, error, checks and ``doubt``."""
        totals, tables = self._totals, []
        for i, theory in enumerate(totals.theories):
            rows = np.unique(totals.rows(totals.branches_of(i)))
            units = [(theory, *totals.units[j]) for j in totals.fits["position"][rows]]
            names = ("log_evidence", "se", *record.TEXTS, *record.DIAGNOSTICS)
            index = pd.MultiIndex.from_tuples(units, names=["theory", "study", "unit"])
            tables.append(pd.DataFrame({name: totals.fits[name][rows] for name in names}, index))
        return pd.concat(tables)

    def to_datatree(self) -> xr.DataTree:
        """Copy the tree that backs the result. docs/storage.md describes it."""
        return self._totals.record.copy(deep=True)

    def __repr__(self) -> str:
        table = self.table[["log_evidence", "se", "log_bf", "probability", "evidence_against"]]
        formats: Any = {"se": "{:.2g}".format, "probability": "{:.3g}".format}
        return (
            f"{table.to_string(float_format='{:.3f}'.format, formatters=formats)}\n{self.verdict}"
        )

    def _repr_html_(self) -> str:
        columns = ["log_evidence", "se", "log_bf", "probability", "evidence_against"]
        return result_html([self.verdict, self.table[[*columns, "kind", "doubtful"]]])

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
            ``doubtful`` if it rests on an unreliable fit or on unchecked weights, or is unknown.

        Notes
        -----
        Coupled units are left out by reweighting. Where that fails the others are fitted again,
        by `compare` for the first few such units, and for the rest by this call or by `save`.
        """
        self._fitted.complete_left_out()
        return trajectories.influence(self._totals, self.table)

    def claims(self, statistic: Literal["claim", "se", "doubtful"] = "claim") -> pd.DataFrame:
        """Score each commitment as Corcoran, Hohwy & Friston (2023) do.

        A commitment claims the log evidence of the theory as stated, minus that of the same theory
        with this one effect flipped. `Agnostic` and silence claim 0, and a flip that the prior
        cannot make gives NaN. Differences between claims are not Bayes factors. The first call
        fits the flipped theories.

        Parameters
        ----------
        statistic : {"claim", "se", "doubtful"}
            The claims, their numerical errors, or whether each holds an unreliable fit.

        Returns
        -------
        DataFrame
            Theories by effects, in nats.
        """
        check_choice("statistic", statistic, claims.STATISTICS)
        totals = self._with_flips()
        if not totals.branches["fitted"].all():
            raise ValueError(
                "The flipped theories were not fitted before this result was stored. Run compare "
                "again, and call .claims() or .save() on its result."
            )
        if statistic == "claim":
            self._check(np.flatnonzero(totals.branches["uses"].any(1)))
        return claims.claims(totals)[statistic]

    def inclusion(self, prior: Weights | None = None) -> pd.DataFrame:
        """Give each effect's inclusion Bayes factor: how the data moved the odds that it is there.

        Parameters
        ----------
        prior : mapping, optional
            From each theory to its prior weight. By default they are equal.

        Returns
        -------
        DataFrame
            By effect: its ``prior`` and posterior ``probability``, and ``log_bf`` for presence.
        """
        return claims.inclusion(self._totals, self._log_prior(prior))

    def families(self, families: Mapping[Any, Iterable[str]]) -> pd.DataFrame:
        """Rank families of theories, given as a mapping from each name to its members.

        Each family starts with the same probability, whatever its size. The columns are `table`'s.
        """
        return ranking.family_table(self._totals, families)

    def observers(self, priors: Mapping[Any, Weights]) -> Observers:
        """Update each party's own prior, given as ``{party: {theory: weight}}``."""
        table = self.table
        beliefs = observers(table["log_evidence"], priors, se=table["se"])
        return replace(beliefs, caveat=caveat(table))

    def random_effects(self, study: str | None = None, **options: Any) -> RandomEffects:
        """Estimate how frequent each theory is, if a study's units may follow different ones.

        Parameters
        ----------
        study : str, optional
        **options
            ``prior_counts``, ``method``, ``families`` and ``random_seed``, as for `random_effects`.
        """
        totals, i = self._totals, choose("study", study, self.studies)
        rows = totals.rows(np.flatnonzero(totals.branches["flipped"] < 0))[:, totals.span(i)]
        hedged = ((totals.stated["stance"] == "agnostic") & totals.stated["tested"][..., i]).any()
        if hedged or totals.fits["coupled"][rows].any():
            cause = "an Agnostic bet" if hedged else "their pooling"
            raise ValueError(
                f"The units of {self.studies[i]!r} are coupled by {cause}, so they cannot each "
                "follow a theory of their own. Compare definite theories with "
                "pooling='independent'."
            )
        units = self.units(self.studies[i])
        found = random_effects(units, se=units["se"], **dict[str, Any](random_seed=0) | options)
        note = caveat(self.table)
        return replace(
            found, caveat=note, families=found.families and replace(found.families, caveat=note)
        )

    def peb(
        self,
        theory: str,
        parameters: Sequence[str],
        design: pd.DataFrame | None = None,
        study: str | None = None,
        **options: Any,
    ) -> PEB:
        """Fit a linear group model to independent units, from the moments of their draws.

        Parameters
        ----------
        theory : str
        parameters : list of str
            Free variables that have normal priors under that theory.
        design, **options
            As for `peb`.
        study : str, optional

        Raises
        ------
        ValueError
            If the posteriors are so far from Gaussian that their moments would mislead.
        """
        names = [parameters] if isinstance(parameters, str) else list(parameters)
        chosen = (
            choose("theory", theory, self._totals.theories),
            choose("study", study, self.studies),
        )
        return unit_posteriors.checked_peb(self._fitted, *chosen, names, design=design, **options)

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
            The theories' prior weights in the average. By default they are equal.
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
        if predictive and self._fitted.engine:
            kinds += ["prior_predictive", "posterior_predictive"]
        weights = self._log_prior(prior)[totals.branches["theory"][branches]]
        tree = self._fitted.tree(branches, weights, i, units, kinds)
        if note := caveat(self.table.loc[totals.theories[list(chosen)]]):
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

    def criteria(
        self, *, leave_out: Hashable = "row", random_effects: str | Sequence[str] | None = None
    ) -> Criteria:
        """Put LOO, AIC and BIC beside the evidence, and say if their rankings differ.

        AIC and BIC integrate random effects out, as lme4 does, and count the other parameters that
        enter the likelihood. They are summed over independent units. It needs the live models,
        which a stored result lacks.

        Parameters
        ----------
        leave_out : "row", "unit", or the name of a column or a dim
            What LOO leaves out at a time: one observation, one of the studies' units, or one level
            of a grouping inside a model. A level's own effects are integrated out.
        random_effects : str or list of str, optional
            The variables inside the models that are effects of subjects or items, or ``[]`` for
            none. By default they are read from the models. A `Varying` effect is always random.

        Returns
        -------
        Criteria

        Raises
        ------
        ValueError
            If `leave_out` names no grouping of the observations, or `random_effects` no variable.
        """
        return criteria(self._fitted, self.table, leave_out, random_effects)

    def held_out(self, data: Any, study: str | None = None) -> pd.DataFrame:
        """Score further observations of a study's units, which the theories were not fitted to.

        Parameters
        ----------
        data : DataFrame, mapping or pymc.Model
            In the form of the study's own data, or a model of the new data if it had none.
        study : str, optional

        Returns
        -------
        DataFrame
            By theory, best first. ``elpd`` sums each observation's log posterior predictive
            density; ``se`` is its Monte Carlo error, and ``sampling_se`` that over other data. An
            observation that lies where the posterior has few draws is ``refitted``. If too many
            do, the score is ``doubtful`` and its ``se`` infinite.

        Raises
        ------
        ValueError
            If the data have a level that was not fitted, or the builder gives the parameters
            another meaning for them, as it does if it scales by the data that it is given.
        """
        return held_out(self._fitted, choose("study", study, self.studies), data)

    def save(self, path: PathLike, *, complete: bool = True) -> None:
        """Write a netCDF file for `load`. An older file is replaced only by a whole new one.

        Parameters
        ----------
        path : str or Path
        complete : bool
            Whether first to compute what only the live models can give: the claims, every unit's
            influence, and the draws from the priors.
        """
        destination(path)
        storage.write(self._completed() if complete else self._totals.record, "comparison", path)

    def report(self, path: PathLike, *, include: Any = ()) -> None:
        """Write one HTML page that opens offline: the verdict, theories, plots and methods.

        It fits the flipped theories, as `claims` does, if that has not been done.

        Parameters
        ----------
        path : str or Path
        include : list of results, or a mapping from heading to result
            Further results, such as `random_effects`, whose verdicts, tables and plots to add.
        """
        write_comparison(path, self, include)

    def _log_prior(self, prior: Weights | None) -> np.ndarray:
        theories = self._totals.theories
        return (
            np.zeros(len(theories)) if prior is None else log_weights(prior, theories, "the prior")
        )

    def _with_flips(self) -> Totals:
        """Fit the flipped theories, once. No number that was there before changes."""
        if self._engine is not None and self._finish is not None:
            self._finish(self._engine)
            self._fitted.totals, self._finish = Totals(record.build(self._engine)), None
        return self._totals

    def _completed(self) -> xr.DataTree:
        """Give the record with all that only the live models can compute."""
        if self._engine is None:
            return self._totals.record
        self._with_flips()
        self._fitted.complete_left_out()
        return record.build(self._engine, self._fitted.for_storage())

    def _check(self, branches: np.ndarray) -> None:
        if self._strict and len(self._totals.doubts(branches)):
            raise UnreliableEvidenceError(
                f"Some evidence is unreliable. {verdict.doubts_text(self._totals, branches)} "
                "Raise the budget or the tolerance; or pass unreliable='mark' to carry on, with "
                "these units marked in every total. This error's .result holds all that was "
                "computed.",
                Comparison(self._totals.record, self._engine, self._finish),
            )
