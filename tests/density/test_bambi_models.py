"""A Bambi model is read as it stands, and is left as it was."""

import subprocess
import sys

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import pymc_theories as pmt
from pymc_theories.density.graph import ModelGraph
from tests.comparison.normal import QUIET
from tests.problems.tooth_growth import TEETH, automatic_log_evidence

ROWS = TEETH.assign(
    long=(TEETH["len"] > 19).astype(int),
    count=TEETH["len"].round().astype(int),
    size=pd.cut(TEETH["len"], 3, labels=list("pqr")),
)


def normal(sigma, mu=0):
    return bmb.Prior("Normal", mu=mu, sigma=sigma)


def agrees(found, truth, slack=0.0):
    return found.log_evidence == pytest.approx(truth, abs=4 * np.hypot(found.se, slack))


@pytest.mark.slow
def test_the_package_never_imports_bambi():
    code = (
        "import sys, pymc as pm, pymc_theories as pmt; [getattr(pmt, x) for x in pmt.__all__]\n"
        "pmt.Theory('t').apply(pmt.Study('s', pm.Model()).model); assert 'bambi' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("is_built", [False, True])
def test_automatic_priors_give_the_closed_form(is_built):
    model, columns = bmb.Model("len ~ mg", ROWS), ROWS[["mg"]].to_numpy()
    if is_built:
        model.build()
    backend = model.backend
    assert agrees(pmt.evidence(model, **QUIET), automatic_log_evidence(columns, columns))
    assert model.backend is backend and model.built is is_built


@pytest.mark.parametrize(
    ("outcome", "options", "log_likelihood"),
    [
        ("long", {"family": "bernoulli"}, lambda y, x: stats.bernoulli.logpmf(y, special.expit(x))),
        ("count", {"family": "poisson"}, lambda y, x: stats.poisson.logpmf(y, np.exp(x))),
        ("len", {"family": "exponential"}, lambda y, x: stats.expon.logpdf(y, 0, np.exp(x))),
    ],
)
def test_other_families_agree_with_quadrature(outcome, options, log_likelihood):
    model = bmb.Model(
        f"{outcome} ~ supp", ROWS, priors={"Intercept": normal(2), "supp": normal(0.5)}, **options
    )
    a, b = np.meshgrid(np.linspace(-2, 4, 301), np.linspace(-3, 3, 201))
    eta = a[..., None] + b[..., None] * ((ROWS["supp"] == "VC").to_numpy() - 0.5)
    terms = log_likelihood(ROWS[outcome].to_numpy(), eta).sum(-1)
    terms += stats.norm.logpdf(a, 0, 2) + stats.norm.logpdf(b, 0, 0.5)
    assert agrees(pmt.evidence(model, **QUIET), special.logsumexp(terms, b=0.02 * 0.03), 1e-3)


def test_a_categorical_model_is_the_one_written_by_hand_and_keeps_its_priors():
    model = bmb.Model("size ~ dose", ROWS, family="categorical")
    prior = model.parameters["p"].terms["dose"].prior
    dummies = pd.get_dummies(ROWS["dose"]).to_numpy(float)[:, 1:]
    with pm.Model() as by_hand:
        width = 2.5 / dummies.std(0)
        intercept = pm.Normal("a", 0, np.hypot(2.5, np.linalg.norm(width / 3)), shape=2)
        eta = intercept + (dummies - 1 / 3) @ pm.Normal("b", 0, width[:, None], shape=(2, 2))
        logits = pm.math.concatenate([np.zeros((60, 1)), eta], 1)
        pm.Categorical("y", logit_p=logits, observed=ROWS["size"].cat.codes)
        # Bambi's build would change these arguments in place, and join the model in context.
        found = pmt.evidence(model, tolerance=0.05, **QUIET)
    assert prior.args["sigma"].shape == (2,) and list(by_hand.named_vars) == ["a", "b", "y"]
    truth = pmt.evidence(by_hand, tolerance=0.05, **QUIET)
    assert agrees(found, truth.log_evidence, truth.se)


def test_a_study_keeps_the_model_as_it_was_given():
    model = bmb.Model("len ~ 1", ROWS, priors={"Intercept": normal(1), "sigma": 8.0})
    model.build()
    study = pmt.Study("s", model)
    model.set_priors({"Intercept": normal(1, 100)})
    means = [
        pmt.simulate(x, 50, random_seed=1).prior["Intercept"].mean() for x in (study.model, model)
    ]
    assert means == pytest.approx([0, 100], abs=1)


def automatic(model):
    return set(ModelGraph.of(model).formula.automatic)


@pytest.mark.parametrize("seed", range(6))
def test_automatic_priors_are_known_however_the_others_were_set(seed):
    rng = np.random.default_rng(seed)
    outcome, family = [("len", "t"), ("count", "negativebinomial"), ("size", "categorical")][
        seed % 3
    ]
    grouped = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=3))
    priors = {name: normal(3) for name in ("Intercept", "dose", "mg", "supp")} | {"1|cage": grouped}
    positive = {"t": ["sigma", "nu"], "negativebinomial": ["alpha"]}.get(family, [])
    priors |= {name: bmb.Prior("HalfNormal", sigma=3) for name in positive}
    stages = dict(zip(priors, rng.integers(5, size=len(priors)).tolist(), strict=True))
    first, *later = ({k: x for k, x in priors.items() if stages[k] == i} for i in range(3))
    model = bmb.Model(f"{outcome} ~ dose + mg + supp + (1|cage)", ROWS, family, first)
    for stage, more in enumerate([{}, *later]):
        if stage:
            model.set_priors(more)
        left = {name.replace("cage", "cage_sigma") for name in priors if stages[name] > stage}
        assert automatic(model) == left
        model.build()


