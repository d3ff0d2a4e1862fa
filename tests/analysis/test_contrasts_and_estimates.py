"""Pairs, studies and estimates, against the closed forms of normal means."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import optimize, special, stats

import pymc_theories as pmt
from pymc_theories import paradigms
from pymc_theories.analysis import contrasts
from tests.comparison.normal import EFFECT, HEDGE, NULL, QUIET, each, joint, sites, study
from tests.plots import cases

FIRST, SECOND = sites(2, 0, mean=0.2), sites(2, 1, mean=0.2)
BOTH = pd.concat([FIRST, SECOND])
SHARED = pmt.Shared("d")
WEIGHTS = {"effect": 1, "null": 3, "hedge": 1}
ERRORS = ["se", "lower_se", "upper_se"]


def compared(pooling, seed=1):
    studies = [study(FIRST, pooling, "first"), study(SECOND, pooling, "second")]
    null = pmt.Theory("null", NULL.predictions, weight=WEIGHTS["null"])
    return pmt.compare(
        [EFFECT, null, HEDGE], studies, pooling=pooling, **QUIET | {"random_seed": seed}
    )


@pytest.fixture(scope="module", params=["independent", SHARED], ids=str)
def case(request):
    return request.param, compared(request.param)


def log_bfs(rows, pooling):
    """Each theory's log Bayes factor against the null."""
    effect = (joint(rows) if pooling == SHARED else each(rows).sum()) - each(rows, 0).sum()
    return {"effect": effect, "null": 0, "hedge": special.logsumexp([effect, 0], b=[0.3, 0.7])}


def summary(mean, sd, present):
    """The mean and the 95% interval of a normal mixed with a point mass at 0."""

    def cdf(x, level):
        return present * stats.norm.cdf(x, mean, sd) + (1 - present) * (x >= 0) - level

    return [present * mean, *(optimize.brentq(cdf, -9, 9, (p,)) for p in (0.025, 0.975))]


def true_estimates(pooling):
    """Of the shared effect, or of the mean of the second study's own effects."""
    precision = (BOTH if pooling == SHARED else SECOND)["se"] ** -2
    if pooling == SHARED:
        variance = 1 / (1 + precision.sum())
        mean = variance * (precision * BOTH["y"]).sum()
    else:
        mean = (precision * SECOND["y"] / (1 + precision)).mean()
        variance = (1 / (1 + precision)).mean() / len(SECOND)
    factor = np.exp(log_bfs(BOTH, pooling)["effect"])
    odds = {"hedge": 0.3 / 0.7 * factor, "(averaged)": 1.3 / 3.7 * factor}
    present = {"effect": 1, "null": 0} | {name: x / (1 + x) for name, x in odds.items()}
    return {name: summary(mean, variance**0.5, p) for name, p in present.items()}


def true_steps(pooling):
    first, both = log_bfs(FIRST, pooling), log_bfs(BOTH, pooling)
    return {
        (name, x): value
        for x in ("effect", "hedge")
        for name, value in [("first", first[x]), ("second", both[x] - first[x])]
    }


def test_every_pair_has_its_bayes_factor(case):
    pooling, result = case
    pairs, truth = result.bayes_factors(), log_bfs(BOTH, pooling)
    assert len({*map(frozenset, pairs.index)}) == len(pairs) == 3
    for (first, second), row in pairs.iterrows():
        assert abs(row["log_bf"] - truth[first] + truth[second]) < 4 * row["log_bf_se"] + 1e-6
        assert row["bayes_factor"] == pytest.approx(np.exp(row["log_bf"]))
    assert result.bayes_factors(["Hedge ", "null"]).index.tolist() == [("hedge", "null")]


def test_a_run_that_two_theories_share_cancels():
    tree = cases.two_studies().to_datatree()
    uses, runs = tree["branches/uses"].values, tree["fits/run"].values
    pilot = np.unique(runs[tree["fits/position"].values == 0])
    uses[1, pilot] = uses[0, pilot]
    result = pmt.Comparison(tree)
    steps = result.by_study()
    assert steps.loc["pilot", ["log_bf", "log_bf_se"]].to_numpy().tolist() == [[0, 0]]
    expected = np.linalg.norm(result.units("<i>main")["se"])
    assert result.bayes_factors()["log_bf_se"].item() == pytest.approx(expected)
    assert steps["log_bf_se"].iloc[1] == pytest.approx(expected)


def test_each_study_is_scored_given_those_before(case):
    pooling, result = case
    found = result.by_study("null")
    assert {*found.index} == {*true_steps(pooling)}
    for key, value in true_steps(pooling).items():
        assert abs(found["log_bf"][key] - value) < 4 * found["log_bf_se"][key] + 1e-6
    sums = result.by_study()["log_bf"].groupby("theory").sum()
    assert sums.to_dict() == pytest.approx(result.table["log_bf"][1:].to_dict())


