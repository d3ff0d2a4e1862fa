import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from pymc_theories.analysis.gaussian_reduction import reduce_gaussian, search_gaussian


class Regression:
    """y ~ N(X θ, I), solved directly under any prior, with no reduction formula."""

    def __init__(self, size, seed):
        self.rng = np.random.default_rng(seed)
        self.size, self.x = size, self.rng.normal(size=(20, size))
        self.y = self.x @ self.rng.normal(size=size) + self.rng.normal(size=20)

    def prior(self, rank):
        root = self.rng.normal(size=(self.size, rank))
        return self.rng.normal(size=self.size), root @ root.T

    def fit(self, mean, cov):
        marginal = self.x @ cov @ self.x.T + np.eye(20)
        gain = np.linalg.solve(marginal, self.x @ cov).T
        posterior = mean + gain @ (self.y - self.x @ mean), cov - gain @ self.x @ cov
        return stats.multivariate_normal(self.x @ mean, marginal).logpdf(self.y), posterior

    def check(self, result, prior, reduced):
        log_evidence, (mean, cov) = self.fit(*reduced)
        assert_allclose(result.log_bf, log_evidence - self.fit(*prior)[0], atol=1e-7)
        assert_allclose(result.mean, mean, atol=1e-8)
        assert_allclose(result.cov, cov, atol=1e-8)


@pytest.mark.parametrize("rank", range(6))
def test_reduction_equals_refitting_in_any_units(rank):
    model = Regression(4, rank)
    prior, reduced = model.prior(6), model.prior(rank)
    pairs = prior, model.fit(*prior)[1], reduced
    result = reduce_gaussian(*pairs)
    model.check(result, prior, reduced)
    unit = np.array([1e-12, 1, 1e9, 1e-4])
    scaled = reduce_gaussian(*[(m * unit, s * np.outer(unit, unit)) for m, s in pairs])
    assert_allclose(scaled.log_bf, result.log_bf)
    assert_allclose(scaled.mean / unit, result.mean)


def test_a_full_prior_may_fix_and_tie_parameters():
    model = Regression(4, 0)
    root = np.array([[1.0, 0], [2, 0], [0, 0], [1, 1]])
    prior = np.full(4, 0.3), root @ root.T
    reduced = prior[0] + root[:, 0], np.outer(root[:, 1], root[:, 1])
    posterior = model.fit(*prior)[1]
    model.check(reduce_gaussian(prior, posterior, reduced), prior, reduced)
    with pytest.raises(ValueError, match="fixes or ties"):
        reduce_gaussian(prior, posterior, (prior[0], np.diag([1, 0, 0, 0])))


def test_precise_data_far_from_zero_keep_their_digits():
    y, noise = 1e4, 1e-14
    posterior = y, 1 / (1 / noise + 1e-8)
    expected = stats.norm.logpdf(y, y + 1, 2) - stats.norm.logpdf(y, 0, 1e4)
    assert_allclose(reduce_gaussian((0, 1e8), posterior, (y + 1, 4)).log_bf, expected, atol=1e-9)


def test_labels_are_lined_up():
    prior = pd.Series({"a": 0.0, "b": 0.0}), [1, 1]
    posterior = pd.Series({"b": 2.0, "a": 0.5}), pd.Series({"b": 0.1, "a": 0.04})
    savage_dickey = stats.norm.logpdf(0, 0.5, 0.2) - stats.norm.logpdf(0)
    assert_allclose(reduce_gaussian(prior, posterior, ([0, 0], [0, 1])).log_bf, savage_dickey)
    assert_allclose(
        search_gaussian(prior, posterior, {"x": "a"}).without("x").log_bf, savage_dickey
    )


@pytest.mark.parametrize("correlated", [False, True])
def test_search_equals_refitting_every_combination(correlated):
    model = Regression(6, 1)
    mean, cov = model.prior(8)
    cov = cov * (np.kron(np.eye(2), np.ones((3, 3))) if correlated else np.eye(6))
    effects = {"a": 0, "b": [1, 3], "c": slice(4, 5)}
    search = search_gaussian((mean, cov), model.fit(mean, cov)[1], effects, null={"b": 0.5})
    table = search.table
    assert len(table.drop_duplicates(list(effects))) == 8
    for row, (a, b, c) in enumerate(table[list(effects)].to_numpy()):
        on = np.array([a, b, True, b, c, True])
        reduced = np.where(on, mean, [0, 0.5, 0, 0.5, 0, 0]), cov * np.outer(on, on)
        model.check(search.reduction(row), (mean, cov), reduced)
        assert_allclose(table.log_bf[row], search.reduction(row).log_bf, atol=1e-8)
        assert_allclose(search.reduced_prior(row)[1], reduced[1], atol=1e-12)
    assert table.log_bf.is_monotonic_decreasing
    assert_allclose(search.inclusion.probability, table.probability @ (1.0 * table[list(effects)]))


def test_independent_effects_have_their_savage_dickey_odds():
    mean = np.linspace(0, 9, 12)
    search = search_gaussian(
        (np.zeros(12), np.ones(12)), (mean, np.full(12, 0.04)), {k: k for k in range(12)}
    )
    expected = stats.norm.logpdf(0) - stats.norm.logpdf(0, mean, 0.2)
    assert_allclose(search.inclusion.log_bf, expected)
    assert "4,096" in repr(search)


PRIOR, POSTERIOR = ([0, 0], np.eye(2)), ([1, 1], np.eye(2) / 4)


@pytest.mark.parametrize(
    ("posterior", "reduced", "message"),
    [
        (POSTERIOR, [0, 0, 1], "pair"),
        (POSTERIOR, ([0], [1]), "shape"),
        (POSTERIOR, ([0, np.nan], [1, 1]), "NaN"),
        (POSTERIOR, ([0, 0], [1, -1e-12]), "semi-definite"),
        (POSTERIOR, ([0, 0], [[1, 2], [2, 1]]), "semi-definite"),
        (POSTERIOR, ([0, 0], [[1, 0], [0.5, 1]]), "not symmetric"),
        (([0, 0], np.ones((2, 2))), PRIOR, "singular"),
        (([0, 0], [4, 4]), ([0, 0], [9, 9]), "improper"),
    ],
)
def test_bad_moments(posterior, reduced, message):
    with pytest.raises(ValueError, match=message):
        reduce_gaussian(PRIOR, posterior, reduced)


@pytest.mark.parametrize(
    ("effects", "null", "message"),
    [
        ({}, 0, "must map"),
        (dict.fromkeys(range(21), 0), 0, "limit is 20"),
        ({"a": 2}, 0, "from 0 to 1"),
        ({"a": []}, 0, "from 0 to 1"),
        ({"a": 0, "b": [0, 1]}, 0, "both 'a' and 'b'"),
        ({"log_bf": 0}, 0, "Rename"),
        ({"slope": 0}, {"slop": 1}, "Did you mean 'slope'"),
        ({"a": 0}, [0, 0, 0], "`null` needs"),
    ],
)
def test_bad_effects(effects, null, message):
    with pytest.raises(ValueError, match=message):
        search_gaussian(PRIOR, POSTERIOR, effects, null)
