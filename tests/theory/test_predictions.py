"""Each prediction gives the evidence of the prior that it stands for."""

import warnings

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp

import pymc_theories as pmt
from tests.engine.checks import check_evidence
from tests.problems.truth import integrate, log_common_mean, log_normal

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from pymc_extras.prior import Prior

Y, NOISE = np.array([0.6, -0.2, 1.1]), 0.5
ALL = (-np.inf, np.inf)


def scalar():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d", 0, 1), NOISE, observed=Y[0])
    return model


def vector():
    with pm.Model(coords={"arm": ["a", "b", "c"]}) as model:
        d = pm.Normal("d", 0, 1, dims="arm", initval=[0.1, -0.1, 0.3])
        pm.Normal("y", d, pm.Data("noise", NOISE), observed=pm.Data("seen", Y), dims="arm")
    return model


def hierarchy():
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 1)
        pm.Normal("y", pm.Normal("d", mu, 0.7, shape=3), NOISE, observed=Y)
    return model


def point(y, value):
    return log_normal(y, value, NOISE)


def normal(y, *intervals, mean=0.0, sd=1.0):
    """log p(y) when the effect is normal, restricted to some intervals."""
    share = sd**2 / (sd**2 + NOISE**2)
    before, after = stats.norm(mean, sd), stats.norm(mean + share * (y - mean), NOISE * share**0.5)
    masses = [sum(x.cdf(b) - x.cdf(a) for a, b in intervals or [ALL]) for x in (before, after)]
    return log_normal(y, mean, np.hypot(sd, NOISE)) + np.log(masses[1] / masses[0])


def random_scale(y):
    """d ~ N(0.3, s), with log s ~ N(-1, 0.5) shared by all elements."""

    def joint(u):
        fit = sum(log_normal(v, 0.3, np.hypot(np.exp(u), NOISE)) for v in np.atleast_1d(y))
        return fit + log_normal(u, -1, 0.5)

    return integrate(joint, (-5, 3, 200))


CASES = {
    "present": (pmt.Present(), normal),
    "absent": (pmt.Absent(), lambda y: point(y, 0)),
    "exactly": (pmt.Exactly(0.4), lambda y: point(y, 0.4)),
    "positive": (pmt.Positive(), lambda y: normal(y, (0, np.inf))),
    "negative": (pmt.Negative(), lambda y: normal(y, (-np.inf, 0))),
    "between": (pmt.Between(-0.2, 0.3), lambda y: normal(y, (-0.2, 0.3))),
    "half open": (pmt.Between(None, 0.3), lambda y: normal(y, (-np.inf, 0.3))),
    "outside": (pmt.Outside(-0.5, 0.8), lambda y: normal(y, (-np.inf, -0.5), (0.8, np.inf))),
    "dist": (pm.Normal.dist(0.3, 0.1), lambda y: normal(y, mean=0.3, sd=0.1)),
    "bounded dist": (pm.HalfNormal.dist(0.4), lambda y: normal(y, (0, np.inf), sd=0.4)),
    "prior": (Prior("Normal", mu=0.3, sigma=0.1), lambda y: normal(y, mean=0.3, sd=0.1)),
}
NESTED = {
    "dist": pm.Normal.dist(0.3, pm.LogNormal.dist(-1, 0.5)),
    "prior": Prior("Normal", mu=0.3, sigma=Prior("LogNormal", mu=-1, sigma=0.5)),
}


def check(model, predictions, truth, **options):
    applied = pmt.Theory("t", predictions, **options).apply(model)
    # PyMC's own samplers must be able to start.
    start = applied.initial_point()
    with np.errstate(all="ignore"):
        assert np.isfinite(applied.compile_logp(mode="FAST_COMPILE")(start))
        if applied.continuous_value_vars:
            assert np.isfinite(applied.compile_dlogp(mode="FAST_COMPILE")(start)).all()
    return check_evidence(applied, truth)


@pytest.mark.parametrize("case", CASES)
def test_a_scalar(case):
    prediction, truth = CASES[case]
    check(scalar(), {"d": prediction}, truth(Y[0]))


@pytest.mark.parametrize("case", CASES)
def test_a_vector(case):
    prediction, truth = CASES[case]
    result = check(vector(), {"d": prediction}, truth(Y).sum())
    assert list(result.idata.posterior["d"].coords["arm"]) == ["a", "b", "c"]


@pytest.mark.parametrize("case", CASES)
def test_one_element(case):
    prediction, truth = CASES[case]
    result = check(vector(), {"d[b]": prediction}, truth(Y[1]) + normal(Y[[0, 2]]).sum())
    assert result.idata.posterior["d"].dims == ("chain", "draw", "arm")


