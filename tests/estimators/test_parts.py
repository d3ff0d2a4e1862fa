"""The estimators' numerical parts, against SciPy, NumPy and ArviZ."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

from pymc_theories.density.elimination import Elimination, LogFactor
from pymc_theories.estimators import sobol
from pymc_theories.estimators.base import resample
from pymc_theories.estimators.hierarchy.sparse import Pattern
from pymc_theories.estimators.proposals import mixture
from pymc_theories.estimators.proposals.warp import Warp
from pymc_theories.estimators.tails import pareto_k


def test_a_scrambled_net_has_one_point_in_each_cell():
    for net in sobol.uniforms(np.random.default_rng(0), 256, 30):
        assert (np.arange(256) == np.sort((256 * net[:, :24]).astype(int), 0).T).all()
        assert len(np.unique((16 * net[:, :2]).astype(int), axis=0)) == 256


@pytest.mark.parametrize("shape", [0.2, 0.7, 1.5])
def test_pareto_k_is_that_of_arviz(shape):
    weights = np.random.default_rng(0).random(4096) ** -shape
    expected = array_stats.pareto_khat(weights[None], r_eff=1.0, tail="right")
    assert pareto_k(np.log(weights)) == pytest.approx(expected)


def links_of(kind, rng, size=40):
    gaps = abs(np.subtract.outer(*[np.arange(size)] * 2))
    is_border = np.maximum.outer(*[np.arange(size) < 5] * 2)
    kinds = {
        "diagonal": gaps == 0,
        "chain": gaps <= 1,
        "crossed": (gaps == 0) | is_border,
        "random": rng.random(gaps.shape) < 0.05,
        "dense": gaps >= 0,
    }
    order = rng.permutation(size)
    return (kinds[kind] | kinds[kind].T | (gaps == 0))[order][:, order]


@pytest.mark.parametrize(
    ("kind", "probes"),
    [("diagonal", 1), ("chain", 4), ("crossed", 6), ("random", 14), ("dense", 40)],
)
def test_a_sparse_hessian_from_few_products(kind, probes):
    rng = np.random.default_rng(0)
    pattern = Pattern.of(links := links_of(kind, rng))
    assert len(pattern.probes) <= probes
    matrices = rng.normal(size=(4, 40, 40))
    matrices = (matrices + matrices.mT + 30 * np.eye(40)) * links[pattern.order][:, pattern.order]
    matrices[2, 7, 7] = -1.0
    steps, right = rng.uniform(1, 2, (4, 40)), rng.normal(size=(4, 3, 40))
    entries = pattern.entries_of(pattern.probes * steps[:, None] @ matrices, steps)
    with np.errstate(all="ignore"):
        factors, sound = pattern.factors(entries)
    assert sound.tolist() == [True, True, False, True]
    expected = np.linalg.solve(matrices, right.mT).mT
    assert factors.colour(factors.whiten(right))[sound] == pytest.approx(expected[sound])
    volumes = 20 * np.log(2 * np.pi) - np.linalg.slogdet(matrices)[1] / 2
    assert factors.log_volume[sound] == pytest.approx(volumes[sound])


@pytest.mark.parametrize("seed", range(8))
def test_elimination_agrees_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    sizes, tables, slots = rng.integers(2, 4, 7).tolist(), [], 0
    for _ in range(8):
        scope = tuple(rng.permutation(7)[: rng.integers(4)].tolist())
        shape = [sizes[x] for x in scope]
        tables.append(
            LogFactor(scope, slots + np.arange(np.prod(shape, dtype=int)).reshape(*shape, 1))
        )
        slots += tables[-1].slots.size
    terms, states = rng.normal(size=(slots, 1)), np.array(list(np.ndindex(*sizes)))
    used = np.array([[x.slots[(*state[list(x.variables)], 0)] for x in tables] for state in states])
    joint = terms[used, 0].sum(1)
    chances = special.softmax(joint)

    elimination = Elimination.of(sizes, tables, slots, 10**6)
    total, given = elimination.forward(terms)
    assert total == pytest.approx(special.logsumexp(joint))
    marginals = np.bincount(used.ravel(), np.repeat(chances, 8), slots)
    assert elimination.marginals(given)[:slots, 0] == pytest.approx(marginals)
    assert elimination.sample(given, 20_000, rng).mean(1) == pytest.approx(
        chances @ states, abs=0.03
    )


@np.errstate(all="ignore")
def test_a_warp_finds_the_quantiles_of_a_skewed_density():
    shapes, rng = np.geomspace(1, 20, 400), np.random.default_rng(0)
    z, ranks = Warp.design(rng, len(shapes))
    warp = Warp.fit(z, shapes * (1 - np.exp(z / shapes**0.5)) / shapes**0.5, ranks)
    normal = np.array([-1.0, 0.0, 1.0])[:, None]
    expected = np.log(stats.gamma.ppf(special.ndtr(normal), shapes) / shapes) * shapes**0.5
    assert warp(normal + 0 * shapes)[0] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("components", [1, 4])
@pytest.mark.parametrize("skewed", [False, True])
@np.errstate(all="ignore")
def test_a_proposal_draws_from_its_own_density(components, skewed):
    rng = np.random.default_rng(0)
    columns = (
        rng.standard_cauchy(2000),
        rng.normal(rng.choice([-2, 2], 2000)),
        rng.gumbel(0, 2, 2000),
    )
    x = np.stack(columns, -1)
    fitted = mixture.fit(x[None], np.ones((1, 2000)), components, [rng], skewed=skewed)
    draws = fitted.sample(sobol.uniforms(rng, 4096, 5).reshape(1, -1, 5))
    normal = stats.norm.logpdf(draws).sum(-1)
    assert np.exp(normal - fitted.log_density(draws)).mean() == pytest.approx(1, abs=0.01)


def test_resampling_is_within_one_of_the_expected_counts():
    rng = np.random.default_rng(0)
    weights = rng.dirichlet(np.ones(20))
    assert np.abs(np.bincount(resample(weights, 500, rng), minlength=20) - 500 * weights).max() < 1
