"""Every method, and every kind of fit that a user may bring, against closed forms."""

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_theories as pmt
from tests.engine.checks import check_evidence, evidence_of
from tests.problems import PROBLEMS
from tests.problems.truth import integrate, log_gaussian, log_normal

METHODS = ["auto", "smc", "bridge", "laplace", "advi", "fullrank_advi"]
KINDS = dict.fromkeys(METHODS[:3], "estimate") | {"laplace": "approximation"}


class Regression:
    """Two correlated predictors and known noise, so that the posterior is Gaussian."""

    def __init__(self, seed=0, correlation=0.98, rows=40):
        rng = np.random.default_rng(seed)
        x = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], rows)
        y = rng.normal(x @ [0.5, -0.2])
        with pm.Model(coords={"predictor": ["u", "v"]}) as self.model:
            pm.Normal("y", x @ pm.Normal("beta", 0, 2, dims="predictor"), 1, observed=y)
        self.truth = log_gaussian(y, 4 * x @ x.T + np.eye(rows))
        self.precision = x.T @ x + np.eye(2) / 4
        self.cov = np.linalg.inv(self.precision)
        self.mean = self.cov @ x.T @ y
        self.accuracy = log_normal(y, x @ self.mean).sum() - np.trace(x @ self.cov @ x.T) / 2

    def divergence(self, mean, cov):
        """KL from a Gaussian to the posterior."""
        ratio, offset = self.precision @ cov, mean - self.mean
        squares = offset @ self.precision @ offset
        return (np.trace(ratio) + squares - 2 - np.linalg.slogdet(ratio)[1]) / 2


@pytest.mark.parametrize("method", [m for m in METHODS if m != "advi"])
def test_a_gaussian_posterior(method):
    known = Regression()
    result = check_evidence(known.model, known.truth, method)
    assert result.kind == KINDS.get(method, "lower bound")
    assert result.se <= 0.02
    assert result.accuracy == pytest.approx(known.accuracy, abs=4 * result.accuracy_se)
    assert result.complexity == pytest.approx(known.accuracy - known.truth, abs=0.15)
    summary = az.summary(result.idata, round_to="none")
    assert list(summary.index) == ["beta[u]", "beta[v]"]
    assert summary["mean"].to_numpy() == pytest.approx(known.mean, abs=0.08)
    assert summary["sd"].to_numpy() == pytest.approx(np.sqrt(np.diag(known.cov)), rel=0.08)
    assert result.idata.log_likelihood["y"].sum("y_dim_0").mean() == pytest.approx(
        known.accuracy, abs=0.15
    )


def test_mean_field_falls_short_by_its_known_gap():
    known = Regression()
    gap = known.divergence(known.mean, np.diag(1 / np.diag(known.precision)))
    assert gap > 1
    check_evidence(known.model, known.truth - gap, "advi")


def test_laplace_includes_the_jacobian():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=3)
    # On the log scale the integrand is exp(5 u - 2 exp(u)) / 3!.
    expected = 5 * np.log(2.5) - 5 - np.log(6) + np.log(2 * np.pi / 5) / 2
    assert evidence_of(model, "laplace").log_evidence == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_a_model_with_no_free_variable_is_exact(method):
    model, truth = PROBLEMS["no_parameters"](0)
    result = evidence_of(model, method)
    assert (result.log_evidence, result.se, result.kind) == (pytest.approx(truth), 0, "exact")
    assert result.complexity == pytest.approx(0)


@pytest.mark.parametrize("method", ["smc", "bridge"])
@pytest.mark.parametrize(
    "name",
    [
        "eight_schools_funnel",
        "label_switching",
        "ordered_unequal",
        pytest.param("change_point", marks=pytest.mark.slow),
    ],
)
def test_the_sampling_methods_on_awkward_models(name, method):
    check_evidence(*PROBLEMS[name](0), method)


@pytest.mark.parametrize("method", ["advi", "fullrank_advi"])
@pytest.mark.parametrize("name", ["eight_schools", "dirichlet_counts", "ordered_unequal"])
def test_an_elbo_is_a_near_lower_bound(name, method):
    model, truth = PROBLEMS[name](0)
    result = evidence_of(model, method)
    assert truth - 1 < result.log_evidence < truth + 3 * result.se


@pytest.mark.parametrize("method", METHODS[:3])
def test_the_prior_is_kept_to_where_the_likelihood_is_defined(method):
    with pm.Model() as model:
        pm.Normal("y", pt.sqrt(pm.Normal("x")), 0.5, observed=1.0)
    truth = integrate(
        lambda u: log_normal(1, u, 0.5) + log_normal(u**2) + np.log(2 * u),
        (0, 4, 800),
        bounded=True,
    )
    check_evidence(model, truth + np.log(2), method)  # Half of the prior has no root.


@pytest.mark.parametrize("method", METHODS)
def test_a_seed_fixes_the_result(method):
    model, _ = PROBLEMS["t_test"](0)
    first, second = (evidence_of(model, method, seed=3) for _ in range(2))
    assert first.log_evidence == second.log_evidence
    assert first.idata.posterior.equals(second.idata.posterior)


