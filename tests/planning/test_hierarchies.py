"""Simulated mixed models, fitted in batches, against closed forms with quadrature."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pymc_theories as pmt
from pymc_theories.engine import batched_fits
from pymc_theories.estimators.base import Effort
from pymc_theories.estimators.hierarchy.sparse import Pattern
from pymc_theories.planning import scoring
from pymc_theories.planning.experiment import Experiment
from tests.comparison.normal import QUIET
from tests.planning import mixed


def fitted(theories, study, size, monkeypatch, outcomes=None):
    """Simulate under the first theory. Give the outcomes, each theory's fits, and the batched."""
    fits, batched, together = [], [], batched_fits._BatchFitter.together
    monkeypatch.setattr(
        scoring,
        "fit_many",
        lambda *x: fits.append(batched_fits.fit_many(*x)) or fits[-1],
        raising=True,
    )
    monkeypatch.setattr(
        batched_fits._BatchFitter, "together", lambda x: batched.append(together(x)) or batched[-1]
    )
    experiment, rng = Experiment(theories, study, 0.1, None), np.random.default_rng(0)
    with np.errstate(all="ignore"):
        [simulated] = experiment.simulate(theories[0], size, rng)
        drawn = simulated.drawn if outcomes is None else {"all": {"y": outcomes}}
        for theory in theories:
            experiment.scorer.score(experiment.scorer.branches[theory][0][1], drawn, size, rng)
    return np.hstack([drawn[label]["y"] for label in study.units]), fits, batched


def scores(fits, truths):
    return np.array([(x.log_evidence - y) / x.se for x, y in zip(fits, truths, strict=True)])


@pytest.mark.parametrize(
    ("form", "subjects", "size"),
    [
        ("centred", 12, 10),
        pytest.param("units", 12, 10, marks=pytest.mark.slow),
        pytest.param("non-centred", 5, 200, marks=pytest.mark.slow),
        pytest.param("non-centred", 30, 200, marks=pytest.mark.slow),
    ],
)
def test_batched_evidence_has_a_true_error(form, subjects, size, monkeypatch):
    study = mixed.study(form, mixed.table(subjects))
    y, fits, batched = fitted(mixed.THEORIES, study, size, monkeypatch)
    truths = np.transpose([mixed.log_evidence(x.reshape(subjects, -1)) for x in y])
    z = np.concatenate([scores(*pair) for pair in zip(fits, truths, strict=True)])
    assert all(len(own) >= 0.9 * size for own in batched)
    assert all(x.doubt is None and x.se <= 0.1 for own in fits for x in own)
    assert abs(z).max() < 4.5
    assert np.sqrt(np.mean(z**2)) < (1.15 if size > 100 else 1.5)


def groups_around(centre, count=24):
    """One observation of each group, whose mean is a function of `d`."""
    with pm.Model() as model:
        mean = centre(pm.Normal("d", 0.5, 1)) + 0.5 * pm.Normal("u", shape=count)
        pm.Normal("y", mean, 0.5, observed=np.zeros(count))
    return pmt.Study("groups", model)


def by_quadrature(y, centre, allowed=True):
    d = np.linspace(-8, 8, 16000)
    prior = stats.norm.logpdf(d, 0.5) + np.where(allowed is True or allowed(d), 0, -np.inf)
    likelihood = stats.norm.logpdf(y[:, None], centre(d), np.sqrt(0.5)).sum(0)
    return special.logsumexp(prior + likelihood) - special.logsumexp(prior)


def test_a_second_mode_is_not_lost(monkeypatch):
    y = np.random.default_rng(1).normal(2.0, 0.7, (6, 24))
    _, [fits], [batched] = fitted([pmt.Theory("any")], groups_around(abs), 6, monkeypatch, y)
    assert not batched
    assert abs(scores(fits, [by_quadrature(x, abs) for x in y])).max() < 4


def test_a_hard_constraint_is_not_integrated_over(monkeypatch):
    theory = pmt.Theory("above", where=lambda v: v["d"] ** 3 > 0.001)
    y = np.random.default_rng(1).normal(0.15, 0.7, (8, 24))
    _, [fits], _ = fitted([theory], groups_around(lambda d: d), 8, monkeypatch, y)
    assert (
        abs(scores(fits, [by_quadrature(x, lambda d: d, lambda d: d > 0.1) for x in y])).max() < 4
    )


def test_a_model_that_is_gaussian_throughout_is_exact(monkeypatch):
    y, [fits], [batched] = fitted([pmt.Theory("any")], groups_around(lambda d: d), 6, monkeypatch)
    truths = stats.multivariate_normal.logpdf(y, np.full(24, 0.5), 1 + 0.5 * np.eye(24))
    np.testing.assert_allclose([batched[i].log_evidence for i in range(6)], truths, atol=1e-6)
    np.testing.assert_allclose([x.log_evidence for x in fits], truths, atol=1e-3)


def test_effects_that_are_not_gaussian_get_full_fits():
    with pm.Model() as model:
        pm.Poisson(
            "y", pm.math.exp(pm.HalfNormal("sd") * pm.Normal("u", shape=24)), observed=[1] * 24
        )
    experiment = Experiment([theory := pmt.Theory("any")], pmt.Study("counts", model), 0.1, None)
    [problem] = experiment.scorer.branches[theory][0][1].problems
    with np.errstate(all="ignore"):
        assert (
            batched_fits._BatchFitter(
                problem, range(5), np.random.default_rng(0), Effort(0.1), ()
            ).effects
            is None
        )


@pytest.mark.parametrize(("width", "border"), [(2, 1), (3, 2), (4, 0)])
def test_blocks_are_factored_as_a_dense_matrix_is(width, border):
    rng, size = np.random.default_rng(0), 9 * width + border
    links = np.ones((size, size), bool)
    links[: 9 * width, : 9 * width] = np.kron(np.eye(9), np.ones((width, width)))
    pattern = Pattern.of(links).for_many()
    noise = rng.normal(size=(3, size, size))
    matrices = ((noise + noise.mT) * links + 20 * np.eye(size))[:, pattern.order][
        ..., pattern.order
    ]
    matrices[1, 2, 2] = -1.0
    with np.errstate(all="ignore"):
        factors, sound = pattern.factors(
            pattern.entries_of(pattern.probes @ matrices, np.ones((1, size)))
        )
    right = rng.normal(size=(3, 2, size))
    assert pattern.in_blocks
    assert sound.tolist() == [True, False, True]
    solved = factors.colour(factors.whiten(right))
    np.testing.assert_allclose((solved @ matrices)[sound], right[sound], atol=1e-10)
    volumes = (size * np.log(2 * np.pi) - np.linalg.slogdet(matrices)[1]) / 2
    np.testing.assert_allclose(factors.log_volume[sound], volumes[sound])


@pytest.mark.slow
def test_an_executor_gives_the_same_numbers():
    study, options = mixed.study("centred", mixed.table(8)), {"simulations": 12, **QUIET}
    alone = pmt.recover(mixed.THEORIES, study, **options)
    with ThreadPoolExecutor(2) as pool:
        shared = pmt.recover(mixed.THEORIES, study, executor=pool, **options)
    pd.testing.assert_frame_equal(alone.estimates, shared.estimates)
