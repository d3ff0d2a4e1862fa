"""Random intercepts and slopes over ten days, written in several ways, and their true evidence."""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

import pymc_theories as pmt

DAYS = np.arange(10.0)
THEORIES = [
    pmt.Theory("slows", {"slope": pmt.Positive()}),
    pmt.Theory("null", {"slope": pmt.Absent()}),
]
POOLING = [
    pmt.Varying("level", sd=pm.HalfNormal.dist(30)),
    pmt.Varying("slope", sd=pm.HalfNormal.dist(10)),
    pmt.Shared("sigma"),
]


def table(subjects, seed=0):
    rng = np.random.default_rng(seed)
    levels, slopes = rng.normal([[250], [10]], [[25], [6]], (2, subjects))
    y = rng.normal(levels[:, None] + slopes[:, None] * DAYS, 25).ravel()
    labels = np.repeat([f"s{i}" for i in range(subjects)], len(DAYS))
    return pd.DataFrame({"subject": labels, "day": np.tile(DAYS, subjects), "y": y})


def one_model(rows, is_centred=False):
    who, labels = pd.factorize(rows["subject"])
    with pm.Model(coords={"subject": labels}) as model:
        means = pm.Normal("level", 250, 50), pm.Normal("slope", 0, 10)
        spreads = pm.HalfNormal("level_sd", 30), pm.HalfNormal("slope_sd", 10)
        a, b = (
            pm.Normal(name, mean, sd, dims="subject")
            if is_centred
            else mean + sd * pm.Normal(name, dims="subject")
            for name, mean, sd in zip("ab", means, spreads, strict=True)
        )
        mean = a[who] + b[who] * rows["day"].to_numpy()
        pm.Normal("y", mean, pm.HalfNormal("sigma", 40), observed=rows["y"].to_numpy())
    return model


def one_subject(rows):
    with pm.Model() as model:
        mean = pm.Normal("level", 250, 50) + pm.Normal("slope", 0, 10) * rows["day"].to_numpy()
        pm.Normal("y", mean, pm.HalfNormal("sigma", 40), observed=rows["y"].to_numpy())
    return model


def study(form, rows):
    if form == "units":
        return pmt.Study("days", one_subject, rows, by="subject", pooling=POOLING)
    return pmt.Study("days", partial(one_model, is_centred=form == "centred"), rows)


def log_evidence(y):
    """Give both theories' evidence for outcomes shaped subjects by days.

    Given the three scales, the subjects' least-squares lines are normal around the group's. The
    scales are integrated on a grid of their logs.
    """
    x, count = np.c_[np.ones_like(DAYS), DAYS], len(y)
    lines, squares = np.linalg.lstsq(x, y.T)[:2]
    free, unit = count * (len(DAYS) - 2), np.linalg.inv(x.T @ x)
    steps = np.linspace(-12, 2, 100)
    noise = np.log(squares.sum() / free) / 2 + np.linspace(-7, 7, 21) / np.sqrt(2 * free)
    logs = np.log(30) + steps, np.log(10) + steps, noise
    a, b, sigma = scales = np.exp(np.meshgrid(*logs, indexing="ij"))
    rest = sum(
        stats.halfnorm.logpdf(own, scale=scale) + np.log(own * np.diff(grid)[0])
        for own, scale, grid in zip(scales, (30, 10, 40), logs, strict=True)
    )
    rest -= free * np.log(np.sqrt(2 * np.pi) * sigma) + squares.sum() / sigma**2 / 2
    rest += count * np.log(np.linalg.det(unit)) / 2
    p, q, r = a**2 + sigma**2 * unit[0, 0], sigma**2 * unit[0, 1], b**2 + sigma**2 * unit[1, 1]

    def normal(p, q, r, scatter, n):
        det = p * r - q**2
        distance = (r * scatter[0, 0] - 2 * q * scatter[0, 1] + p * scatter[1, 1]) / det
        return -n * np.log(2 * np.pi * np.sqrt(det)) - distance / 2

    rest += normal(p, q, r, np.cov(lines) * (count - 1), count - 1) - np.log(count)
    gap = lines.mean(1) - [250, 0]
    p, q, r = p / count + 50**2, q / count, r / count
    null, present = (normal(p, q, r + own, np.outer(gap, gap), 1) for own in (0, 10**2))
    det = p * (r + 10**2) - q**2
    mean, variance = 10**2 * (p * gap[1] - q * gap[0]) / det, 10**2 * (p * r - q**2) / det
    positive = np.log(2) + special.log_ndtr(mean / np.sqrt(variance))
    return special.logsumexp(rest + present + positive), special.logsumexp(rest + null)
