"""Distributions drawn one above another, a row for each theory."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from pymc_theories.analysis.effect_densities import ByStage, densities, point_masses
from pymc_theories.display import Backend
from pymc_theories.plots.canvas import Canvas, Panel, PlotCollection, limits, rows_height
from pymc_theories.plots.style import MOST_PANELS, Colors, Pen, labels, pens, row_names

POINTS = 200
_HEIGHT = 0.8
_MOST_STEMS = 30
_TAIL = 0.025
"""The axis may leave out this much of each side of a prior, so that a long tail hides nothing."""


def ridge(
    panel: Panel, row: int, curves: xr.Dataset, masses: Mapping[str, pd.Series], pen: Pen
) -> None:
    """Draw a theory's prior, and any posterior, upwards from the foot of its row."""
    foot, solid = row + _HEIGHT / 2, pen.plain
    x, density = curves["x"].values, curves["density"].values
    # A density that holds little of the probability stays low beside a point mass.
    share = max(1 - min(mass.sum() for mass in masses.values()), 0)
    prior, posterior = density * _HEIGHT * share / (np.nanmax(density) or 1)
    panel.rule(x[[0, -1]], foot)
    panel.band(x, foot, foot - prior, solid, 0.35)
    # Without a posterior, the line and the thin stems outline the prior.
    outlined, line = ("posterior", posterior) if "posterior" in masses else ("prior", prior)
    is_near_mass = np.convolve(line, np.ones(3), "same") > 0
    panel.line(x, np.where(is_near_mass, foot - line, np.nan), solid)
    for stage, mass in masses.items():
        if mass.empty:
            continue
        at, tops = mass.index, foot - _HEIGHT * mass
        if stage == "prior":
            panel.segments((at, at), (foot, tops), solid, width=10, alpha=0.35)
        if stage == outlined:
            panel.segments((at, at), (foot, tops), solid)
            panel.points(at, tops, solid, 7)


def prior_ridges(
    draws: xr.DataArray, title: str, colors: Colors, backend: Backend, caveat: str = ""
) -> PlotCollection:
    """Draw a panel for each quantity, from draws by theory, quantity and draw."""
    dim, theories = str(draws.dims[1]), draws["theory"].values.tolist()
    own, names = pens(theories[:MOST_PANELS], colors), draws[dim].values.tolist()
    title += f" (the first {len(own)} of {len(theories)} theories)" * (len(own) < len(theories))
    masses, curves = [], []
    for values in draws.values.swapaxes(0, 1):
        finite = {(t, "prior"): x[np.isfinite(x)] for t, x in zip(own, values, strict=False)}
        finite = {key: x for key, x in finite.items() if len(x)}
        ends = [np.quantile(x, [_TAIL, 1 - _TAIL]) for x in finite.values()]
        grid = np.linspace(*limits(ends, below=0.15, above=0.15), POINTS)
        masses.append(_stems(finite))
        curves.append(densities(finite, masses[-1], list(own), grid))
    data, rows = xr.concat(curves, dim).assign_coords({dim: names}), row_names(own)
    height = rows_height(rows, 44)
    canvas = Canvas(data, backend, height, (dim, names), columns=2, title=title, caveat=caveat)
    for panel, text, mass, curve in zip(
        canvas.panels, labels(names, 44), masses, curves, strict=True
    ):
        x = curve["x"].values
        for row, (theory, pen) in enumerate(own.items()):
            if (stems := mass.get((theory, "prior"))) is None:
                panel.text(x.mean(), row, "not in its model")
            else:
                # Stems that share their row with no density may fill it.
                heights = stems / stems.max() if np.isclose(stems.sum(), 1) else stems
                ridge(panel, row, curve.sel(theory=theory), {"prior": heights}, pen)
        panel.rows(rows)
        panel.frame((x[0], x[-1]))
        panel.name_axes(text)
    return canvas.finish()


def _stems(draws: ByStage[np.ndarray]) -> ByStage[pd.Series]:
    """Choose the point masses. Values on a fine lattice, as of a mean of counts, have none."""
    found = point_masses(draws)
    for key, x in draws.items():
        shares, rest = pd.Series(x).value_counts(normalize=True), x[~np.isin(x, found[key].index)]
        if len(shares) <= _MOST_STEMS and 2 * len(shares) < len(x):
            found[key] = shares.sort_index()
        elif 2 * len(np.unique(rest)) <= len(rest):
            found[key] = found[key].iloc[:0]
    return found