def test_the_narrower_key_wins():
    predictions = {"d": pmt.Positive(), "d[b]": pmt.Absent(), "d[c]": pmt.Negative()}
    truth = normal(Y[0], (0, np.inf)) + point(Y[1], 0) + normal(Y[2], (-np.inf, 0))
    check(vector(), predictions, truth)
    predictions = {"d": pmt.Absent(), "d[c]": pmt.Positive()}
    check(vector(), predictions, point(Y[:2], 0).sum() + normal(Y[2], (0, np.inf)))


def test_values_and_bounds_may_differ_by_element():
    check(vector(), {"d": pmt.Exactly([0.1, 0.2, 0.3])}, point(Y, [0.1, 0.2, 0.3]).sum())
    lower = np.array([0, -np.inf, 0.5])
    check(vector(), {"d": pmt.Between(lower, 1.0)}, normal(Y, (lower, 1.0)).sum())


@pytest.mark.parametrize("case", NESTED)
def test_a_nested_distribution_is_one_hyperprior(case):
    check(scalar(), {"d": NESTED[case]}, random_scale(Y[0]))
    check(vector(), {"d": NESTED[case]}, random_scale(Y))
    check(vector(), {"d[a]": NESTED[case]}, random_scale(Y[0]) + normal(Y[1:]).sum())


def test_a_prior_may_have_dims_and_be_non_centred():
    sigma = Prior("LogNormal", mu=-1, sigma=0.5)
    prior = Prior("Normal", mu=0.3, sigma=sigma, dims="arm", centered=False)
    check(vector(), {"d": prior}, random_scale(Y))


@pytest.mark.parametrize(("build", "key", "y"), [(scalar, "d", Y[:1]), (vector, "d", Y)])
def test_agnostic_is_one_bet_on_the_whole_effect(build, key, y):
    truth = logsumexp([normal(y).sum(), point(y, 0).sum()], b=[0.3, 0.7])
    check(build(), {key: pmt.Agnostic(0.3)}, truth)


def test_agnostic_about_one_element():
    truth = logsumexp([normal(Y[2]), point(Y[2], 0)], b=0.5) + normal(Y[:2]).sum()
    check(vector(), {"d[c]": pmt.Agnostic()}, truth)


def log_order(means, sd):
    low, middle, high = (stats.norm(mean, sd) for mean in means)
    return integrate(lambda x: low.logcdf(x) + middle.logpdf(x) + high.logsf(x), (-8, 8, 400))


@pytest.mark.parametrize(("order", "sign"), [(pmt.Increasing(), 1), (pmt.Decreasing(), -1)])
def test_an_order(order, sign):
    truth = normal(Y).sum() + log_order(sign * 0.8 * Y, 0.2**0.5) + np.log(6)
    draws = check(vector(), {"d": order}, truth).idata.posterior["d"]
    assert (sign * draws.diff("arm") > 0).all()


@pytest.mark.parametrize(
    "where",
    [
        lambda v: (v["d[a]"] < v["d[b]"]) & (v["d[b]"] < v["d[c]"]),
        lambda v: v["d"][1:] > v["d"][:-1],
    ],
)
def test_where_restricts_several_effects(where):
    check(vector(), {}, normal(Y).sum() + log_order(0.8 * Y, 0.2**0.5) + np.log(6), where=where)


def under_random_mean(fits, masses):
    """The evidence when `fits` and `masses` give each element's likelihood and prior mass."""
    grid = (-8, 8, 400)
    return integrate(lambda mu: fits(mu) + log_normal(mu), grid) - integrate(
        lambda mu: masses(mu) + log_normal(mu), grid
    )


@pytest.mark.parametrize(
    ("prediction", "intervals"),
    [
        (pmt.Positive(), [(0, 50)]),
        (pmt.Between(-0.5, 0.5), [(-0.5, 0.5)]),
        (pmt.Outside(-0.3, 0.3), [(-50, -0.3), (0.3, 50)]),
    ],
)
@pytest.mark.parametrize(("key", "count"), [("d", 3), ("d[0]", 1)])
def test_a_restriction_under_random_parents_is_joint(prediction, intervals, key, count):
    def inside(mean, sd):
        masses = sum(stats.norm.sf(a, mean, sd) - stats.norm.sf(b, mean, sd) for a, b in intervals)
        return np.log(masses + 1e-300)

    def fits(mu):
        share = 0.49 / (0.49 + NOISE**2)
        cut = sum(inside(mu + share * (y - mu), NOISE * share**0.5) for y in Y[:count])
        return cut + sum(log_normal(y, mu, np.hypot(0.7, NOISE)) for y in Y)

    truth = under_random_mean(fits, lambda mu: count * inside(mu, 0.7))
    check(hierarchy(), {key: prediction}, truth)