def test_estimates_under_each_theory_and_averaged(case):
    pooling, result = case
    found = result.estimates("second").loc["d"]
    assert (found["over_units"] == (pooling != SHARED)).all()
    for name, truth in true_estimates(pooling).items():
        row = found.loc[name]
        gaps = abs(row[["mean", "lower", "upper"]].to_numpy() - truth)
        assert (gaps < 4 * row[ERRORS].to_numpy() + 1e-6).all(), name
    assert found.loc["null", ERRORS].tolist() == [0, 0, 0]


def test_one_unit_has_its_own_estimate():
    y, se = cases.SITES.loc[2, ["y", "se"]]
    row = cases.plain().estimates(unit=2, ci_prob=0.5).loc["d", "effect"]
    truth = stats.norm.ppf([0.5, 0.25, 0.75], y / (1 + se**2), se / np.hypot(1, se))
    assert (abs(row[["mean", "lower", "upper"]] - truth) < 4 * row[ERRORS].to_numpy()).all()


def test_doubtful_and_impossible_totals_are_marked():
    assert cases.spoilt().bayes_factors()["caveat"].tolist() == ["doubtful"]
    assert cases.spoilt().estimates()["caveat"].tolist() == ["doubtful", "", "doubtful"]
    assert cases.spoilt(np.nan).estimates().index.tolist() == [("d", "null")]
    coins = cases.coins("laplace")
    assert coins.bayes_factors().loc["fair", "never"]["bayes_factor"] == np.inf
    assert coins.by_study("fair")["log_bf"]["coins", "never"] == -np.inf
    assert "never" not in coins.estimates().loc["p"].index


def test_bad_arguments_are_named(monkeypatch):
    with pytest.raises(ValueError, match="no effect 'e'"):
        cases.plain().estimates(effects="e")
    with pytest.raises(ValueError, match="ci_prob must lie"):
        cases.plain().estimates(ci_prob=95)
    monkeypatch.setattr(contrasts, "MOST_PAIRED", 1)
    with pytest.raises(ValueError, match="2 theories make too many pairs"):
        cases.plain().bayes_factors()


@pytest.mark.slow
def test_the_groups_parameters_are_estimated():
    rows, spreads = sites(5), stats.halfnorm(0, 0.3).ppf((np.arange(400) + 0.5) / 400)
    design = study(rows, pmt.Varying("d", sd=pm.HalfNormal.dist(0.3)))
    row = pmt.compare([EFFECT], design, **QUIET).estimates().loc["d_sd", "effect"]
    truth = special.softmax([joint(rows, spread=x) for x in spreads]) @ spreads
    assert abs(row["mean"] - truth) < 4 * row["se"]


@pytest.mark.slow
def test_the_average_takes_in_sub_models_whose_draws_are_not_recorded(tmp_path):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 7)), columns=[*"abcdefy"])
    data["y"] += 0.4 * data["a"]
    model = paradigms.Linear("y ~ a + b + c + d + e + f")
    result = pmt.compare(model.theories(), pmt.Study("s", model, data), **QUIET)
    chances = result.table["probability"]
    means = [result.idata(x, pointwise=False).posterior["a"].mean().item() for x in chances.index]
    result.save(tmp_path / "result.nc")
    for own in result, pmt.load(tmp_path / "result.nc"):
        row = own.estimates().loc["a", "(averaged)"]
        assert abs(row["mean"] - chances @ means) < 4 * row["se"]


@pytest.mark.slow
@pytest.mark.parametrize("pooling", ["independent", SHARED], ids=str)
def test_the_errors_are_true_over_seeds(pooling):
    steps, estimates = [], []
    for result in (compared(pooling, seed) for seed in range(20)):
        found = result.by_study("null")
        steps.append(
            [
                (found["log_bf"][k] - x) / found["log_bf_se"][k]
                for k, x in true_steps(pooling).items()
            ]
        )
        for name in "effect", "(averaged)":
            row = result.estimates("second").loc["d", name]
            gaps = row[["mean", "lower", "upper"]].to_numpy(float) - true_estimates(pooling)[name]
            estimates.append(gaps / np.maximum(row[ERRORS].to_numpy(float), 1e-6))
    for scores in steps, estimates:
        assert 0.2 < np.sqrt(np.square(scores).mean()) < 1.4


def test_an_estimate_is_approximate_only_if_its_own_fits_are():
    studies = [study(FIRST, name="first"), study(SECOND, name="second", method="laplace")]
    result = pmt.compare([EFFECT, HEDGE], studies, pooling="independent", **QUIET)
    # The hedge is one bet, so the second study weighs its branches in the first.
    notes = {"effect": "", "hedge": "approximate", "(averaged)": "approximate"}
    assert result.estimates("first").loc["d", "caveat"].to_dict() == notes
    assert {*result.estimates("second")["caveat"]} == {"approximate"}
