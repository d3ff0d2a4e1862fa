"""Estimate an effect from published studies, averaged over the theories and their biases."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import override

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pymc_theories.analysis.averaging import COLUMNS, Average
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.comparison import literature
from pymc_theories.comparison.literature import STEPS, Literature, as_reported, fitted_unit
from pymc_theories.comparison.totals import choose
from pymc_theories.display import caveat_text
from pymc_theories.estimators.base import resample
from pymc_theories.results import Result

AVERAGED, IF_PRESENT = "averaged", "if present"
_SCALES = {"d": "Cohen's d", "r": "correlation", None: "estimate"}
_FUNNEL_LEVELS, _FUNNEL_DRAWS = 25, 2**14
_SIGNIFICANT = -ndtri(0.025)


@dataclass(frozen=True, repr=False, eq=False)
class MetaAnalysis(Result):
    """What `meta_analysis` found.

    Attributes
    ----------
    table : DataFrame
        The posterior ``mean`` and the interval from ``lower`` to ``upper``, each with its Monte
        Carlo error. The rows are the effect and the heterogeneity: "averaged" over the theories,
        and "if present", given that it is not zero. The effect is on the scale of the estimates.
        The heterogeneity is ``tau``, which for correlations is on the scale of Cohen's d.
    inclusion : DataFrame
        As `Comparison.inclusion` gives it.
    weights : DataFrame
        The same columns for a study's chance of publication, relative to the most significant
        studies', by the range of its one-sided p value. It is 1 under no bias, PET and PEESE.
    studies : DataFrame
        Each published ``estimate`` with its confidence interval. Its ``se`` is that of Fisher's z,
        unless the estimates are generic.
    funnel : DataFrame
        By that ``se``, the interval in which estimates would fall if all were published, and the
        size at which one is ``significant`` at a two-sided p of about .05.
    scale, direction : str
        What the estimates are, and the sign that publication favours.
    ci_prob : float
    """

    table: pd.DataFrame
    inclusion: pd.DataFrame
    weights: pd.DataFrame
    studies: pd.DataFrame
    funnel: pd.DataFrame
    scale: str
    direction: str
    ci_prob: float
    doubt: str | None = None
    is_approximate: bool = False
    _plot = "plot_forest"

    @property
    def verdict(self) -> str:
        """The effect in plain sentences."""
        leads = {AVERAGED: "Averaged over the theories, the effect", IF_PRESENT: "If present, it"}
        lines = [
            f"{leads[str(row)]} is {x['mean']:.3g}, with a {100 * self.ci_prob:g}% interval from "
            f"{x['lower']:.3g} to {x['upper']:.3g}."
            for row, x in self.table.loc["effect"].iterrows()
        ]
        return " ".join([*lines, caveat_text(self.caveat).strip()]).strip()

    @override
    def _shown(self) -> dict[str, pd.DataFrame | None]:
        return {"": self.table, "The evidence for each part:": self.inclusion}


def meta_analysis(
    result: ComparisonSummary,
    study: str | None = None,
    unit: Hashable | None = None,
    *,
    ci_prob: float = 0.95,
) -> MetaAnalysis:
    """Average the effect, the heterogeneity and the weight function over a comparison's theories.

    Parameters
    ----------
    result : Comparison
        Of a study whose model is `paradigms.PublicationBias`. It may be loaded, or a ledger's.
    study, unit : optional
        Which table of published studies, if there are several.
    ci_prob : float
        The probability of each equal-tailed interval.

    Returns
    -------
    MetaAnalysis
    """
    if not isinstance(result, ComparisonSummary):
        raise TypeError(
            f"Give what compare, load or ledger.comparison() returned, not {type(result).__name__}."
        )
    if not 0 < ci_prob < 1:
        raise ValueError(f"ci_prob must lie strictly between 0 and 1, not {ci_prob!r}.")
    i = choose("study", study, result.studies)
    if not (tables := _literatures(result, i)):
        raise ValueError(
            f"The study {result.studies[i]!r} has no meta-analysis. That needs "
            "paradigms.PublicationBias as every theory's model, and no Varying effect."
        )
    published = tables[j := choose("unit", unit, result._totals.labels[i])]
    average = Average.of(result, i, j, ["d", "tau", "bias", *STEPS])
    return MetaAnalysis(
        _estimates(average, published, ci_prob),
        result.inclusion(),
        _weights(average, published, ci_prob),
        _studies(published, ci_prob),
        _funnel(average, published, ci_prob),
        _SCALES[published.scale],
        published.direction,
        ci_prob,
        result.doubt,
        result.is_approximate,
    )


def meta_analyses(result: ComparisonSummary) -> Iterator[tuple[str, MetaAnalysis]]:
    """Yield a heading and the meta-analysis for each table of published studies."""
    if not np.isfinite(result.table["log_evidence"].max(skipna=False)):
        return  # There is no posterior, and the verdict says why.
    for i, study in enumerate(result.studies):
        for j in range(len(_literatures(result, i))):
            place = result._totals.place(result._totals.edges[i] + j)
            found = meta_analysis(result, study, result._totals.labels[i][j])
            yield f"Meta-analysis of {place}", found


def _literatures(result: ComparisonSummary, study: int) -> list[Literature]:
    attrs = result._totals.record[f"studies/{study}"].attrs
    return literature.decoded(attrs.get(literature.ATTRIBUTE, ""))


def _estimates(average: Average, published: Literature, ci_prob: float) -> pd.DataFrame:
    effect = as_reported(fitted_unit(published.scale) * average.draws["d"], published.scale)
    rows = {}
    for name, values in {"effect": effect, "heterogeneity": average.draws["tau"]}.items():
        rows[name, AVERAGED] = average.summary(values, ci_prob)
        if values.any():
            rows[name, IF_PRESENT] = average.summary(values, ci_prob, values != 0)
    index = pd.MultiIndex.from_tuples(rows, names=["quantity", "estimate"])
    return pd.DataFrame([*rows.values()], index, COLUMNS)


def _weights(average: Average, published: Literature, ci_prob: float) -> pd.DataFrame:
    depths = np.array(published.depths)[average.draws["bias"].astype(int)]
    steps = np.stack([average.draws[name] for name in STEPS], -1)
    weights = np.moveaxis(np.exp(-np.matvec(depths, steps)), -1, 0)[::-1]
    index = pd.MultiIndex.from_tuples(
        pairwise([0.0, *published.tails[::-1], 1.0]), names=["p above", "p up to"]
    )
    return pd.DataFrame([average.summary(x, ci_prob) for x in weights], index, COLUMNS)


def _studies(published: Literature, ci_prob: float) -> pd.DataFrame:
    reach = ndtri((1 + ci_prob) / 2) * np.array(published.errors)
    columns = {
        name: as_reported(np.array(published.estimates) + side * reach, published.scale)
        for name, side in (("estimate", 0), ("lower", -1), ("upper", 1))
    }
    return pd.DataFrame(columns | {"se": published.errors}, pd.Index(published.names, name="study"))


def _funnel(average: Average, published: Literature, ci_prob: float) -> pd.DataFrame:
    rng, unit = np.random.default_rng(0), fitted_unit(published.scale)
    chosen = resample(average.weights().ravel(), _FUNNEL_DRAWS, rng)
    mean, spread = (unit * average.draws[name].ravel()[chosen] for name in ("d", "tau"))
    scores = rng.permutation(ndtri((np.arange(_FUNNEL_DRAWS) + 0.5) / _FUNNEL_DRAWS))
    errors = np.linspace(0, 1.1 * max(published.errors), _FUNNEL_LEVELS)
    drawn = mean + np.hypot(errors[:, None], spread) * scores
    lower, upper = np.quantile(drawn, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=1)
    columns = {"lower": lower, "upper": upper, "significant": _SIGNIFICANT * errors}
    reported = {name: as_reported(x, published.scale) for name, x in columns.items()}
    return pd.DataFrame(reported, pd.Index(errors, name="se"))