def test_a_fixed_effect_drops_its_hyperprior():
    applied = pmt.Theory("t", {"d": pmt.Absent()}).apply(hierarchy())
    assert not applied.free_RVs
    assert check_evidence(applied, point(Y, 0).sum()).se == 0


def test_a_fixed_parent_leaves_a_plain_truncation():
    predictions = {"mu": pmt.Exactly(0.2), "d": pmt.Positive()}
    check(hierarchy(), predictions, normal(Y, (0, np.inf), mean=0.2, sd=0.7).sum())


def test_a_scale_may_be_absent_at_the_edge_of_its_support():
    with pm.Model() as model:
        d = pm.HalfNormal("tau", 1) * pm.Normal("z", shape=3)
        pm.Normal("y", d, NOISE, observed=Y)
    check(model, {"tau": pmt.Absent()}, point(Y, 0).sum())


def test_a_centred_hierarchy_collapses_when_its_scale_is_absent():
    with pm.Model() as model:
        d = pm.Normal("d", pm.Normal("mu", 0, 1), pm.HalfNormal("tau", 1), shape=3)
        pm.Normal("y", d, NOISE, observed=Y)
    truth = stats.multivariate_normal.logpdf(Y, cov=1 + NOISE**2 * np.eye(3))
    check(model, {"tau": pmt.Absent()}, truth)
    positive = stats.norm.logcdf(Y.sum() / NOISE**2 / np.sqrt(1 + 3 / NOISE**2)) + np.log(2)
    check(model, {"tau": pmt.Absent(), "d": pmt.Positive()}, truth + positive)

    def joint(tau):
        return stats.halfnorm.logpdf(tau) + log_common_mean(Y, tau[:, None] ** 2 + NOISE**2, 1.0)

    spread = integrate(joint, (0, 8, 400), bounded=True)
    check(model, {"tau": pmt.Agnostic()}, logsumexp([truth, spread], b=0.5))


def test_a_null_value_other_than_zero():
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("p", 1, 1), observed=7)
    null = pmt.Theory("fair", {"p": pmt.Absent()}).apply(model, null={"p": 0.5})
    check_evidence(null, stats.binom.logpmf(7, 10, 0.5))
    check(model, {"p": pmt.Between(0.5, 1)}, np.log(2 * stats.beta.sf(0.5, 8, 4) / 11))


@pytest.mark.parametrize(
    ("prediction", "allowed"),
    [
        (pmt.Positive(), range(1, 60)),
        (pmt.Between(2, 4), range(2, 5)),
        (pmt.Outside(1, 3), [0, *range(4, 60)]),
    ],
)
def test_a_count(prediction, allowed):
    with pm.Model() as model:
        pm.Normal("y", pm.Poisson("k", 2), 1, observed=1.3)
    prior = stats.poisson.logpmf(allowed, 2)
    truth = logsumexp(prior + log_normal(1.3, np.array(allowed))) - logsumexp(prior)
    check(model, {"k": prediction}, truth)


def test_a_sign_excludes_an_atom_at_zero():
    with pm.Model() as model:
        pm.Normal("y", pm.Censored("d", pm.Normal.dist(), 0, None), NOISE, observed=Y[0])
    check(model, {"d": pmt.Positive()}, normal(Y[0], (0, np.inf)))


def test_a_region_far_out_in_the_tail():
    with pm.Model() as model:
        pm.Normal("y", pm.Gamma("d", 2, 1), 1, observed=41.0)

    def joint(d):
        return stats.gamma.logpdf(d, 2) + log_normal(41, d)

    truth = integrate(joint, (40, 50, 4000), bounded=True) - stats.gamma.logsf(40, 2)
    check(model, {"d": pmt.Between(40, None)}, truth)


def test_one_share_of_a_simplex():
    counts = np.array([6, 3, 1])
    with pm.Model() as model:
        pm.Multinomial("y", 10, pm.Dirichlet("p", np.ones(3)), observed=counts)
    cut = stats.beta.logsf(0.5, 7, 6) - stats.beta.logsf(0.5, 1, 2)
    truth = stats.dirichlet_multinomial.logpmf(counts, np.ones(3), 10) + cut
    check(model, {"p[0]": pmt.Between(0.5, 1)}, truth)
    check(
        model,
        {"p": pmt.Exactly([0.5, 0.3, 0.2])},
        stats.multinomial.logpmf(counts, 10, [0.5, 0.3, 0.2]),
    )
