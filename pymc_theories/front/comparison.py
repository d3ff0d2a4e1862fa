"""A comparison, with the calls that fit more, analyse it further, store it and report it."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Literal, override

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pymc_theories.analysis import contrasts, unit_posteriors
from pymc_theories.analysis.criteria import Criteria, criteria
from pymc_theories.analysis.effect_estimates import effect_estimates
from pymc_theories.analysis.held_out import held_out
from pymc_theories.analysis.peb import PEB
from pymc_theories.analysis.random_effects import RandomEffects, random_effects
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.checkpoint import Seed
from pymc_theories.comparison import alternatives, record, storage
from pymc_theories.comparison.alternatives import Checks
from pymc_theories.comparison.further_fits import FurtherFits
from pymc_theories.comparison.totals import Totals, choose
from pymc_theories.errors import Unreliable, UnreliableEvidenceError
from pymc_theories.files import PathLike, destination
from pymc_theories.report.page import comparison_sections, write_sections
from pymc_theories.results import HOW_TO_GO_ON


class Comparison(ComparisonSummary):
    """Each theory's evidence over some studies, as `compare`, `load` and a `Ledger` return it.

    It is immutable: every table and array that it gives is a copy. An argument that names a study
    may be left out when there is only one.
    """

    __slots__ = ("_further", "_unreliable")

    def __init__(
        self, tree: xr.DataTree, further: FurtherFits | None = None, unreliable: Unreliable = "mark"
    ) -> None:
        super().__init__(tree, None if further is None else further.fitter)
        self._further, self._unreliable = further, unreliable

    def random_effects(
        self,
        study: str | None = None,
        *,
        prior_counts: ArrayLike | Mapping[Any, float] = 1.0,
        method: Literal["exact", "variational"] = "exact",
        families: Mapping[Any, Iterable[Hashable]] | None = None,
        random_seed: Seed = 0,
    ) -> RandomEffects:
        """Estimate how frequent each theory is, if a study's units may follow different ones.

        Parameters
        ----------
        study : str, optional
        prior_counts, method, families, random_seed
            As for `random_effects`.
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
        found = random_effects(
            units, prior_counts, method, se=units["se"], families=families, random_seed=random_seed
        )
        return self._marked(
            replace(found, families=found.families and self._marked(found.families))
        )

    def peb(
        self,
        theory: str,
        parameters: Sequence[str],
        design: pd.DataFrame | None = None,
        study: str | None = None,
        *,
        components: Literal["single", "all", "none"] = "single",
        effect_precision: float = 1.0,
        between_precision: float = 16.0,
        log_precision_mean: float = 0.0,
        log_precision_variance: float = 1 / 16,
        tightening: float = 1 / 16,
    ) -> PEB:
        """Fit a linear group model to independent units, from the moments of their draws.

        Parameters
        ----------
        theory : str
        parameters : list of str
            Free variables that have normal priors under that theory.
        design, components, effect_precision, between_precision
            As for `peb`.
        study : str, optional
        log_precision_mean, log_precision_variance, tightening
            As for `peb`.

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
        return unit_posteriors.checked_peb(
            self._fitted,
            *chosen,
            names,
            design=design,
            components=components,
            effect_precision=effect_precision,
            between_precision=between_precision,
            log_precision_mean=log_precision_mean,
            log_precision_variance=log_precision_variance,
            tightening=tightening,
        )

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
        return criteria(self, leave_out, random_effects)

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
            influence, the draws from the priors, and `robustness`.
        """
        destination(path)
        storage.write(self._completed() if complete else self._totals.record, "comparison", path)

    def bayes_factors(self, theories: Iterable[str] | None = None) -> pd.DataFrame:
        """Give the Bayes factor of every pair of theories.

        Parameters
        ----------
        theories : list of str, optional
            Those to pair, at most 300. By default all, best first.

        Returns
        -------
        DataFrame
            By ``theory`` and the later one that it is set ``against``: the ``bayes_factor``, its
            log ``log_bf`` with its numerical error, its ``strength``, and any ``caveat``.
        """
        return contrasts.bayes_factors(self, theories)

    def by_study(self, reference: str | None = None) -> pd.DataFrame:
        """Give each study's log Bayes factors against a reference theory, by default the best.

        Where pooling or `Agnostic` ties the studies, each is scored given those before it. So a
        theory's rows add up to its log Bayes factor over all the studies.

        Returns
        -------
        DataFrame
            By study and theory: ``against``, ``log_bf`` with its error, and any ``caveat``.
        """
        return contrasts.by_study(self, reference, None)

    def estimates(
        self,
        study: str | None = None,
        unit: Hashable | None = None,
        *,
        effects: str | Sequence[str] | None = None,
        ci_prob: float = 0.95,
    ) -> pd.DataFrame:
        """Estimate the effects under each theory, and averaged by the theories' probabilities.

        Parameters
        ----------
        study : str, optional
        unit : optional
            One unit's label. Without it, an effect that units do not share is averaged over them.
        effects : str or list of str, optional
            Any variables or elements. By default those that a theory predicts, and the group's.
        ci_prob : float
            The probability of each equal-tailed interval.

        Returns
        -------
        DataFrame
            By effect and theory, with ``"(averaged)"`` last: ``mean``, ``lower`` and ``upper``,
            each with its Monte Carlo error; whether it is a mean ``over_units``; and any
            ``caveat``. A theory has no row if it lacks the effect or a posterior, and an effect
            has no average if some theory lacks it.
        """
        return effect_estimates(self, study, unit, effects, ci_prob=ci_prob)

    def report(
        self,
        path: PathLike,
        *,
        include: Any = (),
        question: str | None = None,
        reference: str | None = None,
    ) -> None:
        """Write a report that stands alone: the verdict, theories, estimates, models and data.

        It fits the flipped theories, as `claims` does, and checks the verdict's `robustness`.

        Parameters
        ----------
        path : str or Path
            One that ends in ``.md`` gives Markdown and one in ``.tex`` LaTeX, with their figures
            in a folder beside them. Any other gives one HTML page that opens offline.
        include : list of results, or a mapping from heading to result
            Further results, such as `random_effects`, whose verdicts, tables and plots to add.
        question : str, optional
            What the comparison was to answer. By default, which theory predicts the data best.
        reference : str, optional
            The theory against which to show each study's evidence. By default the best.
        """
        sections = comparison_sections(self, include, question, reference=reference)
        write_sections(path, "Comparison of theories", sections)

    @override
    def _with_flips(self, is_checked: bool = False) -> Totals:
        if self._further is not None and self._further.fit_flips():
            self._fitted.totals = Totals(record.build(self._fitted.fitter))
        if is_checked:
            self._check(np.flatnonzero(self._totals.branches["uses"].any(1)))
        return self._totals

    @override
    def _with_left_out(self) -> Totals:
        if self._further is not None and self._further.fit_left_out():
            self._fitted.totals = Totals(record.build(self._fitted.fitter))
        return self._totals

    @override
    def _checks(self, unbounded: bool) -> list[Checks]:
        if self._further is None:
            return super()._checks(unbounded)
        return [self._further.alternatives.checks(unbounded)]

    def _completed(self) -> xr.DataTree:
        """Give the record with all that only the live models can compute."""
        if self._further is None:
            return self._totals.record
        self._with_flips()
        self._with_left_out()
        tree = record.build(self._fitted.fitter, self._fitted.for_storage())
        tree["studies/0"].attrs[alternatives.ATTRIBUTE] = self._checks(False)[0].to_json()
        return tree

    def _check(self, branches: np.ndarray) -> None:
        """Raise if any of some branches is doubtful, unless the user asked to have that marked."""
        if self._unreliable == "raise" and (doubt := self._doubt_of(branches)):
            marked = Comparison(self._totals.record, copy(self._further))
            raise UnreliableEvidenceError(f"{doubt} {HOW_TO_GO_ON}", marked)
