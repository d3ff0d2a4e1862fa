"""A comparison's fits, summed up by study."""

import pandas as pd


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
