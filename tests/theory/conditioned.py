"""Hypotheses whose evidence follows from a closed form or a quadrature."""

from functools import partial

import numpy as np
import pymc as pm
from scipy import linalg, special, stats

import pymc_theories as pmt

Y, NOISE, WIDTH = np.array([0.9, 0.5, -0.2]), 0.4, 1e-6
COUNTS = np.array([7, 12, 3, 9])
COVARIANCE = np.array([[1, 0.5, -0.2], [0.5, 2, 0.3], [-0.2, 0.3, 0.7]])
CENTRING = np.eye(3) - 1 / 3
TIED = np.array([[1.0, -1, 0]])


def observing(prior):
    """Observe each of three means once."""
    with pm.Model(coords={"level": list("abc")}) as model:
        means = prior()
        if "m" not in model.named_vars:
            pm.Deterministic("m", means, dims="level")
        pm.Normal("y", means, NOISE, observed=Y)
    return model


def of(family, *parameters, **more):
    return lambda: observing(lambda: family("m", *parameters, dims="level", **more))


def hierarchy(is_centred, spread=lambda name: pm.InverseGamma(name, 3, 2)):
    def prior():
        mean, sd = pm.Normal("mean"), spread("sd")
        if is_centred:
            return pm.Normal("m", mean, sd, dims="level")
        return mean + sd * pm.Normal("z", shape=3)

    return lambda: observing(prior)


def scalars(*priors):
    def stacked():
        return pm.math.stack([x(name) for x, name in zip(priors, "abc", strict=True)])

    return lambda: observing(stacked)


def shares(alpha):
    def build():
        with pm.Model(coords={"kind": list("abcd")}) as model:
            p = pm.Dirichlet("p", np.array(alpha, float), dims="kind")
            pm.Multinomial("y", COUNTS.sum(), p, observed=COUNTS)
        return model

    return build


def gaussian(cov, rows, values=0.0, mean=0.0, above=None):
    """The evidence given rows @ m = values, and that the rows `above` are positive."""
    mean, rows = np.zeros(3) + mean, np.reshape(rows, (-1, 3))
    gain = cov @ rows.T @ np.linalg.pinv(rows @ cov @ rows.T)
    mean, cov = mean + gain @ (values - rows @ mean), cov - gain @ rows @ cov
    total = cov + NOISE**2 * np.eye(3)
    found = stats.multivariate_normal.logpdf(Y, mean, total)
    if above is not None:
        above, pull = np.reshape(above, (-1, 3)), cov @ np.linalg.inv(total)
        for sign, centre, spread in (
            (-1, mean, cov),
            (1, mean + pull @ (Y - mean), cov - pull @ cov),
        ):
            law = stats.multivariate_normal(-above @ centre, above @ spread @ above.T, abseps=1e-10)
            found += sign * np.log(law.cdf(np.zeros(len(above)), rng=0))
    return found


def hierarchical(rows, above=None, weigh=None):
    """Each spread is weighed by the density that it gives to the equalities."""
    spreads = stats.invgamma(3, scale=2).ppf((np.arange(600) + 0.5) / 600)
    weights = weigh(spreads) if weigh else spreads ** -float(len(rows))
    each = [gaussian(1 + x**2 * np.eye(3), rows, above=above) for x in spreads]
    return special.logsumexp(each, b=weights / weights.sum())


def on_plane(log_prior, means, first, second=None):
    """Integrate over a grid of one or two coordinates, which `means` maps to the three means."""
    axes = [a + (b - a) * (np.arange(1200) + 0.5) / 1200 for a, b in filter(None, (first, second))]
    m = np.stack(np.broadcast_arrays(*means(*np.meshgrid(*axes))), -1)
    prior = log_prior(m)
    joint = prior + stats.norm.logpdf(Y, m, NOISE).sum(-1)
    return special.logsumexp(joint) - special.logsumexp(prior)


