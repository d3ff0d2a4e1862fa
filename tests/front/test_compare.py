import pickle

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_theories as pmt
from examples import eye_movements, psychophysics
from tests.comparison.normal import (
    EFFECT,
    NULL,
    QUIET,
    assert_close,
    each,
    joint,
    mean_model,
    sites,
    study,
)
from tests.problems.psychophysics import log_evidence

ROWS = sites(4)


def test_the_eye_movement_bayes_factors_match_bayesfactor():
    found = pmt.Study("Matzke", eye_movements.t_test())
    evidence = pmt.compare(eye_movements.THEORIES, found, tolerance=0.005, **QUIET).table[
        "log_evidence"
    ]
    assert np.exp(evidence["any effect"] - evidence["sceptics"]) == pytest.approx(6.7596, rel=0.02)
    assert np.exp(evidence["sceptics"] - evidence["proponents"]) == pytest.approx(11.712, rel=0.02)


def test_each_subject_matches_a_quadrature():
    trials = psychophysics.simulate(2).query("subject <= 4").iloc[:-2]
    found = pmt.Study("p", psychophysics.psychometric, trials, by="subject", pooling="independent")
    result = pmt.compare(psychophysics.THEORIES, [found], **QUIET)
    units = result.units("p")
    truth = [
        [log_evidence(rows, str(name)) for _, rows in trials.groupby("subject")]
        for name in units["theory"].values
    ]
    assert (abs(units - np.array(truth)) < 4 * units["se"] + 1e-3).all()
    np.testing.assert_allclose(
        units.sum("unit").sel(theory=result.table.index), result.table["log_evidence"]
    )
    assert (result.table["se"] <= 0.02).all()


# Student's (1908) sleep data: the second drug less the first. Values from R's BayesFactor 0.9.12.
SLEEP = np.array([1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4])


def jeffreys(x):
    with pm.Model() as model:
        sigma = pm.math.exp(pm.Flat("log_sigma"))
        pm.Normal("x", pm.Cauchy("delta", 0, np.sqrt(0.5)) * sigma, sigma, observed=x)
    return model


def test_jeffreys_t_test_as_published():
    predictions = {
        "any": pmt.Present(),
        "above": pmt.Positive(),
        "below": pmt.Negative(),
        "null": pmt.Absent(),
    }
    theories = [pmt.Theory(name, {"delta": x}) for name, x in predictions.items()]
    result = pmt.compare(theories, pmt.Study("sleep", jeffreys, SLEEP), tolerance=0.01, **QUIET)
    log_bf = result.table["log_evidence"] - result.table.loc["null", "log_evidence"]
    assert log_bf.to_dict() == pytest.approx(
        {"any": 2.8483, "above": 3.5385, "below": -2.2944, "null": 0}, abs=0.04
    )
    assert "improper" in result.verdict


def test_an_improper_prior_must_be_the_same_under_every_theory():
    theories = [pmt.Theory("free"), pmt.Theory("fixed", {"log_sigma": pmt.Absent()})]
    with pytest.raises(pmt.InvalidModelError, match="'log_sigma' has an improper prior"):
        pmt.compare(theories, pmt.Study("sleep", jeffreys, SLEEP), **QUIET)


def test_a_null_eight_standard_deviations_from_the_posterior():
    rows = pd.DataFrame({"y": [0.8], "se": [0.1]})
    theories = [EFFECT, NULL, pmt.Theory("below", {"d": pmt.Negative()})]
    below = joint(rows) + np.log(2) + stats.norm.logcdf(0, 0.8 / 1.01, 0.1 / np.sqrt(1.01))
    result = pmt.compare(theories, pmt.Study("far", mean_model, rows), **QUIET)
    assert_close(result, {"effect": joint(rows), "null": joint(rows, 0), "below": below})