def test_a_prior_that_the_user_sets_to_bambis_own_value_is_the_users():
    same = {"supp": normal(1), "Intercept": normal(1.5)}
    assert automatic(bmb.Model("long ~ supp", ROWS, "bernoulli", same)) == set()
    later = bmb.Model("long ~ supp", ROWS, "bernoulli")
    later.set_priors({"supp": normal(1)})
    assert automatic(later) == {"Intercept"}


def test_draws_as_bambi_returns_them_give_the_evidence():
    spread = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=1))
    priors = {"common": normal(5), "Intercept": normal(5, 20), "group_specific": spread}
    model = bmb.Model("len ~ mg + supp + (0 + supp|cage)", ROWS, priors=priors)
    truth = pmt.evidence(model, **QUIET)
    draws = truth.idata["posterior"].to_dataset().drop_vars("supp|cage_offset")
    draws["Intercept"] -= draws["mg"] * ROWS["mg"].mean() + draws["supp"].sum("supp_dim") / 2
    draws = draws.transpose(..., "cage__factor_dim").assign_attrs(modeling_interface="bambi")
    found = pmt.evidence(model, idata=xr.DataTree.from_dict({"posterior": draws}), **QUIET)
    assert agrees(found, truth.log_evidence, truth.se)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")
def test_bambis_own_fit_gives_the_evidence():
    spread = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=1))
    priors = {"dose": normal(5), "1|cage": spread}
    model = bmb.Model("len ~ supp * dose + (1|cage)", ROWS, priors=priors)
    idata = model.fit(chains=2, cores=1, nuts={"target_accept": 0.95}, **QUIET)
    truth = pmt.evidence(model, **QUIET)
    assert agrees(pmt.evidence(model, idata=idata, **QUIET), truth.log_evidence, truth.se)


@pytest.mark.filterwarnings("ignore:divide by zero", "ignore:invalid value")
@pytest.mark.parametrize(
    ("formula", "rows", "message"),
    [
        ("len ~ supp", ROWS.assign(len=0.0), "outcome 'len' is constant"),
        ("truncated(len, 0) ~ supp", ROWS, "an open bound.*'supp' with priors="),
        ("len ~ supp * dose", ROWS[10:], "'supp:dose' is infinitely wide.*empty cell"),
        ("len ~ supp", ROWS.assign(supp=pd.Categorical(["VC", "OJ", "OJ "] * 20)), "'OJ '.*'supp'"),
    ],
)
def test_faults_of_the_table_are_named(formula, rows, message):
    with pytest.raises(pmt.InvalidModelError, match=message):
        pmt.evidence(bmb.Model(formula, rows))
