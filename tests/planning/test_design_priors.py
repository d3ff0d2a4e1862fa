"""Simulating from one prior and analysing under another, for a normal mean with known noise."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_theories as pmt
from tests.comparison.normal import EFFECT, HEDGE, NULL, QUIET
from tests.planning import test_subjects as subjects
from tests.planning.test_design import assert_within
from tests.planning.test_subjects import alone, chance_beyond

ONE_ROW = pmt.Study("s", alone, pd.DataFrame({"y": [0.0]}))
OPTIONS = {"threshold": 3, "simulations": 400, **QUIET}


def assert_rates(rows, variance, centre, sd):
    assert_within(rows["strong"], rows["strong_se"], chance_beyond(variance, np.log(3), centre, sd))
    behind = 1 - chance_beyond(variance, -np.log(3), centre, sd)
    assert_within(rows["misleading"], rows["misleading_se"], behind)


@pytest.mark.parametrize(
    ("prior", "sd"),
    [({"effect": {"d": 0.3}}, 0.0), (pmt.Theory("effect", {"d": pm.Normal.dist(0.3, 0.2)}), 0.2)],
    ids=["value", "distribution"],
)
def test_a_stated_effect(prior, sd):
    plan = pmt.sample_size([EFFECT, NULL], ONE_ROW, [20, 80], design_prior=prior, **OPTIONS)
    assert_rates(plan.table.loc["effect"], 1 / np.array([20, 80]), 0.3, sd)
    assert "'effect' counts as right in data simulated from d " in plan.verdict
    assert "'null' counts as right in data simulated from its own prior" in plan.verdict


def test_a_pilot_gives_new_subjects_the_group_posterior():
    # One subject is far out, and new ones that kept the old effects would be too.
    rows = pd.DataFrame(
        {"who": np.repeat(["a", "b", "c", "d"], 4), "y": np.repeat([-1, 0, 0, 3.0], 4)}
    )
    study = pmt.Study("s", subjects.together, rows)
    pilot = pmt.compare(subjects.THEORIES, study, **QUIET)
    plan = pmt.sample_size(
        subjects.THEORIES, study, subjects=[4, 16], by="who", design_prior=pilot, **OPTIONS
    )
    known, v = subjects.variance(4, 4), subjects.variance(np.array([4, 16]), 4)
    assert_rates(plan.table.loc["effect"], v, 0.5 / (1 + known), np.sqrt(known / (1 + known)))
    null = plan.table.loc["null"]
    assert_within(null["misleading"], null["misleading_se"], chance_beyond(v, np.log(3), 0, 0))


def test_a_pilot_of_tied_units():
    rows = pd.DataFrame({"who": [1, 2], "y": [0.2, 1.0]})
    study = pmt.Study("s", alone, rows, by="who", pooling=pmt.Shared("d"))
    pilot = pmt.compare([EFFECT, NULL], study, **QUIET)
    plan = pmt.sample_size([EFFECT, NULL], study, [12], design_prior={"effect": pilot}, **OPTIONS)
    assert_rates(plan.table.loc["effect"], 1 / 12, 0.4, 3**-0.5)


def test_recovery_of_a_stated_effect():
    study = pmt.Study("s", alone, pd.DataFrame({"y": np.zeros(9)}))
    found = pmt.recover([HEDGE, NULL], study, 300, design_prior={"hedge": {"d": 1.0}}, **QUIET)
    row = found.table.loc["hedge"]
    assert_within(row["recovered"], row["recovered_se"], chance_beyond(1 / 9, 0, 1.0, 0))
    row = found.parameters.loc["hedge", "d"]
    assert_within(row["bias"], row["bias_se"], -0.1)
    assert np.isnan(row["correlation"])


def test_a_checkpoint_knows_its_design_prior(tmp_path):
    options = {"checkpoint": tmp_path / "plan", "simulations": 5, **QUIET}
    for d, strong in ((0.01, 0), (9, 1)):
        prior = {"effect": {"d": d}}
        plan = pmt.sample_size([EFFECT, NULL], ONE_ROW, [4], design_prior=prior, **options)
        assert plan.table.loc[("effect", 4), "strong"] == strong


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"d": 0.3}, "maps the theory that counts as right"),
        ({"efect": {"d": 0.3}}, "'effect'"),
        ({"effect": {"dd": 0.3}}, "'dd'"),
        ({"null": {"d": 0.3}}, "would count as right"),
        (0.3, "design_prior takes"),
    ],
)
def test_bad_design_priors_are_refused(prior, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pmt.sample_size([EFFECT, NULL], ONE_ROW, [4], design_prior=prior, **QUIET)


def test_a_pilot_must_speak_of_new_subjects():
    apart = pmt.Study("s", alone, subjects.ROWS, by="who", pooling="independent")
    with pytest.raises(ValueError, match="say nothing about new ones"):
        pmt.recover([EFFECT, NULL], apart, design_prior=pmt.compare([EFFECT, NULL], apart, **QUIET))
    with pytest.raises(ValueError, match="Pool them alike"):
        pmt.recover(
            [EFFECT, NULL], apart, design_prior=pmt.compare([EFFECT, NULL], ONE_ROW, **QUIET)
        )


def with_vector(rows):
    with pm.Model() as model:
        mean = pm.Normal("d") + pm.Normal("v", shape=2)[0]
        pm.Normal("y", mean, 1, observed=rows["y"].to_numpy())
    return model


def plan_under(said, stated, **options):
    said = said if isinstance(said, pmt.Theory) else pmt.Theory("h", said)
    study = pmt.Study("s", with_vector, pd.DataFrame({"y": [0.0]}))
    null = pmt.Theory("null", {"d": pmt.Absent(), "v": pmt.Absent()})
    return pmt.sample_size([said, null], study, [20], design_prior={"h": stated}, **options)


@pytest.mark.parametrize(
    ("said", "stated"),
    [
        ({("s", "d"): pmt.Present(), "v": pmt.Absent()}, {"d": 0.3}),
        ({"d": pmt.Absent(), "v[0]": pm.Normal.dist()}, {"v": [0.3, 0]}),
        ({"d": pmt.Absent(), ("s", "v[0]"): pmt.Present()}, {"v": [0.3, 0]}),
    ],
)
def test_a_stated_value_overrides_narrower_keys(said, stated):
    assert_rates(plan_under(said, stated, **OPTIONS).table.loc["h"], 1 / 20, 0.3, 0)


@pytest.mark.parametrize(
    ("said", "against", "within"),
    [
        ({"d": pm.HalfNormal.dist()}, {"d": -1}, {"d": 5}),
        ({"d": pm.Uniform.dist(0, 1)}, {"d": pmt.Negative()}, {"d": pm.Normal.dist(0.5, 0.2)}),
        ({"d": -pm.HalfNormal.dist()}, {"d": 1}, {"d": -2}),
        ({"d": pmt.Positive()}, {"d": pmt.Between(-2, -1)}, {"d": pmt.Between(1, 2)}),
        ({"d": pmt.Absent()}, {"d": pmt.Positive()}, {"d": 0}),
        ({"d": pmt.Positive()}, {("s", "d"): -1}, {("s", "d"): 1}),
        ({("s", "d"): pmt.Positive()}, {"d": -1}, {"d": 1}),
        ({"v": pmt.Increasing()}, {"v": [1, -1]}, {"v": [-1, 1]}),
        ({"v": pmt.Positive()}, {"v[0]": -1}, {"v[0]": 1}),
        ({"v[0]": pmt.Positive()}, {"v": [-1, 1]}, {"v": [1, -1]}),
        ({"v[1]": pm.HalfNormal.dist()}, {"v": [1, -1]}, {"v": [-1, 1]}),
        ({"v": pmt.Positive(), "v[1]": pmt.Negative()}, {"v": [1, 1]}, {"v": [1, -1]}),
        (
            pmt.Theory("h", where=lambda v: v["d"] > 0),
            pmt.Theory("h", where=lambda v: v["d"] < 0),
            pmt.Theory("h", where=lambda v: v["d"] > 1),
        ),
    ],
)
def test_a_design_prior_must_lie_mostly_in_its_theory(said, against, within):
    with pytest.raises(ValueError, match="would count as right"):
        plan_under(said, against, simulations=2, **QUIET)
    assert "counts as right" in plan_under(said, within, simulations=2, **QUIET).verdict
