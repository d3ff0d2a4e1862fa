"""A fixed discrete variable selects its branch, unless data help to decide."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_theories as pmt
from tests.comparison.normal import QUIET


@pytest.mark.parametrize("threshold", [lambda y: 1, lambda y: y[0]], ids=["fixed", "by unit"])
def test_each_unit_takes_its_own_branch(threshold):
    def build(y):
        with pm.Model() as model:
            is_on = pm.Categorical("k", [0.3, 0.3, 0.4]) > threshold(y)
            pm.Normal("y", pm.math.switch(is_on, pm.Normal("d"), np.float64(0)), 1, observed=y)
        return model

    units = {"low": np.array([0.5]), "high": np.array([2.5])}
    study = pmt.Study("s", build, units, pooling="independent")
    found = pmt.compare([pmt.Theory("two", {"k": pmt.Exactly(2)})], study, **QUIET).units()
    expected = [stats.norm.logpdf(y[0], 0, np.sqrt(1 + (threshold(y) < 2))) for y in units.values()]
    assert found.values[0] == pytest.approx(expected, abs=0.02)
