"""Colours, names and imports."""

import io
import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
from arviz_plots import PlotCollection
from matplotlib.colors import to_rgb

import pymc_theories as pmt
from pymc_theories.plots.style import PALETTE, labels
from tests.plots import cases
from tests.plots.drawn import assert_legible, legend, panels

# Machado, Oliveira & Fernandes (2009), at full severity, on linear RGB.
SIGHTS = {
    "typical": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
PLOTS = [
    pmt.plot_claims,
    pmt.plot_complexity,
    pmt.plot_evidence,
    pmt.plot_predictive,
    pmt.plot_priors,
    pmt.plot_trajectory,
    pmt.plot_units,
]


@pytest.mark.parametrize("sight", SIGHTS)
def test_twelve_colours_stay_apart_under_colour_blindness(sight):
    rgb = np.array([to_rgb(color) for color in PALETTE])
    linear = np.where(rgb < 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    to_xyz = [[0.4339, 0.3762, 0.1899], [0.2126, 0.7152, 0.0722], [0.0177, 0.1095, 0.8728]]
    x, y, z = np.cbrt((linear @ np.transpose(SIGHTS[sight])).clip(0, 1) @ np.transpose(to_xyz)).T
    lab = np.c_[116 * y, 500 * (x - y), 200 * (y - z)]
    assert len(lab) == 12
    assert min(np.linalg.norm(a - b) for a, b in combinations(lab, 2)) > 15


def test_a_theory_has_one_colour_whatever_the_result(backend):
    result, expected = cases.plain(), pmt.theory_colors(["null", "effect"])
    beliefs = result.observers({"me": {"null": 1, "effect": 1}})
    for plot in (
        pmt.plot_evidence(result, backend=backend),
        pmt.plot_priors(result, backend=backend),
        pmt.plot_observers(beliefs, backend=backend),
    ):
        assert {name: panels(plot)[0].color(name) for name in expected} == expected
    bars = panels(pmt.plot_frequencies(result.random_effects(), backend=backend))[0]
    assert dict(zip(bars.rows, (color for *_, color in bars.boxes), strict=True)) == expected
    chosen = panels(pmt.plot_evidence(result, colors={"null": "#112233"}, backend=backend))[0]
    assert chosen.color("null") == "#112233"


def test_names_stay_text(backend):
    short = {name for name in cases.NAMES if len(name) < 26}
    rows = panels(pmt.plot_evidence(cases.crowded(), backend=backend))[0].rows
    path = pmt.plot_trajectory(cases.crowded(), backend=backend)
    assert short < set(rows) == set(legend(path))
    assert len(set(rows)) == 12
    assert list(panels(path)[1].xticks.values()) == cases.NAMES[:5]


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("plot", PLOTS)
def test_twelve_long_names_neither_overlap_nor_leave_the_figure(plot):
    collection = plot(cases.crowded())
    assert isinstance(collection, PlotCollection)
    collection.get_viz("figure").savefig(io.BytesIO())
    assert_legible(collection)


def test_names_that_differ_in_the_middle_stay_distinct():
    names = [f"{'long start ' * 4}{middle}{' long end' * 4}" for middle in ("left", "right")]
    first, second = labels(names)
    assert "left" in first and "right" in second


def test_a_comparison_loads_no_plotting_library():
    heavy = {"matplotlib.pyplot", "plotly", "arviz_plots", "jinja2", "tabulate"}
    code = f"""
import inspect, sys, pymc as pm
old = set(sys.modules)
import pymc_theories as pmt
with pm.Model() as model:
    pm.Normal("y", pm.Normal("d"), observed=0.5)
pmt.compare([pmt.Theory("a", dict(d=pmt.Present()))], pmt.Study("s", model), progressbar=False)
assert "backend" in inspect.signature(pmt.plot_evidence).parameters
print({heavy} & set(sys.modules) - old)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_missing_plotly_gives_the_install_command(monkeypatch):
    for name in [x for x in sys.modules if x.startswith("arviz_plots.backend.plotly")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "webcolors", None)
    with pytest.raises(ModuleNotFoundError, match="pip install plotly webcolors"):
        pmt.plot_evidence(cases.plain(), backend="plotly")
