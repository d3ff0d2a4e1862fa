"""Units give in a batch what each gives alone."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import logsumexp

import pymc_theories as pmt
from pymc_theories.density import sharing
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.template import Template
from tests.engine.checks import evidence_of
from tests.problems.truth import log_gaussian

pytestmark = pytest.mark.filterwarnings("ignore:PyTensor could not link")
QUIET = {"random_seed": 1, "progressbar": False}
BUFFER = np.empty(60)


def slope(x, y):
    pm.Normal("y", pm.Normal("b") * x, 1, observed=y)


def masked(x, y):
    pm.Normal("y", (pm.Normal("b") * x)[x > 0], 1, observed=y[x > 0])


def masked_and_averaged(x, y):
    pm.Normal("y", (pm.Normal("b") * x)[x > 0].mean(), 1, observed=y)


def trend(x, y):
    slope(pt.arange(len(y)) / 50, y)


def sliced(x, y):
    cut = int((x > 0).sum())
    pm.Normal("y", (pm.Normal("b") * x)[:cut], 1, observed=y[:cut])


def change_point(x, y):
    day = np.arange(len(y), dtype=float)
    slope(day >= pm.DiscreteUniform("change", day[0], day[-1]), y)


def latent_count(x, y):
    pm.Normal("y", pm.Binomial("k", float((x > 0).sum()), 0.1), 3, observed=y)


def latent_per_kept_row(x, y):
    mean = pm.Normal("m", pt.as_tensor(x)[pt.as_tensor(x) > x.max() - 0.5], 1)
    pm.Normal("y", mean.sum(), 3, observed=y)


def sometimes_bounded(x, y):
    pm.Normal("y", pm.TruncatedNormal("b", upper=np.inf if x[0] > 0 else x[0]), observed=y)


def sometimes_censored(x, y):
    top = np.inf if x[0] > 0 else 0.5
    pm.Censored("y", pm.Normal.dist(pm.Normal("b")), None, top, observed=np.minimum(y, top))


def reused_buffer(x, y):
    BUFFER[: len(x)] = x
    slope(BUFFER[: len(x)], y)


def reused_buffer_in_a_loop(x, y):
    BUFFER[:2] = x[:2]
    steps = pytensor.scan(
        lambda last: last * BUFFER[:2], None, pt.ones(2), n_steps=2, return_updates=False
    )
    slope(steps.sum(), y)


BODIES = [
    *(slope, masked, masked_and_averaged, trend, sliced, change_point, latent_count),
    *(latent_per_kept_row, sometimes_bounded, sometimes_censored),
    *(reused_buffer, reused_buffer_in_a_loop),
]


def builder(body):
    def build(data):
        with pm.Model() as model:
            body(*data)
        return model

    return build


def each_unit(build, units, theory=None, **options):
    study = pmt.Study("s", build, dict(enumerate(units)), pooling="independent")
    return pmt.compare([theory or pmt.Theory("t")], study, **QUIET, **options).units()[0]


@pytest.mark.parametrize("lengths", [(50, 50, 50), (60, 35, 48, 1)], ids=["equal", "ragged"])
@pytest.mark.parametrize("body", BODIES)
def test_a_batch_gives_what_each_unit_gives_alone(body, lengths):
    rng, build = np.random.default_rng(len(body.__name__)), builder(body)
    units = [rng.normal(size=(2, n)) for n in lengths]
    for i, unit in enumerate(units):
        unit[0, 0] = abs(unit[0, 0]) * (-1 if i == 1 else 1)
    alone = [evidence_of(build(unit)) for unit in units]
    batch = each_unit(build, units)
    errors = np.hypot(batch["se"].values, [x.se for x in alone])
    assert (abs(batch.values - [x.log_evidence for x in alone]) <= 5 * errors + 1e-4).all()


def test_a_change_point_against_its_closed_form():
    def truth(y):
        steps = np.triu(np.ones((len(y), len(y))))
        fits = [log_gaussian(y, np.eye(len(y)) + np.outer(x, x)) for x in steps]
        return logsumexp(fits, b=1 / len(y))

    rng = np.random.default_rng(0)
    ys = [rng.normal(2 * (np.arange(n) >= k)) for n, k in [(20, 10), (50, 35)]]
    found = each_unit(builder(change_point), [(y, y) for y in ys])
    assert found.values == pytest.approx(list(map(truth, ys)), abs=0.01)


@pytest.mark.parametrize("weights", [(0.0, 2.0), (2.0, 0.0)])
def test_a_scale_that_is_zero_in_one_unit_only(weights):
    def body(weight, y):
        scale = pm.HalfNormal("extra") + pt.as_tensor(weight + 1.0) - 1.0
        pm.Normal("y", pm.Normal("u", 0, scale), 1, observed=y)

    theory = pmt.Theory("t", {"extra": pmt.Absent()})
    found = each_unit(builder(body), [(w, 1.5) for w in weights], theory)
    assert found.values == pytest.approx(stats.norm.logpdf(1.5, 0, np.hypot(weights, 1)), abs=0.01)


def test_the_check_alone_catches_a_stale_shape(monkeypatch):
    """With static shapes kept from the first unit, only the comparison with PyMC is left."""
    from pymc_theories.density import template

    substitute = template.substitute
    monkeypatch.setattr(template, "substitute", lambda *args, retype: substitute(*args))
    units = [np.random.default_rng(i).normal(size=(2, 100)) for i in range(3)]
    truth = [
        log_gaussian(y[x > 0], np.outer(*[x[x > 0]] * 2) + np.eye(sum(x > 0))) for x, y in units
    ]
    assert each_unit(builder(masked), units).values == pytest.approx(truth, abs=0.01)


def test_ragged_units_still_share_one_graph():
    units = [np.random.default_rng(i).normal(size=(2, 50 + i)) for i in range(6)]
    [(positions, shared)] = sharing.group(ModelGraph.of(builder(masked)(x)) for x in units)
    assert positions == list(range(6)) and isinstance(shared, Template)


def test_a_density_that_reads_a_reused_buffer_is_refused():
    def body(x, y):
        BUFFER[:5] = x
        logp = lambda value, b: pm.logp(pm.Normal.dist(b * BUFFER[:5]), value)  # noqa: E731
        pm.CustomDist("y", pm.Normal("b"), logp=logp, observed=y)

    with pytest.raises(pmt.InvalidModelError, match="builder reuses"):
        each_unit(builder(body), np.random.default_rng(0).normal(size=(2, 2, 5)))


def custom_model(y):
    with pm.Model() as model:
        logp = lambda value, mean: pm.logp(pm.Normal.dist(mean), value)  # noqa: E731
        pm.CustomDist("y", pm.Normal("b"), logp=logp, observed=y)
    return model


def test_a_custom_density_reaches_a_spawned_worker():
    ys = np.random.default_rng(0).normal(size=(3, 5))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = each_unit(custom_model, ys, executor=pool)
    assert found.values == pytest.approx([log_gaussian(y, np.eye(5) + 1) for y in ys], abs=0.01)
