"""A theory's evidence does not depend on how many rivals or units it has."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_theories as pmt
from tests.comparison.normal import QUIET
from tests.problems.modes import decoy


def test_each_of_many_theories_finds_a_far_and_narrow_mode():
    model, truth = decoy(1, dimensions=6, width=0.2)
    # They differ only enough to be fitted apart.
    rivals = [pmt.Theory(str(i), {"theta": pm.Normal.dist(0, 1 + i / 1e6)}) for i in range(18)]
    found = pmt.compare(rivals, pmt.Study("s", model), **QUIET).table["log_evidence"]
    assert found.to_numpy() == pytest.approx(truth, abs=0.08)


def far_modes(units, pooling, seed=1):
    """Give a study whose units each hide most of their mass in a narrow mode, and its evidence."""
    directions = np.random.default_rng(seed).normal(size=(units, 4))
    shifts = 3.5 * directions / np.linalg.norm(directions, axis=1, keepdims=True)

    def build(shift):
        with pm.Model() as model:
            theta = pm.Normal("theta", 0, 1, shape=4)
            parts = [
                pm.logp(pm.Normal.dist(x, sd), 0).sum()
                for x, sd in [(theta, 1), (theta + shift, 0.15)]
            ]
            pm.Potential("y", pm.math.logaddexp(np.log(0.002) + parts[0], np.log(0.998) + parts[1]))
            pm.Normal("z", pm.Normal("b", 0, 1), 1, observed=0.0)
        return model

    near, far = (
        stats.norm.logpdf(x, 0, np.hypot(1, sd)).sum()
        for x, sd in [(0 * shifts[0], 1), (shifts[0], 0.15)]
    )
    study = pmt.Study("s", build, dict(enumerate(shifts)), pooling=pooling, potentials="likelihood")
    return study, units * special.logsumexp([near, far], b=[0.002, 0.998])


def test_each_of_many_units_finds_it_too():
    study, truth = far_modes(16, "independent")
    [found] = pmt.compare([pmt.Theory("t")], study, **QUIET).table["log_evidence"]
    assert found == pytest.approx(truth + 16 * stats.norm.logpdf(0, 0, np.sqrt(2)), abs=0.1)


def test_so_does_each_unit_of_a_hierarchy():
    study, truth = far_modes(8, pmt.Varying("b", sd=pm.HalfNormal.dist(1)))
    sds, step = np.linspace(0.01, 5.99, 300, retstep=True)
    logs = [
        stats.multivariate_normal.logpdf([0] * 8, None, 1 + (1 + x**2) * np.eye(8)) for x in sds
    ]
    truth += special.logsumexp(logs + stats.halfnorm.logpdf(sds), b=step)
    [found] = pmt.compare([pmt.Theory("t")], study, **QUIET).table["log_evidence"]
    assert found == pytest.approx(truth, abs=0.1)
