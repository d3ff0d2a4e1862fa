"""Hypotheses as text, through pooling, storage, planning and the linear paradigm."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_theories as pmt
from pymc_theories.paradigms import Linear
from tests.comparison.normal import QUIET, assert_close

NOISE = 0.5
ROWS = pd.DataFrame({"site": [0, 0, 1, 1, 2, 2], "y": [0.9, 0.3, 0.4, 0.8, 1.2, -0.1]})
ONE = ROWS[:2]
EQUAL, ABOVE = pmt.Theory("equal", where="a = b"), pmt.Theory("above", where="a > b")
FREE = pmt.Theory("free")


def pair(rows):
    with pm.Model() as model:
        means = pm.math.stack([pm.Normal("a", 0, 1), pm.Normal("b", 0, 2)])
        pm.Normal("y", means, NOISE, observed=rows["y"].to_numpy())
    return model


def normal(y, cov):
    return stats.multivariate_normal.logpdf(y, cov=cov + NOISE**2 * np.eye(len(y)))


@pytest.mark.parametrize(
    ("pooling", "cov"),
    [
        ("independent", np.kron(np.eye(3), np.ones((2, 2))) / (1 + 1 / 4)),
        ([pmt.Shared("a"), pmt.Shared("b")], np.ones((6, 6)) / (1 + 1 / 4)),
        # Each site's own b must meet the shared a, so its density counts three times.
        (pmt.Shared("a"), np.ones((6, 6)) / (1 + 3 / 4)),
        (pmt.Shared("b"), np.ones((6, 6)) / (3 + 1 / 4)),
    ],
)
def test_an_equality_conditions_the_joint_prior_of_pooled_units(pooling, cov):
    study = pmt.Study("sites", pair, ROWS, by="site", pooling=pooling)
    assert_close(pmt.compare([EQUAL], study, **QUIET), {"equal": normal(ROWS["y"], cov)})


@pytest.mark.slow
def test_a_hypothesis_about_varying_effects_is_about_their_means():
    spread = pm.HalfNormal.dist(0.5)
    pooling = [pmt.Varying("a", sd=spread), pmt.Shared("b")]
    study = pmt.Study("sites", pair, ROWS, by="site", pooling=pooling)
    spreads = stats.halfnorm(scale=0.5).ppf((np.arange(300) + 0.5) / 300)
    each = [normal(ROWS["y"], 0.8 + np.diag([x**2, 0] * 3)) for x in spreads]
    window = pmt.Theory("window", where="0 < a - b < 1e-6")
    tables = pd.concat(
        pmt.compare([EQUAL, window], study, random_seed=seed, progressbar=False).table
        for seed in range(4)
    )
    errors = tables["log_evidence"] - special.logsumexp(each, b=1 / 300)
    assert (errors**2).sum() < 4 * (tables["se"] ** 2).sum()


def test_compare_points_at_an_unknown_name():
    with pytest.raises(
        ValueError, match=r"names 'c', which no model has.*\n    a > c\n        \^$"
    ):
        pmt.compare([pmt.Theory("h", where="a > c")], pmt.Study("s", pair, ONE), **QUIET)


def test_the_gain_about_an_effect_that_was_solved_for_is_refused():
    with pytest.raises(ValueError, match="'a', which under 'equal' is a function"):
        pmt.information_gain([EQUAL], {"one": pair(ONE)}, parameters=["a"], **QUIET)


def test_the_gain_about_a_vector_with_a_fixed_element_needs_the_rest():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m", shape=2), NOISE, observed=np.zeros(2))
    theories = [pmt.Theory("one", {"m[0]": pmt.Absent()}), FREE]
    with pytest.raises(ValueError, match="under 'one' is a function of 'm_rest'"):
        pmt.information_gain(theories, {"only": model}, parameters=["m"], **QUIET)
    row = pmt.information_gain(
        theories, {"only": model}, parameters=["m", "m_rest"], simulations=200, **QUIET
    ).table.iloc[0]
    assert abs(row["parameter_gain"] - 0.75 * np.log1p(NOISE**-2)) < 4 * row["parameter_se"]


def test_a_stored_complement_knows_the_ends_and_the_points_that_have_mass(tmp_path):
    with pm.Model() as model:
        pm.Normal("y", pm.Poisson("k", 3), NOISE, observed=3.0)
    few, five = pmt.Theory("few", {"k": pmt.Between(1, 3)}), pmt.Theory("5", {"k": pmt.Exactly(5)})

    def added(rivals):
        pmt.Ledger(path := tmp_path / f"{len(rivals)}.nc").register(pmt.complement(rivals))
        return pmt.load(path).add(pmt.Study("s", model), **QUIET)

    k = np.r_[0, 4:40]
    prior = stats.poisson.pmf(k, 3)
    truth = np.log(stats.norm.pdf(3, k, NOISE) @ prior / prior.sum())
    assert_close(added([few]), {"complement": truth})
    with pytest.raises(ValueError, match="'5' fixes 'k' at a value that has prior mass"):
        added([few, five])


def test_text_is_claimed_and_saved(tmp_path):
    rest = pmt.complement([EQUAL, ABOVE], name="neither")
    result = pmt.compare([EQUAL, ABOVE, rest], pmt.Study("s", pair, ONE), **QUIET)
    result.save(tmp_path / "result.nc")
    loaded = pmt.load(tmp_path / "result.nc")
    y, claims, errors = ONE["y"].to_numpy(), loaded.claims(), loaded.claims("se")
    shrink = np.array([1, 4]) / (np.array([1, 4]) + NOISE**2)
    z = shrink * y @ [1, -1] / np.sqrt(shrink.sum() * NOISE**2)
    truths = {
        ("equal", "a = b"): normal(y, np.full((2, 2), 0.8)) - normal(y, np.diag([1.0, 4])),
        ("above", "a > b"): stats.norm.logcdf(z) - stats.norm.logcdf(-z),
    }
    for place, truth in truths.items():
        assert abs(claims.loc[place] - truth) < 4 * errors.loc[place] + 1e-3
    assert loaded.predictions.loc[("above", "a > b"), "tested_in"] == ("s",)
    assert loaded.inclusion().empty
    statements = loaded.to_datatree()["theories/statement"].values
    assert statements[2].endswith("where not (a = b) & not (a > b)")


def test_a_ledger_gives_text_back_whole(tmp_path):
    signed = pmt.Theory("above", {"b": pmt.Between(0, None)}, where="a > b", weight=2)
    theories = [EQUAL, signed, pmt.complement([EQUAL, signed], name="neither")]
    pmt.Ledger(tmp_path / "ledger.nc").register(theories)
    ledger = pmt.load(tmp_path / "ledger.nc")
    assert ("equal", "a = b") in ledger.untested.index
    result = ledger.add(pmt.Study("s", pair, ONE), **QUIET)
    assert_close(result, {"equal": normal(ONE["y"], np.full((2, 2), 0.8))})
    assert ledger.theories["statement"].tolist() == list(map(repr, theories))
    assert ledger.untested.empty
    ledger.register(pmt.Theory("equal", where="a = b + 1e-9"))
    assert ledger.theories.loc[("equal", 2), "post_hoc"] == ("s",)


@pytest.mark.slow
def test_levels_of_the_linear_paradigm_can_be_equal():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"g": list("abc") * 8, "y": rng.normal(np.tile([0.8, 0.6, 0], 8), 1)})
    theories = [pmt.Theory("tied", where="g[a] = g[b]"), pmt.Theory("null", {"g": pmt.Absent()})]
    result = pmt.compare(theories, pmt.Study("s", Linear("y ~ g"), rows), **QUIET)
    # One contrast is left, and the equality adds a half to the shape of g's prior.
    x, y = np.tile([1, 1, -2], 8) / 6**0.5, rows["y"] - rows["y"].mean()
    g = stats.invgamma(1, scale=0.125).ppf((np.arange(4000) + 0.5) / 4000)
    fit = 1 - (x @ y) ** 2 / (x @ x + 1 / g) / (y @ y)
    truth = np.log(np.mean((1 + g * (x @ x)) ** -0.5 * fit**-11.5))
    evidence, se = result.table["log_evidence"], np.linalg.norm(result.table["se"])
    assert abs(evidence["tied"] - evidence["null"] - truth) < 4 * se + 1e-3


@pytest.mark.slow
def test_text_goes_through_sensitivity_planning_and_the_report(tmp_path):
    def window(width):
        return pmt.Theory("window", where=f"{-width} < a - b < {width}")

    study, y = pmt.Study("s", pair, ONE), ONE["y"].to_numpy()
    curve = pmt.sensitivity([window, FREE], study, {"width": [1e-6, 1e6]}, **QUIET)
    truths = [normal(y, np.full((2, 2), 0.8)) - normal(y, np.diag([1.0, 4])), 0]
    assert (abs(curve.table["log_bf"] - truths) < 4 * curve.table["se"] + 1e-3).all()
    result = pmt.compare([EQUAL, ABOVE], study, **QUIET)
    result.report(tmp_path / "report.html")
    assert "where a &gt; b" in (tmp_path / "report.html").read_text("utf-8")
    draws = pmt.simulate(EQUAL.apply(pair(ONE)), 4000, random_seed=1)["prior"]
    np.testing.assert_allclose(draws["a"], draws["b"], atol=1e-12)
    assert draws["a"].var() == pytest.approx(0.8, abs=0.08)


def test_a_complement_denies_in_each_study_the_hypotheses_that_it_can_test():
    with pm.Model() as only_a:
        pm.Normal("y", pm.Normal("a", 0, 1), 1, observed=1.0)
    rivals = [pmt.Theory(name, where=f"{name} > 0") for name in "ab"]
    studies = [pmt.Study("both", pair, ONE), pmt.Study("one", only_a)]
    result = pmt.compare([pmt.complement(rivals)], studies, pooling="independent", **QUIET)
    expected = stats.norm.logpdf(1, 0, 2**0.5) + np.log(2) + stats.norm.logcdf(0, 0.5, 0.5**0.5)
    assert result.units("one").item() == pytest.approx(expected, abs=0.03)