@pytest.mark.parametrize("pooling", ["independent", pmt.Shared("d")])
def test_the_order_of_theories_and_units_changes_no_total(pooling):
    first = pmt.compare([EFFECT, NULL], study(ROWS, pooling), **QUIET)
    second = pmt.compare([NULL, EFFECT], study(ROWS[::-1], pooling), **QUIET)
    pd.testing.assert_frame_equal(first.table, second.table, rtol=1e-12)


def test_units_may_differ_in_structure():
    def build(rows):
        if rows["site"].iloc[0] % 2:
            return mean_model(rows)
        with pm.Model() as model:
            mean = pm.Normal("d", 0, 1) + pm.Normal("offset", 0, 2)
            pm.Normal("y", mean, rows["se"].to_numpy(), observed=rows["y"].to_numpy())
        return model

    result = pmt.compare(
        [EFFECT, NULL], pmt.Study("s", build, ROWS, by="site", pooling="independent"), **QUIET
    )
    extra = np.where(ROWS["site"] % 2, 0, 2)
    assert_close(
        result, {"effect": each(ROWS, np.hypot(1, extra)).sum(), "null": each(ROWS, extra).sum()}
    )
    assert (
        result.idata("effect").posterior["offset"].isnull().all(("chain", "draw")).values.tolist()
        == [False, True] * 2
    )


def test_the_table_words_the_gaps():
    twin = pmt.Theory("twin", {"d": pmt.Exactly(0)})
    result = pmt.compare(
        [twin, NULL, pmt.Theory("far", {"d": pmt.Exactly(-3)})], study(ROWS), **QUIET
    )
    assert result.table["evidence_against"].to_dict() == {
        "null": "best",
        "twin": "within numerical error",
        "far": "very strong",
    }
    assert result.table["probability"].tolist() == pytest.approx([0.5, 0.5, 0])
    assert "Pooling: independent" in result.verdict


def test_accuracy_and_complexity():
    row = pmt.compare([EFFECT], study(ROWS), **QUIET).table.iloc[0]
    variance = 1 / (1 + ROWS["se"] ** -2)
    divergence = (
        (variance + (variance * ROWS["y"] / ROWS["se"] ** 2) ** 2 - 1 - np.log(variance)) / 2
    ).sum()
    assert row["complexity"] == pytest.approx(divergence, abs=4 * row["accuracy_se"])


def test_a_total_that_holds_a_laplace_value_is_approximate():
    studies = [study(ROWS, name="a"), study(sites(2, 5), name="b", method="laplace")]
    result = pmt.compare([EFFECT], studies, pooling="independent", **QUIET)
    assert result.table["kind"].tolist() == ["approximate"]
    assert "approximate: in 'b'" in result.verdict


def test_impossible_data_rule_a_theory_out():
    with pm.Model() as coin:
        pm.Bernoulli("heads", pm.Beta("p", 1, 1), observed=[1, 0])
    theories = [pmt.Theory("two heads", {"p": pmt.Exactly(1)}), pmt.Theory("any")]
    result = pmt.compare(theories, pmt.Study("tosses", coin), **QUIET)
    assert result.table["probability"].tolist() == [1, 0]
    assert result.table.loc["two heads", "log_evidence"] == -np.inf
    assert (result.idata().sample_stats["theory"] == "any").all()


def test_unreliable_units_are_raised_or_marked():
    with pytest.raises(pmt.UnreliableEvidenceError, match="Under 'effect', for unit") as raised:
        pmt.compare([EFFECT, NULL], study(ROWS), tolerance=1e-9, budget=1000, **QUIET)
    result = raised.value.result
    assert result.table["doubtful"].to_dict() == {"effect": True, "null": False}
    assert result.units().sel(theory="effect")["doubtful"].all()
    assert_close(result, {"effect": each(ROWS).sum()})


def test_each_fit_is_ready_for_arviz():
    result = pmt.compare([EFFECT, NULL], pmt.Study("s", mean_model, sites(30)), **QUIET)
    ranked = az.compare({name: result.idata(name) for name in result.table.index}, round_to="none")
    assert ranked.loc["null", "elpd"] == pytest.approx(each(sites(30), 0).sum())
    precision = 1 + (sites(30)["se"] ** -2).sum()
    assert az.summary(result.idata("effect"), round_to="none").loc["d", "sd"] == pytest.approx(
        precision**-0.5, rel=0.1
    )


