"""Held-out scores against closed forms, however the builder reads its data."""

from dataclasses import make_dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_theories as pmt
from tests.comparison.normal import EFFECT, HEDGE, QUIET, each, joint, mean_model, sites, study

RNG = np.random.default_rng(0)
OLD, NEW = (
    pd.DataFrame(
        {"cond": list("abc") * n, "x": RNG.normal(size=3 * n), "y": RNG.normal([1.5, -1.5, 0] * n)}
    )
    for n in (20, 6)
)
ONE = [pmt.Theory("t")]


def fitted(build, data=OLD, theories=ONE, **options):
    return pmt.compare(theories, pmt.Study("s", build, data, **options), **QUIET)


def assert_right(row, truth):
    assert not row["doubtful"]
    assert abs(row["elpd"] - truth) < 4 * row["se"] + 1e-3


def by_level(coding, labelled):
    def build(rows):
        index, levels = pd.factorize(rows["cond"], sort=coding == "sorted")
        with pm.Model(coords={"cond": levels}) as model:
            d = pm.Normal("d", 0, 2, **{"dims": "cond"} if labelled else {"shape": 3})
            pm.Normal("y", d[index], 1, observed=rows["y"].to_numpy())
        return model

    return build


def level_truth(new, absent=""):
    mean, variance = OLD.groupby("cond")["y"].sum() / 20.25, 1 / 20.25
    is_free = (new["cond"] != absent).to_numpy()
    centre = mean[new["cond"]].to_numpy() * is_free
    return stats.norm.logpdf(new["y"], centre, np.sqrt(1 + variance * is_free)).sum()


@pytest.mark.parametrize("coding", ["appearance", "sorted"])
@pytest.mark.parametrize("labelled", [True, False])
def test_levels_keep_their_meaning_in_any_order_and_subset(coding, labelled):
    result = fitted(by_level(coding, labelled))
    for new in (NEW, NEW[::-1], NEW[NEW["cond"] != "a"]):
        assert_right(result.held_out(new).iloc[0], level_truth(new))


def test_a_prediction_on_a_level_stays_with_that_level():
    theory = pmt.Theory("t", {"d[a]": pmt.Absent()})
    result = fitted(by_level("appearance", True), theories=[theory])
    for new in (NEW[::-1], NEW[NEW["cond"] != "a"]):
        assert_right(result.held_out(new).iloc[0], level_truth(new, "a"))


@pytest.mark.parametrize(
    "record",
    [dict, SimpleNamespace, make_dataclass("Data", ["n", "levels", "index", "y"], frozen=True)],
)
def test_records_with_a_count_of_rows_and_a_list_of_levels_are_scored(record):
    def packed(rows):
        index, levels = pd.factorize(rows["cond"], sort=True)
        return {"all": record(n=len(rows), levels=list(levels), index=index, y=rows["y"].values)}

    def build(data):
        data = data if record is dict else vars(data)
        with pm.Model(coords={"cond": data["levels"]}) as model:
            d = pm.Normal("d", 0, 2, dims="cond")
            pm.Normal("y", d[data["index"]], 1, observed=data["y"], shape=data["n"])
        return model

    assert_right(fitted(build, packed(OLD)).held_out(packed(NEW)).iloc[0], level_truth(NEW))


def test_an_unseen_level_is_named():
    with pytest.raises(ValueError, match="level 'z', which was not fitted"):
        fitted(by_level("appearance", True)).held_out(NEW.replace({"cond": {"a": "z"}}))


def regression(predictor, outcome=lambda rows: rows["y"]):
    def build(rows):
        with pm.Model() as model:
            mean = pm.Normal("b") * np.asarray(predictor(rows), float)
            pm.Normal("y", mean, 1, observed=np.asarray(outcome(rows)))
        return model

    return build


def regression_truth(x, y, new_x, new_y):
    variance = 1 / (1 + x @ x)
    return stats.norm.logpdf(
        new_y, variance * (x @ y) * new_x, np.sqrt(1 + variance * new_x**2)
    ).sum()


def lagged(rows):
    return rows["y"].shift(fill_value=0)


@pytest.mark.parametrize(
    "build",
    [
        regression(lambda rows: rows["x"] - rows["x"].mean()),
        regression(lambda rows: rows["x"] / rows["x"].std()),
        regression(lambda rows: rows["x"], lambda rows: stats.zscore(rows["y"])),
        regression(lambda rows: rows["x"] * 0 + rows["y"].std()),
        regression(lambda rows: lagged(rows) + pd.factorize(rows["cond"])[0]),
    ],
)
def test_a_builder_that_changes_the_meaning_of_a_parameter_is_refused(build):
    with pytest.raises(ValueError, match="scales or codes by the data"):
        fitted(build).held_out(NEW[::-1])


def test_a_latent_value_for_each_row_is_not_matched_by_position():
    def build(rows):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("z", shape=len(rows)), observed=rows["y"].to_numpy())
        return model

    with pytest.raises(ValueError, match="shape that was not fitted"):
        fitted(build, OLD[:3]).held_out(NEW[:3])


