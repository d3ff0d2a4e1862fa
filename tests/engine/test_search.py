"""A search that fails is never shown as an answer."""

import subprocess
import sys

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import pymc_theories as pmt
from tests.engine.checks import check_evidence, evidence_of
from tests.problems.truth import integrate, log_normal

QUIET = {"random_seed": 1, "progressbar": False}
TEMPERATURES = np.random.default_rng(0).normal(37, 0.4, 200)
SD = np.geomspace(1e-3, 1e4, 8001)


def model_of(body, *arguments):
    with pm.Model() as model:
        body(*arguments)
    return model


def mean_and_noise(y, name=""):
    pm.Normal(f"y{name}", pm.Normal(f"mu{name}"), pm.Exponential(f"sd{name}", 1), observed=y)


def given_noise(y, mean=0.0, width=1.0):
    """The log evidence at each noise in `SD`, with the mean integrated out."""
    n = len(y)
    spread = -(n - 1) * np.log(SD * np.sqrt(2 * np.pi)) - np.log(n) / 2 - n * y.var() / 2 / SD**2
    return spread + log_normal(y.mean(), mean, np.sqrt(width**2 + SD**2 / n))


def over_noise(fits):
    return logsumexp(fits - SD + np.log(SD), -1) + np.log(np.log(SD[1] / SD[0]))


@pytest.mark.parametrize("rows", [20, 140, 200])
def test_data_far_from_the_prior_with_unknown_noise(rows):
    y = TEMPERATURES[:rows]
    check_evidence(model_of(mean_and_noise, y), over_noise(given_noise(y)))


@pytest.mark.parametrize("method", ["smc", "bridge"])
def test_another_sampler_that_loses_the_peak_says_so(method):
    with pytest.raises(pmt.UnreliableEvidenceError, match="leaves out a mode"):
        evidence_of(model_of(mean_and_noise, TEMPERATURES), method)


def test_laplace_takes_the_highest_peak():
    found = evidence_of(model_of(mean_and_noise, TEMPERATURES), "laplace")
    assert found.log_evidence == pytest.approx(over_noise(given_noise(TEMPERATURES)), abs=0.05)


def test_two_outcomes_that_settle_on_opposite_sides():
    ys = TEMPERATURES, TEMPERATURES[:100]
    model = model_of(lambda: [mean_and_noise(y, i) for i, y in enumerate(ys)])
    check_evidence(model, sum(over_noise(given_noise(y)) for y in ys))


@pytest.mark.parametrize("groups", [3, 12, 40])
def test_many_means_far_from_their_prior(groups):
    y = np.random.default_rng(0).normal(37, 0.4, (200, groups))

    def body():
        pm.Normal("y", pm.Normal("mu", shape=groups), pm.Exponential("sd", 1), observed=y)

    check_evidence(model_of(body), over_noise(sum(map(given_noise, y.T))))


def test_the_peak_is_found_beside_discrete_variables():
    def body():
        mean_and_noise(TEMPERATURES)
        pm.Normal("total", pm.Bernoulli("z", 0.5, shape=9).sum(), 1, observed=6.0)

    rest = np.log(stats.binom.pmf(range(10), 9, 0.5) @ stats.norm.pdf(6, range(10)))
    check_evidence(model_of(body), over_noise(given_noise(TEMPERATURES)) + rest)


def test_a_sharp_theory_that_is_wrong_in_each_of_many_units():
    ys = np.random.default_rng(0).normal(0.1, 0.03, (40, 200))
    study = pmt.Study(
        "s", lambda y: model_of(mean_and_noise, y), dict(enumerate(ys)), pooling="independent"
    )
    sharp = pmt.Theory("sharp", {"mu": pm.Normal.dist(0.7, 0.02)})
    truth = [over_noise(given_noise(y, 0.7, 0.02)) for y in ys]
    assert pmt.compare([sharp], study, **QUIET).units()[0].values == pytest.approx(truth, abs=0.02)


@pytest.mark.parametrize("shared", [pytest.param("mu", marks=pytest.mark.slow), "sd", "both"])
@pytest.mark.parametrize("rows", [20, 200])
def test_tied_units_far_from_the_prior(shared, rows):
    ys = np.random.default_rng(0).normal(37, 0.4, (8, rows))
    mu = np.r_[np.arange(-5, 36.5, 0.02), np.arange(36.5, 37.5, 0.001)]
    if shared == "mu":
        fits = 0
        for y in ys:
            squares = rows * (y.var() + (y.mean() - mu[:, None]) ** 2)
            fits += over_noise(-squares / 2 / SD**2 - rows * np.log(SD * np.sqrt(2 * np.pi)))
        truth = logsumexp(fits + log_normal(mu, 0, 1), b=np.gradient(mu))
    else:
        truth = over_noise(sum(map(given_noise, ys)) if shared == "sd" else given_noise(ys.ravel()))
    pooling = [pmt.Shared(x) for x in (["mu", "sd"] if shared == "both" else [shared])]
    study = pmt.Study(
        "s", lambda y: model_of(mean_and_noise, y), dict(enumerate(ys)), pooling=pooling
    )
    row = pmt.compare([pmt.Theory("t")], study, **QUIET).table.iloc[0]
    assert row["log_evidence"] == pytest.approx(truth, abs=4 * row["se"] + 0.002)


