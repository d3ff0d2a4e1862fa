"""A column groups the observations of any builder that keeps the rows in order."""

import numpy as np
import pymc as pm
import pytest

import pymc_theories as pmt
from pymc_theories.analysis.cross_validation.partitions import Partition
from tests.analysis.mixed import FREE, growth, nested
from tests.comparison.normal import QUIET

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

ROWS = growth(6)
ROWS["key"], ROWS["response"] = np.random.default_rng(0).integers(0, 2, (2, len(ROWS)))
GAPS = ROWS.assign(y=ROWS["y"].mask(ROWS.index.isin([3, 9, 20])))


def observing(outcome):
    def build(rows):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("m"), observed=np.asarray(outcome(rows), float))
        return model

    return build


def codes(build, rows, name="subject"):
    plan = pmt.compare([FREE], pmt.Study("s", build, rows), **QUIET)._fitted.fitter.plan
    [found] = Partition.of(plan, name).codes.values()
    return found.tolist()


@pytest.mark.parametrize(
    ("outcome", "rows"),
    [
        (lambda x: x["key"] == x["response"], ROWS),
        (lambda x: x["y"], GAPS),
        (lambda x: x["y"].dropna(), GAPS),
        (lambda x: x["y"] * (x["key"] - 0.5), GAPS),
        (lambda x: (x["y"] * (x["key"] - 0.5)).dropna(), GAPS),
    ],
)
def test_outcomes_keep_their_rows_groups(outcome, rows):
    assert codes(observing(outcome), rows) == rows.dropna()["subject"].tolist()


@pytest.mark.parametrize("rows", [ROWS, GAPS])
@pytest.mark.parametrize("order", [lambda x: x[::-1], lambda x: x.sort_values("subject")])
def test_reordered_outcomes_are_refused(order, rows):
    with pytest.raises(ValueError, match="row for row"):
        codes(observing(lambda x: order(x).eval("y * (key - 0.5)")), rows)


def test_a_dim_groups_an_outcome_with_gaps():
    table = GAPS["y"].to_numpy().reshape(5, 6)
    with pm.Model(coords={"day": range(5), "person": range(6)}) as model:
        pm.Normal("y", pm.Normal("m"), observed=table, dims=("day", "person"))
    assert codes(model, None, "person") == GAPS.dropna()["subject"].tolist()


def test_missing_outcomes_count_as_rows_that_are_absent():
    results = [
        pmt.compare([FREE], pmt.Study("s", nested, x), **QUIET) for x in (GAPS, GAPS.dropna())
    ]
    gaps, absent = (x.criteria(leave_out="subject") for x in results)
    error = np.hypot(gaps.table["loo_mcse"].item(), absent.table["loo_mcse"].item())
    assert abs(gaps.table["elpd_loo"] - absent.table["elpd_loo"]).item() < 4 * error < 1
    assert gaps.table["bic"].item() == pytest.approx(absent.table["bic"].item(), abs=2e-3)
    assert "random effects 'u', and" in gaps.verdict
