"""Time a hierarchy of learners beside the same evidence written by hand in NumPy.

    python -m tests.benchmarks.learners [CSV]

Each person has a learning rate, an inverse temperature and a stickiness, which vary. The data are
simulated, unless CSV is data2.csv of Gershman (2018), from github.com/sjgershm/exploration.
"""

import sys
import time

import numpy as np
from scipy import special, stats

import pymc_theories as pmt
from examples import learning_rules

REPLICATES = 16


def log_likelihood(x, choice, reward):
    """Units by draws, for draws of the logit rate, the log inverse temperature and stickiness."""
    rate, beta, stickiness = special.expit(x[..., :1]), np.exp(x[..., 1:2]), x[..., 2:]
    first, second = np.zeros((2, *x.shape[:2], choice.shape[-1]))
    total = 0.0
    for t in range(choice.shape[1] - 1):
        c, r, following = choice[:, None, t], reward[:, None, t], choice[:, None, t + 1]
        first += rate * (1 - c) * (r - first)
        second += rate * c * (r - second)
        logit = beta * (second - first) + stickiness * (2 * c - 1)
        total -= np.log1p(np.exp((1 - 2 * following) * logit)).sum(-1)
    return total + choice.shape[-1] * np.log(0.5)


def log_prior(group):
    """The priors of `learning_rules`, on the three means and the logs of the three spreads."""
    logit, log_beta, stickiness, log_sd = *group[:, :3].T, group[:, 3:]
    rate = np.log(6) + 2 * (special.log_expit(logit) + special.log_expit(-logit))
    spreads = (stats.halfnorm.logpdf(np.exp(log_sd)) + log_sd).sum(-1)
    return rate + stats.norm.logpdf(log_beta, 1) + stats.norm.logpdf(stickiness) + spreads


def draw(mean, cov, size, rng):
    """Student draws at Sobol points, for each of several means, with their log densities."""
    u = np.stack([stats.qmc.Sobol(mean.shape[-1], rng=rng).random(size) for _ in mean])
    u = u.clip(1e-12, 1 - 1e-12)
    z, factor = (2 * u - 1) / np.sqrt(2 * u * (1 - u)), 0.8 * np.linalg.cholesky(cov)  # t, df 2
    volume = np.log(factor.diagonal(0, 1, 2)).sum(-1, keepdims=True)
    return mean[:, None] + z @ factor.mT, -1.5 * np.log(2 + z * z).sum(-1) - volume


def refit(x, weights):
    mean = (weights[..., None] * x).sum(1)
    gaps = x - mean[:, None]
    return mean, (weights[..., None] * gaps).mT @ gaps + 1e-4 * np.eye(x.shape[-1])


def weigh(units, group, data, sizes, rng):
    (x, log_q), ([points], [log_g]) = draw(*units, sizes[0], rng), draw(*group, sizes[1], rng)
    points = points.clip(-30, 30)
    own = np.vstack([log_likelihood(x[[i]], *(y[[i]] for y in data)) for i in range(len(x))])
    mean, precision = points[:, :3], np.exp(-2 * points[:, 3:])
    constant = -(mean**2 * precision / 2 + points[:, 3:] + np.log(2 * np.pi) / 2).sum(-1)
    pairs = np.c_[mean * precision, -precision / 2] @ np.concatenate([x, x * x], -1).mT
    pairs += (np.nan_to_num(own, nan=-np.inf) - log_q)[:, None] + constant[:, None]
    top = pairs.max(-1)
    pairs = np.exp(pairs - top[..., None])
    each = pairs.sum(-1)
    log_weights = log_prior(points) - log_g + (np.log(each / sizes[0]) + top).sum(0)
    return x, points, log_weights, pairs / each[..., None]


def by_hand(trials, seed, size=512):
    """Adapt for six rounds, and then average independent replicates."""
    rng, count = np.random.default_rng(seed), trials["subject"].nunique()
    columns = trials["choice"] - 1.0, trials["reward"] / learning_rules.REWARD_SCALE
    data = [x.to_numpy().reshape(count, -1, learning_rules.TRIALS).mT for x in columns]
    units = np.tile([0.0, 1, 0], (count, 1)), np.tile(np.eye(3), (count, 1, 1))
    group = np.array([[0.0, 1, 0, -0.5, -0.5, -0.5]]), 0.25 * np.eye(6)[None]
    for power in (0.1, 0.2, 0.4, 0.7, 1, 1):
        x, points, log_weights, given = weigh(units, group, data, (size, 512), rng)
        weights = special.softmax(power * log_weights)
        units, group = refit(x, weights @ given), refit(points[None], weights[None])
    totals = np.array(
        [
            special.logsumexp(weigh(units, group, data, (size, 256), rng)[2])
            for _ in range(REPLICATES)
        ]
    )
    return special.logsumexp(totals) - np.log(256 * REPLICATES), totals.std(
        ddof=1
    ) / REPLICATES**0.5


def by_compare(trials, seed):
    study = pmt.Study("bandits", data=trials, by="subject", pooling=learning_rules.POOLING)
    result = pmt.compare(learning_rules.THEORIES[:1], study, random_seed=seed, progressbar=False)
    return result.table.iloc[0, :2]


def main():
    trials = learning_rules.read(sys.argv[1]) if sys.argv[1:] else learning_rules.simulate(1)
    print("| Route | Seed | Log evidence | se | CPU s |\n|---|---|---|---|---|")
    for name, route in (("pymc_theories", by_compare), ("NumPy by hand", by_hand)):
        for seed in range(1, 4):
            start = time.process_time()
            with np.errstate(all="ignore"):
                value, se = route(trials, seed)
            print(
                f"| {name} | {seed} | {value:.3f} | {se:.3f} | {time.process_time() - start:.1f} |"
            )


if __name__ == "__main__":
    main()
