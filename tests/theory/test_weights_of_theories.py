import numpy as np
import pytest
import xarray as xr

import pymc_theories as pmt
from tests.comparison.normal import EFFECT, NULL, QUIET, sites, study

LIKELY = pmt.Theory("effect", EFFECT.predictions, weight=np.int64(3))


@pytest.mark.parametrize("weight", [0, -1, np.inf, np.nan, "2", None, True, [1, 2]])
def test_a_weight_is_a_positive_number(weight):
    with pytest.raises(ValueError, match="weight of 'a' must be a positive, finite number"):
        pmt.Theory("a", weight=weight)


def test_a_weight_is_printed_and_saved(tmp_path):
    assert repr(LIKELY) == f"{EFFECT!r}\n  prior weight 3"
    pmt.compare([LIKELY, NULL], study(sites(2)), **QUIET).save(tmp_path / "a.nc", complete=False)
    assert xr.load_datatree(tmp_path / "a.nc")["theories/weight"].values.tolist() == [3, 1]


def test_another_weight_is_another_version(tmp_path):
    ledger = pmt.Ledger(tmp_path / "ledger.nc")
    for theory in (EFFECT, pmt.Theory("effect", EFFECT.predictions, weight=1), LIKELY, LIKELY):
        ledger.register(theory)
    assert ledger.theories["statement"].tolist() == [repr(EFFECT), repr(LIKELY)]
