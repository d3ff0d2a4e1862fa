"""Probabilities that build up step by step: parties' beliefs, and the chance to have stopped."""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pymc_theories.analysis.observers import Observers
from pymc_theories.analysis.probabilities import posterior_probabilities


def running_beliefs(prior: pd.DataFrame, trajectory: xr.Dataset) -> xr.Dataset:
    """Update a table of parties by theories with the evidence after each step.

    Returns
    -------
    xarray.Dataset
        ``prior``, and ``probability`` with its ``se`` by ``("party", "step", "theory")``.
    """
    steps = trajectory.sel(theory=list(prior.columns)).transpose("step", "theory")
    log_prior = np.log(prior.values)[:, None]
    return _beliefs(prior, *posterior_probabilities(steps["log_evidence"], steps["se"], log_prior))


def final_beliefs(observers: Observers) -> xr.Dataset:
    """Give the parties' posteriors in the form of `running_beliefs`, as a single step."""
    posterior, se = observers.posterior.values, observers.se.values
    return _beliefs(observers.prior, posterior[:, None], se[:, None])


def _beliefs(prior: pd.DataFrame, probability: ArrayLike, se: ArrayLike) -> xr.Dataset:
    dims = ("party", "step", "theory")
    return xr.Dataset(
        {
            "prior": (("party", "theory"), prior.values),
            "probability": (dims, probability),
            "se": (dims, se),
        },
        {"party": list(prior.index), "theory": list(prior.columns)},
    )


def cumulative_stopping(stopping: pd.DataFrame, along: str) -> pd.DataFrame:
    """Turn the chances to stop at each size into the chances to have stopped by then.

    `along` names the level of the index that grows as the study goes on.
    """
    studies = stopping.groupby([name for name in stopping.index.names if name != along])
    return stopping.assign(right=studies["right"].cumsum(), wrong=studies["wrong"].cumsum())
