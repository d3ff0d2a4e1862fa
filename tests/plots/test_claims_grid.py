"""The grid of claims shows each bet as it was stated, on one scale."""

from functools import cache

import numpy as np
import pymc as pm
import pytest

import pymc_theories as pmt
from pymc_theories.plots.claims_plot import GAIN, LOSS
from tests.comparison.normal import QUIET
from tests.plots.drawn import assert_legible, panels


@cache
def compared():
    with pm.Model(coords={"side": ["a", "b"]}) as model:
        pm.Normal("y", pm.Normal("g", dims="side"), 0.3, observed=[0.9, 0.4])
    theories = [
        pmt.Theory("whole", {"g": pmt.Positive()}),
        pmt.Theory("parts", {"g[a]": pmt.Absent(), "g[b]": pmt.Likely(0.2, 0.5)}),
        pmt.Theory("one", {("s", "g[a]"): pmt.Positive()}),
        pmt.Theory("order", where="g[a] > g[b]"),
    ]
    return pmt.compare(theories, pmt.Study("s", model), **QUIET)


def test_a_bet_shows_under_every_effect_that_it_bears_on():
    plot = pmt.plot_claims(compared())
    bets = plot.data["bet"].to_pandas()
    assert bets.loc["whole", ["g", "g[a]", "g[b]", "g[a] in s"]].tolist() == ["positive"] * 4
    assert bets.loc["parts", "g"] == "g[a]: absent\ng[b]: Likely(0.2, 0.5, probability=0.9)"
    assert bets.loc["one", ["g[a]", "g[b]"]].tolist() == ["g[a] in s: positive", "no bet"]
    assert bets.loc["order", "g[b]"] == "restricted by its hypothesis"
    assert bets.loc["whole", "g[a] > g[b]"] == "another bet"
    assert_legible(plot)


@pytest.mark.slow
def test_gain_and_loss_differ_in_colour_and_in_direction(backend):
    plot = pmt.plot_claims(compared(), colors={"whole": "#bd1f01"}, backend=backend)
    panel = panels(plot)[0]
    claims = plot.data["claim"].values[:, : len(panel.xticks)].ravel()
    cells, bars = panel.boxes[: len(claims)], panel.boxes[len(claims) :]
    shades = [cell[-1] for cell, claim in zip(cells, claims, strict=True) if claim]
    claims = claims[claims != 0]
    assert shades == [GAIN if x > 0 else LOSS for x in claims]
    assert {GAIN, LOSS} == set(shades)
    middles = np.array([(left + right) / 2 for left, right, *_ in bars])
    assert (np.sign(middles - middles.round()) == np.sign(claims)).all()
