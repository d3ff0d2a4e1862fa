"""The exact steps must not take a model for simpler than it is."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_theories as pmt
from tests.engine.checks import check_evidence, evidence_of
from tests.problems import PROBLEMS
from tests.problems.truth import integrate, log_normal


def log_cluster(y, sd):
    """Unit noise around one mean, whose prior is centred at zero."""
    scatter = log_normal(y, y.mean()).sum() + np.log(2 * np.pi / len(y)) / 2
    return scatter + log_normal(y.mean(), 0, np.hypot(sd, len(y) ** -0.5))


def test_rows_on_either_side_of_a_change_point_are_not_merged():
    t = np.arange(140)
    y = np.random.default_rng(0).random(140) < np.where(t < 50, 0.8, 0.3)
    with pm.Model() as model:
        pm.Bernoulli("y", pt.switch(t < pm.DiscreteUniform("at", 1, 139), 0.8, 0.3), observed=y)
    fits = stats.bernoulli.logpmf(y, np.where(t < t[1:, None], 0.8, 0.3)).sum(1)
    check_evidence(model, special.logsumexp(fits) - np.log(139))


def test_a_mean_over_merged_rows_still_counts_them_all():
    dose = np.repeat([10.0, 20, 30, 40], [150, 90, 40, 20])
    y = np.random.default_rng(0).random(300) < special.expit(0.1 * (dose.clip(0, 30) - 17))
    with pm.Model() as model:
        felt = pt.minimum(dose, pm.Normal("most", 30, 5))
        pm.Bernoulli("y", logit_p=0.1 * (felt - felt.mean()), observed=y)
    most = np.arange(0.025, 60, 0.05)
    felt = np.minimum(dose, most[:, None])
    fits = stats.bernoulli.logpmf(y, special.expit(0.1 * (felt - felt.mean(1, keepdims=True))))
    check_evidence(model, special.logsumexp(fits.sum(1) + log_normal(most, 30, 5), b=0.05))


@pytest.mark.parametrize("seed", range(4))
def test_rows_are_merged_only_where_every_column_repeats(seed):
    rng = np.random.default_rng(seed)
    x, trials = rng.integers(-1, 2, 600), rng.integers(1, 3 + seed, 600)
    y, is_late = rng.binomial(trials, 0.5 + 0.1 * x), np.arange(600) >= 400
    with pm.Model() as model:
        # On odd seeds, what parts the rows is their position, which no column holds.
        shift = pm.math.concatenate([np.zeros(400), np.ones(200)]) if seed % 2 else is_late
        pm.Binomial("y", trials, logit_p=pm.Normal("b") * (x + shift), observed=y)

    def joint(b):
        chance = 1 / (1 + np.exp(-np.outer(b, x + is_late)))
        return log_normal(b) + stats.binom.logpmf(y, trials, chance).sum(1)

    check_evidence(model, integrate(joint, (-2, 2, 800)))


def test_the_draws_of_exchangeable_labels_come_in_every_order():
    result = evidence_of(PROBLEMS["five_components"](0)[0])
    name = next(iter(result.idata.posterior.data_vars))
    draws = result.idata.posterior[name].to_numpy().reshape(-1, 5)
    assert np.bincount(draws.argmax(1)) / len(draws) == pytest.approx(0.2, abs=0.06)


@pytest.mark.parametrize("scale", [1e2, 1e6])
def test_uneven_weights_are_no_symmetry_and_no_component_is_left_empty(scale):
    rng = np.random.default_rng(0)
    first, second = rng.normal(scale, 1, 20), rng.normal(scale + 30, 1, 10)
    with pm.Model() as model:
        means = pm.Normal("means", 0, scale, shape=2)
        pm.NormalMixture("y", [0.3, 0.7], means, 1, observed=np.r_[first, second])
    shares = special.logsumexp(np.log([[0.3, 0.7], [0.7, 0.3]]) @ [20, 10])
    check_evidence(
        model, log_cluster(first, scale) + log_cluster(second, scale) + shares, slack=2e-3
    )


def test_a_bound_on_one_label_is_no_symmetry():
    y = np.random.default_rng(0).normal([[-15], [15]], 1, (2, 15))
    with pm.Model() as model:
        pm.NormalMixture("y", [0.5, 0.5], pm.Normal("means", 0, 10, shape=2), 1, observed=y.ravel())
    bounded = pmt.Theory("bounded", where=lambda v: v["means"][0] < 10).apply(model)
    truth = sum(log_cluster(x, 10) for x in y) + 30 * np.log(0.5) - stats.norm.logcdf(1)
    assert check_evidence(bounded, truth).idata.posterior["means"][..., 0].max() < 10


WEIGHTS = np.triu(np.tril(np.ones((9, 9)), 1), -1)
MEANS = {
    "a rare pattern": lambda z, xp: 3.0 * z[:-3] * z[1:-2] * (1 - z[2:-1]) * (1 - z[3:]),
    "a table of neighbours": lambda z, xp: xp.add(np.array([[0, 3.0], [0, 0]]), 0)[z[:-1], z[1:]],
    "a moving row": lambda z, xp: xp.add(np.arange(6.0).reshape(2, 3), z[:3])[z[3:6], :].sum(1),
    "a banded product": lambda z, xp: 3.0 * (xp.dot(WEIGHTS, z) > 2),
    "a running sum": lambda z, xp: xp.cumsum(z.reshape((3, 3)), axis=0).T.ravel(),
    "a look-up by state": lambda z, xp: 2.0 * z[z[:4] + np.arange(4)] * z[5:],
    "a mean up to a state": lambda z, xp: z[:3] + xp.add(np.arange(4.0), 0)[: z[3:6].sum()].sum(),
    "a sort": lambda z, xp: 2.0 * xp.concatenate([xp.sort(z[:4]), z[4:]]),
}


@pytest.mark.parametrize("name", MEANS)
def test_a_sum_over_states_sees_every_dependence(name):
    states = np.array(list(itertools.product([0, 1], repeat=9)))
    means = np.array([MEANS[name](z, np) for z in states])
    y = np.random.default_rng(0).normal(2, 1, means.shape[1])
    with pm.Model() as model:
        pm.Normal("y", MEANS[name](pm.Bernoulli("z", 0.1, shape=9), pt), 1, observed=y)
    joint = stats.bernoulli.logpmf(states, 0.1).sum(1) + log_normal(y, means).sum(1)
    assert check_evidence(model, special.logsumexp(joint), slack=1e-9).kind == "exact"


@pytest.mark.parametrize("mean", [6, 60, 600])
def test_counts_are_summed_only_under_a_ceiling_that_holds_them(mean):
    y = np.random.default_rng(0).poisson(3, 12)
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", mean, shape=12), 3 / mean, observed=y)
    check_evidence(model, stats.poisson.logpmf(y, 3).sum())


def test_an_order_holds_below_the_smallest_float_and_a_ratio_is_refused():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 0.001, 0.001, shape=2), observed=[60, 3])
    order = pmt.Theory("order", where=lambda v: v["rate"][0] > v["rate"][1])
    free = stats.nbinom.logpmf([60, 3], 0.001, 0.001 / 1.001).sum()
    check_evidence(order.apply(model), free + np.log(2))
    ratio = pmt.Theory("ratio", where=lambda v: v["rate"][0] > 2 * v["rate"][1])
    with pytest.raises(pmt.InvalidModelError, match="below the smallest float"):
        evidence_of(ratio.apply(model))


def test_an_index_of_one_element_keeps_its_axes():
    columns = np.array([0, 1, 1, 0, 1])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", shape=(2, 2))[[[1]], columns], 1, observed=np.zeros((1, 5)))
    check_evidence(model, log_cluster(np.zeros(2), 1) + log_cluster(np.zeros(3), 1))


@pytest.mark.parametrize(("share", "rate"), [(0.1, 60.0), (1e-4, 60.0)])
def test_a_mode_above_the_first_ceiling_is_counted(share, rate):
    y, counts = np.array([1, 2, 0, 1, 3, 2, 1, 1, 2, rate]), np.arange(200)
    with pm.Model() as model:
        mean = pt.switch(pm.Bernoulli("is_large", share, shape=10), rate, 2.0)
        pm.StudentT("y", nu=4, mu=pm.Poisson("n", mean), sigma=0.5, observed=y)
    prior = np.array([share, 1 - share]) @ stats.poisson.pmf(counts, [[rate], [2]])
    check_evidence(model, np.log(stats.t.pdf(y[:, None], 4, counts, 0.5) @ prior).sum())


@pytest.mark.parametrize("coding", ["one hot", "softmax", "covariance"])
def test_thirty_latent_classes_are_summed_exactly(coding):
    y, table = np.random.default_rng(0).normal(size=(30, 3)), 2.0 * np.eye(3)
    means = {"one hot": np.eye(3), "softmax": special.softmax(table, 1)}.get(coding, table)
    spreads = np.array([1, 2, 3.0]) if coding == "covariance" else np.ones(3)
    with pm.Model() as model:
        z = pm.Categorical("z", np.ones(3) / 3, shape=30)
        mean = {
            "one hot": pt.zeros((30, 3))[np.arange(30), z].set(1),
            "softmax": pt.special.softmax(pt.as_tensor(table)[z], axis=1),
        }.get(coding, pt.as_tensor(table)[z])
        pm.MvNormal("y", mean, pt.as_tensor(spreads[:, None, None] ** 2 * np.eye(3))[z], observed=y)
    fits = log_normal(y[:, None], means, spreads[:, None]).sum(-1)
    truth = special.logsumexp(fits, 1, 1 / 3).sum()
    assert check_evidence(model, truth, slack=1e-9).kind == "exact"
