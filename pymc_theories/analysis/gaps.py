"""Differences between theories' scores, in nats. Their errors are taken as independent."""

import numpy as np
import pandas as pd
import xarray as xr

_TO_NATS = {"log_evidence": 1.0, "elpd_loo": 1.0, "aic": -0.5, "bic": -0.5}


def running_log_bf(trajectory: xr.Dataset, reference: str) -> xr.Dataset:
    """Give each theory's ``log_bf`` over one of them after each step, with ``log_bf_se``."""
    base = trajectory.sel(theory=reference, drop=True)
    is_rival = trajectory["theory"] != reference
    return xr.Dataset(
        {
            "log_bf": trajectory["log_evidence"] - base["log_evidence"],
            "log_bf_se": np.hypot(trajectory["se"], base["se"]) * is_rival,
        }
    )


def unit_log_bf(units: xr.DataArray, theory: str, rivals: list[str]) -> xr.Dataset:
    """Give a theory's ``log_bf`` over each rival in each unit, with ``se`` and ``doubtful``."""
    own, others = units.sel(theory=theory, drop=True), units.sel(theory=rivals)
    return xr.Dataset(
        {
            "log_bf": (own.reset_coords(drop=True) - others.reset_coords(drop=True)).T,
            "se": (others.dims, np.hypot(own["se"].values, others["se"].values)),
            "doubtful": (others.dims, own["doubtful"].values | others["doubtful"].values),
        }
    )


def evidence_parts(table: pd.DataFrame) -> pd.DataFrame:
    """Split each ``log_bf`` of a comparison's table into accuracy minus complexity, with errors.

    Like the log Bayes factor, the accuracy is measured from the best log evidence.
    """
    parts = table.assign(
        accuracy=table["accuracy"] - table["log_evidence"].iloc[0],
        complexity_se=np.hypot(table["accuracy_se"], table["se"]),
    )
    names = ["accuracy", "complexity", "log_bf"]
    return parts[[*names, *(f"{name}_se" for name in names)]]


def criteria_gaps(table: pd.DataFrame) -> pd.DataFrame:
    """Say how far each theory trails the best by evidence, LOO, -AIC / 2 and -BIC / 2."""
    scores = table[list(_TO_NATS)].astype(float) * list(_TO_NATS.values())
    return scores - scores.max()


def method_offsets(methods: pd.DataFrame) -> pd.Series:
    """Measure one theory's rows of a cross-check from its sampling estimates.

    If there are none, every ``gap`` is NaN, and the rows are measured from the highest.
    """
    if methods["gap"].notna().any():
        return -methods["gap"].astype(float)
    values = methods["log_evidence"].astype(float)
    return values - values[np.isfinite(values)].max()
