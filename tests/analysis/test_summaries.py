"""Claims, inclusion, families, trajectories and averages, against closed forms."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_theories as pmt
from tests.comparison.normal import EFFECT, HEDGE, NULL, QUIET, assert_close, each, sites, study

ROWS = sites(5, mean=0.3)
ON, OFF = each(ROWS), each(ROWS, 0)


@pytest.fixture(scope="module")
def result():
    return pmt.compare([EFFECT, NULL, HEDGE], study(ROWS), **QUIET)


def hedged(on, off):
    return np.logaddexp(np.log(0.3) + on, np.log(0.7) + off)


def test_a_hedge_is_mixed_after_summing(result):
    assert_close(result, {"hedge": hedged(ON.sum(), OFF.sum())})
    running = result.trajectory()["log_evidence"].sel(theory="hedge")
    np.testing.assert_allclose(running, hedged(ON.cumsum(), OFF.cumsum()), atol=0.01)
    np.testing.assert_allclose(result.units().sel(theory="hedge").cumsum(), running)
    with pytest.raises(ValueError, match="coupled by an Agnostic bet"):
        result.random_effects()


def test_inclusion_and_families(result):
    log_bf = ON.sum() - OFF.sum()
    row = result.inclusion().loc["d"]
    assert (row["log_bf"], row["prior"]) == pytest.approx((log_bf, 1.3 / 3), abs=0.01)
    families = result.families({"bold": ["effect", "null"], "timid": ["hedge"]})["log_evidence"]
    assert families["bold"] == pytest.approx(
        np.logaddexp(ON.sum(), OFF.sum()) - np.log(2), abs=0.01
    )


def test_the_model_average_has_a_spike_and_a_slab(result):
    chance = special.expit(ON.sum() - OFF.sum() + np.log(1.3 / 1.7))
    d = result.idata(unit=0).posterior["d"]
    assert float((d != 0).mean()) == pytest.approx(chance, abs=0.01)
    assert float(d.mean()) == pytest.approx(
        chance * ROWS["y"][0] / (1 + ROWS["se"][0] ** 2), abs=0.03
    )


def test_observers_and_random_effects():
    result = pmt.compare([EFFECT, NULL], study(ROWS), **QUIET)
    posterior = result.observers({"sceptic": {"effect": 1, "null": 9}}).posterior
    assert posterior.loc["sceptic", "effect"] == pytest.approx(
        special.expit(ON.sum() - OFF.sum() - np.log(9)), abs=0.005
    )
    share = (np.arange(1000) + 0.5) / 1000
    weights = np.prod(share[:, None] * np.exp(ON) + (1 - share[:, None]) * np.exp(OFF), 1)
    assert result.random_effects().table.loc["effect", "frequency"] == pytest.approx(
        np.average(share, weights=weights), abs=0.005
    )


def test_the_verdict_says_when_one_unit_decides_it():
    rows = pd.DataFrame({"site": list("abcd"), "y": [0.0, 0.1, 1.5, -0.1], "se": 0.3})
    result = pmt.compare([EFFECT, NULL], study(rows), **QUIET)
    influence = result.influence().loc["sites"]
    np.testing.assert_allclose(influence["contribution"], each(rows) - each(rows, 0), atol=0.01)
    assert influence["decides"].tolist() == [False, False, True, False]
    assert "One unit decides it: without unit 'c'" in result.verdict


def test_claims_score_each_commitment_against_its_flip():
    with pm.Model() as model:
        effects = [pm.Normal(name) for name in "abc"]
        pm.Normal("y", pm.math.stack(effects), 0.4, observed=(y := np.array([1.2, 0.1, 0.9])))
    gain = stats.norm.logpdf(y, 0, np.hypot(1, 0.4)) - stats.norm.logpdf(y, 0, 0.4)
    theories = [
        pmt.Theory("A", {"a": pmt.Present(), "b": pmt.Absent(), "c": pmt.Present()}),
        pmt.Theory("B", {"a": pmt.Exactly(0), "c": pmt.Agnostic()}),
    ]
    result = pmt.compare(theories, pmt.Study("s", model), **QUIET)
    before = result.table
    expected = [[gain[0], -gain[1], gain[2]], [-gain[0], 0, 0]]
    assert (abs(result.claims() - np.array(expected)) <= 4 * result.claims("se") + 1e-6).all(
        axis=None
    )
    pd.testing.assert_frame_equal(result.table, before)
    assert result.predictions.loc[("B", "a"), ["stance", "tested_in"]].tolist() == [
        "absent",
        ("s",),
    ]


def test_error_bars_of_a_mixed_total_cover_the_truth():
    def build(rows):
        with pm.Model() as model:
            pm.Poisson("k", pm.math.exp(pm.Normal("d")), observed=rows)
        return model

    counts, grid = {0: 0, 1: 1, 2: 4}, np.linspace(-9, 6, 3001)
    on = sum(
        np.log(np.trapezoid(stats.norm.pdf(grid) * stats.poisson.pmf(k, np.exp(grid)), grid))
        for k in counts.values()
    )
    truth = hedged(on, stats.poisson.logpmf(list(counts.values()), 1).sum())
    hedges = [pmt.Theory(f"copy {i}", {"d": pmt.Agnostic(0.3)}) for i in range(40)]
    table = pmt.compare(
        hedges, pmt.Study("counts", build, counts, pooling="independent"), **QUIET
    ).table
    assert 0.6 < np.sqrt(np.mean(((table["log_evidence"] - truth) / table["se"]) ** 2)) < 1.35


def test_a_flip_that_leaves_no_prior_claims_nothing():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b"), observed=1.0)
    theory = pmt.Theory(
        "W", {"a": pmt.Positive(), "b": pmt.Positive()}, where=lambda v: v["a"] > v["b"]
    )
    claims = pmt.compare([theory], pmt.Study("s", model), **QUIET).claims()
    assert claims.isna().loc["W"].to_dict() == {"a": True, "b": False}