@pytest.mark.parametrize(
    ("predictor", "same_design"),
    [
        (lagged, False),
        (lambda rows: np.arange(len(rows)) / 50, False),
        (lambda rows: rows["x"] / rows["x"].std(), True),
        (lambda rows: OLD["x"], True),
    ],
)
def test_histories_and_repeated_designs_are_scored(predictor, same_design):
    new = OLD.assign(y=np.random.default_rng(1).normal(size=len(OLD))) if same_design else NEW[::-1]
    truth = regression_truth(
        *(np.asarray(x) for rows in (OLD, new) for x in (predictor(rows), rows["y"]))
    )
    assert_right(fitted(regression(predictor)).held_out(new).iloc[0], truth)


def test_counts_that_the_builder_pools_are_scored():
    def build(rows):
        cells = (rows["y"] > 0).groupby(rows["cond"], sort=False).agg(["sum", "size"])
        with pm.Model(coords={"cond": cells.index}) as model:
            p = pm.Beta("p", 1, 1, dims="cond")
            pm.Binomial("k", cells["size"].to_numpy(), p, observed=cells["sum"].to_numpy())
        return model

    before, after = ((x["y"] > 0).groupby(x["cond"]).sum() for x in (OLD, NEW))
    truth = stats.betabinom.logpmf(after, 6, 1 + before, 21 - before).sum()
    assert_right(fitted(build).held_out(NEW[::-1]).iloc[0], truth)


@pytest.mark.parametrize("pooling", ["independent", pmt.Shared("d")])
def test_an_outlier_is_refitted(pooling):
    old, new = sites(3), sites(1).assign(y=6.0)
    rows = old[:1] if pooling == "independent" else old
    row = pmt.compare([EFFECT], study(old, pooling), **QUIET).held_out(new).iloc[0]
    assert row["refitted"] == 1
    assert_right(row, joint(pd.concat([rows, new])) - joint(rows))


def test_a_varying_effect_has_the_units_own_value():
    old, new, spread = sites(4, spread=1), sites(4, seed=3)[2:3], pm.Uniform.dist(0.999, 1.001)
    result = pmt.compare([EFFECT], study(old, pmt.Varying("d", sd=spread)), **QUIET)
    for rows in (new, new.assign(y=5.0)):
        both = pd.concat([old, rows])
        same = np.equal.outer(both["site"].to_numpy(), both["site"].to_numpy())
        assert_right(result.held_out(rows).iloc[0], joint(both, extra=same) - joint(old, spread=1))


def test_an_improbable_branch_may_be_the_one_that_foresees_the_data():
    hedge = pmt.Theory("hedge", {"d": pmt.Agnostic(1e-5)})
    old, new = pd.DataFrame({"y": [0.0], "se": 1.0}), pd.DataFrame({"y": [1.5], "se": 0.2})
    both = pd.concat([old, new])
    mass = [np.logaddexp(np.log(1e-5) + joint(x), each(x, 0).sum()) for x in (both, old)]
    assert_right(fitted(mean_model, old, [hedge]).held_out(new).iloc[0], mass[0] - mass[1])


def test_a_state_that_no_draw_has_is_found():
    def build(y):
        with pm.Model() as model:
            pm.Normal("y", 5.0 * pm.Bernoulli("state", 0.5), 1, observed=y)
        return model

    def evidence(y):
        return np.logaddexp(stats.norm.logpdf(y).sum(), stats.norm.logpdf(y, 5).sum())

    row = fitted(build, np.zeros(1)).held_out(np.array([8.0])).iloc[0]
    assert_right(row, evidence([0, 8]) - evidence([0]))


def test_too_many_outliers_are_marked():
    new = pd.DataFrame({"y": np.linspace(8, 9, 1100), "se": 0.2})
    row = fitted(mean_model, sites(3), [HEDGE]).held_out(new).iloc[0]
    assert row["doubtful"] and np.isinf(row["se"])


def test_many_rows_pass_through_in_pieces():
    old = sites(2)
    new = pd.DataFrame({"y": np.random.default_rng(0).normal(0.3, 0.8, 6000), "se": 0.8})
    variance = 1 / (1 + (old["se"] ** -2).sum())
    mean = variance * (old["y"] / old["se"] ** 2).sum()
    truth = stats.norm.logpdf(new["y"], mean, np.sqrt(0.64 + variance)).sum()
    assert_right(fitted(mean_model, old).held_out(new).iloc[0], truth)


def test_data_that_are_one_record():
    def build(counts):
        with pm.Model() as model:
            pm.Binomial("k", counts["n"], pm.Beta("p", 1, 1), observed=counts["k"])
        return model

    row = fitted(build, {"a": {"k": 7, "n": 10}}).held_out({"a": {"k": 7, "n": 50}}).iloc[0]
    assert_right(row, stats.betabinom.logpmf(7, 50, 8, 4))
