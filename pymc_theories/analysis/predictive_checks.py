"""Select, order and bin the observations of `Comparison.predictive`, with their predictions."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from pymc_theories.errors import suggestion

_MOST_BINS = 12
_LEAST_IN_BIN = 8


def observed_variables(data: xr.Dataset) -> list[str]:
    """Name the variables that any theory observes."""
    names = data["variable"].values
    return list(dict.fromkeys(names[names != ""].tolist()))


def select_observations(
    data: xr.Dataset, variable: str | None, unit: Hashable | None
) -> xr.Dataset:
    """Keep one variable's observations: by default each theory's first, whatever its name."""
    variables, units = data["variable"].values, data["unit"].values
    if not (known := observed_variables(data)):
        raise ValueError("The study has no observed variable: its likelihood is in a Potential.")
    if variable is not None and variable not in known:
        raise ValueError(f"No variable {variable!r} is observed. {suggestion(variable, known)}")
    if unit is not None and str(unit) not in units:
        raise ValueError(
            f"There is no unit {unit!r}. {suggestion(unit, np.unique(units).tolist())}"
        )
    chosen = (variables != "") & (variables == (variables[:, :1] if variable is None else variable))
    chosen &= unit is None or units == str(unit)
    rows = [
        data.isel(theory=i, observation=keep).assign_coords(observation=np.arange(keep.sum()))
        for i, keep in enumerate(chosen)
    ]
    return xr.concat(
        [row[["observed", "predicted", "expected"]] for row in rows], "theory", join="outer"
    )


def sort_by_prediction(data: xr.Dataset) -> xr.Dataset:
    """Order the observations by the theories' mean posterior prediction."""
    total = data["expected"].sel(stage="posterior").fillna(0).sum("theory")
    return data.isel(observation=total.values.argsort())


def has_binary_outcomes(data: xr.Dataset) -> bool:
    """Say whether all that was observed or predicted is 0 or 1."""
    values = np.r_[data["observed"].values.ravel(), data["predicted"].values.ravel()]
    return bool(np.isin(values[~np.isnan(values)], (0, 1)).all())


def binned_means(data: xr.Dataset) -> tuple[xr.Dataset, np.ndarray]:
    """Average ``observed`` and ``expected`` over runs of neighbouring observations.

    Returns
    -------
    means : xarray.Dataset
        With the dim ``bin`` in place of ``observation``.
    centres : ndarray
        The mean position of each bin's observations, counted from 1.
    """
    count = data.sizes["observation"]
    positions = np.arange(count)
    bins = positions * np.clip(count // _LEAST_IN_BIN, 1, _MOST_BINS) // count
    groups = xr.DataArray(bins, dims="observation", name="bin")
    centres = np.bincount(bins, positions + 1) / np.bincount(bins)
    return data[["observed", "expected"]].groupby(groups).mean(), centres
