"""Each theory's prior and posterior on an effect, as a density and point masses."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.errors import suggestion
from pymc_theories.theory.hypotheses import Hypothesis
from pymc_theories.theory.theory import HOLDS

STAGES = ("prior", "posterior")
_LEAST_POINT_MASS = 0.05
"""Resampling repeats a posterior's draws too, but never so large a share of them."""

type ByStage[T] = dict[tuple[str, str], T]
"""By theory and stage."""


@dataclass
class EffectDraws:
    """One scalar effect's finite draws, and how many units they come from."""

    draws: ByStage[np.ndarray] = field(default_factory=dict)
    units: int = 1


def predicted_effects(result: ComparisonSummary, study: str) -> list[str]:
    """Name the effects that any theory predicts in a study."""
    names: list[str] = []
    for (_, key), row in result.predictions.iterrows():
        if study in row["tested_in"]:
            names += Hypothesis(key).effects if row["stance"] == HOLDS else [key]
    return list(dict.fromkeys(name.removesuffix(f" in {study}") for name in names))


def stage_draws(
    result: ComparisonSummary, study: str, unit: Hashable | None
) -> ByStage[xr.Dataset]:
    """Collect the draws of every theory that has a posterior. Its prior may be missing."""
    totals = result._totals
    drawn = totals.theories[totals.with_draws(totals.studies.get_loc(study))]
    table = result.table.loc[lambda x: x.index.isin(drawn)]
    if not len(fitted := table.index[np.isfinite(table["log_evidence"])]):
        raise ValueError("No theory has a posterior. See .diagnostics.")
    trees = {theory: result.idata(theory, study, unit, pointwise=False) for theory in fitted}
    return {
        (theory, stage): tree[stage].to_dataset()
        for theory, tree in trees.items()
        for stage in STAGES
        if stage in tree.children
    }


def effect_draws(
    groups: ByStage[xr.Dataset], names: Sequence[str], units: list[Any], *, strict: bool
) -> dict[str, EffectDraws]:
    """Pick the draws of each element that is named, by itself or by its variable.

    Parameters
    ----------
    groups : mapping
        From `stage_draws`.
    names : list of str
    units : list
        The labels of the units whose draws are to be pooled.
    strict : bool
        Whether to refuse a name that no theory has.
    """
    found: dict[str, EffectDraws] = {}
    known = dict.fromkeys(str(name) for group in groups.values() for name in group.data_vars)
    for name in names:
        variable = name if name in known else str(name).rpartition("[")[0].rstrip()
        elements = _elements(groups, variable, units)
        exact = {x: effect for x, effect in elements.items() if _bare(x) == _bare(name)}
        if strict and not (exact or name in known):
            raise ValueError(f"There is no effect {name!r}. {suggestion(name, elements or known)}")
        found |= exact or elements
    return found


def _elements(
    groups: ByStage[xr.Dataset], variable: str, units: list[Any]
) -> dict[str, EffectDraws]:
    elements: dict[str, EffectDraws] = {}
    for key, group in groups.items():
        if variable not in group.data_vars:
            continue
        x = group[variable]
        # The study's dim gains underscores if the model has one of the same name.
        unit_dims = [
            d for d in x.dims if str(d).rstrip("_") == "unit" and list(x[d].values) == units
        ]
        for name, draws in _split(x, ["chain", "draw", *unit_dims[-1:]]):
            effect = elements.setdefault(name, EffectDraws())
            if (is_finite := np.isfinite(draws)).any():
                effect.draws[key] = draws[is_finite]
            if unit_dims:
                effect.units = len(units)
    return elements


def _split(variable: xr.DataArray, sample_dims: list[Any]) -> Iterator[tuple[str, np.ndarray]]:
    """Give each element's name and draws."""
    x = variable.transpose(..., *sample_dims)
    axes = [x[dim].values for dim in x.dims[: -len(sample_dims)]]
    for index in np.ndindex(*map(len, axes)):
        place = ", ".join(str(axis[i]) for axis, i in zip(axes, index, strict=True))
        yield f"{x.name}[{place}]" if index else str(x.name), x.values[index].ravel().astype(float)


def _bare(name: str) -> str:
    return re.sub(r"[\s'\"]", "", name)


def point_masses(draws: ByStage[np.ndarray]) -> ByStage[pd.Series]:
    """Find the values that have a probability of their own. Each Series is indexed by them."""
    masses: ByStage[pd.Series] = {}
    for (theory, stage), own in draws.items():
        values, counts = np.unique(own, return_counts=True)
        is_mass = (counts > _LEAST_POINT_MASS * len(own)) | np.all(values == values.round())
        if (theory, "prior") in masses:
            is_mass |= np.isin(values, masses[theory, "prior"].index)
        masses[theory, stage] = pd.Series(counts[is_mass] / len(own), values[is_mass])
    return masses


def densities(
    draws: ByStage[np.ndarray],
    masses: ByStage[pd.Series],
    theories: list[str],
    x: np.ndarray,
) -> xr.Dataset:
    """Estimate the density of the draws outside the point masses, on an even grid.

    Returns
    -------
    xarray.Dataset
        ``x``, and ``density`` by ``("theory", "stage", "point")``: NaN where there are no draws.
    """
    density = np.full((len(theories), len(STAGES), len(x)), np.nan)
    for (theory, stage), own in draws.items():
        rest = own[~np.isin(own, masses[theory, stage].index)]
        density[theories.index(theory), STAGES.index(stage)] = _kde(rest, x) * len(rest) / len(own)
    variables = {"x": ("point", x), "density": (("theory", "stage", "point"), density)}
    return xr.Dataset(variables, {"theory": theories, "stage": list(STAGES)})


def _kde(draws: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Smooth the draws near a grid, scaled by their share of all the draws."""
    from arviz_stats.base import array_stats

    margin = x[-1] - x[0]
    near = draws[(draws > x[0] - margin) & (draws < x[-1] + margin)]
    if len(np.unique(near)) < 3:
        return np.zeros(len(x))
    grid, density, _ = array_stats.kde(near)
    # Averaging over each step keeps the mass of a posterior that is narrower than the step.
    mass = np.r_[0, np.cumsum((density[1:] + density[:-1]) / 2)]
    step = x[1] - x[0]
    below = np.interp(np.r_[x - step / 2, x[-1] + step / 2], grid, mass / mass[-1])
    return np.diff(below) / step * len(near) / len(draws)
