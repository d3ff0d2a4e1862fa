"""The effects of groups are told from fixed effects, however the hierarchy is written."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest

from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.group_effects import group_effects

GROUP, X = np.repeat(np.arange(5), 4), np.tile(np.arange(4.0), 5)
Y = np.random.default_rng(0).normal(size=20)


def standard(shape=5):
    return pm.Normal("u", shape=shape)


def spread():
    return pm.HalfNormal("tau")


def factor():
    return pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.HalfNormal.dist())[0]


def lines(u):
    return u[GROUP, 0] + u[GROUP, 1] * X


GROUPED = {
    "centred": lambda noise: pm.Normal("u", pm.Normal("m"), spread(), shape=5)[GROUP],
    "known spread": lambda noise: pm.Normal("u", pm.Normal("m"), 2, shape=5)[GROUP],
    "beta": lambda noise: pm.Beta("u", spread(), 2, shape=5)[GROUP],
    "gamma": lambda noise: pm.Gamma("u", 2, spread(), shape=5)[GROUP],
    "correlated": lambda noise: lines(pm.MvNormal("u", np.zeros(2), chol=factor(), shape=(5, 2))),
    "offsets": lambda noise: (pm.Normal("m") + spread() * standard())[GROUP],
    "indexed first": lambda noise: standard()[GROUP] * X * spread(),
    "scaled predictor": lambda noise: spread() * X * standard()[GROUP],
    "log scale": lambda noise: pm.math.exp(pm.Normal("log_tau")) * standard()[GROUP],
    "precision": lambda noise: standard()[GROUP] / pm.math.sqrt(pm.Gamma("precision", 2, 2)),
    "zero sum": lambda noise: (spread() * pm.ZeroSumNormal("u", shape=5))[GROUP],
    "cholesky": lambda noise: lines(pm.math.dot(factor(), standard((2, 5))).T),
    "matmul": lambda noise: lines(standard((5, 2)) @ factor().T),
    "in units of noise": lambda noise: (noise * spread() * standard())[GROUP],
}
FIXED = {
    "cell means": lambda noise: standard()[GROUP],
    "conjugate": lambda noise: pm.Normal("u", 0, 3 * noise, shape=5)[GROUP],
    "effect sizes": lambda noise: (noise * standard())[GROUP],
    "amplitudes": lambda noise: standard()[GROUP] * pm.math.exp(-X / spread()),
    "gain": lambda noise: spread() * (np.c_[X, X**2] @ standard(2)),
    "interaction": lambda noise: pm.Normal("slope") * standard()[GROUP],
    "scalar": lambda noise: pm.Normal("u", 0, spread()) * X,
}


@pytest.mark.parametrize("name", [*GROUPED, *FIXED])
def test_by_hand(name):
    with pm.Model() as model:
        noise = pm.HalfNormal("noise")
        pm.Normal("y", (GROUPED | FIXED)[name](noise), noise, observed=Y)
    assert group_effects(ModelGraph.of(model)) == ["u"] * (name in GROUPED)


@pytest.mark.parametrize(("noncentered", "suffix"), [(True, "_offset"), (False, "")])
def test_bambi(noncentered, suffix):
    data = pd.DataFrame({"y": Y, "x": X, "level": [*"abcd"] * 5, "id": GROUP.astype(str)})
    data = data.astype({"level": "category", "id": "category"})
    model = bmb.Model("y ~ level + (x | id)", data, noncentered=noncentered)
    model.build()
    found = group_effects(ModelGraph.of(model.backend.model))
    assert found == [f"1|id{suffix}", f"x|id{suffix}"]
