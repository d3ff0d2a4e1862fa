"""The default Bayes factor of a linear model from the rows' covariance, and some designs for it.

It shares nothing with the package: a term's covariance is a product of its parts' kernels.
"""

import itertools

import numpy as np
import pandas as pd
from scipy import special, stats


def design(seed, subjects=6, repeats=1, kept=1.0):
    """Two crossed factors within subjects, and two covariates."""
    rng = np.random.default_rng(seed)
    rows = itertools.product(
        range(subjects), ["lo", "mid", "up"], ["left", "right"], range(repeats)
    )
    data = pd.DataFrame(rows, columns=["ID", "a", "b", "repeat"])
    data["x"] = rng.normal(size=len(data))
    data["z"] = data["x"] + rng.normal(3, 1, len(data))
    effects = rng.normal(size=subjects)[data["ID"]] + (data["a"] == "up") + 0.4 * data["x"]
    return data.assign(y=10 + 3 * (effects + rng.normal(size=len(data)))).sample(
        frac=kept, random_state=seed
    )


def same(column):
    return np.equal.outer(column.to_numpy(), column.to_numpy()).astype(float)


def kernels(data, terms, scales=(0.5, 1.0, 2**0.5 / 4)):
    """Give each g's scale and the covariance that it multiplies."""
    found, covariates = [], []
    for term in terms:
        own, _, group = term.partition("|")
        parts = [] if own == "1" else own.split(":")
        if {*parts} & {"x", "z"}:
            columns = [
                data[p] - data[p].mean() if p in "xz" else (data[p] == "left") - 0.5 for p in parts
            ]
            covariates.append(np.prod(columns, 0))
            continue
        kernel = same(data[group]) if group else 1.0
        for part in parts:
            kernel = kernel * (same(data[part]) - 1 / data[part].nunique())
        found.append((scales[bool(group)], kernel))
    if covariates:
        z = np.transpose(covariates) - np.mean(covariates, 1)
        found.append((scales[2], len(z) * z @ np.linalg.pinv(z)))
    return found


def log_factor(data, terms, points=2**11, **options):
    """Average the Bayes factor against the intercept alone over the priors of the g."""
    if not (own := kernels(data, terms, **options)):
        return 0.0
    basis = np.linalg.svd(np.ones((1, len(data))))[2][1:]
    y, reduced = basis @ data["y"].to_numpy(), np.array([basis @ k @ basis.T for _, k in own])
    uniforms = stats.qmc.Sobol(len(own), rng=0).random(points)
    g = stats.invgamma.ppf(uniforms, 0.5) * np.square([r for r, _ in own]) / 2
    covariances = np.eye(len(y)) + np.tensordot(g, reduced, 1)
    squares = np.linalg.solve(covariances, y) @ y / (y @ y)
    logs = -(np.linalg.slogdet(covariances)[1] + len(y) * np.log(squares)) / 2
    return special.logsumexp(logs) - np.log(points)
