"""A proposal follows many funnels at once, and a hierarchy with many effects is integrated."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_theories as pmt
from pymc_theories.estimators.base import effective_size
from pymc_theories.estimators.proposals import mixture
from pymc_theories.estimators.tied.funnels import Funnelled


def test_nine_funnels_get_even_weights_whose_mean_is_one():
    rng = np.random.default_rng(0)
    logs = rng.normal(size=(4000, 9))
    x = np.c_[logs, rng.normal(3, np.exp(logs))]
    proposal = Funnelled.fit(x, np.ones(len(x)), 1, rng)
    assert {(f.child, f.parent) for f in proposal.funnels} >= {(i + 9, i) for i in range(9)}

    def weights_of(proposal):
        drawn = proposal.sobol_sample(rng, 512)
        logs, means = np.split(drawn[0], 2, -1)
        target = (stats.norm.logpdf(logs) + stats.norm.logpdf(means, 3, np.exp(logs))).sum(-1)
        return np.exp(target - proposal.log_density(drawn)[0])

    weights = weights_of(proposal)
    plain = weights_of(mixture.fit(x[None], np.ones((1, len(x))), 3, [rng], skewed=True))
    assert weights.mean() == pytest.approx(1, abs=0.02)
    assert effective_size(weights) > 10 * effective_size(plain)


def by_quadrature(values, error):
    sd = np.linspace(0, 6, 1201)[:-1] + 0.0025
    logs = [
        stats.multivariate_normal.logpdf(values, None, 1 + (s**2 + error**2) * np.eye(len(values)))
        for s in sd
    ]
    return special.logsumexp(logs + stats.halfnorm.logpdf(sd)) + np.log(0.005)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_eight_varying_effects_and_their_running_totals_match_quadrature(seed):
    def build(rows):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("b", shape=8), 0.1, observed=rows["y"].to_numpy())
        return model

    y = np.random.default_rng(seed).normal(0.5, 0.6, (10, 8))
    table = pd.DataFrame({"id": np.repeat(range(10), 8), "y": y.ravel()})
    study = pmt.Study(
        "s", build, table, by="id", pooling=pmt.Varying("b", sd=pm.HalfNormal.dist(1, shape=8))
    )
    result = pmt.compare([pmt.Theory("t")], study, random_seed=seed, progressbar=False)
    found = result.trajectory().sel(theory="t").isel(step=slice(-10, None))
    expected = [sum(by_quadrature(x, 0.1) for x in y[:count].T) for count in range(1, 11)]
    assert (abs(found["log_evidence"] - expected) < 4 * found["se"]).all()
    assert found["se"].max() < 0.15
