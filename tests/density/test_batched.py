"""The batched density and its gradient are PyMC's own."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

from pymc_theories.density import sharing
from pymc_theories.density.audit import audit
from pymc_theories.density.batched import Batch, Program
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.target import Density
from tests.density.models import MODELS

pytestmark = pytest.mark.filterwarnings("ignore:PyTensor could not link", "ignore::RuntimeWarning")


def density_of(*models):
    [(_, shared)] = sharing.group(map(ModelGraph.of, models))
    return Density(shared, audit(shared.graph, "likelihood", keep=shared.graph.latent))


@pytest.mark.parametrize("name", MODELS)
def test_the_density_is_pymcs_and_its_gradient_is_its_slope(name):
    model, rng = MODELS[name](), np.random.default_rng(0)
    density, logp = density_of(model), model.compile_logp(mode="FAST_COMPILE")
    points = [
        {
            k: v + 0.1 * rng.normal(size=v.shape) if v.dtype.kind == "f" else v
            for k, v in start.items()
        }
        for start in [model.initial_point()] * 3
    ]
    x = np.empty((1, 3, density.dim))
    for site, columns in density.layout.items():
        x[0, :, columns] = [p[model.rvs_to_values[model[site]].name].ravel() for p in points]
    assert density.evaluate(x).density[0] == pytest.approx(
        [float(logp(p)) for p in points], rel=1e-6
    )

    if (gradient := density.gradient(x)) is not None:
        step = 1e-6 * rng.normal(size=x.shape)
        rise = density.evaluate(x + step).density - density.evaluate(x - step).density
        assert (2 * gradient[1] * step).sum(-1) == pytest.approx(rise, rel=1e-3, abs=1e-9)


linalg = pt.linalg
OPS = {
    "solve": lambda a, v: linalg.solve(a, v),
    "symmetric": lambda a, v: linalg.solve(a, a.T, assume_a="sym"),
    "triangular": lambda a, v: linalg.solve_triangular(a, a.T, lower=False, unit_diagonal=True),
    "cho_solve": lambda a, v: linalg.cho_solve((a, False), v) + linalg.cho_solve((a, True), v),
    "cholesky": lambda a, v: linalg.cholesky(pt.stack([a @ a.T, a.T @ a])),
    "inverse": lambda a, v: linalg.inv(pt.stack([a, a.T])) * linalg.det(a) + linalg.expm(a),
    "sort": lambda a, v: pt.sort(a, axis=0) + pt.argsort(a) + pt.argmax(a, 0) + pt.argmax(a),
    "repeat": lambda a, v: pt.repeat(a, [1, 0, 2], axis=1),
    "add at": lambda a, v: a[[0, -3, 2]].inc(a.T) + v[pt.argmax(v)].set(9) + a[[1, 1]].inc(2)[1],
    "pointwise": lambda a, v: linalg.eigh(a @ a.T)[0] + pt.interp(v, [-1, 0, 1], a[0]),
}


@pytest.mark.parametrize("shape", [(2, 1), (20, 3)], ids=str)
@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_a_batched_op_is_pytensors(op, shape):
    rng, a, v = np.random.default_rng(0), pt.matrix(shape=(3, 3)), pt.vector(shape=(3,))
    matrices, vectors = rng.normal(size=(*shape, 3, 3)), rng.normal(size=(shape[0], 1, 3))
    program = Program([op(a, v)], [a, v])
    [found] = program.run(Batch(shape), program.bind(Batch()), matrices, vectors)
    mode = pytensor.compile.Mode("py", None)
    plain = pytensor.function([a, v], op(a, v), mode=mode, on_unused_input="ignore")
    for point, unit in np.ndindex(shape):
        assert found[point, unit] == pytest.approx(plain(matrices[point, unit], vectors[point, 0]))


MEANS = {
    "dot": lambda a, b, x, group: x @ b + a,
    "scaled": lambda a, b, x, group: a * (x @ b) / 3 - b[0] * x[:, 1] * x[:, 0],
    "groups": lambda a, b, x, group: b[group] * x[:, 0] - b[-1 - group] / a,
    "ratio": lambda a, b, x, group: a / x[:, 0] + x[:, 1] / b[group],
    "product": lambda a, b, x, group: (x @ b) * b[group],
    "none": lambda a, b, x, group: a + 0 * b[0],
}


@pytest.mark.parametrize("rows", [(200,), (200, 200), (200, 90, 2)], ids=str)
@pytest.mark.parametrize("mean", MEANS.values(), ids=MEANS)
def test_sums_over_many_rows_in_units_of_any_length(mean, rows):
    rng, models, expected = np.random.default_rng(0), [], []
    point = np.array([0.7, -1.2, 0.4])
    for count in rows:
        x, group = rng.normal(size=(count, 2)), rng.integers(2, size=count)
        y, se = rng.normal(size=count), rng.uniform(1, 2, count)
        with pm.Model() as model:
            a, b = pm.Normal("a"), pm.Normal("b", shape=2)
            pm.Normal("y", mean(a, b, pt.constant(x), group), a * se, observed=y)
        models.append(model)
        expected.append(stats.norm.logpdf(y, mean(point[0], point[1:], x, group), 0.7 * se).sum())
    density, x = density_of(*models), np.empty((len(rows), 1, 3))
    x[..., density.layout["a"]], x[..., density.layout["b"]] = point[0], point[1:]
    assert density.evaluate(x).likelihood[:, 0] == pytest.approx(expected, rel=1e-10)
