"""Planning for a normal mean, where the sample mean is sufficient and all is in closed form."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_theories as pmt
from tests.comparison.normal import EFFECT, HEDGE, NULL, QUIET, joint, mean_model, study

THEORIES = [EFFECT, NULL]
GRID = np.linspace(-9, 9, 18001)


def rows(count):
    return pd.DataFrame({"site": range(count), "y": 0.0, "se": 1.0})


def design(count):
    return mean_model(rows(count))


def mean_density(count, sd, centre=0.0):
    return stats.norm.pdf(GRID, centre, np.sqrt(sd**2 + 1 / count))


def information(densities, prior):
    weighted = np.array(prior)[:, None] * densities
    return np.trapezoid(special.rel_entr(weighted, np.outer(prior, weighted.sum(0))).sum(0), GRID)


def chance_beyond(count, log_bf, sd):
    """The chance that the log Bayes factor for an effect exceeds a value."""
    square = max((2 * log_bf + np.log1p(count)) * (1 + count) / count**2, 0)
    return 2 * stats.norm.sf(np.sqrt(square / (sd**2 + 1 / count)))


def assert_within(value, se, truth):
    assert np.all(abs(np.asarray(value) - truth) < 3.5 * np.asarray(se) + 1e-3)


def test_information_gain():
    found = pmt.information_gain(
        THEORIES, {n: design(n) for n in (2, 30)}, parameters=["d"], cost={2: 1, 30: 30}, **QUIET
    )
    table = found.table.sort_index()
    assert_within(
        table["gain"],
        table["se"],
        [information([mean_density(n, 1), mean_density(n, 0)], [0.5, 0.5]) for n in (2, 30)],
    )
    assert_within(table["parameter_gain"], table["parameter_se"], np.log1p([2, 30]) / 4)
    assert found.best == 2


def test_the_gain_never_exceeds_the_prior_entropy():
    apart = [pmt.Theory(str(x), {"d": pmt.Exactly(x)}) for x in (-5, 5)]
    found = pmt.information_gain(
        apart, {"decisive": design(50)}, beliefs={"-5": 1, "5": 9}, simulations=50, **QUIET
    )
    assert found.table["gain"].item() == pytest.approx(stats.entropy([1, 9]))
    assert found.table["gain"].item() <= found.entropy


@pytest.mark.slow
def test_restrictions_hedges_and_sharing_are_simulated():
    large = pmt.Theory("large", where=lambda v: v["d"] > 1)
    table = pmt.information_gain(
        [large, HEDGE], {"shared": study(rows(4), pmt.Shared("d"))}, **QUIET
    ).table
    tail = mean_density(4, 1) * stats.norm.sf(1, 0.8 * GRID, np.sqrt(0.2)) / stats.norm.sf(1)
    truth = information([tail, 0.3 * mean_density(4, 1) + 0.7 * mean_density(4, 0)], [0.5, 0.5])
    assert_within(table["gain"], table["se"], truth)


@pytest.mark.parametrize("pooling", ["independent", pmt.Shared("d")])
def test_the_next_study_starts_from_the_last(pooling):
    first = rows(4).assign(y=0.8)
    earlier = pmt.compare(THEORIES, pmt.Study("first", mean_model, first), **QUIET)
    with pytest.raises(ValueError, match="how they are pooled"):
        pmt.information_gain(THEORIES, {"next": design(10)}, beliefs=earlier, **QUIET)
    table = pmt.information_gain(
        THEORIES, {"next": design(10)}, beliefs=earlier, pooling=pooling, **QUIET
    ).table
    effect = (
        mean_density(10, 1) if pooling == "independent" else mean_density(10, np.sqrt(0.2), 0.64)
    )
    assert_within(
        table["gain"],
        table["se"],
        information(
            [effect, mean_density(10, 0)], special.softmax([joint(first), joint(first, 0)])
        ),
    )


def test_the_gain_about_a_parameter_with_a_random_parent():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d", parent := pm.Normal("parent"), 1) + parent, 1, observed=0.0)
    table = pmt.information_gain(
        [pmt.Theory("one")], {"only": model}, parameters="d", simulations=400, **QUIET
    ).table
    assert_within(table["parameter_gain"], table["parameter_se"], np.log(6 / 1.5) / 2)


def test_a_search_finds_the_best_design_that_can_be_afforded():
    def spread(level, count):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("d") * np.sin(level), 1, observed=np.zeros(count))
        return model

    space = {"level": [0.2, np.pi / 2, 2.7], "count": [4, 16, 64]}
    found = pmt.search_design(
        THEORIES,
        spread,
        space,
        cost=lambda level, count: count,
        max_cost=20,
        simulations=400,
        **QUIET,
    )
    assert found.best == {"level": np.pi / 2, "count": 16}
    assert_within(
        *found.table.iloc[0][["gain", "se"]],
        information([mean_density(16, 1), mean_density(16, 0)], [0.5, 0.5]),
    )


def test_the_trust_in_a_rare_winner_has_the_error_of_a_probability():
    rare = pmt.Theory("rare", {"d": pmt.Exactly(8)}, weight=0.001)
    found = pmt.recover([rare, NULL], pmt.Study("s", mean_model, rows(10)), 10, **QUIET)
    # Ten simulations of the null cannot rule out false wins that far outnumber the true ones.
    assert found.table.loc["rare", "trust"] == 1
    assert 0.5 < found.table.loc["rare", "trust_se"] < 1
    assert (found.inverse_se < 1).all(axis=None)


def test_recovery():
    found = pmt.recover(THEORIES, pmt.Study("s", mean_model, rows(10)), **QUIET)
    hit, false = chance_beyond(10, 0, 1), chance_beyond(10, 0, 0)
    assert_within(found.confusion, found.confusion_se, [[hit, 1 - hit], [false, 1 - false]])
    assert_within(*found.table.loc["effect", ["trust", "trust_se"]], hit / (hit + false))
    row = found.parameters.loc["effect", "d"]
    for name, truth in {
        "correlation": np.sqrt(10 / 11),
        "bias": 0,
        "rmse": np.sqrt(1 / 11),
        "coverage": 0.9,
    }.items():
        assert_within(row[name], row[f"{name}_se"], truth)
    assert not found.pairs["confused"].any()


def test_theories_that_a_design_cannot_tell_apart_are_flagged():
    def renamed(data):
        with pm.Model() as model:
            pm.Normal("other", 0, 1, observed=data["y"].to_numpy())
        return model

    found = pmt.recover(
        [NULL, pmt.Theory("twin", model=renamed)], pmt.Study("s", mean_model, rows(3)), 50, **QUIET
    )
    np.testing.assert_allclose(found.confusion, 0.5)
    assert "cannot tell 'null' from 'twin'" in found.verdict


def test_varying_effects_are_recovered_with_true_intervals():
    found = pmt.recover(
        [EFFECT], study(rows(4), pmt.Varying("d", sd=pm.HalfNormal.dist(1))), 150, **QUIET
    ).parameters
    assert found.loc["effect"].index.sort_values().tolist() == ["d", "d_sd", "d_unit"]
    assert_within(found["coverage"], found["coverage_se"], 0.9)


@pytest.mark.parametrize("most_joined", [0, 200], ids=["nested", "joined"])
def test_many_coupled_units_are_recovered(most_joined, monkeypatch):
    monkeypatch.setattr("pymc_theories.planning.scoring._MOST_JOINED", most_joined)
    found = pmt.recover(
        THEORIES,
        study(rows(22).assign(se=0.05), pmt.Varying("d", sd=pm.HalfNormal.dist(0.01))),
        2,
        **QUIET,
    )
    estimates = found.estimates.query("parameter == 'd'")
    np.testing.assert_allclose(estimates["estimate"], estimates["true"], atol=0.05)


@pytest.mark.parametrize(
    "found",
    [design, pmt.Study("s", mean_model, rows(1)), study(rows(1), pmt.Shared("d"))],
    ids=["function", "rows", "shared"],
)
def test_sample_size(found):
    plan = pmt.sample_size(THEORIES, found, [4, 12], threshold=3, goal=0.25, **QUIET)
    for name, sd in (("effect", 1), ("null", 0)):
        ahead, behind = (
            [chance_beyond(n, np.log(3), sd) for n in (4, 12)],
            [1 - chance_beyond(n, -np.log(3), sd) for n in (4, 12)],
        )
        table = plan.table.loc[name]
        assert_within(table["strong"], table["strong_se"], ahead if sd else behind)
        assert_within(table["misleading"], table["misleading_se"], behind if sd else ahead)
    assert plan.smallest == 12


def test_a_sequential_design_stops_as_a_random_walk_does():
    sides = [
        pmt.Theory("up", {"d": pmt.Exactly(0.5)}),
        pmt.Theory("down", {"d": pmt.Exactly(-0.5)}),
    ]
    stopping = pmt.sample_size(
        sides, study(rows(1)), range(1, 9), threshold=5, **QUIET
    ).stopping.loc["up"]
    walks = np.random.default_rng(0).normal(0.5, 1, (200_000, 8)).cumsum(1)
    crossed = abs(walks) >= np.log(5)
    first = crossed & (crossed.cumsum(1) == 1)
    assert_within(stopping["right"], stopping["right_se"], (first & (walks > 0)).mean(0))
    assert_within(stopping["wrong"], stopping["wrong_se"], (first & (walks < 0)).mean(0))


@pytest.mark.parametrize("simulations", [10**8, 10**12])
def test_an_impossible_request_gives_its_cost(simulations):
    with pytest.raises(ValueError, match="hours of one core"):
        pmt.recover(THEORIES, design(3), simulations, **QUIET)


def test_a_misspelt_effect_is_refused_across_designs():
    with pytest.raises(ValueError, match="'zeta', which no model has"):
        pmt.information_gain(
            [EFFECT, pmt.Theory("x", {"zeta": pmt.Absent()})], {1: design(1), 2: design(2)}, **QUIET
        )


def test_a_rival_that_sorts_its_rows_is_not_given_them_in_the_wrong_order():
    def build(data):
        with pm.Model() as model:
            pm.Normal("y", data["x"].to_numpy(), observed=data["y"].to_numpy())
        return model

    twins = [
        pmt.Theory("plain"),
        pmt.Theory("sorted", model=lambda data: build(data.sort_values("x"))),
    ]
    table = pd.DataFrame({"x": [3.0, -3.0, 0.0, 5.0], "y": 0.0})
    found = pmt.Study("s", build, table)
    with pytest.raises(pmt.InvalidModelError, match="simulate="):
        pmt.recover(twins, found, 10, **QUIET)
