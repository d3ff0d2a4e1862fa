"""A model that is rebuilt from its text has the density of the original."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import pymc_theories as pmt
from pymc_theories.comparison import specification
from pymc_theories.comparison.plan import Plan
from pymc_theories.density.expressions import sample
from tests.density.rebuilding import log_density, rebuild

V, M = np.array([0.2, 0.3, 0.5]), np.array([[2, 0.3, 0.1], [0.3, 1, 0.2], [0.1, 0.2, 1.5]])
X = np.linspace(-1, 2, 14)
SCOPE = {"pm": pm, "pt": pt, "np": np, "V": V, "M": M, "X": pt.constant(X)}
# In each, a and b are positive variables, and p is a probability.
MISTAKABLE = """Gamma(a, b); Gamma(mu=a, sigma=b); Exponential(a); Exponential(scale=a)
HalfNormal(a); HalfNormal(tau=a); HalfCauchy(a); InverseGamma(a, b); Normal(a, tau=b)
Bernoulli(logit_p=a); Binomial(7, p); NegativeBinomial(a, b); NegativeBinomial(p=p, n=a)
HyperGeometric(20, 8, 5); BetaBinomial(a, b, 7); Triangular(-a, b + 1, p); Weibull(a, b)
AsymmetricLaplace(kappa=a, mu=p, b=b); SkewNormal(alpha=a, mu=p, sigma=b); Rice(a, b)
StudentT(a + 2, mu=p, sigma=b); Truncated(pm.Gamma.dist(a, b), 0.1, None, shape=2)
Censored(pm.Normal.dist(a, b), None, 1, shape=2); MvNormal(V * a, chol=np.linalg.cholesky(M) * b)
NormalMixture(V, V * a, b, shape=2); HurdleGamma(p, a, b); ZeroSumNormal(a, shape=(2, 3))
LogitNormal(a, b)"""
OTHERS = """Beta(a, b); Beta(mu=p, nu=a); Cauchy(a, b); ChiSquared(a); DiscreteUniform(1, 5)
DiscreteWeibull(p, a); ExGaussian(p, a, nu=b); Geometric(p); Gumbel(a, b); HalfStudentT(a + 2, b)
Kumaraswamy(a, b); Laplace(a, b); LogNormal(a, b); Logistic(a, b); Moyal(a, b); Pareto(a, b)
Poisson(a); SkewStudentT(a + 1, b + 1, mu=p, sigma=2); TruncatedNormal(a, b, lower=0)
Uniform(-a, b); VonMises(p, a); Wald(a, b, alpha=p); Categorical(V); Categorical(logit_p=V * a)
Dirichlet(V * a + 1); Dirichlet(V + a, shape=(2, 3)); Multinomial(5, V); DirichletMultinomial(5, V * a)
MvNormal(a, tau=M); MvNormal(V, M * a, shape=(2, 3)); MvStudentT(a + 2, mu=V, scale=M * b)
MatrixNormal(M * a, rowcov=M, colcov=M * b); Wishart(5, M * a); LKJCorr(3, a)
LKJCholeskyCov(a, 3, pm.Exponential.dist(b), compute_corr=False); StickBreakingWeights(a, 3)
KroneckerNormal(np.zeros(9), covs=[M, M * a], sigma=b)
OrderedLogistic(a, V); OrderedProbit(a, V, b); ZeroInflatedPoisson(p, a); HurdlePoisson(p, a)
ZeroInflatedNegativeBinomial(p, a, b); HurdleLogNormal(p, a, b); HurdleNegativeBinomial(p, a, b)
Mixture([p, 1 - p], [pm.Normal.dist(a, 1), pm.Laplace.dist(0, b)], shape=2)
Mixture(V, pm.Normal.dist(a, b, shape=3)); Mixture([p, 1 - p], pm.MvNormal.dist(M[:2] * a, M))
Truncated(pm.Poisson.dist(a), 1, 6); Interpolated(np.arange(3.0), V)
AR(V * p, a, init_dist=pm.Normal.dist(0, b), constant=True, shape=6); GARCH11(a, 0.2, 0.3, b, shape=5)
GaussianRandomWalk(a, b, init_dist=pm.Normal.dist(0, 2), shape=5)
MvGaussianRandomWalk(V, cov=M * a, init_dist=pm.MvNormal.dist(V, M), shape=(4, 3))
ZeroSumNormal(a * np.array([[1], [2]]), shape=(2, 3)); ZeroSumNormal(a, n_zerosum_axes=2, shape=(2, 3))
CustomDist(a, b, logp=lambda x, a, b: pt.log(b / 2) - b * abs(x - a), random=lambda a, b, rng, size: rng.laplace(a, b, size), shape=3)
CustomDist(a, b, dist=lambda a, b, size: pt.exp(pm.Normal.dist(a, b, size=size)) * 2, shape=3)"""  # noqa: E501
EXPRESSIONS = """a - (b - X) / (a * b) ** -p; (-a) ** 2 - -(b**2) + (2**a) ** p * X
(X > 0) * a + ((X > 1) | (X < 0) & (a > 0)) + pt.clip(X, -a, b)
pt.outer(X, V * a) @ (M @ (V * b)) + (V * a) @ M @ V
(pt.as_tensor(M)[None] * a).transpose(2, 0, 1)[1:, 0, ::-1].sum(0)[np.arange(14) % 3]
pt.as_tensor(X)[2:5].set(a)[[0, 0, 1]].inc(b).cumsum() + pt.stack([a, b]).max()
pt.linalg.solve(M + a * pt.eye(3), V).mean() + pt.linalg.cholesky(M * b)[2, 1] * X
pt.logsumexp(pt.outer(X, V * a), 1) + pt.einsum("ij,j->i", X[:, None] * V, V * b)"""


def each(text):
    return [x.strip() for x in text.replace("\n", ";").split(";")]


def specified(model, **options):
    study = pmt.Study("study", model, **options)
    return specification.of(Plan([pmt.Theory("any")], [study], None, True), study)


def check(model, point, **options):
    found = specified(model, **options)
    assert "not written" not in found.text
    expected = log_density(model, point)
    assert np.isfinite(expected)
    assert log_density(rebuild(found), point) == pytest.approx(expected, rel=1e-7), found.text
    return found.text


def parents():
    return {"a": pm.HalfNormal("a"), "b": pm.HalfNormal("b"), "p": pm.Uniform("p")}


POINT = {"a": 1.3, "b": 0.7, "p": 0.35}


@pytest.mark.parametrize(
    "family", each(MISTAKABLE) + [pytest.param(x, marks=pytest.mark.slow) for x in each(OTHERS)]
)
def test_a_family_keeps_its_density(family):
    source = "pm." + family.replace("(", ".dist(", 1)
    fixed = {name: pt.constant(x) for name, x in POINT.items()}
    value = sample([eval(source, SCOPE | fixed)])[0][0]
    with pm.Model() as model:
        scope = SCOPE | parents()
        model.register_rv(eval(source, scope), "z", default_transform=None)
        if "LKJCholeskyCov" in family:
            pm.Normal("y", observed=0.0)
        else:
            model.register_rv(eval(source, scope), "y", observed=value)
    check(model, POINT | {"z": value})


@pytest.mark.parametrize("expression", each(EXPRESSIONS))
def test_an_expression_keeps_its_value(expression):
    with pm.Model() as model:
        pm.Normal("y", eval(expression, SCOPE | parents()), 1, observed=np.sin(X))
    check(model, POINT)


def test_a_loop_keeps_its_value():
    def step(x, before_last, last, level, rate):
        return last * rate - before_last / 2 + x, level + rate * (x - level), x * level

    with pm.Model() as model:
        a, b, p = parents().values()
        states = [{"initial": pt.stack([a, b]), "taps": [-2, -1]}, b, None]
        paths = pytensor.scan(step, [X], states, [p], return_updates=False)
        pm.Normal("y", sum(paths), 1, observed=np.sin(X))
    check(model, POINT)


def test_the_usual_notation():
    with pm.Model() as model:
        gain, rate = pm.Normal("gain", 0, 1), pm.Gamma("rate", 2, 3)
        mean = pm.Deterministic("the mean", gain / rate)
        pm.Potential("penalty", -(gain**2))
        pm.Potential("more", pm.logp(pm.Exponential.dist(rate), 0.5))
        pm.Bernoulli("hit", logit_p=mean + pm.Flat("lambda"), observed=[0, 1])
    point = {"gain": 0.3, "rate": 2.0, "lambda": -1.0}
    text = check(model, point, potentials={"penalty": "prior", "more": "likelihood"})
    assert text.splitlines()[1:7] == [
        "gain ~ Normal(0, 1)",
        "rate ~ Gamma(alpha=2, beta=3)",
        "`lambda` ~ Flat()",
        "`the mean` = gain / rate",
        "hit ~ Bernoulli(logit_p=`the mean` + `lambda`)  # likelihood",
        "log_prior += -gain ** 2  # 'penalty'",
    ]
    assert "\nlog_likelihood += " in text


@pytest.mark.parametrize(
    ("family", "transform", "conditions"),
    [
        (pm.Normal, pm.distributions.transforms.ordered, ["diff(x) > 0"]),
        (pm.HalfNormal, pm.distributions.transforms.Ordered(ascending=False), ["diff(x) < 0"]),
        (pm.Normal, pm.distributions.transforms.Interval(0, 2), ["x > 0", "x < 2"]),
        (pm.HalfNormal, pm.distributions.transforms.log, ["x > 1"]),  # PyMC chains two logs.
    ],
)
def test_a_transform_is_a_restriction(family, transform, conditions):
    with pm.Model() as model:
        pm.Normal("y", family("x", shape=3, transform=transform), observed=V)
    lines = [x.partition("  #")[0] for x in specified(model).text.splitlines()]
    assert [x[9:] for x in lines if x.startswith("restrict ")] == conditions


def test_car_is_said_to_be_normalised():
    with pm.Model() as model:
        pm.Normal("y", pm.CAR("x", V, 1 - np.eye(3), 0.5, 2).sum(), observed=0.3)
    text = specified(model).text
    assert "CAR(mu=[0.2, 0.3, 0.5], W=[[0, 1, 1], [1, 0, 1], [1, 1, 0]], alpha=0.5, tau=2," in text
    assert "# CAR is normalised here" in text


def test_equal_terms_both_count():
    with pm.Model() as model:
        x = pm.Normal("x")
        for name in "yz":
            pm.Normal(name, x, observed=0.3)
            pm.Potential(f"{name} again", -(x**2))
    check(model, {"x": 0.8}, potentials="likelihood")


def test_shared_parts_are_written_once_however_deep():
    with pm.Model() as model:
        x = pm.Normal("x")
        for _ in range(400):
            x = pt.tanh(x) + x / 3
        pm.Normal("y", x, observed=0.3)
    assert len(specified(model).text) < 400 * 50


def test_what_cannot_be_written_is_said_so():
    class Exp(pt.Op):  # It is not PyTensor's.
        itypes = otypes = (pt.dscalar,)

        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.array(2 * inputs[0])

    with pm.Model() as model:
        x = vast = pm.Normal("x")
        for _ in range(2100):
            vast = pt.sin(vast)
        pm.Normal("y", Exp()(x), observed=0.3)
        pm.Normal("z", vast, 2, observed=0.4)
    text = specified(model).text
    assert "y ~ Normal(<not written: the operation 'Exp'>(x), 1)" in text
    assert "z ~ Normal(<not written: an expression of over 2,000 operations>, 2)" in text
