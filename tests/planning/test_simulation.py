import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_theories as pmt
from examples import falsification
from pymc_theories.planning.feedback import probe
from tests.comparison.normal import EFFECT, NULL, QUIET, mean_model, sites, study


def test_simulate_restricts_an_effect_and_its_parents_jointly():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d", pm.Normal("parent"), 1), observed=0.0)
    found = pmt.simulate(
        pmt.Theory("above", {"d": pmt.Positive()}).apply(model), 4000, random_seed=1
    )
    half = stats.halfnorm(0, np.sqrt(2))
    assert stats.kstest(found.prior["d"].values.ravel(), half.cdf).pvalue > 0.001
    assert float(found.prior["parent"].mean()) == pytest.approx(half.mean() / 2, abs=0.06)
    assert float((found.prior_predictive["y"] - found.prior["d"]).std()) == pytest.approx(
        1, abs=0.05
    )


def test_simulate_honours_orders_and_potentials():
    with pm.Model() as model:
        pm.Uniform(
            "x", shape=3, transform=pm.distributions.transforms.ordered, initval=[0.2, 0.4, 0.6]
        )
        pm.Potential("tilt", pm.Normal("z"))
    prior = (
        pmt.simulate(model, 4000, potentials="prior", random_seed=1)
        .prior.to_dataset()
        .mean(("chain", "draw"))
    )
    np.testing.assert_allclose(prior["x"], [0.25, 0.5, 0.75], atol=0.02)
    assert float(prior["z"]) == pytest.approx(1, abs=0.06)


def test_a_winner_can_be_falsified():
    rows = sites(12, mean=1, spread=1.5)
    result = pmt.compare([EFFECT, NULL], study(rows, pmt.Shared("d")), **QUIET)
    found = pmt.falsify(
        result,
        lambda x: {"mean": np.average(x["y"], weights=x["se"] ** -2), "spread": x["y"].std()},
        **QUIET,
    )
    table, sd = found.table, (rows["se"] ** -2).sum() ** -0.5
    assert table.loc["mean", "produces"].to_dict() == {"effect": True, "null": False}
    assert table.loc["mean", "falsified"].to_dict() == {"effect": False, "null": True}
    assert table.loc[("mean", "null"), "upper"] == pytest.approx(1.96 * sd, rel=0.15)
    assert "Every theory is falsified" in found.verdict


def test_labels_are_written_back_and_stale_columns_are_caught():
    def build(rows):
        with pm.Model() as model:
            pm.Bernoulli("said", pm.Beta("p", 1, 1), observed=(rows["answer"] == "yes").to_numpy())
        return model

    rows = pd.DataFrame({"answer": ["yes"] * 14 + ["no"] * 6}).assign(
        score=lambda x: x["answer"] == "yes"
    )
    result = pmt.compare(
        [pmt.Theory("fair", {"p": pmt.Exactly(0.5)})], pmt.Study("s", build, rows), **QUIET
    )
    row = pmt.falsify(result, lambda x: (x["answer"] == "yes").sum(), null=10, **QUIET).table.iloc[
        0
    ]
    assert row["p"] == pytest.approx(stats.binomtest(14, 20).pvalue, abs=3.5 * row["p_se"])
    with pytest.raises(ValueError, match="does not read the simulated outcomes"):
        pmt.falsify(result, lambda x: x["score"].sum(), simulations=50, **QUIET)


def sticky(rows):
    y = rows["y"].to_numpy()
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d", 0, 0.4) * np.r_[0, y[:-1]], 1, observed=y)
    return model


def stick(rows, parameters, rng):
    y = [0.0]
    for _ in range(len(rows)):
        y.append(rng.normal(parameters["d"] * y[-1]))
    return rows.assign(y=y[1:])


SERIES = stick(pd.DataFrame(index=range(60)), {"d": 0.8}, np.random.default_rng(0))