def test_a_spike_at_the_initial_point():
    def body():
        x = pm.Normal("x", shape=6, initval=np.full(6, 2.0))
        parts = [pm.MvNormal.dist(x, 1e-6 * np.eye(6)), pm.MvNormal.dist(x + 4.4, np.eye(6))]
        pm.Mixture("y", [0.5, 0.5], parts, observed=np.full(6, 2.0))

    parts = [6 * log_normal(2, 0, 1), 6 * log_normal(2, 4.4, 2**0.5)]
    check_evidence(model_of(body), logsumexp(parts, b=0.5))


@pytest.mark.parametrize("seed", range(2))
def test_a_window_far_out_in_a_simplex(seed):
    def body():
        share = pm.Dirichlet("w", np.ones(9))[:2].sum()
        pm.Uniform("reading", share - 0.0025, share + 0.0025, observed=0.9925)

    truth = np.log(-np.diff(stats.beta.sf([0.99, 0.995], 2, 7))[0] / 0.005)
    check_evidence(model_of(body), truth, seed=seed)


def test_rounded_readings_under_a_wide_prior():
    def body():
        value = pm.Normal("value", 0, 100, shape=2)
        pm.Uniform("reading", value - 0.001, value + 0.001, observed=[1.0, 2.0])

    check_evidence(model_of(body), log_normal(np.array([1, 2]), 0, 100).sum())


IMPOSSIBLE = {
    "above every bound": lambda: pm.Uniform("y", 0, 2 * pm.Beta("top", 2, 2), observed=[1, 2.5]),
    "negative": lambda: pm.Exponential("y", pm.HalfNormal("rate"), observed=[1, -1]),
    "too many": lambda: pm.Binomial("y", 5, logit_p=pm.Normal("x"), observed=6),
    "a certain coin": lambda: [mean_and_noise([0.1]), pm.Bernoulli("heads", 1.0, observed=0)],
}


@pytest.mark.parametrize("name", IMPOSSIBLE)
def test_data_that_are_proved_impossible(name):
    assert evidence_of(model_of(IMPOSSIBLE[name])).log_evidence == -np.inf


def test_data_that_are_merely_out_of_reach_are_not_called_impossible():
    def body():
        hidden = pytensor.wrap_py([pt.dscalar], [pt.dscalar])(
            lambda x: np.array(0.0 if abs(x - 0.123) < 1e-9 else -np.inf)
        )
        pm.Potential("window", hidden(pm.Normal("x")))

    with pytest.raises(pmt.UnreliableEvidenceError, match="zero or NaN at every point"):
        evidence_of(model_of(body), potentials="likelihood")


def test_python_exits_cleanly_after_nuts_fails():
    code = """
import numpy as np, pymc as pm, pymc_theories as pmt
with pm.Model():
    x = pm.Normal("x", shape=40)
    pm.Potential("window", pm.math.switch(abs(x.sum() - 50) < 1e-6, 0, -1e300))
    try:
        pmt.evidence(method="bridge", potentials="likelihood", random_seed=1)
    except pmt.UnreliableEvidenceError:
        print("refused")
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "refused\n"), done.stderr


@pytest.mark.parametrize(
    "kind", [ValueError, ZeroDivisionError, np.linalg.LinAlgError, RuntimeError]
)
@pytest.mark.parametrize("method", ["auto", "smc", "laplace"])
def test_an_error_in_the_users_op_reaches_them(kind, method):
    @pytensor.wrap_py([pt.dscalar], [pt.dscalar])
    def buggy(x):
        if x > 0.5:
            raise kind("their own bug")
        return np.array(log_normal(1, x, 1))

    model = model_of(lambda: pm.Potential("fit", buggy(pm.Normal("x"))))
    with pytest.raises(kind, match="their own bug"):
        evidence_of(model, method, potentials="likelihood")


def test_the_users_op_sees_only_values_inside_the_support():
    @pytensor.wrap_py([pt.dscalar, pt.lscalar], [pt.dscalar])
    def strict(p, k):
        assert 0 < p < 1 and k >= 0
        return np.array(np.log(p) - k)

    def body():
        pm.Potential("fit", strict(pm.Beta("p", 0.2, 0.2), pm.Poisson("k", 1)))

    check_evidence(model_of(body), np.log(0.5) + np.exp(-1) - 1, potentials="likelihood")


@pytest.mark.parametrize("method", ["auto", "laplace", "advi"])
def test_a_blank_stimulus_on_a_log_axis(method):
    level, k = np.r_[-np.inf, np.log([0.002, 0.004, 0.008])], np.array([2, 8, 20, 28])

    def body():
        curve = pm.math.sigmoid(pt.exp(pm.Normal("b", 0.5, 0.5)) * (level - pm.Normal("a", -5.5)))
        pm.Binomial("k", 30, 0.1 + 0.9 * curve, observed=k)

    def joint(a, b):
        fits = (
            stats.binom.logpmf(n, 30, 0.1 + 0.9 * expit(np.exp(b) * (x - a)))
            for n, x in zip(k, level, strict=True)
        )
        return sum(fits) + log_normal(a, -5.5, 1) + log_normal(b, 0.5, 0.5)

    truth = integrate(joint, (-8, -3, 400), (-2, 3, 400))
    assert evidence_of(model_of(body), method).log_evidence == pytest.approx(truth, abs=0.1)
