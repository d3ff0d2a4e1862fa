"""A custom likelihood is compared with another only if it integrates to one."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_theories as pmt
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.likelihood_mass import log_masses
from pymc_theories.density.template import Template

RNG = np.random.default_rng(0)
REAL, POSITIVE, COUNTS = RNG.normal(size=10), RNG.gamma(2, size=10), RNG.poisson(3, 10)
CENSORED = np.minimum(POSITIVE, 2)
ROOT = np.log(2 * np.pi) / 2


def lagged(y, rate):
    return -pt.sqr(y - rate / (1 + rate) * pt.concatenate([[0.0], y[:-1]])) / 2 - ROOT


def hurdle(y, rate, share):
    return pt.switch(pt.eq(y, 0), np.log(0.3), np.log(share) + pm.logp(pm.Gamma.dist(2, rate), y))


# Each has its data, its log density given a positive parameter, and its log mass.
LIKELIHOODS = {
    "normal": (REAL, lambda y, a: -pt.sqr(y - a) / 2 - ROOT, 0),
    "bare normal": (REAL, lambda y, a: -pt.sqr(y - a) / 2, 10 * ROOT),
    "summed": (REAL, lambda y, a: (-pt.sqr(y - a) / 2 - ROOT).sum(), 0),
    "bare and summed": (REAL, lambda y, a: -pt.sqr(y - a).sum() / 2, 10 * ROOT),
    "narrow": (REAL + 1e4, lambda y, a: pm.logp(pm.Cauchy.dist(a + 1e4, 1e-3), y), 0),
    "autoregressive": (REAL, lagged, 0),
    "support not checked": (POSITIVE, lambda y, a: pt.log(a) - a * y, 0),
    "pole at zero": (POSITIVE, lambda y, a: pm.logp(pm.Gamma.dist(0.3, a), y), 0),
    "doubled": (POSITIVE, lambda y, a: pm.logp(pm.Gamma.dist(2, a), y) + np.log(2), 10 * np.log(2)),
    "poisson": (COUNTS, lambda y, a: y * pt.log(a) - a - pt.gammaln(y + 1), 0),
    "counts as floats": (COUNTS * 1.0, lambda y, a: y * pt.log(a) - a - pt.gammaln(y + 1), 0),
    "binary": (COUNTS % 2, lambda y, a: y * pt.log(a) - pt.log1p(a), 0),
    "no factorial": (COUNTS, lambda y, a: y * pt.log(a) - a, None),
    "shifted": (POSITIVE + 0.3, lambda y, a: pt.log(a) - a * (y - 0.3), 0),
    "pareto": (POSITIVE + 5, lambda y, a: pt.log(a) + a * np.log(5) - (a + 1) * pt.log(y), 0),
    "degrees": (
        POSITIVE * 30,
        lambda y, a: a * pt.cos(y / 180 * np.pi) - pt.log(360 * pt.i0(a)),
        0,
    ),
    "table": (COUNTS % 3, lambda y, a: pt.special.log_softmax(-a * np.arange(3))[y], 0),
    "censored": (CENSORED, lambda y, a: pt.switch(y < 2, pt.log(a) - a * y, -2 * a), 0),
    "with event flags": (CENSORED, lambda y, a: (POSITIVE < 2) * pt.log(a) - a * y, 0),
    "hurdle": (POSITIVE * (POSITIVE > 1), lambda y, a: hurdle(y, a, 0.7), 0),
    "hurdle with too much": (POSITIVE * (POSITIVE > 1), lambda y, a: hurdle(y, a, 2.0), None),
}


def custom(y, logp):
    with pm.Model() as model:
        pm.CustomDist("y", pm.Gamma("a", 3, 1), logp=logp, observed=y, dtype=y.dtype.name)
    return model


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_the_mass_of_a_custom_likelihood(name):
    y, logp, truth = LIKELIHOODS[name]
    found = log_masses(Template.of(ModelGraph.of(custom(y, logp))), None)
    assert list(found) == ([] if truth == 0 else ["y"])
    if truth:
        assert found["y"] == pytest.approx(truth, abs=0.01)


def compared(*names):
    theories = [pmt.Theory(str(i), model=custom(*LIKELIHOODS[x][:2])) for i, x in enumerate(names)]
    return pmt.compare(theories, pmt.Study("s"), random_seed=1, progressbar=False)


def test_a_missing_constant_is_refused_unless_it_cancels():
    with pytest.raises(pmt.InvalidModelError, match=r"'y'.*normalising constant"):
        compared("normal", "bare normal")
    for pair in (["normal", "summed"], ["bare normal", "bare and summed"]):
        assert compared(*pair).table["log_bf"].min() == pytest.approx(0, abs=0.002)
