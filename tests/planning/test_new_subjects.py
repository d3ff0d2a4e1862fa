"""Falsification simulates new subjects, unless it is asked to keep the fitted ones."""

from functools import partial

import numpy as np
import pymc as pm
import pytest

import pymc_theories as pmt
from tests.analysis.mixed import FLAT, FREE, growth, nested, varying
from tests.comparison.normal import EFFECT, QUIET, sites, study

ROWS = growth(12, slopes=0.3, spread=0)


def trend(rows):
    return np.polyfit(rows["day"], rows["y"], 1)[0]


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: pmt.Study("s", partial(nested, of="slope"), ROWS), "u"),
        (lambda: pmt.Study("s", partial(nested, of="slope", centred=True), ROWS), "u"),
        (lambda: varying(ROWS, "slope"), "slope_unit"),
    ],
)
def test_a_null_does_not_reproduce_the_effect_through_its_random_slopes(make, name):
    result = pmt.compare([FREE, FLAT], make(), **QUIET)
    found = pmt.falsify(result, trend, simulations=400, **QUIET)
    table = found.table.loc["effect"]
    assert table["falsified"].to_dict() == {"free": False, "flat": True}
    assert abs(table.loc["flat", "mean"]) < 4 * table.loc["flat", "mean_se"]
    assert "New subjects" in found.verdict
    for keep in (True, name):
        kept = pmt.falsify(result, trend, simulations=100, keep_fitted=keep, **QUIET)
        assert kept.table["produces"].all() and not kept.table["falsified"].any()
        assert "as was asked" in kept.verdict
    with pytest.raises(ValueError, match="no random effect"):
        pmt.falsify(result, trend, keep_fitted=["noise"], **QUIET)


def test_new_units_have_the_variance_of_the_closed_form():
    rows = sites(6)
    known = pmt.Theory("known", {"d_sd": pmt.Exactly(0.8)})
    result = pmt.compare([known], study(rows, pmt.Varying("d", sd=pm.HalfNormal.dist())), **QUIET)
    drawn = pmt.falsify(result, lambda x: x["y"].iloc[0], simulations=2000, **QUIET).simulated
    precisions = 1 / (0.64 + rows["se"] ** 2)
    variance = 1 / (1 + precisions.sum())
    assert drawn.mean().item() == pytest.approx(variance * precisions @ rows["y"], abs=0.1)
    assert drawn.var().item() == pytest.approx(variance + 1 / precisions[0], rel=0.12)


def test_independent_units_keep_their_fits_and_the_verdict_says_so():
    rows = sites(4, mean=2)
    found = pmt.falsify(
        pmt.compare([EFFECT], study(rows), **QUIET), lambda x: x["y"].mean(), **QUIET
    )
    row = found.table.iloc[0]
    assert row["mean"] == pytest.approx((rows["y"] / (1 + rows["se"] ** 2)).mean(), abs=0.05)
    assert "Each unit keeps its fitted 'd'" in found.verdict


def test_restricted_effects_are_not_drawn_without_their_restriction():
    ordered = pmt.Theory("ordered", where=lambda v: v["u"][0] > v["u"][1])
    result = pmt.compare([ordered], pmt.Study("s", nested, growth(3)), **QUIET)
    verdict = pmt.falsify(result, trend, simulations=50, random_effects="u", **QUIET).verdict
    assert "values of 'u' are kept, since they are restricted" in verdict