def test_a_result_cannot_be_changed_through_what_it_gives():
    result = pmt.compare([EFFECT, NULL], study(ROWS), **QUIET)
    before = result.to_datatree()
    result.units()[:] = 0
    result.idata("effect").posterior["d"][:] = 0
    with pytest.raises(AttributeError):
        result.table = None
    xr.testing.assert_identical(result.to_datatree(), before)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).table, result.table)


def test_a_table_as_people_save_it():
    clean = ROWS.assign(site=list("abcd"))
    blank = pd.DataFrame(np.nan, [9], clean.columns)
    messy = pd.concat([clean.assign(site=[" a", "b ", "c", "d"]), blank]).rename(
        columns={"y": "y ", "site": "Site"}
    )
    first, second = (pmt.compare([EFFECT], study(x), **QUIET) for x in (clean, messy))
    xr.testing.assert_identical(first.units(), second.units())


def doubled(rows):
    return mean_model(rows.assign(y=2 * rows["y"]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ([pmt.Theory("a", {"dd": pmt.Absent()})], study(ROWS)), "Did you mean 'd'"),
        (lambda: ([pmt.Theory("a", {"d": pmt.Exactly([1, 2])})], study(ROWS)), "shape"),
        (lambda: ([EFFECT, EFFECT], study(ROWS)), "Duplicate names"),
        (lambda: ([EFFECT], study(ROWS[:0])), "no data"),
        (lambda: ([EFFECT], study(ROWS.assign(site=[1, 2, None, 3]))), "label 'site' is missing"),
        (lambda: ([EFFECT], study(ROWS.assign(site=list("aAbc")))), "letter case"),
        (lambda: ([EFFECT], study(ROWS.assign(site=[*"abc", "Total"]))), "like a summary"),
        (lambda: ([EFFECT], study(ROWS.rename(columns={"y": "Y"}))), "which the data spell 'Y'"),
        (lambda: ([EFFECT], study(ROWS.assign(y=["−1", "2", "3", "4"]))), "Row 0 holds '−1'"),
        (lambda: ([EFFECT], study(ROWS, None)), "how they are pooled"),
        (lambda: ([EFFECT], [study(ROWS, name="a"), study(ROWS, name="b")]), "how they are pooled"),
        (
            lambda: ([EFFECT, pmt.Theory("own", model=doubled)], study(ROWS)),
            "observe different data",
        ),
        (
            lambda: ([pmt.Theory("a", {("other", "d"): pmt.Absent()})], study(ROWS)),
            "names the study 'other'",
        ),
        (lambda: ([EFFECT], study(ROWS.assign(se=[1, np.nan, 1, 1]))), "unit 1 .* missing values"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        pmt.compare(*call(), **QUIET)


def test_units_may_differ_in_their_missing_values():
    rows = sites(6).assign(site=[0, 0, 0, 1, 1, 1])
    rows.loc[4, "y"] = np.nan
    result = pmt.compare([EFFECT], study(rows), **QUIET)
    assert_close(result, {"effect": joint(rows[:3]) + joint(rows[3:].dropna())})
    assert result.idata().posterior["d"].notnull().all()


@pytest.mark.parametrize(
    "options",
    [
        {"dist": lambda size: pm.math.floor(pm.Normal.dist(size=size))},
        {"logp": lambda value: pm.logp(pm.Poisson.dist(2), value)},
    ],
)
def test_a_custom_mass_is_not_compared_with_a_density(options):
    with pm.Model() as counted:
        pm.CustomDist("y", observed=[1, 2], **options)
    with pm.Model() as measured:
        pm.Normal("y", observed=[1, 2])
    with pytest.raises(ValueError, match="observe different data"):
        pmt.compare(
            [pmt.Theory("a", model=counted), pmt.Theory("b")], pmt.Study("s", measured), **QUIET
        )
