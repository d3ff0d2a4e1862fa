"""The theories' priors on an effect, with their posteriors over them."""

from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from pymc_theories.analysis.effect_densities import (
    STAGES,
    ByStage,
    densities,
    effect_draws,
    point_masses,
    predicted_effects,
    stage_draws,
)
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.comparison.totals import choose
from pymc_theories.display import Backend
from pymc_theories.plots.canvas import Canvas, PlotCollection, limits, rows_height
from pymc_theories.plots.ridges import POINTS, ridge
from pymc_theories.plots.style import (
    Colors,
    expect,
    labels,
    leading,
    noted,
    row_names,
    table_pens,
)

_MOST_PANELS = 6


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
    study = result.studies[choose("study", study, result.studies)]
    groups, units = stage_draws(result, study, unit), list(result.units(study)["unit"].values)
    pooled = units if unit is None and len(units) > 1 else []
    names = predicted_effects(result, study) if effects is None else np.atleast_1d(effects).tolist()
    found = effect_draws(groups, names, pooled, strict=effects is not None)
    shown = list(found)[: _MOST_PANELS if effects is None else None]
    if not shown:
        raise ValueError(f"No theory predicts an effect in {study!r}. Name variables in effects=.")

    table = result.table
    table = leading(
        table[table.index.isin([x for x, _ in groups]) | ~np.isfinite(table["log_evidence"])]
    )
    own = table_pens(table, colors)
    rows = row_names(own)
    masses, curves = {}, {}
    for effect in shown:
        draws = found[effect].draws
        masses[effect], grid = point_masses(draws), np.linspace(*_window(draws), POINTS)
        curves[effect] = densities(draws, masses[effect], list(own), grid)
    data = xr.concat(list(curves.values()), "effect").assign_coords(effect=shown)
    title = "Priors (shaded) and posteriors (lines)"
    title += f", on the first {len(shown)} of {len(found)} effects" * (len(shown) < len(found))
    if any((theory, "prior") not in groups for theory, _ in groups):
        title += "\nA prior that is improper in any variable, or was not stored, is left out"
    canvas = Canvas(data, backend, rows_height(rows, 62), ("effect", shown), columns=2, title=title)
    for panel, effect, text in zip(canvas.panels, shown, labels(shown, 36), strict=True):
        x = curves[effect]["x"].values
        for row, (theory, pen) in enumerate(own.items()):
            stems = {stage: mass for (t, stage), mass in masses[effect].items() if t == theory}
            if "posterior" in stems:
                ridge(panel, row, curves[effect].sel(theory=theory), stems, pen)
            elif (theory, "posterior") in groups:
                panel.text(x.mean(), row, "not in its model")
            else:
                panel.text(x.mean(), row, "no posterior")
        panel.rows(rows)
        panel.frame((x[0], x[-1]))
        count = found[effect].units
        panel.name_axes(noted(text, f"average of {count} units" * (count > 1)))
    return canvas.finish()


def _window(draws: ByStage[np.ndarray]) -> tuple[float, float]:
    """Span the posteriors, and as much of the priors as leaves them visible."""
    ends = {
        stage: [np.quantile(x, [tail, 1 - tail]) for (_, s), x in draws.items() if s == stage]
        for stage, tail in zip(STAGES, (0.01, 0.002), strict=True)
    }
    low, high = limits(ends["posterior"], below=0, above=0)
    reach = 0.75 * (high - low)
    return limits(low, high, np.clip(ends["prior"], low - reach, high + reach))
