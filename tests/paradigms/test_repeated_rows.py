"""A ledger knows the rows behind a statistic again."""

import numpy as np
import pandas as pd
import pytest

import pymc_theories as pmt
from pymc_theories import paradigms
from tests.comparison.normal import QUIET


@pytest.mark.parametrize("test", [paradigms.TTest(value="x"), paradigms.Correlation("dose", "x")])
def test_an_extended_sample_is_refused_and_a_replication_is_not(test, tmp_path):
    data = pd.DataFrame({"x": np.random.default_rng(0).normal(size=40), "dose": [1, 2] * 20})
    ledger, options = pmt.Ledger(tmp_path / "ledger.nc"), {"pooling": "independent", **QUIET}
    ledger.register(test.theories())
    ledger.add(pmt.Study("first", test, data[:20]), **options)
    with pytest.raises(ValueError, match="already counted"):
        ledger.add(pmt.Study("extended", test, data[:30]), **options)
    assert ledger.add(pmt.Study("next", test, data[20:]), **options).studies == ["first", "next"]
