"""Models whose size or cost calls for an exact step, or for one of the later estimators."""

import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from tests.problems.truth import (
    Problem,
    converged,
    integrate,
    log_binomial,
    log_common_mean,
    log_normal,
    midpoints,
)

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from pymc_extras.distributions import DiscreteMarkovChain


def long_logistic(seed: int) -> Problem:
    """So many distinct rows that tempering would be the greater part of the work."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=6000)
    y = rng.random(6000) < special.expit(0.3 + x)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("a") + pm.Normal("b") * x, observed=y)

    def joint(a, b):
        logits = (a[..., None] + b[..., None] * x) * (2 * y - 1)
        return special.log_expit(logits).sum(-1) + log_normal(a) + log_normal(b)

    return model, integrate(joint, (0.0, 0.6, 44), (0.65, 1.35, 44))


def repeated_rows(seed: int) -> Problem:
    """Twenty thousand ordinal answers, of which nine are distinct."""
    rng = np.random.default_rng(seed)
    x = rng.integers(3, size=20_000)
    y = np.digitize(rng.logistic(0.5 * x), [-1, 1])
    with pm.Model() as model:
        pm.OrderedLogistic(
            "y", pm.Normal("b") * x, np.array([-1.0, 1.0]), observed=y, compute_p=False
        )
    counts = np.histogram2d(x, y, 3)[0]

    def joint(b):
        below = special.expit(np.array([-np.inf, -1, 1, np.inf]) - np.outer(b, range(3))[..., None])
        return (counts * np.log(np.diff(below))).sum((1, 2)) + log_normal(b)

    return model, integrate(joint, (0.35, 0.65, 100))


def five_components(seed: int) -> Problem:
    """A hundred and twenty modes, so far apart that each observation has one component."""
    rng = np.random.default_rng(seed)
    y = rng.normal(np.arange(-40, 41, 20)[:, None], 1, (5, 20))
    with pm.Model() as model:
        weights = pm.Dirichlet("w", np.ones(5))
        pm.NormalMixture("y", weights, pm.Normal("mu", 0, 30, shape=5), sigma=1, observed=y.ravel())
    labels = special.gammaln(5) + 5 * special.gammaln(21) - special.gammaln(105)
    return model, np.log(120) + labels + log_common_mean(y, 1.0, 900.0).sum()


def long_chain(seed: int) -> Problem:
    """Two hundred hidden states."""
    rng = np.random.default_rng(seed)
    y = rng.normal(np.cumsum(rng.random(200) < 0.1) % 2, 0.4)
    moves = np.array([[0.9, 0.1], [0.1, 0.9]])
    with pm.Model() as model:
        start = pm.Categorical.dist([0.5, 0.5])
        states = DiscreteMarkovChain("state", P=moves, init_dist=start, shape=200)
        pm.Normal("y", pm.Normal("gap", 1, 0.5) * states, 0.4, observed=y)

    def joint(gap):
        chances, total = np.full((len(gap), 2), 0.5), log_normal(gap, 1, 0.5)
        for value in y:
            chances = chances * stats.norm.pdf(value, np.outer(gap, [0, 1]), 0.4)
            total, chances = (
                total + np.log(chances.sum(1)),
                chances / chances.sum(1)[:, None] @ moves,
            )
        return total

    return model, integrate(joint, (0.2, 1.8, 200))


def mirrored_quiz(seed: int) -> Problem:
    """Six people and six questions, each from one of two countries that can swap names."""
    rng = np.random.default_rng(seed)
    y = rng.random((6, 6)) < np.where(np.equal.outer(*rng.integers(2, size=(2, 6))), 0.9, 0.1)
    with pm.Model() as model:
        same = pt.eq(pm.Bernoulli("who", 0.5, shape=(6, 1)), pm.Bernoulli("what", 0.5, shape=6))
        pm.Bernoulli("y", pt.switch(same, pm.Beta("own", 2, 1), pm.Beta("other", 1, 2)), observed=y)
    sides = np.array(list(np.ndindex(*[2] * 6)))
    same = sides[:, None, :, None] == sides[:, None, :]
    own, other = ([(mask & (y == x)).sum((2, 3)) for x in (1, 0)] for mask in (same, ~same))
    each = special.betaln(own[0] + 2, own[1] + 1) + special.betaln(other[0] + 1, other[1] + 2)
    return model, special.logsumexp(each) + np.log(4 / 2**12)


def binomial_groups(seed: int) -> Problem:
    """A thousand skewed rates."""
    rng = np.random.default_rng(seed)
    n = rng.integers(5, 30, 1000)
    k = rng.binomial(n, rng.beta(2, 5, 1000))
    with pm.Model() as model:
        rates = pm.Beta("p", pm.LogNormal("a", 1), pm.LogNormal("b", 1), shape=1000)
        pm.Binomial("k", n, rates, observed=k)
    (ns, ks), counts = np.unique([n, k], axis=1, return_counts=True)

    def joint(log_a, log_ratio):
        a, b = np.exp(log_a)[..., None], np.exp(log_a + log_ratio)[..., None]
        fit = stats.betabinom.logpmf(ks, ns, a, b) @ counts
        return fit + log_normal(log_a, 1) + log_normal(log_a + log_ratio, 1)

    return model, integrate(joint, (0, 1.5, 50), (0.6, 1.25, 50))


def guessers(seed: int) -> Problem:
    """Each person guesses or has a skill, so that each skill has two modes."""
    rng = np.random.default_rng(seed)
    k = rng.binomial(40, np.r_[np.full(8, 0.5), special.expit(rng.normal(1.5, 0.6, 22))])
    with pm.Model() as model:
        skill = pm.Normal("skill", pm.Normal("mean", 1, 0.5), 0.6, shape=30)
        pm.Binomial("k", 40, logit_p=pm.Bernoulli("tries", 0.7, shape=30) * skill, observed=k)
    z, step = midpoints(-8, 8, 160)

    def joint(mean):
        logits = mean[:, None, None] + 0.6 * z
        tried = special.logsumexp(log_binomial(k[:, None], 40, logits) + log_normal(z), -1, step)
        each = np.logaddexp(np.log(0.7) + tried, np.log(0.3) + log_binomial(k, 40, 0.0))
        return each.sum(-1) + log_normal(mean, 1, 0.5)

    return model, integrate(joint, (-2.5, 3.5, 150))


def cauchy_funnel(seed: int) -> Problem:
    """Heavy-tailed effects under a heavy-tailed spread."""
    rng = np.random.default_rng(seed)
    y = rng.normal(0.5 * rng.standard_cauchy(12).clip(-30, 30))
    with pm.Model() as model:
        pm.Normal("y", pm.Cauchy("effect", 0, pm.HalfCauchy("spread", 1), shape=12), observed=y)

    def joint(log_spread):
        spread = np.exp(log_spread)
        fit = np.log(special.voigt_profile(y, 1, spread[:, None])).sum(-1)
        return fit + stats.halfcauchy.logpdf(spread) + log_spread

    return model, integrate(joint, (-25, 6, 400))


def funnel_mouth(seed: int) -> Problem:
    """A twentieth of the mass lies where the concentration nears zero, and the logits are huge."""
    k = np.random.default_rng(seed).permutation([0, 5, 5, 0])
    with pm.Model() as model:
        mean, size = pm.Uniform("mean"), pm.Exponential("size", 0.5)
        pm.Binomial("k", 5, pm.Beta("p", mean * size, (1 - mean) * size, shape=4), observed=k)

    def joint(logit, log_size):
        mean, size = special.expit(logit)[..., None], np.exp(log_size)[..., None]
        fit = stats.betabinom.logpmf(k, 5, mean * size, (1 - mean) * size).sum(-1)
        return (
            fit + stats.logistic.logpdf(logit) + stats.expon.logpdf(size[..., 0], 0, 2) + log_size
        )

    return model, integrate(joint, (-10, 10, 100), (-22, 4, 150))


def separate_squares(seed: int) -> Problem:
    """Eight unrelated parameters with two modes each."""
    y = np.random.default_rng(seed).uniform(1, 3, 8)
    with pm.Model() as model:
        for i, value in enumerate(y):
            pm.Normal(f"y{i}", pm.Normal(f"x{i}", 0.3) ** 2, 0.2, observed=value)

    def joint(value):
        return lambda x: log_normal(x, 0.3) + log_normal(value, x**2, 0.2)

    return model, sum(integrate(joint(value), (-4, 4, 800)) for value in y)


def order_of_forty(seed: int) -> Problem:
    y = np.random.default_rng(seed).normal(np.linspace(-1.5, 1.5, 40), 0.5)
    with pm.Model() as model:
        ordered, start = pm.distributions.transforms.ordered, np.linspace(-1, 1, 40)
        pm.Normal("y", pm.Normal("x", shape=40, transform=ordered, initval=start), 0.5, observed=y)
    return model, special.gammaln(41) + log_rising(y, 0.5, stats.norm.pdf, -6, 6)


def log_rising(y: np.ndarray, sd: float, density, lower: float, upper: float) -> float:
    """Integrate over rising means, one after another, with Richardson's extrapolation."""

    def total(points):
        (x, step), below = midpoints(lower, upper, points), 1.0
        for value in y:
            terms = below * density(x) * stats.norm.pdf(value, x, sd) * step
            below = np.cumsum(terms) - terms / 2
        return np.log(terms.sum())

    return converged(
        lambda share: (4 * total(2 * round(share * 20_000)) - total(round(share * 20_000))) / 3
    )


def order_among_many(seed: int) -> Problem:
    """Too many coordinates for batched chains, of which twenty are far from Gaussian."""
    y = np.random.default_rng(seed).normal(np.r_[np.linspace(-1, 1, 20), np.zeros(600)], 0.5)
    with pm.Model() as model:
        ordered, start = pm.distributions.transforms.ordered, np.linspace(-1, 1, 20)
        means = [
            pm.Normal("x", shape=20, transform=ordered, initval=start),
            pm.Normal("z", shape=600),
        ]
        pm.Normal("y", pt.concatenate(means), 0.5, observed=y)
    rising = special.gammaln(21) + log_rising(y[:20], 0.5, stats.norm.pdf, -6, 6)
    return model, rising + log_normal(y[20:], 0, 1.25**0.5).sum()


PROBLEMS = [
    long_logistic,
    repeated_rows,
    five_components,
    long_chain,
    mirrored_quiz,
    binomial_groups,
    guessers,
    cauchy_funnel,
    funnel_mouth,
    separate_squares,
    order_of_forty,
    order_among_many,
]
