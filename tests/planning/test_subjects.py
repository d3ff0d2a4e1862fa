"""More subjects or more trials, for subjects' means of known spread, in closed form."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_theories as pmt
from pymc_theories.planning.growth import Subjects
from tests.comparison.normal import EFFECT, NULL, QUIET
from tests.planning import mixed
from tests.planning.test_design import assert_within

SPREAD = 0.5
ROWS = pd.DataFrame({"who": np.repeat(["ann", "bob", "cy"], 2), "y": 0.0})
THEORIES = [
    pmt.Theory("effect", {"d": pmt.Present(), "d_sd": pmt.Exactly(SPREAD)}),
    pmt.Theory("null", {"d": pmt.Absent(), "d_sd": pmt.Exactly(SPREAD)}),
]


def together(rows):
    who, labels = pd.factorize(rows["who"])
    with pm.Model() as model:
        own = pm.Normal("own", pm.Normal("d"), pm.HalfNormal("d_sd"), shape=len(labels))
        pm.Normal("y", own[who], 1, observed=rows["y"].to_numpy())
    return model


def alone(rows):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d"), 1, observed=rows["y"].to_numpy())
    return model


def variance(subjects, trials):
    return (SPREAD**2 + 1 / np.asarray(trials)) / subjects


def log_bf(mean, variance):
    return stats.norm.logpdf(mean, 0, np.sqrt(1 + variance)) - stats.norm.logpdf(
        mean, 0, variance**0.5
    )


def chance_beyond(variance, bar, centre, sd):
    """The chance that the log Bayes factor exceeds `bar`, if the effect is normal."""
    edge = np.sqrt(np.maximum((2 * bar + np.log1p(1 / variance)) * variance * (1 + variance), 0))
    mean = stats.norm(centre, np.sqrt(sd**2 + variance))
    return mean.sf(edge) + mean.cdf(-edge)


@cache
def crossed(form):
    options = {"subjects": [4, 12], "trials": [2, 8], "threshold": 3, "goal": 0.5, **QUIET}
    options["design_prior"] = {"effect": {"d": 0.5}}
    if form == "units":
        study = pmt.Study(
            "s", alone, ROWS, by="who", pooling=pmt.Varying("d", pm.HalfNormal.dist())
        )
        return pmt.sample_size(THEORIES, study, simulations=200, **options)
    study = pmt.Study("s", together, ROWS)
    return pmt.sample_size(THEORIES, study, by="who", simulations=500, **options)


@pytest.mark.parametrize("form", ["one model", pytest.param("units", marks=pytest.mark.slow)])
def test_new_subjects_have_effects_of_their_own(form):
    table = crossed(form).table
    assert table.index.names == ["truth", "subjects", "trials"]
    v = variance(np.array([4, 4, 12, 12]), [2, 8, 2, 8])
    for name, centre in (("effect", 0.5), ("null", 0.0)):
        ahead, behind = (
            chance_beyond(v, np.log(3), centre, 0),
            1 - chance_beyond(v, -np.log(3), centre, 0),
        )
        own = table.loc[name]
        assert_within(own["strong"], own["strong_se"], ahead if centre else behind)
        assert_within(own["misleading"], own["misleading_se"], behind if centre else ahead)


def test_the_trade_between_subjects_and_trials():
    plan = crossed("one model")
    exact = chance_beyond(variance(np.array([[4], [12]]), [2, 8]), np.log(3), 0.5, 0)
    a, b = (np.diff(exact, axis=i).mean() / np.log2(step) for i, step in enumerate((3, 4)))
    row = plan.trade.loc["effect", 12, 8]
    for name, truth in {"doubling_subjects": a, "doubling_trials": b, "worth": 4 * a / b}.items():
        assert_within(row[name], row[f"{name}_se"], truth)
    assert list(plan.designs.index) == [(12, 8)]
    assert plan.smallest == 12
    assert "12 subjects with 8 trials is the smallest" in plan.verdict
    assert "One more subject" in plan.verdict


def test_the_html_form_shows_the_further_tables():
    html = crossed("one model")._repr_html_()
    assert all(f">{name}<" in html for name in ("hardest", "doubling_trials", "mean_size"))


def test_a_sequential_design_adds_subjects_within_one_model():
    means = np.random.default_rng(0).normal(0.5, variance(1, 8) ** 0.5, (200_000, 12))
    looks = np.transpose([log_bf(means[:, :n].mean(1), variance(n, 8)) for n in (4, 12)])
    stops = abs(looks) >= np.log(3)
    stops[:, 1] &= ~stops[:, 0]
    exact = {
        "right": (stops & (looks > 0)).any(1).mean(),
        "wrong": (stops & (looks < 0)).any(1).mean(),
        "mean_size": np.where(stops[:, 0], 4, 12).mean(),
    }
    row = crossed("one model").sequential.loc["effect", 8]
    for name, truth in exact.items():
        assert_within(row[name], row[f"{name}_se"], truth)
    own = crossed("one model").stopping.loc["effect"].xs(8, level="trials")
    assert_within(own["right"], own["right_se"], (stops & (looks > 0)).mean(0))


def test_trials_alone_can_grow_and_be_looked_at_in_turn():
    study = pmt.Study("s", alone, ROWS, by="who", pooling=pmt.Shared("d"))
    plan = pmt.sample_size(
        [EFFECT, NULL], study, trials=[2, 6], threshold=3, simulations=300, **QUIET
    )
    own = plan.table.loc["effect", 3]
    assert_within(
        own["strong"], own["strong_se"], chance_beyond(1 / np.array([6, 18]), np.log(3), 0, 1)
    )
    assert plan.sequential.index.names == ["truth", "subjects"]


def test_independent_units_grow_both_ways():
    study = pmt.Study("s", alone, ROWS, by="who", pooling="independent")
    sides = [pmt.Theory(str(x), {"d": pmt.Exactly(x)}) for x in (0.25, -0.25)]
    plan = pmt.sample_size(
        sides, study, subjects=[2, 5], trials=[3, 4], threshold=3, simulations=200, **QUIET
    )
    own, n = plan.table.loc["0.25"], np.array([6, 8, 15, 20])
    assert_within(own["strong"], own["strong_se"], stats.norm.sf(np.log(3), n / 8, np.sqrt(n) / 2))


def test_a_builder_that_sorts_its_rows_is_simulated_at_each_size():
    study = pmt.Study("s", lambda rows: together(rows[::-1]), ROWS)
    plan = pmt.sample_size(THEORIES, study, subjects=[2, 4], by="who", simulations=10, **QUIET)
    assert plan.stopping is None
    assert "no sequential design" in plan.verdict


def test_repeated_rows_do_not_pass_for_subjects():
    study = pmt.Study("s", together, ROWS)
    with pytest.warns(UserWarning, match="pass subjects= and by='who'"):
        plan = pmt.sample_size(THEORIES, study, [6, 12], simulations=10, **QUIET)
    assert "no size has new subjects" in plan.verdict


def test_growth_keeps_conditions_balanced():
    rows = mixed.table(6).assign(cue=np.tile(["a", "b"], 30), group=np.repeat(["x", "y"], 30))
    grown = Subjects.of(pmt.Study("s", mixed.one_model, rows), "subject").grown(10, 14).data
    assert grown.groupby("group")["subject"].nunique().tolist() == [5, 5]
    assert grown.groupby(["subject", "cue"]).size().tolist() == [7] * 20
    assert abs(grown.groupby("subject")["day"].mean() - 4.5).max() < 0.5


@pytest.mark.parametrize(
    ("labels", "new"),
    [([1, 2], [1, 2, 3]), (pd.Categorical([7, 0]), [0, 1, 2]), ([0.0, 5.0], [0.0, 1.0, 2.0])],
)
def test_new_labels_can_index_as_the_old_did(labels, new):
    rows = pd.DataFrame({"who": labels, "y": 0.0})
    grown = Subjects.of(pmt.Study("s", together, rows), "who").grown(3, None).data
    assert grown["who"].tolist() == new
    assert type(grown["who"].dtype) is type(rows["who"].dtype)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give either sizes"),
        ({"sizes": [4], "subjects": [4]}, "Give either sizes"),
        ({"sizes": [4], "by": "who"}, "in place of sizes"),
        ({"subjects": [4]}, "pass by='who'"),
        ({"subjects": [4], "by": "whom"}, "'who'"),
        ({"subjects": [4], "by": "code"}, "gets no effect of its own"),
        ({"trials": [0], "by": "who"}, "Each of trials"),
        ({"trials": [], "by": "who"}, "trials is empty"),
    ],
)
def test_bad_sizes_are_refused(options, message):
    study = pmt.Study("s", together, ROWS.assign(code=[0, 0, 0, 1, 1, 1]))
    with pytest.raises((TypeError, ValueError), match=message):
        pmt.sample_size(THEORIES, study, **options, **QUIET)
