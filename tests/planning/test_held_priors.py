"""Planning holds Bambi's automatic priors at the design's values, as if they had been set."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest

import pymc_theories as pmt
from tests.comparison.normal import QUIET

THEORIES = [pmt.Theory("none", {"x": pmt.Absent()}), pmt.Theory("some")]
FIXED = {"Intercept": bmb.Prior("Normal", mu=0, sigma=1), "sigma": 4.0}
QUICK = QUIET | {"simulations": 6, "tolerance": 0.3}
HELD = "held at the values"

ROWS = pd.DataFrame({"x": np.tile([-1.0, 1.0], 8), "who": np.repeat([1, 2], 8)})
ROWS["y"] = np.random.default_rng(0).normal(size=16) * np.geomspace(0.1, 5, 16)


def automatic(rows):
    return bmb.Model("y ~ x", rows, priors=FIXED)


def stated(by):
    """Make a builder that is given the widths which Bambi's rule finds for the design."""
    widths = 2.5 * (ROWS.groupby(by or np.zeros(16))["y"].transform("std", ddof=0))
    return ROWS.assign(width=widths), lambda rows: bmb.Model(
        "y ~ x", rows, priors=FIXED | {"x": bmb.Prior("Normal", mu=0, sigma=rows["width"].iloc[0])}
    )


def simulate(rows, parameters, rng):
    return rows.assign(y=rng.normal(parameters["Intercept"] + parameters["x"] * rows["x"], 4))


def both(call, by=None, **options):
    rows, build = stated(by)
    options |= {"by": by, "pooling": "independent"} if by else {}
    return [call(pmt.Study("s", x, rows, **options)) for x in (automatic, build)]


@pytest.mark.parametrize(
    ("by", "sizes", "options"),
    [
        (None, {"sizes": [4, 24]}, {}),
        pytest.param("who", {"subjects": [1, 3], "trials": [4]}, {}, marks=pytest.mark.slow),
        pytest.param(None, {"subjects": [1, 3], "by": "who"}, {}, marks=pytest.mark.slow),
        pytest.param("who", {"sizes": [1, 3]}, {"simulate": simulate}, marks=pytest.mark.slow),
    ],
)
def test_every_size_has_the_designs_priors(by, sizes, options):
    def plan(study):
        return pmt.sample_size(THEORIES, study, threshold=1.5, **sizes, **QUICK)

    found, truth = both(plan, by, **options)
    pd.testing.assert_frame_equal(found.table, truth.table)
    pd.testing.assert_frame_equal(found.stopping, truth.stopping)
    assert HELD in found.verdict and HELD not in truth.verdict


@pytest.mark.parametrize("by", [None, pytest.param("who", marks=pytest.mark.slow)])
@pytest.mark.parametrize("loop", [pytest.param(None, marks=pytest.mark.slow), simulate])
def test_every_simulation_has_the_designs_priors(by, loop):
    def gain(study):
        return pmt.information_gain(THEORIES, {"design": study}, **QUICK)

    found, truth = both(gain, by, simulate=loop)
    pd.testing.assert_frame_equal(found.table, truth.table, atol=0.01)
    assert HELD in found.verdict and HELD not in truth.verdict


def test_a_finished_model_is_a_design():
    assert HELD in pmt.recover(THEORIES, automatic(ROWS), **QUICK).verdict


def test_a_size_that_lacks_a_level_is_refused():
    rows = ROWS.assign(x=pd.Categorical(list("abababab" + "cccccccc")))
    with pytest.raises(pmt.InvalidModelError, match="every size has all the levels"):
        pmt.sample_size(THEORIES, pmt.Study("s", automatic, rows), [4, 16], **QUICK)
