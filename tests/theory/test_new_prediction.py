"""A prediction that is added as docs/contributing.md directs works everywhere."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_theories as pmt
from pymc_theories.theory.predictions import Prediction
from tests.comparison.normal import QUIET


@dataclass(frozen=True)
class AtLeast(Prediction):
    value: float

    def bounds(self, least):
        return self.value, np.inf


def at_least(value):
    return pmt.Theory("bent", {"p": AtLeast(value)})


def test_its_settings_reach_sensitivity_and_the_ledger(tmp_path):
    with pm.Model() as model:
        pm.Binomial("heads", 10, pm.Beta("p", 1, 1), observed=7)
    values = np.array([0.1, 0.6, 0.95])
    theories, study = [at_least, pmt.Theory("any")], pmt.Study("tosses", model)
    found = pmt.sensitivity(theories, study, {"value": values}, **QUIET).table["log_bf"]
    assert found.to_numpy() == pytest.approx(
        np.log(stats.beta(8, 4).sf(values) / (1 - values)), abs=0.05
    )
    ledger = pmt.Ledger(tmp_path / "ledger.nc")
    for value in values:
        ledger.register(at_least(value))
    assert len(ledger.theories) == 3
