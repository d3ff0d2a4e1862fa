"""The overlap of theories' predictions, against closed forms."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit

import pymc_theories as pmt
from pymc_theories.planning.overlaps import shared_mass
from tests.plots.drawn import assert_legible, panels

QUIET = {"random_seed": 1, "progressbar": False}
NULL, ONE = pmt.Theory("null", {"d": pmt.Absent()}), pmt.Theory("one", {"d": pmt.Exactly(1)})
WIDE = pmt.Theory("wide", {"d": pmt.Likely(-1.5, 1.5)})
ROWS = pd.DataFrame({"dose": [0.0, 0.0, 1.0, 1.0, 2.0], "y": 0.0})


def build(rows):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d") * rows["dose"].to_numpy(), 1, observed=rows["y"].to_numpy())
    return model


def shifted(distance):
    return 2 * stats.norm.cdf(-distance / 2)


def scaled(ratio):
    """The overlap of two centred normals whose variances have this ratio."""
    crossing = np.sqrt(ratio * np.log(ratio) / (ratio - 1))
    return 1 - 2 * (stats.norm.cdf(crossing) - stats.norm.cdf(crossing / np.sqrt(ratio)))


def check(rows, expected):
    assert np.all(abs(rows["overlap"] - expected) < 4 * rows["se"])
    assert np.all(rows["se"] < 0.04)


@cache
def doses():
    twin = pmt.Theory("twin", {"d": pmt.Likely(-1.5, 1.5)})
    return pmt.overlap([NULL, ONE, WIDE, twin], pmt.Study("s", build, ROWS), **QUIET)


def test_normal_predictions():
    result = doses()
    check(result.table.loc["null", "one"], shifted(np.sqrt(6)))
    check(result.table.loc["null", "wide"], scaled(1 + 6 * (1.5 / stats.norm.ppf(0.95)) ** 2))
    check(result.table.loc["wide", "twin"], 1)
    parts = result.observations.query("first == 'null' and second == 'one' and kind != 'summary'")
    check(parts, shifted(ROWS["dose"].to_numpy()))
    assert "cannot part 'wide' from 'twin'" in result.verdict
    assert "can part 'null' from 'one'" in result.verdict
    assert result.table["differ_most"][[("null", "one"), ("wide", "twin")]].tolist() == ["y[4]", ""]


def test_conditions():
    study = pmt.Study("s", build, ROWS)
    parts = pmt.overlap([NULL, ONE], study, by="dose", **QUIET).observations
    check(parts[parts["kind"] == "condition"], shifted(np.array([0, np.sqrt(2), 2])))
    with pytest.raises(ValueError, match=r"by= names 'doze'.*'dose'"):
        pmt.overlap([NULL, ONE], study, by="doze", **QUIET)


def test_theories_that_differ_only_jointly():
    with pm.Model() as model:
        first = pm.Normal("a", observed=np.zeros(1))
        rho = pm.Uniform("rho", -1, 1)
        pm.Normal("b", rho * first, pm.math.sqrt(1 - rho**2), observed=np.zeros(1))
    theories = [pmt.Theory(str(x), {"rho": pmt.Exactly(x)}) for x in (0.9, -0.9)]
    result = pmt.overlap(theories, model, **QUIET)
    check(result.observations, 1)
    # The likelier theory is that of the sign of a * b.
    check(result.table, 2 * np.arccos(0.9) / np.pi)
    assert "can part" in result.verdict and "observations together" in result.verdict


@pytest.mark.slow
def test_a_closed_loop():
    def simulate(rows, values, rng):
        return rows.assign(y=rng.normal(values["d"] * rows["dose"]))

    study = pmt.Study("s", build, ROWS, simulate=simulate)
    result = pmt.overlap([NULL, ONE], study, 30, **QUIET)
    row = result.table.iloc[0]
    assert abs(row["overlap"] - shifted(np.sqrt(6))) < 4 * row["se"]
    assert abs(result.predicted.sel(theory="one", observation="y[4]").mean() - 2) < 4 / np.sqrt(30)


@pytest.mark.parametrize(
    ("draw", "expected"),
    [
        (lambda rng: rng.normal(size=(2, 4000)), 1),
        (lambda rng: rng.normal([[0], [1]], size=(2, 4000)), shifted(1)),
        (lambda rng: rng.normal(0, [[1], [2]], size=(2, 4000)), scaled(4)),
        (lambda rng: 1.0 * (rng.random((2, 4000)) < [[expit(4)], [0.7]]), 1.7 - expit(4)),
    ],
)
def test_the_error_of_a_single_overlap_is_true(draw, expected):
    rng = np.random.default_rng(0)
    value, se = np.transpose([shared_mass(*draw(rng)) for _ in range(100)])
    assert 0.3 < np.sqrt(np.mean(((value - expected) / se) ** 2)) < 1.2


@pytest.mark.slow
def test_the_plots():
    bets, predicted = pmt.plot_bets(doses()), doses().plot()
    [panel] = panels(bets)
    assert panel.rows == ["null", "one", "wide", "twin"]
    assert panel.one("points", "one")[0, 0] == 1
    curve = bets.data.sel(effect="d", theory="wide", stage="prior")
    expected = stats.norm.pdf(curve["x"], 0, 1.5 / stats.norm.ppf(0.95))
    np.testing.assert_allclose(curve["density"], expected, atol=0.05)
    assert [x.xlabel for x in panels(predicted)][:3] == ["the mean of y", "the spread of y", "y[0]"]
    assert_legible(bets)
    assert_legible(predicted)
