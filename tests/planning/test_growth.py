"""Grown and shrunk designs keep their cells, predictors and groupings, by closed forms."""

from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_theories as pmt
from pymc_theories.planning.balance import balanced_order
from pymc_theories.planning.columns import incidental
from tests.comparison.normal import EFFECT, NULL, QUIET
from tests.planning.test_design import assert_within
from tests.planning.test_subjects import chance_beyond

OPTIONS = {"threshold": 3, "simulations": 200, **QUIET}


def plan_for(study, d, **options):
    options = {"design_prior": {"effect": {"d": d}}, **OPTIONS, **options}
    return pmt.sample_size([EFFECT, NULL], study, **options)


def assert_strong(plan, information, d):
    rows, variance = plan.table.loc["effect"], 1 / np.asarray(information)
    assert_within(rows["strong"], rows["strong_se"], chance_beyond(variance, np.log(3), d, 0))


def interaction(rows):
    contrast = ((2 * rows["a"] - 1) * (2 * rows["b"] - 1)).to_numpy()
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m") + pm.Normal("d") * contrast, 1, observed=rows["y"].to_numpy())
    return model


@pytest.mark.parametrize("levels", [(2, 2), (2, 3), (3, 3), (2, 4), (2, 2, 2), (2, 3, 4), (2,) * 4])
@pytest.mark.parametrize("repeats", [2, 5])
def test_every_cell_is_filled_before_one_is_repeated(levels, repeats):
    cells = np.repeat(list(product(*map(range, levels))), repeats, 0)
    order = balanced_order(pd.DataFrame(cells), len(cells)) // repeats
    assert (np.sort(order.reshape(repeats, -1)) == np.arange(np.prod(levels))).all()


def test_margins_stay_even_while_cells_cannot():
    cells = np.repeat(list(product((-1, 1), repeat=2)), 5, 0)
    assert abs(cells[balanced_order(pd.DataFrame(cells), 20)].cumsum(0)).max() == 1


@pytest.mark.parametrize("form", ["between", "within", "units"])
def test_a_part_of_a_factorial_design_keeps_its_interaction(form):
    rows = pd.DataFrame({"a": np.repeat([0, 1], 8), "b": np.tile(np.repeat([0, 1], 4), 2)})
    rows["y"] = np.random.default_rng(0).integers(2, size=16) * 1.0
    rows["who"] = 0 if form == "within" else np.arange(16)
    study, sizes = pmt.Study("s", interaction, rows), {"by": "who", "subjects": [8]}
    if form == "within":
        sizes |= {"subjects": [2], "trials": [4]}
    elif form == "units":
        study = pmt.Study("s", interaction, rows, by="who", pooling=[*map(pmt.Shared, "md")])
        sizes = {"sizes": [8]}
    assert_strong(plan_for(study, 1.0, **sizes), 8, 1.0)


@pytest.mark.parametrize(
    "build",
    [
        interaction,
        lambda rows: interaction(rows.sort_values("a")),
        lambda rows: interaction(rows.assign(y=np.exp(rows["y"]))),
    ],
    ids=["plain", "sorted", "transformed"],
)
def test_outcomes_and_unread_columns_have_no_say_in_the_balance(build):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(2, size=(12, 3)), columns=["a", "b", "y"])
    study = pmt.Study("s", build, rows.assign(time=rng.random(12)))
    assert incidental(study, [EFFECT, NULL]) == ["y", "time"]


def trend(rows):
    with pm.Model() as model:
        mean = pm.Normal("d") * np.linspace(0, 1, len(rows))
        pm.Normal("y", mean, 1, observed=rows["y"].to_numpy())
    return model


@pytest.mark.parametrize("form", ["rows", "trials"])
def test_a_predictor_that_depends_on_the_size_is_simulated_at_each(form):
    rows = pd.DataFrame({"who": [0, 0], "y": [0.3, -0.2]})
    if form == "rows":
        plan = plan_for(pmt.Study("s", trend, rows), 2.0, sizes=[4, 16])
    else:
        study = pmt.Study("s", trend, rows, by="who", pooling=pmt.Shared("d"))
        plan = plan_for(study, 2.0, trials=[4, 16])
    assert_strong(plan, [np.square(np.linspace(0, 1, n)).sum() for n in (4, 16)], 2.0)
    assert "no sequential design" in plan.verdict


