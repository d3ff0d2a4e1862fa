"""A likelihood that is summed by cells, in a compiled loop, equals SciPy's sum over its rows."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from pymc_theories.density import sharing
from pymc_theories.density.audit import audit
from pymc_theories.density.fused import fusion, vector_math
from pymc_theories.density.fused.row_loop import RowLoop
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.target import Density

EDGES = [0, np.inf, -np.inf, np.nan, 5e-324, 1e-310, -1, -2, 1, 709.7, 709.9, -745, -746, 1e308]


@pytest.mark.parametrize("name", ["exp", "log", "log1p"])
def test_the_functions_agree_with_numpy_to_the_last_places(name):
    rng = np.random.default_rng(0)
    x = np.r_[
        EDGES, rng.normal(size=3000) * 10 ** rng.uniform(-18, 3, 3000), rng.normal(1, 0.1, 500)
    ]
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    found = [getattr(vector_math, name)(value) for value in x]
    np.testing.assert_allclose(found, expected, rtol=1e-15, atol=1e-323)


def rows(seed, size):
    rng = np.random.default_rng(seed)
    return rng.integers(3, size=size), rng.normal(size=size).round(1), rng.poisson(1, size)


def mixture(cell, x, count, b):
    pm.NormalMixture("y", [0.3, 0.7], pm.math.stack([b[cell], -b[cell]], -1), 1 + b[0], observed=x)


def mixture_by_hand(cell, x, count, b):
    if b[0] <= -1:
        return -np.inf
    parts = stats.norm.logpdf(x, [b[cell], -b[cell]], 1 + b[0])
    return special.logsumexp(parts, 0, b=np.array([[0.3], [0.7]])).sum()


def curve(cell, x, count, b):
    pm.Poisson("y", pm.math.exp(pm.math.sin(b[cell]) * (x - x.mean())), observed=count)


def curve_by_hand(cell, x, count, b):
    return stats.poisson.logpmf(count, np.exp(np.sin(b[cell]) * (x - x.mean()))).sum()


def cells_alone(cell, x, count, b):
    pm.Bernoulli("y", logit_p=b[cell], observed=count > 0)


def cells_alone_by_hand(cell, x, count, b):
    return stats.bernoulli.logpmf(count > 0, special.expit(b[cell])).sum()


def rows_that_mix(cell, x, count, b):
    pm.Normal("y", pm.math.cumsum(b[cell]) / 100, 1, observed=x)


def rows_that_mix_by_hand(cell, x, count, b):
    return stats.norm.logpdf(x, b[cell].cumsum() / 100).sum()


@pytest.mark.parametrize(
    ("likelihood", "sizes", "is_compiled"),
    [
        (mixture, [300, 300], True),
        (curve, [300, 300, 171, 2], True),
        (cells_alone, [300, 171], False),
        (rows_that_mix, [300], False),
    ],
)
def test_the_sum_is_scipys(likelihood, sizes, is_compiled, monkeypatch):
    monkeypatch.setattr(fusion, "_LEAST_WORK", 0)
    monkeypatch.setattr(fusion, "_LEAST_UNIT_WORK", 0)

    def graph(data):
        with pm.Model() as model:
            likelihood(*data, pm.Normal("b", shape=3))
        return ModelGraph.of(model)

    units = [rows(seed, size) for seed, size in enumerate(sizes)]
    [(_, template)] = sharing.group(map(graph, units))
    density = Density(template, audit(template.graph, None))
    points = np.random.default_rng(1).normal(size=(len(units), 21, 3))
    by_hand = globals()[f"{likelihood.__name__}_by_hand"]
    expected = [[by_hand(*data, b) for b in own] for data, own in zip(units, points, strict=True)]
    with np.errstate(all="ignore"):
        found = density.evaluate(points).density - stats.norm.logpdf(points).sum(-1)
    np.testing.assert_allclose(found, expected, rtol=1e-11)
    ops = [op for runner in density._runners.values() for op in runner._program.ops]
    assert any(isinstance(op, RowLoop) for op in ops) == is_compiled
