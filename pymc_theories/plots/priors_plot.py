"""The theories' priors on an effect, with their posteriors over them."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.comparison.totals import choose
from pymc_theories.display import Backend
from pymc_theories.errors import suggestion
from pymc_theories.plots.canvas import Canvas, Panel, PlotCollection, limits, rows_height
from pymc_theories.plots.style import Colors, Pen, caveats, expect, labels, noted, pens

_STAGES = ("prior", "posterior")
_MOST_PANELS = 6
_POINTS = 200
_HEIGHT = 0.8

type Draws = dict[tuple[str, str], np.ndarray]
"""One effect's draws, by theory and stage."""


def plot_priors(
    result: ComparisonSummary,
    effects: str | Sequence[str] | None = None,
    study: str | None = None,
    unit: Hashable | None = None,
    *,
    colors: Colors = None,
    backend: Backend = None,
) -> PlotCollection:
    """Plot each theory's prior on an effect as a shaded area, and its posterior as a line.

    A point mass is a stem whose height is its probability. The axis follows the posteriors, so a
    far wider prior runs off its ends. Each row has a vertical scale of its own.

    Parameters
    ----------
    result : Comparison
    effects : str or list of str, optional
        Variables, or elements such as ``"gain[left]"``. By default the first six that any theory
        predicts in the study.
    study : str, optional
        Needed if there are several.
    unit : optional
        One unit's label. Without it, effects that units do not share are averaged over the units.
    colors, backend
        As for `plot_evidence`.

    Returns
    -------
    arviz_plots.PlotCollection
    """
    expect(result, ComparisonSummary)
    table, units = result.table, list(result.units(study)["unit"].values)
    study = result.studies[choose("study", study, result.studies)]
    if not len(fitted := table.index[np.isfinite(table["log_evidence"])]):
        raise ValueError("No theory has a posterior. See .diagnostics.")
    trees = {theory: result.idata(theory, study, unit, pointwise=False) for theory in fitted}
    groups = {
        (theory, stage): tree[stage].to_dataset()
        for theory, tree in trees.items()
        for stage in _STAGES
        if stage in tree.children
    }
    pooled = units if unit is None and len(units) > 1 else []
    names = _predicted(result, study) if effects is None else np.atleast_1d(effects).tolist()
    found, averaged = _gather(groups, names, pooled, strict=effects is not None)
    shown = list(found)[: _MOST_PANELS if effects is None else None]
    if not shown:
        raise ValueError(f"No theory predicts an effect in {study!r}. Name variables in effects=.")

    own = pens(table.index, colors, caveats(table))
    rows = [pen.label for pen in own.values()]
    curves = [_curves(found[effect], list(own)) for effect in shown]
    data = xr.concat([x for x, _ in curves], "effect").assign_coords(effect=shown)
    title = "Priors (shaded) and posteriors (lines)"
    title += f", on the first {len(shown)} of {len(found)} effects" * (len(shown) < len(found))
    if any((theory, "prior") not in groups for theory in fitted):
        title += "\nA prior that is improper in any variable, or was not stored, is left out"
    canvas = Canvas(data, backend, rows_height(rows, 62), ("effect", shown), 2, title)
    texts = labels(shown, 36)
    for i, (panel, (curve, atoms)) in enumerate(zip(canvas.panels, curves, strict=True)):
        x = curve["x"].values
        for row, (theory, pen) in enumerate(own.items()):
            if (theory, "posterior") in atoms:
                densities = curve["density"].sel(theory=theory).values
                _ridge(panel, row, x, densities, [atoms.get((theory, s)) for s in _STAGES], pen)
            else:
                panel.text(
                    x.mean(), row, "not in its model" if theory in fitted else "no posterior"
                )
        panel.rows(rows, canvas.is_left(i))
        panel.frame((x[0], x[-1]))
        panel.name_axes(noted(texts[i], f"average of {len(units)} units" * (shown[i] in averaged)))
    return canvas.finish()


def _predicted(result: ComparisonSummary, study: str) -> list[str]:
    tested = result.predictions["tested_in"]
    names = (effect for (_, effect), studies in tested.items() if study in studies)
    return list(dict.fromkeys(name.removesuffix(f" in {study}") for name in names))