@pytest.mark.parametrize("seed", range(12))
def test_random_conjugate_models(seed):
    """Scales, dimensions and the conflict between prior and data all vary widely."""
    rng = np.random.default_rng(seed)
    dim, rows = rng.integers(1, 9), rng.integers(3, 60)
    scales = 10 ** rng.uniform(-3, 3, dim)
    x = (rng.normal(size=(rows, dim)) + rng.normal(size=(rows, 1))) / scales
    noise = 10 ** rng.uniform(-2, 1)
    y = rng.normal(x @ (scales * rng.normal(size=dim) * rng.uniform(0, 6)), noise)
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("beta", 0, scales), noise, observed=y)
    cov = (x * scales**2) @ x.T + noise**2 * np.eye(rows)
    check_evidence(model, log_gaussian(y, cov), seed=seed)


def test_the_tolerance_is_met():
    model, truth = PROBLEMS["eight_schools"](0)
    assert check_evidence(model, truth, tolerance=0.001).se <= 0.001


def test_too_small_a_budget_raises_with_what_was_computed():
    model, truth = PROBLEMS["eight_schools"](0)
    with pytest.raises(pmt.UnreliableEvidenceError, match="Raise the budget") as caught:
        evidence_of(model, tolerance=1e-5, budget=1e4)
    assert caught.value.result.log_evidence == pytest.approx(truth, abs=0.1)
    marked = evidence_of(model, tolerance=1e-5, budget=1e4, unreliable="mark")
    assert marked.doubt == caught.value.result.doubt is not None


def test_laplace_refuses_a_peak_on_a_cliff():
    with pytest.raises(pmt.UnreliableEvidenceError, match="no smooth peak"):
        evidence_of(PROBLEMS["hard_boundary"](0)[0], "laplace")


def test_impossible_data_have_no_evidence():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Uniform("top", 0, 1), observed=2.0)
    assert evidence_of(model).log_evidence == -np.inf


def test_a_fair_coin_against_three_coins():
    three, _ = PROBLEMS["three_coins"](0)
    fair = pmt.Theory("fair", {"coin": pmt.Exactly(1)}).apply(three)
    log_bf = evidence_of(fair).log_evidence - evidence_of(three).log_evidence
    assert np.exp(log_bf) == pytest.approx(3, rel=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "nuts"}, "method takes"),
        ({"tolerance": 0}, "above zero"),
        ({"potentials": "data"}, "'likelihood' or 'prior'"),
        ({"potentials": {"p": "prior"}}, "no Potential 'p'"),
        ({"idata": "trace.nc"}, "what pm.sample returns"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        evidence_of(Regression().model, **options)


def gamma_poisson(counts=(3, 5, 2, 4)):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=counts)
    total = np.sum(counts)
    split = stats.multinomial.logpmf(counts, total, np.ones(len(counts)) / len(counts))
    return model, stats.nbinom.logpmf(total, 2, 1 / (1 + len(counts))) + split


def exact_draws(shape, rate=5, chains=4):
    draws = np.random.default_rng(0).gamma(shape, 1 / rate, (chains, 1000))
    return az.from_dict({"posterior": {"rate": draws}})


def test_bridge_sampling_from_given_draws():
    result = check_evidence(*gamma_poisson(), idata=exact_draws(16))
    assert result.method == "bridge"


def test_draws_of_another_posterior_are_doubted():
    with pytest.raises(pmt.UnreliableEvidenceError, match="do not follow"):
        evidence_of(gamma_poisson()[0], idata=exact_draws(26))
    with pytest.raises(ValueError, match="no draws of 'beta'"):
        evidence_of(Regression().model, idata=exact_draws(16))
    with pytest.raises(ValueError, match="cannot use this idata"):
        evidence_of(gamma_poisson()[0], "laplace", idata=exact_draws(16))


def test_chains_that_disagree_are_doubted():
    idata = exact_draws(16)
    idata.posterior["rate"][0] += 1.5
    with pytest.raises(pmt.UnreliableEvidenceError, match="R-hat"):
        evidence_of(gamma_poisson()[0], idata=idata)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("sampler", ["nutpie", "pymc"])
@pytest.mark.parametrize(
    "name",
    ["eight_schools", "lkj_covariance", "ordered_unequal", "missing_values", "circular_mean"],
)
def test_bridge_sampling_from_a_users_fit(name, sampler):
    model, truth = PROBLEMS[name](0)
    if sampler == "nutpie":
        idata = nutpie.sample(nutpie.compile_pymc_model(model), seed=0, cores=1, progress_bar=False)
    else:
        idata = pm.sample(model=model, nuts_sampler="pymc", random_seed=0, cores=1, quiet=True)
    check_evidence(model, truth, idata=idata)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", ["advi", "fullrank_advi"])
def test_the_elbo_of_a_users_approximation(method):
    known = Regression()
    fitted = pm.fit(3000, method, model=known.model, random_seed=0, progressbar=False)
    gap = known.divergence(fitted.mean.eval(), fitted.cov.eval())
    result = check_evidence(None, known.truth - gap, idata=fitted)
    assert (result.method, result.kind) == (method, "lower bound")
