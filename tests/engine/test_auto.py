"""The default method on posteriors that defeat the usual samplers."""

import numpy as np
import pymc as pm
import pytensor.sparse
import pytest
from scipy import sparse, stats

import pymc_theories as pmt
from tests.density.models import MODELS
from tests.engine.checks import check_evidence, evidence_of
from tests.problems import PROBLEMS, TRUTH_ERROR, literature
from tests.problems.truth import integrate, log_gaussian, log_normal

pytestmark = pytest.mark.filterwarnings(
    "ignore:Input has data type int64:FutureWarning", "ignore:PyTensor could not link"
)


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.slow] * (x == "order_among_many")) for x in PROBLEMS],
)
def test_a_problem_with_a_known_answer(name):
    check_evidence(*PROBLEMS[name](0), slack=10 * TRUTH_ERROR, potentials="likelihood")


@pytest.mark.slow
@pytest.mark.parametrize("build", literature.PROBLEMS)
def test_a_model_from_the_literature(build):
    check_evidence(*build(0), slack=literature.SAMPLED_ERROR, potentials="likelihood")


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_two_seeds_agree_within_their_errors(name):
    a, b = (evidence_of(MODELS[name](), seed=seed, potentials="likelihood") for seed in (1, 2))
    assert a.log_evidence == pytest.approx(b.log_evidence, abs=4 * np.hypot(a.se, b.se))


def test_the_funnel_of_a_random_walk():
    model = MODELS["local_level"]()
    y, steps = model.rvs_to_values[model["y"]].data, np.minimum.outer(*[np.arange(20)] * 2)

    def joint(log_step):
        fit = [log_gaussian(y, 1 + np.exp(2 * u) * steps + np.eye(20)) for u in log_step]
        return fit + stats.halfnorm.logpdf(np.exp(log_step)) + log_step

    result = check_evidence(model, integrate(joint, (-20, 2, 200)))
    assert result.idata.posterior["walk"].shape[-1] == 20


def test_the_draws_of_a_large_hierarchy():
    rng = np.random.default_rng(0)
    counts = rng.binomial(5, rng.random(60))
    with pm.Model() as model:
        pm.Binomial("y", 5, pm.Beta("p", 0.5, 0.5, shape=60), observed=counts)
    result = check_evidence(model, stats.betabinom.logpmf(counts, 5, 0.5, 0.5).sum())
    means = result.idata.posterior["p"].mean(("chain", "draw")).to_numpy()
    assert means == pytest.approx((counts + 0.5) / 6, abs=0.025)


@pytest.mark.parametrize(
    "theory",
    [
        pmt.Theory("all positive", {"d": pmt.Positive()}),
        pytest.param(pmt.Theory("the same", where=lambda v: v["d"] > 0), marks=pytest.mark.slow),
    ],
)
def test_thirty_effects_that_are_all_positive(theory):
    y = np.random.default_rng(0).normal(0.5, 0.6, 30)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d", pm.Normal("mu"), 0.5, shape=30), 0.5, observed=y)

    def joint(mu):
        fits = (log_normal(v, mu, 0.5**0.5) + stats.norm.logcdf((mu + v) * 2**0.5) for v in y)
        return log_normal(mu) + sum(fits)

    mass = integrate(lambda mu: log_normal(mu) + 30 * stats.norm.logcdf(2 * mu), (-4, 8, 800))
    check_evidence(theory.apply(model), integrate(joint, (-4, 5, 1200)) - mass)


def test_effects_that_are_all_positive_under_a_random_spread():
    y = np.random.default_rng(0).normal(0.5, 0.6, 20)
    with pm.Model() as model:
        d = pm.Normal("d", pm.Normal("mu"), pm.HalfNormal("sd"), shape=20)
        pm.Normal("y", d, 0.5, observed=y)

    def joint(mu, log_sd):
        sd = np.exp(log_sd)
        share = sd**2 / (sd**2 + 0.25)
        cut = sum(stats.norm.logcdf(2 * (mu + share * (v - mu)) / share**0.5) for v in y)
        fit = sum(log_normal(v, mu, np.hypot(sd, 0.5)) for v in y)
        return cut + fit + log_normal(mu) + stats.halfnorm.logpdf(sd) + log_sd

    # The ratio of mean to spread is Cauchy, which is the tangent of a uniform angle.
    angle = (-np.pi / 2, np.pi / 2, 2000)
    mass = integrate(lambda a: 20 * stats.norm.logcdf(np.tan(a)), angle, bounded=True)
    truth = integrate(joint, (-5, 3, 300), (-17, 2, 150)) - mass + np.log(np.pi)
    check_evidence(pmt.Theory("t", {"d": pmt.Positive()}).apply(model), truth)


def test_an_order_that_no_draw_from_the_prior_meets():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", shape=8).sum(), 1, observed=1.0)
    theory = pmt.Theory("rising", where=lambda v: v["x"][1:] > v["x"][:-1])
    check_evidence(theory.apply(model), log_normal(1, 0, 3))


def test_priors_with_mass_too_near_an_edge_for_floats():
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("p", 0.01, 0.01, shape=2), observed=[0, 10])
        pm.Poisson("z", pm.Gamma("rate", 0.001, 0.001), observed=0)
    truth = 2 * stats.betabinom.logpmf(0, 10, 0.01, 0.01) + 0.001 * np.log(0.001 / 1.001)
    check_evidence(model, truth)


@pytest.mark.slow
def test_data_three_hundred_deviations_from_the_prior():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", shape=3), 0.01, observed=np.full(3, 300.0))
    check_evidence(model, 3 * log_normal(300, 0, np.hypot(1, 0.01)))


def test_two_modes_in_fifty_dimensions():
    y = np.random.default_rng(0).normal(0, 2, 50)
    with pm.Model() as model:
        x = pm.Normal("x", 0, 2, shape=50)
        parts = [pm.MvNormal.dist(sign * x, 0.1 * np.eye(50)) for sign in (1, -1)]
        pm.Mixture("y", [0.3, 0.7], parts, observed=y)
    check_evidence(model, log_normal(y, 0, 4.1**0.5).sum())


def test_a_sparse_design():
    rng = np.random.default_rng(0)
    x, y = sparse.csr_matrix(rng.normal(size=(30, 2)).clip(0)), rng.normal(size=30)
    with pm.Model() as model:
        mean = pytensor.sparse.structured_dot(x, pm.Normal("b", shape=(2, 1)))
        pm.Normal("y", mean[:, 0], 1, observed=y)
    check_evidence(model, log_gaussian(y, (x @ x.T).toarray() + np.eye(30)))


def test_a_million_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(10**6, 2))
    y = rng.normal(x @ [1, -2], 3)
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("b", shape=2), 3, observed=y)
    precision, score = x.T @ x / 9 + np.eye(2), x.T @ y / 9
    gain = (score @ np.linalg.solve(precision, score) - np.linalg.slogdet(precision)[1]) / 2
    check_evidence(model, log_normal(y, 0, 3).sum() + gain)


@pytest.mark.slow
def test_nuts_and_bridge_sampling_in_many_dimensions():
    assert check_evidence(*PROBLEMS["two_hundred_groups"](0), "bridge").method == "bridge"