def _gather(
    groups: Mapping[tuple[str, str], xr.Dataset],
    names: Sequence[str],
    units: list[Any],
    strict: bool,
) -> tuple[dict[str, Draws], set[str]]:
    """Collect the draws of each element that is named, and say which ones span several units."""
    found: dict[str, Draws] = {}
    averaged = set()
    known = dict.fromkeys(str(name) for group in groups.values() for name in group.data_vars)
    for name in names:
        variable = name if name in known else str(name).rpartition("[")[0].rstrip()
        elements: dict[str, Draws] = {}
        for key, group in groups.items():
            if variable in group.data_vars:
                x = group[variable]
                # The study's dim gains underscores if the model has one of the same name.
                over = [
                    d for d in x.dims if str(d).rstrip("_") == "unit" and list(x[d].values) == units
                ]
                x = x.transpose(..., "chain", "draw", *over[-1:])
                axes = [x[dim].values for dim in x.dims[: x.ndim - 2 - bool(over)]]
                for index in np.ndindex(*map(len, axes)):
                    place = ", ".join(str(axis[i]) for axis, i in zip(axes, index, strict=True))
                    element = f"{variable}[{place}]" if index else variable
                    draws = x.values[index].ravel().astype(float)
                    elements.setdefault(element, {})[key] = draws[np.isfinite(draws)]
                    averaged |= {element} if over else set()
        exact = {x: draws for x, draws in elements.items() if _bare(x) == _bare(name)}
        if strict and not (exact or name in known):
            raise ValueError(f"There is no effect {name!r}. {suggestion(name, elements or known)}")
        found |= exact or elements
    return found, averaged


def _bare(name: str) -> str:
    return re.sub(r"[\s'\"]", "", name)


def _curves(draws: Draws, theories: list[str]) -> tuple[xr.Dataset, dict[Any, np.ndarray]]:
    """Split draws into densities on a common grid, and point masses as (values, probabilities)."""
    draws = {key: x for key, x in draws.items() if len(x)}
    x = np.linspace(*_window(draws), _POINTS)
    density = np.full((len(theories), 2, _POINTS), np.nan)
    atoms: dict[Any, Any] = {}
    for (theory, stage), own in draws.items():
        values, counts = np.unique(own, return_counts=True)
        # Resampling repeats a posterior's draws too, but never so often.
        is_atom = (counts > 0.05 * len(own)) | np.all(values == values.round())
        is_atom |= np.isin(values, atoms.get((theory, "prior"), [[]])[0])
        atoms[theory, stage] = np.array([values[is_atom], counts[is_atom] / len(own)])
        rest = own[~np.isin(own, values[is_atom])]
        density[theories.index(theory), _STAGES.index(stage)] = (
            _density(rest, x) * len(rest) / len(own)
        )
    variables = {"x": ("point", x), "density": (("theory", "stage", "point"), density)}
    return xr.Dataset(variables, {"theory": theories, "stage": list(_STAGES)}), atoms


def _window(draws: Draws) -> tuple[float, float]:
    """Span the posteriors, and as much of the priors as leaves them visible."""
    ends = {
        stage: [np.quantile(x, [tail, 1 - tail]) for (_, s), x in draws.items() if s == stage]
        for stage, tail in zip(_STAGES, (0.01, 0.002), strict=True)
    }
    low, high = limits(ends["posterior"], below=0, above=0)
    reach = 0.75 * (high - low)
    return limits(low, high, np.clip(ends["prior"], low - reach, high + reach))


def _density(draws: np.ndarray, x: np.ndarray) -> np.ndarray:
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


def _ridge(
    panel: Panel, row: int, x: np.ndarray, densities: np.ndarray, atoms: Sequence[Any], pen: Pen
) -> None:
    """Draw a theory's prior and posterior upwards from the foot of its row."""
    foot, solid = row + _HEIGHT / 2, Pen(pen.color, pen.label)
    # A density that holds little of the probability stays low beside a point mass.
    share = 1 - min(mass[1].sum() for mass in atoms if mass is not None)
    prior, posterior = densities * _HEIGHT * share / (np.nanmax(densities) or 1)
    panel.rule(x[[0, -1]], foot)
    panel.band(x, foot, foot - prior, solid, 0.35)
    panel.line(
        x, np.where(np.convolve(posterior, np.ones(3), "same") > 0, foot - posterior, np.nan), solid
    )
    for mass, width, alpha in zip(atoms, (10, 2), (0.35, 1), strict=True):
        if mass is not None and mass.size:
            panel.segments(
                (mass[0], mass[0]), (foot, foot - _HEIGHT * mass[1]), solid, width, alpha
            )
    if atoms[1].size:
        panel.points(atoms[1][0], foot - _HEIGHT * atoms[1][1], solid, 7)