def independent(*laws, allowed=lambda m: True):
    def log_prior(m):
        total = sum(x.logpdf(m[..., i]) for i, x in enumerate(laws * (3 // len(laws))))
        return np.where(allowed(m), total, -np.inf)

    return log_prior


def merged(alpha, ratio=1.0):
    """The evidence given p[b] = ratio * p[a], when their sum and the rest are again Dirichlet."""
    own = np.r_[alpha[0] + alpha[1] - 1, alpha[2:]]
    counts, split = np.r_[COUNTS[:2].sum(), COUNTS[2:]], 1 / (1 + ratio)
    whole = stats.dirichlet_multinomial.logpmf(counts, own, counts.sum())
    return whole + stats.binom.logpmf(COUNTS[0], counts[0], split)


def student(m):
    return stats.multivariate_t(np.zeros(3), COVARIANCE, df=9).logpdf(m)


def walk(m):
    return stats.laplace.logpdf(np.diff(m, prepend=0, axis=-1)).sum(-1)


def bimodal(x):
    return np.logaddexp(stats.norm.logpdf(x, -1, 0.5), stats.norm.logpdf(x, 1, 0.7) + np.log(3))


def mixture():
    return observing(lambda: pm.NormalMixture("m", [0.25, 0.75], [-1, 1], [0.5, 0.7], dims="level"))


def linked(link):
    return lambda: observing(lambda: link(0.2 + 0.6 * pm.Normal("z", shape=3)))


def logit_normal(m):
    return (stats.norm.logpdf(special.logit(m), 0.2, 0.6) - np.log(m * (1 - m))).sum(-1)


def tied(x, z):
    return x, x, z


NORMAL, LINE, UNIT = of(pm.Normal, 0, 1), (-9, 9), (0, 1)
BAND = f"{-WIDTH} < m[a] - m[b] < {WIDTH}"
MIXED = scalars(partial(pm.Gamma, alpha=2, beta=2), partial(pm.Beta, alpha=2, beta=3), pm.Logistic)
MIXED_LAWS = stats.gamma(2, scale=0.5), stats.beta(2, 3), stats.logistic()
SKEWED = of(pm.Normal, [0.3, -1, 0], [1, 0.5, 2])

# Each is a model, a hypothesis, further predictions, and the true log evidence.
CASES = {
    "equal": (NORMAL, "m[a] = m[b]", {}, lambda: gaussian(np.eye(3), TIED)),
    "equal and above": (
        NORMAL,
        "m[a] = m[b] > m[c]",
        {},
        lambda: gaussian(np.eye(3), TIED, above=[0, 1, -1]),
    ),
    "redundant, with numbers": (
        SKEWED,
        "2*m[a] - m[b]/2 = 0.3 & m[c] = -0.1 & 4*m[a] + m[c] = m[b] + 0.5",
        {},
        lambda: gaussian(
            np.diag([1, 0.25, 4]), [[2, -0.5, 0], [0, 0, 1]], [0.3, -0.1], [0.3, -1, 0]
        ),
    ),
    "order and sign": (
        NORMAL,
        "m[a] > m[b] > m[c] > 0",
        {},
        lambda: gaussian(np.eye(3), [], above=[[1, -1, 0], [0, 1, -1], [0, 0, 1]]),
    ),
    "rare order": (
        of(pm.Normal, [-3, 0, 3], 1),
        "m[a] > m[b] > m[c]",
        {},
        lambda: gaussian(np.eye(3), [], mean=[-3, 0, 3], above=[[1, -1, 0], [0, 1, -1]]),
    ),
    "equal and Positive": (
        NORMAL,
        "m[a] = m[b] > m[c]",
        {"m": pmt.Positive()},
        lambda: gaussian(np.eye(3), TIED, above=[[0, 1, -1], [0, 0, 1]]),
    ),
    "equal and Decreasing": (
        NORMAL,
        "m[a] = m[b]",
        {"m": pmt.Decreasing()},
        lambda: gaussian(np.eye(3), TIED, above=[0, 1, -1]),
    ),
    "equal to an absent one": (
        NORMAL,
        "m[a] = m[c] + 1",
        {"m[c]": pmt.Absent()},
        lambda: gaussian(np.eye(3), [[1, 0, 0], [0, 0, 1]], [1, 0]),
    ),
    "correlated": (
        of(pm.MvNormal, np.zeros(3), COVARIANCE),
        "m[a] + m[b] = 1 + m[c]",
        {},
        lambda: gaussian(COVARIANCE, [1, 1, -1], 1),
    ),
    "zero sum": (
        of(pm.ZeroSumNormal, 1.5),
        "m[a] = m[b] > m[c]",
        {},
        lambda: gaussian(2.25 * CENTRING, TIED, above=[0, 1, -1]),
    ),
    "zero sum, all equal": (
        of(pm.ZeroSumNormal),
        "m[a] = m[b] = m[c] = 0",
        {},
        lambda: stats.norm.logpdf(Y, 0, NOISE).sum(),
    ),
    "scalars": (
        scalars(pm.Normal, partial(pm.Normal, sigma=2), pm.Normal),
        "a = b = c",
        {},
        lambda: gaussian(np.diag([1.0, 4, 1]), [[1, -1, 0], [0, 1, -1]]),
    ),
    "linear Deterministic": (
        lambda: observing(lambda: linalg.cholesky(COVARIANCE).T @ pm.Normal("z", shape=3) + 0.5),
        "m[a] = m[b] > m[c]",
        {},
        lambda: gaussian(COVARIANCE, TIED, mean=0.5, above=[0, 1, -1]),
    ),
    "centred": (hierarchy(True), "m[a] = m[b]", {}, lambda: hierarchical(TIED)),
    "non-centred": (
        hierarchy(False),
        "m[a] = m[b] = m[c]",
        {},
        lambda: hierarchical([[1, -1, 0], [0, 1, -1]]),
    ),
    "centred, with an order": (
        hierarchy(True),
        "m[a] = m[b] > m[c]",
        {},
        lambda: hierarchical(TIED, [0, 1, -1]),
    ),
    "beta": (
        of(pm.Beta, 2, 3),
        "m[a] = m[b] > m[c]",
        {},
        lambda: on_plane(
            independent(stats.beta(2, 3), allowed=lambda m: m[..., 1] > m[..., 2] + 1e-9),
            tied,
            UNIT,
            (1e-4, 1 + 1e-4),
        ),
    ),
    "three families": (
        MIXED,
        "a = b + 0.5 = 2*c",
        {},
        lambda: on_plane(independent(*MIXED_LAWS), lambda x: (x + 0.5, x, x / 2 + 0.25), UNIT),
    ),
    "bounded sum": (
        of(pm.Exponential, 1),
        "m[a] + m[b] + m[c] = 2",
        {},
        lambda: on_plane(
            independent(stats.expon()), lambda x, z: (x, z, 2 - x - z), (0, 2), (5e-4, 2 + 5e-4)
        ),
    ),
    "on the edge": (
        of(pm.Gamma, 2, 2),
        "m[c] = 0",
        {},
        lambda: on_plane(
            lambda m: stats.gamma.logpdf(m[..., :2], 2, scale=0.5).sum(-1),
            lambda x, z: (x, z, 0),
            (0, 12),
            (0, 12),
        ),
    ),
    "mixture": (
        mixture,
        "m[a] = m[b]",
        {},
        lambda: on_plane(lambda m: bimodal(m).sum(-1), tied, LINE, LINE),
    ),
    "Student vector": (
        lambda: observing(
            lambda: pm.MvStudentT("m", 9, scale=COVARIANCE, mu=np.zeros(3), dims="level")
        ),
        "m[a] = m[b]",
        {},
        lambda: on_plane(student, tied, (-15, 15), (-15, 15)),
    ),
    "random walk": (
        lambda: observing(
            lambda: pm.RandomWalk(
                "m",
                init_dist=pm.Laplace.dist(0, 1),
                innovation_dist=pm.Laplace.dist(0, 1),
                steps=2,
                dims="level",
            )
        ),
        "m[a] = m[c]",
        {},
        lambda: on_plane(walk, lambda x, z: (x, z, x), (-12, 12), (-12, 12)),
    ),
    "Dirichlet": (shares([1, 1, 1, 1]), "p[a] = p[b]", {}, lambda: merged([1, 1, 1, 1])),
    "sparse Dirichlet": (
        shares([0.8, 0.7, 0.5, 0.5]),
        "p[b] = 2*p[a]",
        {},
        lambda: merged([0.8, 0.7, 0.5, 0.5], 2),
    ),
    "fixed shares": (
        shares([2, 1, 3, 1]),
        "p = 0.25",
        {},
        lambda: stats.multinomial.logpmf(COUNTS, COUNTS.sum(), [0.25] * 4),
    ),
    "window": (
        NORMAL,
        f"0.3 < m[a] < {0.3 + WIDTH}",
        {},
        lambda: gaussian(np.eye(3), [1, 0, 0], 0.3),
    ),
    "window on a difference": (NORMAL, BAND, {}, lambda: gaussian(np.eye(3), TIED)),
    "window in a hierarchy": (hierarchy(True), BAND, {}, lambda: hierarchical(TIED)),
    "window in a non-centred one": (hierarchy(False), BAND, {}, lambda: hierarchical(TIED)),
    "window on shares": (
        shares([2, 1, 3, 1]),
        f"0 < p[a] - p[b] < {WIDTH}",
        {},
        lambda: merged([2, 1, 3, 1]),
    ),
    "window on three families": (
        MIXED,
        f"a < b < c < a + {WIDTH}",
        {},
        lambda: on_plane(independent(*MIXED_LAWS), lambda x: (x, x, x), UNIT),
    ),
    "corner": (
        of(pm.HalfNormal, 1),
        f"m[a] + m[b] + m[c] < {WIDTH}",
        {},
        lambda: stats.norm.logpdf(Y, 0, NOISE).sum(),
    ),
    "redundant at zero": (
        hierarchy(False),
        "m[a] = m[b] & m[a] = 0 & m[b] = 0",
        {},
        lambda: hierarchical(np.eye(2, 3), weigh=lambda x: 1 / np.sqrt(x**4 + 2 * x**2)),
    ),
    "on the edge of a sign": (
        hierarchy(True),
        "m[a] = m[b] = 0",
        {"m[b]": pmt.Positive()},
        lambda: hierarchical(np.eye(2, 3), weigh=lambda x: 1 / np.sqrt(x**4 + 2 * x**2)),
    ),
    "through exp": (
        linked(pm.math.exp),
        "m[a] = m[b]",
        {},
        lambda: on_plane(independent(stats.lognorm(0.6, scale=np.e**0.2)), tied, (0, 15), (0, 15)),
    ),
    "window through a logit": (
        linked(pm.math.invlogit),
        f"0.1 < m[a] - m[b] < {0.1 + WIDTH}",
        {},
        lambda: on_plane(logit_normal, lambda x, z: (x + 0.1, x, z), (0, 0.9), UNIT),
    ),
    "Between": (
        NORMAL,
        None,
        {"m[a]": pmt.Between(0.3, 0.3 + WIDTH)},
        lambda: gaussian(np.eye(3), [1, 0, 0], 0.3),
    ),
    "Between, Student": (
        of(pm.StudentT, 3),
        None,
        {"m": pmt.Between(5, 5 + WIDTH)},
        lambda: stats.norm.logpdf(Y, 5, NOISE).sum(),
    ),
    "Between, zero sum": (
        of(pm.ZeroSumNormal),
        None,
        {"m[a]": pmt.Between(0.3, 0.3 + WIDTH)},
        lambda: gaussian(CENTRING, [1, 0, 0], 0.3),
    ),
    "Between, mixture": (
        mixture,
        None,
        {"m[c]": pmt.Between(0, WIDTH)},
        lambda: on_plane(lambda m: bimodal(m).sum(-1), lambda x, z: (x, z, 0), LINE, LINE),
    ),
    "Between, hierarchy": (
        hierarchy(True),
        None,
        {"m[a]": pmt.Between(0, WIDTH)},
        lambda: hierarchical([[1, 0, 0]], weigh=lambda x: 1 / np.hypot(1, x)),
    ),
}
