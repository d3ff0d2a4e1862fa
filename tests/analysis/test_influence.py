"""Leaving units out, and adding them one by one, where reweighting fails."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_theories as pmt
from pymc_theories.comparison.ledger.merging import merge
from pymc_theories.front.comparison import Comparison
from tests.comparison.normal import EFFECT, HEDGE, NULL, QUIET, each, joint, sites, study, varying

SHARED = pmt.Shared("d")


def assert_leads(found, truth):
    assert not found["doubtful"].any()
    assert (abs(found["lead_without"] - truth) < 4 * found["lead_without_se"] + 2e-3).all()


def test_an_outlier_is_left_out_by_a_refit_that_the_verdict_and_a_file_show(tmp_path):
    y = np.r_[np.random.default_rng(0).normal(0.1, 0.05, 15), 3]
    rows = pd.DataFrame({"site": range(16), "y": y, "se": 0.05})
    theories = [pmt.Theory("varies"), pmt.Theory("common", {"d_sd": pmt.Absent()})]
    result = pmt.compare(
        theories, study(rows, pmt.Varying("d", sd=pm.HalfNormal.dist(0.5))), **QUIET
    )
    assert "without unit 15 of study 'sites', 'common' would lead" in result.verdict
    result.save(tmp_path / "result.nc", complete=False)
    truth = varying(rows[:15], stats.halfnorm(0, 0.5)) - joint(rows[:15])
    assert_leads(pmt.load(tmp_path / "result.nc").influence()[15:], truth)


@pytest.mark.slow
def test_units_that_all_conflict_are_unknown_until_they_are_refitted():
    rows = sites(24, mean=3, spread=12)
    result = pmt.compare([EFFECT, NULL], study(rows, SHARED), **QUIET)
    assert "needs a fit of its own" in result.verdict
    stored = Comparison(result.to_datatree()).influence()
    assert stored["doubtful"].any() and stored["lead_without"][stored["doubtful"]].isna().all()
    assert_leads(
        result.influence(), [joint(rows.drop(i)) - joint(rows.drop(i), 0) for i in range(24)]
    )
    running = result.trajectory().sel(theory="effect")
    truth = [joint(rows[: i + 1]) for i in range(24)]
    assert (abs(running["log_evidence"] - truth) < 4 * running["se"] + 1e-3).all()
    assert not running["doubtful"].any()


def test_a_mode_that_one_unit_rules_out_returns_without_it():
    def build(rows):
        with pm.Model() as model:
            d = pm.Normal("d")
            pm.Normal("y", d ** rows["power"].item(), 0.2, observed=rows["y"].item())
        return model

    rows = pd.DataFrame({"site": range(5), "power": [2, 2, 1, 2, 2], "y": 1.0})
    grid = np.linspace(-3, 3, 6001)[:, None]
    terms = stats.norm.logpdf(1, grid ** rows["power"].to_numpy(), 0.2) - stats.norm.logpdf(
        1, 0, 0.2
    )
    others = terms.sum(1, keepdims=True) - terms + stats.norm.logpdf(grid)
    result = pmt.compare(
        [EFFECT, NULL], pmt.Study("s", build, rows, by="site", pooling=SHARED), **QUIET
    )
    assert_leads(result.influence(), special.logsumexp(others, 0, 0.001))


def test_a_restricted_effect_is_normalised_in_a_refit():
    rows = sites(4, mean=1).assign(se=[0.3, 0.3, 0.3, 0.005])
    positive = pmt.Theory("positive", {"d": pmt.Positive()})

    def lead(rows):
        precision = 1 + (rows["se"] ** -2).sum()
        tilt = stats.norm.logcdf((rows["y"] / rows["se"] ** 2).sum() / np.sqrt(precision))
        return joint(rows) + tilt + np.log(2) - joint(rows, 0)

    found = pmt.compare([positive, NULL], study(rows, SHARED), **QUIET).influence()
    assert_leads(found, [lead(rows.drop(i)) for i in range(4)])


def test_another_method_gives_every_units_influence():
    rows = sites(4, mean=1)
    found = pmt.compare([EFFECT, NULL], study(rows, SHARED), method="laplace", **QUIET).influence()
    assert_leads(found, [joint(rows.drop(i)) - joint(rows.drop(i), 0) for i in range(4)])


def test_a_branch_whose_share_underflows_can_lead_without_a_unit():
    rows = pd.DataFrame({"site": range(4), "y": [3.0, 0, 0, 0], "se": 0.05})
    on, off = each(rows), each(rows, 0)
    found = pmt.compare([HEDGE, EFFECT], study(rows), **QUIET).influence()
    hedged = np.logaddexp(np.log(0.3) + on[1:].sum(), np.log(0.7) + off[1:].sum())
    assert_leads(found[:1], on[1:].sum() - hedged)


@pytest.mark.parametrize("pooling", ["independent", SHARED])
def test_coupled_units_that_were_stored_unchecked_are_marked(pooling):
    old, new = (
        pmt.compare([EFFECT, NULL], study(sites(3), pooling, name), **QUIET)._completed()
        for name in ("old", "new")
    )
    old["fits"] = old["fits"].to_dataset().drop_vars("left_out_checked")
    found = Comparison(merge([old, new], ["old", "new"], {})).influence()
    assert found["lead_without"].notna().all()
    assert found["doubtful"].tolist() == [pooling is SHARED] * 3 + [False] * 3
