"""The effects of groups are told from fixed effects, however the hierarchy is written."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.group_effects import group_effects, read_effects

GROUP, X = np.repeat(np.arange(5), 4), np.tile(np.arange(4.0), 5)
SIDE, MARKS = np.arange(5) % 2, np.eye(5)[GROUP]
PREDICTORS = np.random.default_rng(1).normal(size=(20, 6))
Y = np.random.default_rng(0).normal(size=20)


def standard(shape=5):
    return pm.Normal("u", shape=shape)


def spread(name="tau"):
    return pm.HalfNormal(name)


def real(name, *args, **options):
    return pm.Normal(name, *args, **options)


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
    "design matrix": lambda noise: spread() * (MARKS @ standard()),
    "known kinship": lambda noise: spread() * (np.tri(5) @ standard())[GROUP],
    "demeaned": lambda noise: (spread() * ((u := standard()) - u.mean()))[GROUP],
    "reference level": lambda noise: spread() * pt.concatenate([[0], standard()])[GROUP],
    "log linear": lambda noise: (pt.exp(real("l") + real("b") * SIDE) * standard())[GROUP],
    "switch": lambda noise: (pt.switch(SIDE, spread(), spread("b")) * standard())[GROUP],
    "blend": lambda noise: ((spread() * (1 - SIDE) + spread("b") * SIDE) * standard())[GROUP],
    "power of ten": lambda noise: 10 ** real("l") * standard()[GROUP],
    "sigmoid": lambda noise: pt.sigmoid(real("l")) * standard()[GROUP],
    "flat log": lambda noise: pt.exp(pm.Flat("l")) * standard()[GROUP],
    "vague": lambda noise: standard()[GROUP] / pt.sqrt(pm.Gamma("precision", 1e-4, 1e-4)),
    "under a gain": lambda noise: spread("gain") * (real("m") + spread() * standard())[GROUP],
    "few centred": lambda noise: pm.Normal("u", real("m"), spread(), shape=2)[GROUP % 2],
    "few correlated": lambda noise: (standard((3, 2)) @ factor().T)[GROUP % 3, 0],
}
FIXED = {
    "lapse": lambda noise: standard(2)[GROUP % 2] * (1 - pm.Beta("lapse", 1, 9)),
    "lapse of many": lambda noise: standard()[GROUP] * (1 - pm.Beta("lapse", 1, 1)),
    "attention": lambda noise: standard()[GROUP] * pm.Beta("attends", 9, 1),
    "temperature": lambda noise: spread() * standard(3)[GROUP % 3],
    "temperature first": lambda noise: (spread() * standard((2, 3)))[GROUP % 2, GROUP % 3],
    "features": lambda noise: spread() * (PREDICTORS @ standard(6)),
    "summed features": lambda noise: spread() * (PREDICTORS * standard(6)).sum(1),
    "gain of a sum": lambda noise: spread() * (real("m") + standard()[GROUP]),
    "scalar weights": lambda noise: spread() * sum(real(f"b{i}") * X**i for i in range(6)),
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


def correlated(tau):
    rho, first, second = pt.tanh(real("r")), real("u0", shape=5), real("u1", shape=5)
    return tau * first + spread("other") * (rho * first + pt.sqrt(1 - rho**2) * second)


SEVERAL = {
    "stacked": lambda tau: (pt.stack([real(f"u{i}", shape=5) for i in "01"], 1) @ factor().T)[:, 1],
    "joined": lambda tau: tau * pt.concatenate([real("u0", shape=2), real("u1", shape=3)]),
    "correlated": correlated,
    "centred loop": lambda tau: pt.stack([real(f"u{i}", 0, tau) for i in range(5)]),
    "loop": lambda tau: pt.stack([tau * real(f"u{i}") for i in range(5)]),
    "scaled loop": lambda tau: tau * pt.stack([real(f"u{i}") for i in range(5)]),
}


@pytest.mark.parametrize("name", SEVERAL)
def test_effects_in_several_variables(name):
    with pm.Model() as model:
        pm.Normal("y", real("m") + SEVERAL[name](spread())[GROUP], observed=Y)
    expected = [name for name in model.named_vars if name.startswith("u")]
    assert group_effects(ModelGraph.of(model)) == expected


@pytest.mark.parametrize(
    ("mean", "unclear"),
    [
        (lambda: spread() * standard(2)[GROUP % 2], ["u"]),
        (lambda: real("u", 0, 2, shape=5)[GROUP], ["u"]),
        (lambda: standard(2)[GROUP % 2], []),
        (lambda: spread() * standard()[GROUP], []),
    ],
)
def test_fixed_effects_that_could_be_random_are_named(mean, unclear):
    with pm.Model() as model:
        pm.Normal("y", mean(), observed=Y)
    assert read_effects(ModelGraph.of(model)).unclear == unclear


@pytest.mark.parametrize("levels", [3, 5])
@pytest.mark.parametrize(("noncentered", "suffix"), [(True, "_offset"), (False, "")])
def test_bambi(noncentered, suffix, levels):
    data = pd.DataFrame(
        {"y": Y, "x": X, "level": [*"abcd"] * 5, "id": (GROUP % levels).astype(str)}
    )
    data = data.astype({"level": "category", "id": "category"})
    model = bmb.Model("y ~ level + (x | id)", data, noncentered=noncentered)
    model.build()
    found = group_effects(ModelGraph.of(model.backend.model))
    assert found == [f"1|id{suffix}", f"x|id{suffix}"]
