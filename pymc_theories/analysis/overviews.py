"""A comparison's units and fits, summed up by study."""

import pandas as pd

from pymc_theories.analysis.summary import ComparisonSummary


def study_totals(result: ComparisonSummary) -> pd.DataFrame:
    """Give the log evidence by study and theory, given the earlier studies where they are tied."""
    totals = {
        study: result.units(study).sum("unit", skipna=False).to_series() for study in result.studies
    }
    return pd.DataFrame(totals).T.rename_axis("study")


def worst_diagnostics(fits: pd.DataFrame) -> pd.DataFrame:
    """Count the rows of `Comparison.diagnostics` by theory and study, and keep the worst checks."""
    return fits.groupby(["theory", "study"], sort=False).agg(
        fits=("method", "size"),
        methods=("method", lambda x: ", ".join(x.unique())),
        largest_se=("se", "max"),
        largest_pareto_k=("pareto_k", "max"),
        least_effective_sample=("effective_sample", "min"),
        doubtful=("doubt", lambda x: int((x != "").sum())),
    )