def test_feedback_is_refused_without_a_simulator_and_run_in_closed_loop_with_one():
    fixed = pmt.Theory("fixed", {"d": pmt.Exactly(0.8)})
    result = pmt.compare([fixed], pmt.Study("s", sticky, SERIES), **QUIET)
    with pytest.raises(pmt.InvalidModelError, match=r"feeds the values of 'y' back.*simulate="):
        pmt.falsify(result, lambda x: x["y"].iloc[-1] ** 2, **QUIET)
    with pytest.raises(pmt.InvalidModelError, match="feeds the values"):
        pmt.recover([EFFECT, NULL], pmt.Study("s", sticky, SERIES.assign(y=0.0)), **QUIET)
    result = pmt.compare([fixed], pmt.Study("s", sticky, SERIES, simulate=stick), **QUIET)
    row = pmt.falsify(result, lambda x: x["y"].iloc[-1] ** 2, **QUIET).table.iloc[0]
    assert row["mean"] == pytest.approx(1 / (1 - 0.64), abs=3.5 * row["mean_se"])


def test_recovery_in_closed_loop():
    sides = [pmt.Theory("sticky", {"d": pmt.Exactly(0.5)}), NULL]
    found = pmt.recover(sides, pmt.Study("s", sticky, SERIES[:8], simulate=stick), 200, **QUIET)
    y = np.random.default_rng(0).normal(size=(100_000, 8))
    false = ((0.5 * y[:, 1:] * y[:, :-1] - 0.125 * y[:, :-1] ** 2).sum(1) > 0).mean()
    assert found.confusion.loc["null", "sticky"] == pytest.approx(
        false, abs=3.5 * found.confusion_se.loc["null", "sticky"]
    )


def test_a_simulator_is_given_the_units_own_value_of_a_varying_effect():
    def simulate(rows, parameters, rng):
        return rows.assign(y=parameters["d"])

    pooling = pmt.Varying("d", sd=pm.HalfNormal.dist(2))
    rows = sites(4, spread=2).assign(se=0.01)
    result = pmt.compare([NULL], study(rows, pooling, simulate=simulate), **QUIET)
    row = pmt.falsify(
        result, lambda x: x["y"].iloc[0], simulations=40, keep_fitted=True, **QUIET
    ).table.iloc[0]
    assert row["mean"] == pytest.approx(rows["y"][0], abs=0.01)


def scaled_prior(rows):
    with pm.Model() as model:
        pm.Normal(
            "y", pm.Normal("d", rows["y"].mean(), rows["y"].std()), observed=rows["y"].to_numpy()
        )
    return model


def counted(rows):
    cells = (
        rows.assign(yes=rows["y"] > 0, level=rows.index % 3 == 0)
        .groupby("level")["yes"]
        .agg(["sum", "size"])
    )
    with pm.Model() as model:
        pm.Binomial(
            "yes",
            cells["size"].to_numpy(),
            logit_p=pm.Normal("d") * cells.index.to_numpy(),
            observed=cells["sum"].to_numpy(),
        )
    return model


def state_space(rows):
    with pm.Model() as model:
        state = pm.Normal("state", rows["y"].shift(fill_value=0).to_numpy())
        pm.Normal("y", state, observed=rows["y"].to_numpy())
    return model


@pytest.mark.parametrize(
    ("build", "fed_back"),
    [(mean_model, None), (scaled_prior, None), (counted, None), (sticky, "y"), (state_space, "y")],
)
def test_only_real_feedback_is_detected(build, fed_back):
    assert probe(pmt.Study("s", build, SERIES.assign(se=1.0)), build).fed_back == fed_back


def test_the_example_has_a_winner_that_is_falsified(capsys):
    falsification.main()
    assert "'habit' wins on evidence, and is falsified all the same" in capsys.readouterr().out


def test_simulate_reaches_a_region_too_rare_for_rejection():
    with pm.Model() as model:
        pm.Normal("d")
    far = pmt.Theory("far", where=lambda v: v["d"] > 4).apply(model)
    draws = pmt.simulate(far, random_seed=1).prior["d"].values.ravel()
    assert stats.kstest(draws, stats.truncnorm(4, np.inf).cdf).pvalue > 0.001
