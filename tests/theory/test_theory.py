"""Applying a theory, printing one, and the errors for bad input."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytest
from scipy import stats

import pymc_theories as pmt
from tests.engine.checks import check_evidence
from tests.problems.truth import log_gaussian
from tests.theory.test_predictions import NOISE, Y, normal, point, scalar, vector


def test_the_model_is_left_unchanged():
    model = vector()
    before = model.str_repr(), model.initial_point()["d"].tolist()
    applied = pmt.Theory("t", {"d[a]": pmt.Absent(), "d": pmt.Positive()}).apply(model)
    pm.set_data({"noise": 3.0}, model=applied)
    assert (model.str_repr(), model.initial_point()["d"].tolist()) == before
    check_evidence(model, normal(Y).sum())


def test_new_data_reach_the_applied_model():
    applied = pmt.Theory("t", {"d": pmt.Positive()}).apply(vector())
    pm.set_data({"seen": -Y}, model=applied)
    check_evidence(applied, normal(-Y, (0, np.inf)).sum())


def test_the_model_in_context_is_the_default():
    with scalar():
        applied = pmt.Theory("t", {"d": pmt.Absent()}).apply()
    check_evidence(applied, point(Y[0], 0))


def test_a_factory_builds_and_applies():
    def build(y):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("d"), NOISE, observed=y)
        return model

    own = pmt.Theory("t", {"d": pmt.Negative()}, model=build)
    for factory in own.factory(), pmt.Theory("t", own.predictions).factory(build):
        check_evidence(factory(0.2), normal(0.2, (-np.inf, 0)))


def test_a_scoped_key_beats_a_general_one():
    theory = pmt.Theory("t", {"d": pmt.Absent(), ("second", "d"): pmt.Exactly(1)})
    check_evidence(theory.apply(scalar(), study="first"), point(Y[0], 0))
    check_evidence(theory.apply(scalar(), study="second"), point(Y[0], 1))
    with pytest.raises(ValueError, match="study="):
        theory.apply(scalar())


@pytest.mark.slow
def test_pymc_samples_an_applied_model():
    theory = pmt.Theory("t", {"d[a]": pmt.Absent()}, where=lambda v: v["d[b]"] > v["d[c]"])
    idata = pm.sample(300, model=theory.apply(vector()), random_seed=0, cores=1, quiet=True)
    a, b, c = idata.posterior["d"].transpose("arm", ...)
    assert (a == 0).all()
    assert (b > c).all()


def test_a_nested_model():
    with pm.Model() as model, pm.Model("inner"):
        pm.Normal("y", pm.Normal("d"), NOISE, observed=Y[0])
    applied = pmt.Theory("t", {"inner::d": pmt.Positive()}).apply(model)
    check_evidence(applied, normal(Y[0], (0, np.inf)))


def test_a_model_with_named_dims():
    with pm.Model(coords={"arm": list("abc")}) as model:
        pmd.Normal(
            "y", pmd.Normal("d", dims="arm"), NOISE, observed=pmd.as_xtensor(Y, dims=["arm"])
        )
    applied = pmt.Theory("t", {"d[b]": pmt.Absent()}).apply(model)
    check_evidence(applied, point(Y[1], 0) + normal(Y[[0, 2]]).sum())


def test_a_model_with_missing_values():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d"), NOISE, observed=[Y[0], np.nan])
    applied = pmt.Theory("t", {"d": pmt.Positive()}).apply(model)
    check_evidence(applied, normal(Y[0], (0, np.inf)))


def test_a_bambi_model():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=30), "g": pd.Categorical(list("abc") * 10)})
    frame["y"] = rng.normal(0.5 * frame["x"])
    priors = {name: bmb.Prior("Normal", mu=0, sigma=1) for name in ("Intercept", "x", "g")}
    model = bmb.Model("y ~ x + g", frame, priors=priors | {"sigma": 1.0}, center_predictors=False)
    model.build()
    design = np.column_stack([np.ones(30), frame["g"] == "c"])
    theory = pmt.Theory("t", {"x": pmt.Exactly(0.5), "g[b]": pmt.Absent()})
    residual = (frame["y"] - 0.5 * frame["x"]).to_numpy()
    truth = log_gaussian(residual, design @ design.T + np.eye(30))
    check_evidence(theory.apply(model.backend.model), truth)


def test_a_bambi_model_with_group_effects():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.normal(size=30), "g": pd.Categorical(list("abc") * 10)})
    priors = {"Intercept": bmb.Prior("Normal", mu=0, sigma=1), "sigma": 1.0}
    model = bmb.Model("y ~ (1|g)", frame, priors=priors)
    model.build()
    applied = pmt.Theory("t", {"1|g_sigma": pmt.Exactly(0.5)}).apply(model.backend.model)
    same = np.equal.outer(*[np.arange(30) % 3] * 2)
    check_evidence(applied, log_gaussian(frame["y"].to_numpy(), 1 + same / 4 + np.eye(30)))


def test_a_flat_prior_can_be_given_a_proper_one():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("d"), NOISE, observed=Y[0])
    check_evidence(pmt.Theory("t", {"d": pm.Normal.dist()}).apply(model), normal(Y[0]))
    truth = np.log(np.diff(stats.norm.cdf([0, 2], Y[0], NOISE))[0] / 2)
    check_evidence(pmt.Theory("t", {"d": pmt.Between(0, 2)}).apply(model), truth)


def test_a_theory_prints_its_predictions():
    predictions = {
        "a": pmt.Between(0, 1.5),
        ("lab", "b[x]"): pmt.Absent(),
        "c": pm.Normal.dist(0.3, pm.HalfNormal.dist(0.1)),
        "e": pm.Gamma.dist(2, 4),
        "f": pm.TruncatedNormal.dist(0, 1, lower=0),
    }
    assert str(pmt.Theory("T", predictions, where=lambda v: v["a"] > v["c"])).splitlines() == [
        "Theory 'T'",
        "  a: between 0 and 1.5",
        "  b[x] in lab: absent",
        "  c: Normal(0.3, HalfNormal(0, 0.1))",
        "  e: Gamma(2, 0.25)",
        "  f: TruncatedNormal(0, 1, 0, inf)",
        "  where a > c",
    ]


def rich():
    with pm.Model(coords={"arm": list("abc")}) as model:
        slope, scale = pm.Normal("slope", dims="arm"), pm.HalfNormal("scale")
        share = pm.Dirichlet("share", np.ones(3))
        pm.Normal("y", pm.Deterministic("mean", slope * share), scale, observed=Y)
    return model


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ({"slpoe": pmt.Absent()}, "Did you mean 'slope'"),
        ({"slope[d]": pmt.Absent()}, r"no effect 'slope\[d\]'"),
        ({"mean": pmt.Absent()}, "Deterministic.*'slope', 'share'"),
        ({"y": pmt.Absent()}, "not a free variable"),
        ({"scale": pmt.Negative()}, "outside the support"),
        ({"scale": pmt.Exactly(-1)}, "outside the support"),
        ({"scale": pm.Normal.dist(1, 1)}, "outside the support"),
        ({"share": pmt.Absent()}, "outside the support"),
        ({"share[0]": pmt.Absent()}, "tied by a constraint"),
        ({"slope": pmt.Exactly([1, 2])}, r"shape \(3,\)"),
        ({"slope": pm.Normal.dist([1, 2])}, r"shape \(3,\)"),
        ({"scale": pmt.Increasing()}, "needs a vector"),
        ({"slope[a]": pmt.Absent(), "slope[0]": pmt.Present()}, "same effect"),
    ],
)
def test_a_prediction_that_does_not_fit_is_refused(predictions, message):
    with pytest.raises(ValueError, match=message):
        pmt.Theory("t", predictions).apply(rich())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pmt.Theory("t", {"d": pmt.Absent}), r"Call it: Absent\("),
        (lambda: pmt.Theory("t", {"d": pm.Normal}), r"Normal\.dist"),
        (lambda: pmt.Theory("t", {"d": 0.3}), "Exactly"),
        (lambda: pmt.Theory({"d": pmt.Absent()}), "needs a name"),
        (lambda: pmt.Between(1, 0), "lower < upper"),
        (lambda: pmt.Exactly(np.nan), "number"),
        (lambda: pmt.Agnostic(1), "between 0 and 1"),
        (lambda: pmt.Theory("t", where=lambda v: v["slop"] > 0).apply(rich()), "'slope'"),
        (lambda: pmt.Theory("t", where=lambda v: 0 < v["scale"] < 1).apply(rich()), "with &"),
        (lambda: pmt.Theory("t", where=lambda v: v["scale"] == 1).apply(rich()), "comparison"),
        (lambda: pmt.Theory("t").apply(rich), "Expected a pm.Model"),
    ],
)
def test_bad_input_names_its_mend(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
