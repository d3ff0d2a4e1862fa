"""A linear mixed model in several spellings, and its closed forms."""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import optimize, stats

import pymc_theories as pmt

FREE, FLAT = pmt.Theory("free"), pmt.Theory("flat", {"slope": pmt.Absent()})


def growth(subjects=8, days=5, seed=0, slopes=0.0, spread=1.0):
    rng = np.random.default_rng(seed)
    subject, day = np.tile(np.arange(subjects), days), np.repeat(np.arange(days), subjects)
    level, slope = rng.normal([2, 1], [spread, slopes], (subjects, 2)).T
    y = rng.normal(level[subject] + slope[subject] * day, 0.7)
    return pd.DataFrame({"subject": subject, "day": day.astype(float), "y": y})


def line(rows):
    with pm.Model() as model:
        mean = pm.Normal("level", 0, 3) + pm.Normal("slope", 0, 3) * rows["day"].to_numpy()
        pm.Normal("y", mean, pm.HalfNormal("noise"), observed=rows["y"].to_numpy())
    return model


def nested(rows, centred=False, of="level"):
    """The subjects differ in their level, or in their slope."""
    subject, labels = pd.factorize(rows["subject"])
    day = rows["day"].to_numpy()
    with pm.Model(coords={"person": labels}) as model:
        tau = pm.HalfNormal("tau", 2)
        u = pm.Normal("u", 0, tau if centred else 1, dims="person") * (1 if centred else tau)
        mean = pm.Normal("level", 0, 3) + pm.Normal("slope", 0, 3) * day
        mean += u[subject] * (day if of == "slope" else 1)
        pm.Normal("y", mean, pm.HalfNormal("noise"), observed=rows["y"].to_numpy())
    return model


def varying(rows, effect="level", shared=("level", "slope", "noise")):
    pooling = [pmt.Shared(name) for name in shared if name != effect]
    pooling.append(pmt.Varying(effect, sd=pm.HalfNormal.dist(2)))
    return pmt.Study("s", line, rows, by="subject", pooling=pooling)


def covariance(rows, tau, noise):
    same = np.equal.outer(*[rows["subject"].to_numpy()] * 2)
    return tau**2 * same + noise**2 * np.eye(len(rows))


def greatest(y, design, covariance_at, start):
    """Maximise a Gaussian likelihood, with the coefficients by generalised least squares."""

    def loss(x):
        cov = covariance_at(x)
        weighted = np.linalg.solve(cov, design)
        mean = design @ np.linalg.solve(design.T @ weighted, weighted.T @ y)
        return -stats.multivariate_normal.logpdf(y, mean, cov)

    return -optimize.minimize(loss, start).fun


def greatest_of(rows, design):
    return greatest(rows["y"].to_numpy(), design, lambda x: covariance(rows, *x), [1.0, 1.0])
