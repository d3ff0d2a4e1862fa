"""Criteria and falsification tell conditions' effects from subjects', or are told."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_theories as pmt
from tests.analysis.mixed import FREE, greatest_of, growth, nested
from tests.comparison.normal import QUIET


def line_aic(rows):
    return 8 - 2 * greatest_of(rows, np.c_[np.ones(len(rows)), rows["day"]])


def test_a_lapse_rate_leaves_conditions_effects_fixed():
    rows = pd.DataFrame({"c": np.tile([0, 1], 100)})
    rows["y"] = np.random.default_rng(0).normal(2.0 * rows["c"] - 1)

    def build(rows):
        with pm.Model() as model:
            mean = pm.Normal("w", shape=2)[rows["c"].to_numpy()] * (1 - pm.Beta("lapse", 1, 9))
            pm.Normal("y", mean, 1, observed=rows["y"].to_numpy())
        return model

    def contrast(rows):
        return rows.groupby("c")["y"].mean().diff().iloc[-1]

    result = pmt.compare([FREE], pmt.Study("s", build, rows), **QUIET)
    height = stats.norm.logpdf(rows["y"], rows.groupby("c")["y"].transform("mean")).sum()
    criteria = result.criteria()
    assert criteria.table["parameters"].item() == 3
    assert criteria.table["aic"].item() == pytest.approx(6 - 2 * height, abs=2e-3)
    found = pmt.falsify(result, contrast, simulations=100, **QUIET)
    assert found.table["produces"].all()
    for verdict in (criteria.verdict, found.verdict):
        assert "'w' are taken for fixed effects" in verdict and "random_effects=" in verdict
    assert "taken for fixed" not in result.criteria(random_effects=[]).verdict
    told = pmt.falsify(result, contrast, simulations=100, random_effects="w", **QUIET)
    assert not told.table["produces"].any() and "'w' drawn afresh" in told.verdict


def test_a_design_matrix_gives_the_mixed_models_aic():
    rows = growth()
    with pm.Model() as model:
        marks = np.eye(8)[rows["subject"]]
        own = pm.Deterministic("own", pm.HalfNormal("tau") * (marks @ pm.Normal("z", shape=8)))
        mean = pm.Normal("level", 0, 3) + pm.Normal("slope", 0, 3) * rows["day"].to_numpy() + own
        pm.Normal("y", mean, pm.HalfNormal("noise"), observed=rows["y"])
    result = pmt.compare([FREE], pmt.Study("s", model), **QUIET)
    for names in (None, "own", ["z"]):
        row = result.criteria(random_effects=names).table.iloc[0]
        assert row[["parameters", "aic"]].tolist() == pytest.approx([4, line_aic(rows)], abs=2e-3)
        assert row["laplace_error"] == 0
    assert result.criteria(random_effects=[]).table["parameters"].item() == 12
    with pytest.raises(ValueError, match="Did you mean 'own'"):
        result.criteria(random_effects=["owm"])
    with pytest.raises(ValueError, match="random_effects names 'y'"):
        pmt.falsify(result, len, random_effects="y", **QUIET)
    with pytest.raises(TypeError, match="random_effects takes names"):
        result.criteria(random_effects=True)


def test_the_offsets_of_a_few_subjects_can_be_named():
    rows = growth(4)
    result = pmt.compare([FREE], pmt.Study("s", nested, rows), **QUIET)
    table = result.criteria(random_effects="u").table
    assert table["aic"].item() == pytest.approx(line_aic(rows), abs=2e-3)
