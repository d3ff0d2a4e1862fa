"""The further results that a report can include."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd

from pymc_theories.analysis.criteria import Criteria
from pymc_theories.analysis.crosscheck import CrossCheck
from pymc_theories.analysis.gaussian_reduction import Reduction, Search
from pymc_theories.analysis.meta_analysis import MetaAnalysis
from pymc_theories.analysis.observers import Observers
from pymc_theories.analysis.peb import PEB
from pymc_theories.analysis.random_effects import RandomEffects
from pymc_theories.analysis.reduction import Reduced
from pymc_theories.analysis.robustness import Robustness
from pymc_theories.analysis.sensitivity import Sensitivity
from pymc_theories.engine.evidence import Evidence
from pymc_theories.planning.design import Designs
from pymc_theories.planning.falsification import Falsification
from pymc_theories.planning.overlaps import Overlap
from pymc_theories.planning.quantile_probability import QuantileProbabilities
from pymc_theories.planning.recovery import Recovery
from pymc_theories.planning.sample_size import SampleSize
from pymc_theories.plots.bets_plot import plot_bets
from pymc_theories.plots.criteria_plot import plot_criteria
from pymc_theories.plots.crosscheck_plot import plot_crosscheck
from pymc_theories.plots.designs_plot import plot_designs
from pymc_theories.plots.estimates_plot import plot_estimates
from pymc_theories.plots.falsification_plot import plot_falsification
from pymc_theories.plots.forest_plot import plot_forest
from pymc_theories.plots.frequencies_plot import plot_frequencies
from pymc_theories.plots.funnel_plot import plot_funnel
from pymc_theories.plots.observers_plot import plot_observers
from pymc_theories.plots.overlap_plot import plot_overlap
from pymc_theories.plots.parameters_plot import plot_parameters
from pymc_theories.plots.quantile_probability_plot import plot_quantile_probabilities
from pymc_theories.plots.recovery_plot import plot_recovery
from pymc_theories.plots.sample_size_plot import plot_sample_size
from pymc_theories.plots.sensitivity_plot import plot_sensitivity
from pymc_theories.plots.style import Colors
from pymc_theories.plots.weight_function_plot import plot_weight_function
from pymc_theories.report.blocks import Section, Table, figure, result_blocks


@dataclass(frozen=True)
class Extra:
    """How one kind of result appears: its heading, its part of the methods, and captioned plots."""

    title: str
    method: str = ""
    plots: Mapping[str, Callable[..., Any]] = field(default_factory=dict)


def _ignoring_colors(plot: Callable[..., Any]) -> Callable[..., Any]:
    return lambda result, colors, backend: plot(result, backend=backend)


def _estimates(caption: str) -> dict[str, Callable[..., Any]]:
    return {caption: _ignoring_colors(plot_estimates)}


_REDUCED = "Reduced models were scored from the full model's posterior (Friston et al. 2016)."
EXTRAS: dict[type, Extra] = {
    Evidence: Extra(
        "One model's evidence",
        plots=_estimates("The log evidence. The bar reaches two numerical errors either way."),
    ),
    CrossCheck: Extra(
        "Cross-check",
        "The evidence was checked by sequential Monte Carlo (Del Moral, Doucet & Jasra 2006), "
        "bridge sampling (Meng & Wong 1996), Laplace's approximation (Tierney & Kadane 1986) and "
        "variational lower bounds (Kucukelbir et al. 2017).",
        {"The same evidence by every method. A lower bound belongs on the left.": plot_crosscheck},
    ),
    Criteria: Extra(
        "Prediction beside plausibility",
        "Predictive accuracy was estimated by PSIS-LOO (Vehtari, Gelman & Gabry 2017), and set "
        "beside AIC (Akaike 1974) and BIC (Schwarz 1978), with any random effects integrated out.",
        {"How far each theory trails the best, by four measures.": plot_criteria},
    ),
    Sensitivity: Extra(
        "Prior sensitivity",
        "The Bayes factor was traced over a grid of priors, by importance sampling and refitting.",
        {"How the Bayes factor depends on the prior. Crosses are doubtful.": plot_sensitivity},
    ),
    Robustness: Extra(
        "Other priors and poolings",
        "The comparison was repeated under other priors and poolings of the disputed effects.",
        _estimates("The winner's lead under each alternative. Left of the line, a rival leads."),
    ),
    RandomEffects: Extra(
        "Random effects",
        "The theories' frequencies among units were estimated by random-effects selection (Stephan "
        "et al. 2009), with protected exceedance probabilities (Rigoux et al. 2014).",
        {"How frequent each theory is. The dashed line is chance.": plot_frequencies},
    ),
    Observers: Extra(
        "Observers",
        "Each party's own prior over the theories was updated by the same evidence.",
        {"Each party's beliefs, before and after the evidence.": plot_observers},
    ),
    Falsification: Extra(
        "Falsification",
        "Each fitted theory was simulated, to test whether it could have produced the observed "
        "effect (Palminteri, Wyart & Koechlin 2017).",
        {"The observed effect against each theory's simulations of it.": plot_falsification},
    ),
    QuantileProbabilities: Extra(
        "Choices and their times",
        "Each fitted theory was simulated, to test whether it could have produced the responses' "
        "probabilities and the quantiles of their times (Ratcliff 2001).",
        {
            "Five quantiles of each response's times, above its probability. Crosses are the "
            "data, and bars are the intervals of each theory's simulations.": (
                _ignoring_colors(plot_quantile_probabilities)
            )
        },
    ),
    Overlap: Extra(
        "Where the theories predict the same",
        "The overlap of the theories' prior predictive distributions was estimated by simulation.",
        {
            "Each theory's prior on the effects. A stem is a single value.": plot_bets,
            "The observations that each theory predicts.": plot_overlap,
        },
    ),
    Recovery: Extra(
        "Recovery",
        "Theories and parameters were recovered from simulated data (Wilson & Collins 2019).",
        {
            "Which theory wins in simulated studies, and how far to trust a win.": plot_recovery,
            "Each parameter's estimate against its true value.": plot_parameters,
        },
    ),
    Designs: Extra(
        "Designs",
        "Designs were ranked by their expected information gain (Lindley 1956).",
        {
            "What each design is expected to teach. No gain can pass the dashed line.": (
                _ignoring_colors(plot_designs)
            )
        },
    ),
    SampleSize: Extra(
        "Sample size",
        "Sample sizes were planned by simulating Bayes factors (Schönbrodt & Wagenmakers 2018).",
        {
            "The chances at each size. Grey lines mark the goal, and the least size that reaches "
            "it.": plot_sample_size,
            "When a sequential study stops.": partial(plot_sample_size, sequential=True),
        },
    ),
    Reduced: Extra(
        "Model reduction",
        _REDUCED,
        _estimates(
            "The log Bayes factors by reduction. Bars reach two numerical errors either way."
        ),
    ),
    Reduction: Extra(
        "Model reduction",
        _REDUCED,
        _estimates("The reduced posterior. Bars reach two standard deviations either way."),
    ),
    Search: Extra(
        "Search over reduced models",
        _REDUCED,
        _estimates("The evidence for each effect. Right of the line, the data favour it."),
    ),
    PEB: Extra(
        "Group model",
        "Group effects were estimated by parametric empirical Bayes (Friston et al. 2016).",
        _estimates("The group effects. Bars reach two standard deviations either way."),
    ),
    MetaAnalysis: Extra(
        "Meta-analysis",
        "Estimates were averaged over models of heterogeneity and of publication bias (Bartoš et "
        "al. 2023).",
        {
            "Each published estimate, and the effect.": _ignoring_colors(plot_forest),
            "The funnel. Selection crowds studies just beyond a line of significance.": (
                _ignoring_colors(plot_funnel)
            ),
            "The fitted weight function.": _ignoring_colors(plot_weight_function),
        },
    ),
    pd.DataFrame: Extra("Table"),
}


def read(include: Any) -> list[tuple[str, Extra, Any]]:
    """Give each result its heading, and refuse anything that is not a result."""
    if isinstance(include, Mapping):
        titled = list(include.items())
    elif isinstance(include, Iterable) and not isinstance(include, str | pd.DataFrame):
        titled = [("", result) for result in include]
    else:
        titled = [("", include)]
    found = [(str(title), _extra_for(result), result) for title, result in titled]
    return [(title or extra.title, extra, result) for title, extra, result in found]


def _extra_for(result: object) -> Extra:
    for kind, extra in EXTRAS.items():
        if isinstance(result, kind):
            return extra
    raise TypeError(
        f"include= takes results, such as result.random_effects(), not a {type(result).__name__}. "
        f"The kinds are {', '.join(kind.__name__ for kind in EXTRAS)}."
    )


def section(title: str, extra: Extra, result: Any, colors: Colors) -> Section:
    """Show a result's verdict, its tables and its plots."""
    plots = [figure(caption, plot, result, colors=colors) for caption, plot in extra.plots.items()]
    shown = [Table(result)] if isinstance(result, pd.DataFrame) else result_blocks(result)
    return Section(title, [*shown, *plots])
