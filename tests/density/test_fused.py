"""A likelihood that is summed by cells, in a compiled loop, equals SciPy's sum over its rows."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import special, stats

from pymc_theories.density import sharing
from pymc_theories.density.audit import audit
from pymc_theories.density.fused import fusion, vector_math
from pymc_theories.density.fused.row_loop import RowLoop
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.runner import Runner
from pymc_theories.density.target import Density
from pymc_theories.density.template import Template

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


def single_precision(cell, x, count, b):
    scale = pm.math.exp(pm.math.constant(x.astype("float32"))) * b[0] ** 2
    pm.Laplace("y", b[1], scale, observed=count)


def single_precision_by_hand(cell, x, count, b):
    scale = np.exp(x.astype("float32").astype(float)) * b[0] ** 2
    return (-abs(count - b[1]) / scale - np.log(2 * scale)).sum()


def masked(cell, x, count, b):
    kept = pm.math.constant(np.full(len(x), len(x) < 200))
    distances = pm.math.constant(x)[kept] - b[0]
    pm.Potential("y", -pm.math.log1p(distances**2))


def masked_by_hand(cell, x, count, b):
    return -np.log1p((x - b[0]) ** 2).sum() * (len(x) < 200)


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
        (single_precision, [30, 30], True),
        (masked, [300, 171], False),
        (cells_alone, [300, 171], False),
        (rows_that_mix, [300], False),
    ],
)
def test_the_sum_is_scipys(likelihood, sizes, is_compiled, monkeypatch):
    for name in ("_LEAST_WORK", "_LEAST_UNIT_WORK", "_LEAST_PASSES"):
        monkeypatch.setattr(fusion, name, 0)
    monkeypatch.setattr(fusion, "_MOST_LEFT", 1)

    def graph(data):
        with pm.Model() as model:
            likelihood(*data, pm.Normal("b", shape=3))
        return ModelGraph.of(model)

    units = [rows(seed, size) for seed, size in enumerate(sizes)]
    [(_, template)] = sharing.group(map(graph, units))
    density = Density(template, audit(template.graph, "likelihood"))
    points = np.random.default_rng(1).normal(size=(len(units), 21, 3))
    by_hand = globals()[f"{likelihood.__name__}_by_hand"]
    expected = [[by_hand(*data, b) for b in own] for data, own in zip(units, points, strict=True)]
    with np.errstate(all="ignore"):
        found = density.evaluate(points).density - stats.norm.logpdf(points).sum(-1)
    np.testing.assert_allclose(found, expected, rtol=1e-11)
    assert has_loop(density) == is_compiled


def has_loop(density):
    ops = [op for runner in density._runners.values() for op in runner._program.ops]
    return any(isinstance(op, RowLoop) for op in ops)


def cheap(cell, x, count, b):
    pm.Bernoulli("y", logit_p=b[0] * x, observed=count > 0)


def checked(cell, x, count, b):
    pm.Bernoulli("y", 0.02 + 0.96 * pm.math.sigmoid(b[0] * x), observed=count > 0)


@pytest.mark.parametrize(
    ("likelihood", "digits", "is_compiled"),
    [(mixture, 9, True), (mixture, 1, False), (cheap, 9, False), (checked, 9, False)],
)
def test_only_what_repays_it_is_compiled(likelihood, digits, is_compiled):
    cell, _, count = rows(0, 50_000)
    x = np.random.default_rng(1).normal(size=len(cell)).round(digits)
    with pm.Model() as model:
        likelihood(cell, x, count, pm.Normal("b", shape=3))
    template = Template.of(ModelGraph.of(model))
    density = Density(template, audit(template.graph, None))
    assert np.isfinite(density.evaluate(np.full((1, 2, 3), 0.1)).density).all()
    assert has_loop(density) == is_compiled


def test_units_of_many_shapes_are_parted_without_recursion():
    x, b = pytensor.shared(np.zeros(0)), pytensor.tensor.dscalar()
    data = [[np.arange(size) - shift] for size in range(2, 1100) for shift in (0.5, 1.5)]
    runner = Runner([(x[x > 0] * b).sum()], [b], Template(None, [x], data))
    [found] = runner(np.arange(len(data)), 1, [np.ones((len(data), 1))])
    np.testing.assert_allclose(found[:, 0], [own[own > 0].sum() for [own] in data])
