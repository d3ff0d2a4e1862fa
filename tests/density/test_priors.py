"""Every prior is integrated under its normalised form, or refused."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from pymc.logprob.transforms import Transform
from scipy import stats
from scipy.special import logsumexp

import pymc_theories as pmt
from tests.engine.checks import check_evidence, evidence_of
from tests.problems.truth import integrate, log_normal

# PyMC's own warnings, about models that are odd on purpose.
pytestmark = pytest.mark.filterwarnings(
    "ignore::pymc.distributions.mixture.MixtureTransformWarning",
    "ignore:Input has data type int64:FutureWarning",
    "ignore:.*RandomVariable:DeprecationWarning",
    "ignore:total_size not provided",
)

COV = np.array([[1.0, 0.4], [0.4, 2.0]])
LINE = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
START = {"init_dist": pm.Normal.dist(0, 2)}
MV_START = {"init_dist": pm.MvNormal.dist(0, COV)}

DISTRIBUTIONS = {
    "AR": {"rho": [0.5, 0.2], "sigma": 1.0, "shape": 4, **START},
    "AsymmetricLaplace": {"kappa": 2, "mu": 1, "b": 3},
    "Bernoulli": {"p": 0.3},
    "Beta": {"alpha": 0.5, "beta": 3},
    "BetaBinomial": {"alpha": 1, "beta": 2, "n": 30},
    "Binomial": {"n": 500, "p": 0.2},
    "CAR": {"mu": np.zeros(3), "W": LINE, "alpha": 0.7, "tau": 2.0},
    "Categorical": {"p": [0.2, 0.5, 0.3]},
    "Cauchy": {"alpha": 1, "beta": 2},
    "Censored": {"dist": pm.Normal.dist(), "lower": -0.5, "upper": 1},
    "ChiSquared": {"nu": 3},
    "CustomDist": {"dist": lambda size: pt.exp(pm.Laplace.dist(0, 1, size=size))},
    "DiracDelta": {"c": 1.5},
    "Dirichlet": {"a": [0.5, 1, 4]},
    "DirichletMultinomial": {"n": 5, "a": [1, 2, 3]},
    "DiscreteUniform": {"lower": -3, "upper": 400},
    "DiscreteWeibull": {"q": 0.6, "beta": 0.9},
    "EulerMaruyama": {
        "dt": 0.1,
        "sde_fn": lambda x, a: (-a * x, 1.0),
        "sde_pars": (0.5,),
        "shape": 3,
        **START,
    },
    "ExGaussian": {"mu": 1, "sigma": 0.5, "nu": 2},
    "Exponential": {"lam": 3},
    "GARCH11": {"omega": 0.5, "alpha_1": 0.2, "beta_1": 0.3, "initial_vol": 1.0, "shape": 3},
    "Gamma": {"alpha": 0.3, "beta": 2},
    "GaussianRandomWalk": {"sigma": 0.5, "shape": 4, **START},
    "Geometric": {"p": 0.2},
    "Gumbel": {"mu": 1, "beta": 2},
    "HalfCauchy": {"beta": 2},
    "HalfNormal": {"sigma": 2},
    "HalfStudentT": {"nu": 3, "sigma": 2},
    "HurdleGamma": {"psi": 0.6, "alpha": 2, "beta": 1},
    "HurdleLogNormal": {"psi": 0.6, "mu": 0, "sigma": 1},
    "HurdleNegativeBinomial": {"psi": 0.6, "mu": 3, "alpha": 2},
    "HurdlePoisson": {"psi": 0.6, "mu": 3},
    "HyperGeometric": {"N": 20, "k": 7, "n": 9},
    "Interpolated": {"x_points": np.linspace(0, 3, 7), "pdf_points": np.arange(7.0) % 3 + 1},
    "InverseGamma": {"alpha": 2, "beta": 3},
    "KroneckerNormal": {"mu": np.zeros(4), "covs": [COV, COV], "sigma": 0.5},
    "Kumaraswamy": {"a": 2, "b": 0.7},
    "LKJCholeskyCov": {"n": 3, "eta": 2, "sd_dist": pm.Exponential.dist(1), "compute_corr": False},
    "LKJCorr": {"n": 3, "eta": 2},
    "Laplace": {"mu": 1, "b": 2},
    "LogNormal": {"mu": 1, "sigma": 2},
    "Logistic": {"mu": 1, "s": 2},
    "LogitNormal": {"mu": 1, "sigma": 2},
    "MatrixNormal": {"mu": np.zeros((2, 2)), "rowcov": COV, "colcov": COV},
    "Mixture": {"w": [0.3, 0.7], "comp_dists": [pm.Normal.dist(-9), pm.Exponential.dist(1)]},
    "Moyal": {"mu": 1, "sigma": 2},
    "Multinomial": {"n": 5, "p": [0.2, 0.5, 0.3]},
    "MvGaussianRandomWalk": {"mu": np.zeros(2), "cov": COV, "steps": 2, **MV_START},
    "MvNormal": {"mu": [1, 2], "cov": COV},
    "MvStudentT": {"nu": 3, "mu": [1, 2], "scale": COV},
    "MvStudentTRandomWalk": {"nu": 5, "mu": np.zeros(2), "scale": COV, "steps": 1, **MV_START},
    "NegativeBinomial": {"mu": 30, "alpha": 2},
    "Normal": {"mu": 1e6, "sigma": 1e-3},
    "NormalMixture": {"w": [0.1, 0.9], "mu": [-20, 3], "sigma": [0.1, 2]},
    "OrderedLogistic": {"eta": 0.3, "cutpoints": [-1, 1]},
    "OrderedMultinomial": {"eta": 0.3, "cutpoints": [-1, 1], "n": 4},
    "OrderedProbit": {"eta": 0.3, "cutpoints": [-1, 1]},
    "Pareto": {"alpha": 1.5, "m": 2},
    "Poisson": {"mu": 4},
    "RandomWalk": {"innovation_dist": pm.Laplace.dist(0, 1), "steps": 2, **START},
    "Rice": {"nu": 2, "sigma": 1},
    "SkewNormal": {"mu": 1, "sigma": 2, "alpha": 5},
    "SkewStudentT": {"a": 2, "b": 4, "mu": 1, "sigma": 2},
    "StickBreakingWeights": {"alpha": 2, "K": 3},
    "StudentT": {"nu": 2, "mu": 1, "sigma": 2},
    "Triangular": {"lower": 0, "c": 1, "upper": 4},
    "Truncated": {"dist": pm.Gamma.dist(2, 1), "lower": 1, "upper": 4},
    "TruncatedNormal": {"mu": 0, "sigma": 1, "lower": [2, -np.inf], "upper": [np.inf, 1]},
    "Uniform": {"lower": -2, "upper": 5},
    "VonMises": {"mu": 3, "kappa": 2},
    "Wald": {"mu": 1, "lam": 2},
    "Weibull": {"alpha": 0.7, "beta": 2},
    "Wishart": {"nu": 4, "V": COV},
    "ZeroInflatedBinomial": {"psi": 0.6, "n": 9, "p": 0.4},
    "ZeroInflatedNegativeBinomial": {"psi": 0.6, "mu": 3, "alpha": 2},
    "ZeroInflatedPoisson": {"psi": 0.6, "mu": 3},
    "ZeroSumNormal": {"sigma": 2, "shape": (2, 3), "n_zerosum_axes": 2},
}
REFUSED = {"Flat", "HalfFlat", "ICAR", "Simulator"}
ABSTRACT = {"Continuous", "Discrete", "Distribution", "SymbolicRandomVariable"}
ALIASES = {"DensityDist", "Lognormal", "WishartBartlett"}
NEEDS_A_PACKAGE = {"PolyaGamma"}


def test_no_distribution_is_forgotten():
    listed = {*DISTRIBUTIONS, *REFUSED, *ABSTRACT, *ALIASES, *NEEDS_A_PACKAGE}
    assert listed == set(pm.distributions.__all__)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_a_prior_without_data_has_log_evidence_zero(name):
    with pm.Model() as model:
        x = getattr(pm, name)("x", **DISTRIBUTIONS[name])
        alone = evidence_of(model)
        # A variable that nothing uses is never integrated, so this makes something use it.
        pm.Potential("nothing", 0.0 * x.sum())
    assert alone.log_evidence == pytest.approx(0, abs=4 * alone.se)
    check_evidence(model, 0.0, potentials="likelihood")


def observing(prior, **options):
    """The evidence of 0.8 ~ N(prior(), 0.5)."""
    with pm.Model() as model:
        pm.Normal("y", prior(), 0.5, observed=0.8)
    return evidence_of(model, **options)


def cut_normal(lower, upper):
    before, after = stats.norm(), stats.norm(0.64, 0.2**0.5)
    masses = [x.cdf(upper) - x.cdf(lower) for x in (before, after)]
    return log_normal(0.8, 0, 1.25**0.5) + np.log(masses[1] / masses[0])


def positive_by_potential():
    x = pm.Normal("x")
    pm.Potential("cut", pt.where(x > 0, 0.0, -np.inf))
    return x


def tilted_by_potential():
    x = pm.Flat("x")
    pm.Potential("shape", -(x**2) / 2)
    return x


class Sinh(Transform):
    name, ndim_supp = "sinh", 0

    def __init__(self, power=1):
        self.power = power

    def forward(self, value, *inputs):
        return pt.arcsinh(value)

    def backward(self, value, *inputs):
        return pt.sinh(value)

    def log_jac_det(self, value, *inputs):
        return self.power * pt.log(pt.cosh(value))


WHOLE = cut_normal(-np.inf, np.inf)
AT_ZERO = log_normal(0.8, 0, 0.5)
NORMALISED = {
    "interval": (lambda: pm.Normal("x", transform=transforms.Interval(0, 1)), cut_normal(0, 1)),
    "log": (lambda: pm.Normal("x", transform=transforms.log), cut_normal(0, np.inf)),
    "chained log": (lambda: pm.HalfNormal("x", transform=transforms.log), cut_normal(1, np.inf)),
    "no transform": (lambda: pm.HalfNormal("x", default_transform=None), cut_normal(0, np.inf)),
    "own transform": (lambda: pm.Normal("x", transform=Sinh()), WHOLE),
    "potential": (positive_by_potential, cut_normal(0, np.inf)),
    "flat and potential": (tilted_by_potential, WHOLE),
    "custom": (lambda: pm.CustomDist("x", logp=lambda x: -(x**2) / 2), WHOLE),
    "clipped": (
        lambda: pm.CustomDist("x", dist=lambda size: pt.clip(pm.Normal.dist(size=size), 0, np.inf)),
        logsumexp([AT_ZERO, cut_normal(0, np.inf)], b=0.5),
    ),
    "spike and slab": (
        lambda: pm.Mixture("x", [0.3, 0.7], [pm.DiracDelta.dist(0.0), pm.Normal.dist()]),
        logsumexp([AT_ZERO, WHOLE], b=[0.3, 0.7]),
    ),
    "signed spreads": (
        lambda: pm.LKJCholeskyCov("x", n=2, eta=1, sd_dist=pm.Normal.dist())[2][0],
        cut_normal(0, np.inf),
    ),
}


@pytest.mark.parametrize("case", NORMALISED)
def test_a_prior_that_pymc_leaves_unnormalised(case):
    prior, truth = NORMALISED[case]
    result = observing(prior, potentials="prior")
    assert result.log_evidence == pytest.approx(truth, abs=4 * result.se)


def test_a_hurdle_keeps_its_atom():
    slab = integrate(
        lambda x: stats.gamma.logpdf(x, 2) + log_normal(0.8, x, 0.5), (0, 6, 2000), bounded=True
    )
    result = observing(lambda: pm.HurdleGamma("x", 0.6, 2, 1))
    truth = logsumexp([AT_ZERO, slab], b=[0.4, 0.6])
    assert result.log_evidence == pytest.approx(truth, abs=4 * result.se + 1e-4)


def test_a_potential_means_what_it_is_declared_to():
    result = observing(positive_by_potential, potentials={"cut": "likelihood"})
    truth = cut_normal(0, np.inf) - np.log(2)
    assert result.log_evidence == pytest.approx(truth, abs=4 * result.se)
    with pytest.raises(pmt.InvalidModelError, match=r"'cut'.*potentials='likelihood'"):
        observing(positive_by_potential)


def nowhere():
    x = pm.HalfNormal("x")
    pm.Potential("cut", pt.where(x < 0, 0.0, -np.inf))
    return x


def jeffreys():
    x = pm.HalfFlat("x")
    pm.Potential("shape", -pt.log(x))
    return x


INVALID = {
    "flat": (lambda: pm.Flat("x"), "'x' has an improper prior"),
    "half flat": (lambda: pm.HalfFlat("x"), "'x' has an improper prior"),
    "jeffreys": (jeffreys, "'x'"),
    "flat start": (
        lambda: pm.GaussianRandomWalk("x", init_dist=pm.Flat.dist(), steps=2)[-1],
        "'x' has an improper prior",
    ),
    "icar": (lambda: pm.ICAR("x", W=LINE)[0], "'x' is an ICAR"),
    "custom and improper": (lambda: pm.CustomDist("x", logp=lambda x: 0 * x), "infinite mass"),
    "custom with parents": (
        lambda: pm.CustomDist("x", pm.HalfNormal("s"), logp=lambda x, s: -((x / s) ** 2) / 2),
        "normalising constant",
    ),
    "wrong jacobian": (lambda: pm.Normal("x", transform=Sinh(2)), "transform of 'x'"),
    "no room": (nowhere, "no mass"),
    "unnamed draw": (lambda: pm.Normal("x") + pm.Normal.dist(), "does not name"),
    "missing predictor": (lambda: pm.Normal("x") * np.nan, "missing values"),
    "zero scale": (
        lambda: pm.GaussianRandomWalk("x", sigma=0.0, steps=2, **START)[-1],
        "prior of 'x'",
    ),
    "bad parameter": (lambda: pm.Gamma("x", -1, 1), "prior of 'x'"),
}


@pytest.mark.parametrize("case", INVALID)
def test_a_prior_that_gives_no_evidence_is_refused(case):
    prior, message = INVALID[case]
    with pytest.raises(pmt.InvalidModelError, match=message):
        observing(prior, potentials="prior")


DATA = np.arange(10.0)
INVALID_LIKELIHOODS = {
    "total_size": lambda x: pm.Normal("y", x, observed=DATA, total_size=100),
    "Minibatch": lambda x: pm.Normal("y", x, observed=pm.Minibatch(DATA, batch_size=3)),
    "Simulator": lambda x: pm.Simulator(
        "y", lambda rng, x, size: rng.normal(x, 1, size), x, observed=DATA
    ),
    "whole numbers": lambda x: pm.Poisson("y", pt.exp(x), observed=pm.Data("counts", [1.7, 2.0])),
}


@pytest.mark.parametrize("message", INVALID_LIKELIHOODS)
def test_a_likelihood_that_gives_no_evidence_is_refused(message):
    with pm.Model() as model:
        INVALID_LIKELIHOODS[message](pm.Normal("x"))
    with pytest.raises(pmt.InvalidModelError, match=message):
        evidence_of(model)
