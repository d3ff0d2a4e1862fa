"""The joint distribution sums to one, whatever the parameters can be and however small."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions.shape_utils import change_dist_size
from scipy import sparse, special, stats

import pymc_theories as pmt
from pymc_theories.density.audit import audit
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.softened import _distance
from pymc_theories.density.target import Density
from pymc_theories.density.template import Template
from tests.density.test_priors import DISTRIBUTIONS, pytestmark  # noqa: F401
from tests.engine.checks import check_evidence, evidence_of
from tests.problems.truth import log_gaussian, log_normal

RING = np.roll(np.eye(4), 1, 0) + np.roll(np.eye(4), -1, 0)


def model_of(body, *arguments):
    with pm.Model() as model:
        body(*arguments)
    return model


def correlated(r):
    return pm.MvNormal("x", np.zeros(2), pt.eye(2) + r * (1 - np.eye(2)))[0]


def sigmoid_of(x):
    return pm.math.sigmoid(x + 0.5)


# Each gives the chance of a success, or something that is no chance at all for some parents.
CHANCES = {
    "normal on a chance": lambda: pm.Normal("p", 0.4, 0.5),
    "sum of chances": lambda: pm.Beta("a", 1, 2) + pm.Beta("b", 1, 2),
    "mean and spread": lambda: pm.Beta("p", mu=pm.Beta("m", 2, 3), sigma=pm.HalfNormal("s", 0.5)),
    "normal on a scale": lambda: sigmoid_of(pm.Normal("x", 0, pm.Normal("s", 0.5, 1))),
    "normal on a variance": lambda: sigmoid_of(pm.Normal("x", 0, pt.sqrt(pm.Normal("v", 0.5, 1)))),
    "normal on a rate": lambda: sigmoid_of(pm.Poisson("k", pm.Normal("rate", 1, 1))),
    "log of a normal": lambda: sigmoid_of(pt.log(pm.Normal("x", 1, 1))),
    "crossing bounds": lambda: sigmoid_of(pm.Uniform("x", pm.Normal("a"), pm.Normal("b", 1))),
    "normal on a correlation": lambda: sigmoid_of(correlated(pm.Normal("r"))),
    "index past a table": lambda: pt.as_tensor([0.1, 0.5, 0.8])[pm.Poisson("k", 2)],
    "root inside a compound": lambda: sigmoid_of(
        pm.NormalMixture("x", [0.5, 0.5], [-1, 1], pt.sqrt(pm.Normal("v", 0.5, 1)))
    ),
    "root inside a custom draw": lambda: sigmoid_of(
        pm.CustomDist(
            "x", pm.Normal("v", 0.5), dist=lambda v, size: pm.Normal.dist(0, v**0.5, size=size)
        )
    ),
    "index beside a compound": lambda: (
        pt.as_tensor([0.1, 0.5, 0.8])[pm.Poisson("k", 2)]
        * sigmoid_of(pm.NormalMixture("x", [0.5, 0.5], [-1, 1], pm.HalfNormal("s")))
    ),
    "vague precision": lambda: sigmoid_of(pm.Normal("x", tau=pm.Gamma("t", 0.001, 0.001))),
    "vague scale": lambda: sigmoid_of(pm.Normal("x", 1, pm.Gamma("s", 0.001, 0.001))),
    "vague variance": lambda: sigmoid_of(
        pm.Normal("x", 0, pt.sqrt(pm.InverseGamma("v", 0.001, 0.001)))
    ),
    "vague log-normal": lambda: 1 / (1 + pm.LogNormal("x", 0, 1000)),
    "sparse simplex": lambda: pm.Dirichlet("w", np.full(3, 0.001))[0],
    "piled at the edges": lambda: pm.Beta("p", 0.001, 0.002),
}


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * ("correlation" in x)) for x in CHANCES]
)
def test_the_evidences_of_all_outcomes_sum_to_one(name):
    def body(k):
        pm.Binomial("y", 2, CHANCES[name](), observed=k)

    found = [evidence_of(model_of(body, k), seed=k) for k in range(3)]
    chances = np.exp([x.log_evidence for x in found])
    error = np.linalg.norm(chances * [x.se for x in found])
    assert chances.sum() == pytest.approx(1, abs=4 * error + 1e-4)


def test_validity_is_divided_out_of_each_unit_and_of_a_shared_effect():
    def build(k):
        return model_of(lambda: pm.Binomial("y", 1, pm.Normal("p", 0.5, 0.5), observed=k))

    prior = stats.truncnorm(-1, 1, 0.5, 0.5)
    for pooling, truth in (("independent", 0.25), (pmt.Shared("p"), prior.moment(2))):
        study = pmt.Study("s", build, {"a": 1, "b": 1}, pooling=pooling)
        row = pmt.compare([pmt.Theory("t")], study, random_seed=1, progressbar=False).table.iloc[0]
        assert row["log_evidence"] == pytest.approx(np.log(truth), abs=4 * row["se"])


def test_simulation_keeps_to_valid_parameters():
    model = model_of(lambda: pm.Bernoulli("y", pm.Normal("p", 0.5, 0.5), observed=1))
    p = pmt.simulate(model, 4000, random_seed=1).prior["p"].values.ravel()
    assert stats.kstest(p, stats.truncnorm(-1, 1, 0.5, 0.5).cdf).pvalue > 0.001


def test_a_scale_that_can_be_exactly_zero_is_refused():
    def body():
        scale = pm.Bernoulli("on", 0.5) * pm.HalfNormal("s")
        pm.Normal("y", pm.Normal("x", 0, scale), 1, observed=0.3)

    with pytest.raises(pmt.InvalidModelError, match=r"'x'.*exactly zero"):
        evidence_of(model_of(body))


def test_an_ode_that_blows_up_keeps_its_whole_prior():
    def grow(x, rate):
        return x + 0.1 * rate * x * x - 0.01 * x

    rate = np.linspace(-6, 0.7, 100_001)
    x = np.ones_like(rate)
    with np.errstate(all="ignore"):
        for _ in range(30):
            x = grow(x, rate)
        fits = np.nan_to_num(log_normal(1.2, x, 0.2) + log_normal(rate, 0, 1), nan=-np.inf)

    def body():
        start = pt.ones((), "float64")
        path = pytensor.scan(grow, None, start, pm.Normal("r"), n_steps=30, return_updates=False)
        pm.Normal("y", path[-1], 0.2, observed=1.2)

    result = check_evidence(model_of(body), special.logsumexp(fits, b=rate[1] - rate[0]))
    assert "log_prior_mass" not in result.diagnostics


@pytest.mark.parametrize("mean", [0.5, 1.3])
def test_a_precision_below_the_smallest_float(mean):
    p, log_tau = (np.arange(400) + 0.5) / 400, np.linspace(-20, 12, 3201)
    shape = special.softmax(-np.exp(log_tau)[:, None] * (p - mean) ** 2 / 2, 1)
    fits = shape @ stats.binom.pmf(17, 20, p)
    below = stats.gamma(0.001, scale=1000).cdf(np.exp(log_tau + 0.005))
    truth = np.log(fits @ np.diff(below, prepend=0))

    def body():
        tau = pm.Gamma("precision", 0.001, 0.001)
        pm.Binomial("k", 20, pm.TruncatedNormal("p", mean, tau=tau, lower=0, upper=1), observed=17)

    check_evidence(model_of(body), truth, slack=1e-3)


COUNTS = np.array([3, 4, 2])
SHARES = np.array([0.3, 0.7])


def log_t(nu):
    return stats.t.logpdf(COUNTS / 3, nu)


def log_negative_binomial(a):
    return stats.nbinom.logpmf(COUNTS, a, a / (a + 3))


def log_beta_binomial(a):
    return stats.betabinom.logpmf(COUNTS, 10, 0.3 * a, 0.7 * a)


# Each has a distribution of the data given a shape, its log density, and the data.
SHAPES = {
    "t": (lambda a: pm.StudentT.dist(a), log_t, COUNTS / 3),
    "half t": (lambda a: pm.HalfStudentT.dist(a), lambda a: log_t(a) + np.log(2), COUNTS / 3),
    "censored t": (lambda a: pm.Censored.dist(pm.StudentT.dist(a), None, 9), log_t, COUNTS / 3),
    "truncated t": (
        lambda a: pm.Truncated.dist(pm.StudentT.dist(a), 0),
        lambda a: log_t(a) + np.log(2),
        COUNTS / 3,
    ),
    "multivariate t": (
        lambda a: pm.MvStudentT.dist(a, mu=np.zeros(1), scale=np.eye(1)),
        log_t,
        COUNTS[:, None] / 3,
    ),
    "negative binomial": (
        lambda a: pm.NegativeBinomial.dist(mu=3, alpha=a),
        log_negative_binomial,
        COUNTS,
    ),
    "gamma frailties": (
        lambda a: pm.Poisson.dist(3 * pm.Gamma("f", a, a, shape=3)),
        log_negative_binomial,
        COUNTS,
    ),
    "beta-binomial": (
        lambda a: pm.BetaBinomial.dist(0.3 * a, 0.7 * a, 10),
        log_beta_binomial,
        COUNTS,
    ),
    "beta chances": (
        lambda a: pm.Binomial.dist(10, pm.Beta("p", 0.3 * a, 0.7 * a, shape=3)),
        log_beta_binomial,
        COUNTS,
    ),
    "dirichlet-multinomial": (
        lambda a: pm.DirichletMultinomial.dist(10, a * SHARES),
        log_beta_binomial,
        np.c_[COUNTS, 10 - COUNTS],
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_vague_prior_on_a_shape_reaches_the_limiting_form(name):
    dist, log_likelihood, y = SHAPES[name]
    logs = np.linspace(-12, 16, 2801)
    below = stats.invgamma(0.01, scale=0.01).cdf(np.exp(logs[:-1] + 0.005))
    fits = log_likelihood(np.exp(logs)[:, None]).sum(1)
    with pm.Model() as model:
        rv = change_dist_size(dist(pm.InverseGamma("a", 0.01, 0.01)), 3)
        model.register_rv(rv, "y", observed=y)
    check_evidence(model, special.logsumexp(fits, b=np.diff(below, prepend=0, append=1)))


def test_mass_that_floats_cannot_follow_is_refused():
    model = model_of(lambda: pm.Poisson("k", pm.Weibull("rate", 0.001, 1), observed=0))
    with pytest.raises(pmt.UnreliableEvidenceError):
        evidence_of(model, budget=1e6)


@pytest.mark.parametrize("method", ["auto", "smc"])
def test_a_prior_piled_where_chances_round_to_one(method):
    model = model_of(lambda: pm.Binomial("k", 50, pm.Beta("p", 0.01, 0.01), observed=50))
    check_evidence(model, stats.betabinom.logpmf(50, 50, 0.01, 0.01), method)


@pytest.mark.parametrize(
    ("base", "mass"),
    [
        (lambda: pm.Geometric.dist(0.3), stats.geom(0.3).pmf),
        (lambda: pm.DiscreteUniform.dist(0, 9), stats.randint(0, 10).pmf),
        (lambda: pm.Poisson.dist(3), stats.poisson(3).pmf),
    ],
)
def test_a_truncated_count_stays_discrete(base, mass):
    k = np.arange(2, 6)
    model = model_of(lambda: pm.Normal("y", pm.Truncated("n", base(), 2, 5), 0.4, observed=2.0))
    check_evidence(model, np.log(mass(k) @ stats.norm.pdf(2, k, 0.4) / mass(k).sum()))


def test_a_simplex_inside_a_custom_distribution():
    a = np.array([1, 2, 3.0])

    def body():
        dist = lambda a, size: pm.Dirichlet.dist(a, size=size)  # noqa: E731
        p = pm.CustomDist("p", a, dist=dist, signature="(n)->(n)")
        pm.Multinomial("y", 10, p / p.sum(), observed=[5, 2, 3])

    check_evidence(model_of(body), stats.dirichlet_multinomial(a, 10).logpmf([5, 2, 3]))


@pytest.mark.parametrize(
    "weights",
    [RING, pytest.param(sparse.csr_matrix(RING), marks=pytest.mark.slow)],
    ids=["dense", "sparse"],
)
def test_a_car_prior_is_drawn_from_its_density(weights):
    cov, y = np.linalg.inv(4 * (2 * np.eye(4) - 0.7 * RING)), np.array([0.6, 0.3, -0.2, 0.5])
    if sparse.issparse(weights):
        weights = pytensor.sparse.as_sparse_variable(weights)
    model = model_of(
        lambda: pm.Normal("y", pm.CAR("x", np.zeros(4), weights, 0.7, 4), 0.2, observed=y)
    )
    check_evidence(model, log_gaussian(y, cov + 0.04 * np.eye(4)), "smc")
    draws = pmt.simulate(model, 8000, random_seed=1).prior["x"][0]
    assert np.cov(draws.T) == pytest.approx(cov, abs=0.012)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@np.errstate(all="ignore")
def test_draws_follow_the_density(name):
    """For draws of p, the mean of p(x + h) / (p(x) + p(x + h)) is that of p(x) over it at x - h."""
    model = model_of(lambda: getattr(pm, name)("x", **DISTRIBUTIONS[name]))
    template, rng = Template.of(ModelGraph.of(model)), np.random.default_rng(0)
    names = audit(template.graph, None).graph.latent
    density = Density(template, audit(template.graph, None, keep=names))
    if not density.dim:
        return
    x = density.draw([rng], 20_000)
    here = density.evaluate(x).density[0]
    assert np.isfinite(here).all()
    # Barker's rule leaves p unchanged, so on average it cannot change the log density.
    moved = density.evaluate(x + (x[:, ::-1] - np.roll(x, 1, 1)) / np.sqrt(density.dim)).density[0]
    change = np.nan_to_num(special.expit(moved - here) * (moved - here))
    assert abs(change.mean()) <= 4.5 * change.std() / np.sqrt(len(change)) + 1e-9


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_markov_chain_as_a_prior():
    from pymc_extras.distributions import DiscreteMarkovChain

    moves, seen = np.array([[0.8, 0.2], [0.3, 0.7]]), stats.norm.pdf(1, [0, 1])

    def body():
        z = DiscreteMarkovChain("z", P=moves, init_dist=pm.Bernoulli.dist(0.4), steps=3)
        pm.Normal("y", z, 1, observed=np.ones(4))

    truth = (np.array([0.6, 0.4]) * seen @ np.linalg.matrix_power(moves * seen, 3)).sum()
    check_evidence(model_of(body), np.log(truth))


def test_a_custom_table_of_chances_does_not_wrap_around():
    chances = np.array([0.2, 0.5, 0.3])

    def body():
        k = pm.CustomDist("k", logp=lambda k: pt.log(chances)[k], dtype="int64")
        pm.Normal("y", k, 1, observed=0.3)

    check_evidence(model_of(body), np.log(chances @ stats.norm.pdf(0.3, range(3))))


def test_named_dims_in_another_order_than_the_parameters():
    import pymc.dims as pmd

    means = np.array([[1.0, 0.0, 2.0], [0.5, -1.0, 0.0]])
    with pm.Model(coords={"a": range(3), "b": range(2)}) as model:
        z = pmd.Normal("z", pmd.as_xtensor(means, dims=("b", "a")), 1, dims=("a", "b"))
        pmd.Normal(
            "y", z, 1, observed=pmd.as_xtensor(np.arange(6.0).reshape(3, 2), dims=("a", "b"))
        )
    check_evidence(model, log_normal(np.arange(6).reshape(3, 2), means.T, 2**0.5).sum())


def test_rounding_noise_in_a_custom_density_is_no_peak():
    with pm.Model() as model:
        shape = pm.StudentT.dist(pm.LogNormal("nu", 0, 10))
        pm.Potential("y", pm.logp(shape, np.linspace(-1, 1, 8)))
    with pytest.raises(pmt.UnreliableEvidenceError):
        pmt.evidence(model, potentials="likelihood", budget=1e5, random_seed=0, progressbar=False)


def test_a_truncated_prior_keeps_the_bound_of_what_was_cut():
    def build(y):
        with pm.Model() as model:
            pm.Normal("y", pm.Truncated("a", pm.Beta.dist(1, 1), lower=0.5), 0.5, observed=y)
        return model

    ys, (z, weights) = [1.1, 1.8, 0.9], np.polynomial.hermite_e.hermegauss(80)
    units = 0.5 + special.expit(special.logit(np.arange(0.5, 4000) / 4000)[:, None] + 0.6 * z) / 2
    fits = [stats.norm.pdf(y, units, 0.5) @ weights / weights.sum() for y in ys]
    pooling = pmt.Varying("a", sd=pm.HalfNormal.dist(1))
    study = pmt.Study("s", build, dict(enumerate(ys)), pooling=pooling)
    theory = pmt.Theory("t", {"a_sd": pmt.Exactly(0.6)})
    row = pmt.compare([theory], study, random_seed=1, progressbar=False).table.iloc[0]
    assert row["log_evidence"] == pytest.approx(np.log(np.prod(fits, 0).mean()), abs=0.01)


def test_a_scale_that_is_absent_is_refused_and_its_claim_is_left_open():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean"), pm.HalfNormal("sd"), observed=[0.3, -1.0])
    with pytest.raises(pmt.InvalidModelError, match=r"'y'.*not Absent"):
        pmt.evidence(pmt.Theory("none", {"sd": pmt.Absent()}).apply(model), progressbar=False)
    unit = pmt.Theory("unit", {"sd": pmt.Exactly(1)})
    assert (
        pmt.compare([unit], model, random_seed=1, progressbar=False).claims().isna().all(axis=None)
    )


def test_a_wall_of_any_form_can_be_softened():
    x = pt.dscalar()
    distance = _distance([pt.switch(pt.isnan(x), -np.inf, x)])
    assert [distance.eval({x: y}, mode="FAST_COMPILE") for y in (np.nan, 1.0)] == [1, 0]