def test_a_predictor_of_the_subjects_effects_may_depend_on_the_size_too():
    def build(rows):
        with pm.Model() as model:
            own = pm.Normal("own", pm.Normal("d") * np.linspace(0, 1, len(rows)), 0.6)
            pm.Normal("y", own, 0.8, observed=rows["y"].to_numpy())
        return model

    study = pmt.Study("s", build, pd.DataFrame({"who": [0, 1], "y": [0.3, -0.2]}))
    plan = plan_for(study, 2.0, subjects=[3, 9], by="who")
    assert_strong(plan, [np.square(np.linspace(0, 1, n)).sum() for n in (3, 9)], 2.0)


def test_effects_are_matched_by_their_labels():
    def build(rows):
        labels, who = np.unique(-rows["who"], return_inverse=True)
        with pm.Model(coords={"who": labels}) as model:
            own = pm.Normal("own", pm.Normal("d"), 1, dims="who")
            pm.Normal("y", own[who], 1, observed=rows["y"].to_numpy())
        return model

    study = pmt.Study("s", build, pd.DataFrame({"who": [0, 1], "y": [0.3, -0.2]}))
    assert plan_for(study, 1.0, subjects=[2, 4], by="who", simulations=5).stopping is not None


def test_a_derived_density_keeps_its_sequential_design():
    def build(rows):
        with pm.Model() as model:
            pm.Censored("y", pm.Normal.dist(pm.Normal("d")), -5, 5, observed=rows["y"].to_numpy())
        return model

    study = pmt.Study("s", build, pd.DataFrame({"y": [0.3, -0.2]}))
    assert plan_for(study, 1.0, sizes=[2, 4], simulations=5).stopping is not None


def grouped(rows):
    (who, people), (session, sessions), (site, sites) = (
        pd.factorize(rows[name]) for name in ("who", "session", "site")
    )
    with pm.Model() as model:
        own = pm.Normal("own", pm.Normal("d"), pm.HalfNormal("own_sd"), shape=len(people))
        visit = pm.Normal("visit", 0, pm.HalfNormal("visit_sd"), shape=len(sessions))
        place = pm.Normal("place", 0, pm.HalfNormal("place_sd"), shape=len(sites))
        mean = own[who] + visit[session] + place[site]
        pm.Normal("y", mean, 0.5, observed=rows["y"].to_numpy())
    return model


@pytest.mark.parametrize("kind", [int, str])
def test_new_subjects_have_sessions_of_their_own(kind):
    spreads = {"own_sd": 0.2, "visit_sd": 1.0, "place_sd": 0.1}
    known = {name: pmt.Exactly(x) for name, x in spreads.items()}
    theories = [pmt.Theory(x.name, {**x.predictions, **known}) for x in (EFFECT, NULL)]
    rows = pd.DataFrame({"who": [0, 0, 1, 1], "session": [*map(kind, range(4))], "y": 0.0})
    study = pmt.Study("s", grouped, rows.assign(site=[0, 1, 0, 1]))
    plan = pmt.sample_size(
        theories, study, subjects=[4, 12], by="who", design_prior={"effect": {"d": 0.8}}, **OPTIONS
    )
    assert_strong(plan, 1 / ((0.2**2 + 1.25 / 2) / np.array([4, 12]) + 0.1**2 / 2), 0.8)
    assert "new labels in 'session'" in plan.verdict
    assert "effects in 'place' do not grow" in plan.verdict
    assert plan.stopping is not None


def test_conditions_with_one_subject_each_stay_as_many():
    def build(rows):
        condition, levels = pd.factorize(rows["condition"])
        with pm.Model() as model:
            mean = pm.Normal("d") + pm.Normal("shift", 0, 0.8, shape=len(levels))[condition]
            pm.Normal("y", mean, 0.3, observed=rows["y"].to_numpy())
        return model

    rows = pd.DataFrame({"who": range(6), "condition": list("abcdef"), "y": 0.0})
    plan = plan_for(pmt.Study("s", build, rows), 0.8, subjects=[24], by="who")
    assert_strong(plan, 6 / (0.8**2 + 0.3**2 / 4), 0.8)
    assert "repeat the given labels in 'condition'" in plan.verdict
