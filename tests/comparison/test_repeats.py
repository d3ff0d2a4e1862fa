"""A ledger knows the same data in another form, and tells other data from them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy.sparse
import xarray as xr

import pymc_theories as pmt
from pymc_theories.comparison.ledger import overlap, repeats
from pymc_theories.comparison.ledger.traces import Trace
from tests.comparison.normal import NULL, QUIET
from tests.front.released import answers, counts, normal

RNG = np.random.default_rng(0)
Y, MORE = RNG.normal(size=(2, 20))
TIMES = np.round(RNG.normal(500, 80, 100))
TRIALS = pd.DataFrame({"level": RNG.normal(size=60), "y": RNG.integers(2, size=60)})
SHUFFLED = TRIALS.sample(frac=1, random_state=0)


def standardised(y):
    return normal((y - y.mean()) / y.std())


def is_repeat(build, old, new, **options):
    first, second = (Trace.of(pmt.Study("s", build, x, **options), build) for x in (old, new))
    try:
        repeats.check_new(second, Trace.of_dataset(first.to_dataset()), ())
    except ValueError as error:
        assert "same as those of" in str(error)
        return True
    return False


COPIES = {
    "float32": (normal, Y, Y.astype("float32")),
    "three values": (normal, Y[:3], Y[2::-1].astype("float32")),
    "rounded": (normal, Y, Y.round(1)),
    "rounded and reordered": (normal, Y, Y.round(1)[::-1]),
    "a run of whole numbers": (normal, TIMES[:60], TIMES[40:]),
    "significant digits": (normal, Y, [float(f"{x:.3g}") for x in np.sort(Y)]),
    "rounded, then extended": (normal, Y, np.r_[MORE, Y.round(3)]),
    "overlapping": (normal, Y, np.r_[Y[:5], MORE]),
    "thinned": (normal, Y, Y[::4]),
    "whole numbers": (normal, TIMES, np.sort(TIMES)[3:-3]),
    "standardised": (standardised, Y, np.r_[Y, MORE].round(3)),
    "answers reordered": (answers, TRIALS, SHUFFLED),
    "answers as float32": (answers, TRIALS[:9], TRIALS[:9][::-1].astype("float32")),
    "answers rounded": (answers, TRIALS, SHUFFLED.round(2).assign(note="again")),
    "answers extended": (answers, TRIALS[:40], SHUFFLED),
    "answers thinned": (answers, TRIALS, TRIALS.drop([7, 31])[["y"]]),
}


@pytest.mark.parametrize(("build", "old", "new"), COPIES.values(), ids=COPIES)
def test_a_copy_is_recognised(build, old, new):
    assert is_repeat(build, old, new)
    assert is_repeat(build, new, old)


@dataclass(frozen=True, slots=True)
class Holder:
    y: np.ndarray


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda y: xr.Dataset({"y": ("trial", y)}), lambda data: data["y"].values),
        (xr.DataArray, np.asarray),
        (Holder, lambda data: data.y),
        (lambda y: {"all": {"a": {"y": y}}}, lambda data: data["a"]["y"]),
        (lambda y: scipy.sparse.csr_matrix(y), lambda data: data.toarray()[0]),
    ],
)
def test_any_container_is_read_by_its_contents(pack, unpack):
    def build(data):
        return normal(unpack(data))

    first, second = np.array([[0.0, 1, 3, 0], [1, 0, 0, 3]])
    assert is_repeat(build, pack(first), pack(first.copy()))
    assert not is_repeat(build, pack(first), pack(second))
    assert not is_repeat(build, pack(Y), pack(MORE))


def test_small_units_may_coincide():
    apart = {"pooling": "independent"}
    assert not is_repeat(counts, {1: 7, 2: 3, 3: 5}, {1: 7, 2: 5, 3: 6}, **apart)
    design = pd.DataFrame({"who": np.repeat(range(12), 8), "trial": np.tile(range(8), 12)})
    old, new = (design.assign(y=y) for y in np.random.default_rng(0).binomial(1, 0.8, (2, 96)))
    assert not is_repeat(answers, old, new, by="who", **apart)


def test_flawless_subjects_of_two_studies_are_not_one_subject():
    rng = np.random.default_rng(0)
    key, options = rng.integers(2, size=80), {"by": "who", "pooling": "independent"}
    old, new = (
        pd.concat(
            pd.DataFrame({"who": i, "trial": range(80), "y": key ^ (rng.random(80) < lapses)})
            for i, lapses in enumerate([0, 0.3, 0.2, 0.1, 0.25, 0.15])
        )
        for _ in range(2)
    )
    assert not is_repeat(answers, old, new, **options)
    borrowed = pd.concat([new, old[old["who"] == 1].assign(who=6)])
    assert is_repeat(answers, old, borrowed, **options)


def test_data_in_a_potential_are_recognised():
    def build(y):
        with pm.Model() as model:
            pm.Potential("fit", pm.logp(pm.Normal.dist(pm.Normal("d")), y))
        return model

    assert is_repeat(build, Y, Y.round(3)[::-1])
    assert not is_repeat(build, Y, MORE)


def test_the_file_keeps_what_tells_a_copy(tmp_path):
    pmt.Ledger(tmp_path / "ledger.nc").add(pmt.Study("first", normal, Y), [NULL], **QUIET)
    with pytest.raises(ValueError, match="'copy' are the same as those of study 'first'"):
        pmt.load(tmp_path / "ledger.nc").add(pmt.Study("copy", normal, Y.round(2)), [NULL], **QUIET)


SOURCES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "one decimal": lambda rng, n: rng.normal(size=n).round(1),
    "three decimals": lambda rng, n: rng.lognormal(-1, 0.3, n).round(3),
    "censored": lambda rng, n: rng.normal(size=n).clip(-np.e / 4, np.pi / 4),
    "answers": lambda rng, n: rng.integers(2, size=n),
    "sorted answers": lambda rng, n: np.sort(rng.integers(2, size=n)),
    "ratings": lambda rng, n: rng.integers(1, 8, n),
    "counts": lambda rng, n: rng.poisson(3, n),
    "overdispersed": lambda rng, n: rng.negative_binomial(1, 0.02, n),
    "proportions": lambda rng, n: rng.binomial(30, 0.6, n) / 30,
    "frames": lambda rng, n: rng.poisson(30, n) * 1000 / 60,
    "timestamps": lambda rng, n: 1e9 + rng.normal(size=n),
    "ranks": lambda rng, n: np.concatenate([rng.permutation(n) for _ in range(2)]),
}


@pytest.mark.parametrize("pairs", [2, pytest.param(40, marks=pytest.mark.slow)])
@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_independent_samples_are_not_taken_for_copies(source, pairs):
    rng = np.random.default_rng(1)
    for sizes in [(3, 3), (8, 8), (20, 20), (10, 300), (300, 300)] * pairs:
        assert overlap.find(*([source(rng, n).astype(float)] for n in sizes)) is None
