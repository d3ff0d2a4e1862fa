"""Checkpoints, files, copies of the data, and labels."""

import multiprocessing
import os
import signal
import threading
import unicodedata
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.sparse as ps
import pytensor.tensor as pt
import pytest
import scipy.sparse
import xarray as xr
from pytensor.graph import Apply, Op
from scipy import stats

import pymc_theories as pmt
from pymc_theories import files
from pymc_theories.checkpoint import Checkpoint
from pymc_theories.comparison import fingerprints
from pymc_theories.comparison.plan import Plan
from tests.comparison.normal import EFFECT, NULL, QUIET, assert_close
from tests.front.released import normal

Y = np.random.default_rng(0).normal(0.5, 1, 12)
TRUTH = {"effect": stats.multivariate_normal.logpdf(Y, cov=np.eye(12) + 1)}
COMPOSED = "José"
DECOMPOSED = unicodedata.normalize("NFD", COMPOSED)
CONFIG = ModuleType("config")


class Settings:
    value = 1


class Shifted(Op):
    """Adds a shift that only a call can reveal."""

    __props__ = ()

    def make_node(self, x):
        return Apply(self, [pt.as_tensor(x)], [pt.dscalar()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.array(inputs[0] + float(os.environ["SHIFT"]))


class Scaled(Shifted):
    def __init__(self, scale):
        self._scale = scale

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.array(inputs[0] * (1 if abs(inputs[0]) < 9 else self._scale))


class Factory:
    dims = None

    def create_variable(self, name):
        return pm.Normal(name, 0, Settings.value)

    def __str__(self):
        return "a prior"


def with_mean(mean, labels="ab"):
    with pm.Model(coords={"arm": list(labels)}) as model:
        pm.Normal("y", mean(pm.Normal("d", dims="arm")), 1, observed=0.3)
    return model


def sparse_mean(d):
    matrix = ps.as_sparse_variable(scipy.sparse.csr_matrix(np.eye(2) * Settings.value))
    return ps.structured_dot(matrix, d[:, None]).sum()


@pytest.mark.parametrize(
    "make",
    [
        lambda: ({}, lambda v: v["d"] > Settings.value, with_mean(pt.sum)),
        lambda: ({}, lambda v: v["d"] > float(os.environ["SHIFT"]), with_mean(pt.sum)),
        lambda: ({"d": Factory()}, None, with_mean(pt.sum)),
        lambda: ({"d": pmt.Exactly(1 + 1e-9 * Settings.value)}, None, with_mean(pt.sum)),
        lambda: ({"d": pmt.Agnostic(0.5 + 1e-9 * Settings.value)}, None, with_mean(pt.sum)),
        lambda: ({}, None, with_mean(lambda d: d[Settings.value - 1])),
        lambda: ({}, None, with_mean(lambda d: d[: Settings.value].sum())),
        lambda: ({}, None, with_mean(sparse_mean)),
        lambda: ({}, None, with_mean(lambda d: Shifted()(d[0]))),
        lambda: ({}, None, with_mean(lambda d: Scaled(Settings.value)(d[0]))),
        lambda: ({"d[a]": pmt.Absent()}, None, with_mean(pt.max, ["ab", "ba"][Settings.value - 1])),
    ],
)
def test_a_plan_is_known_by_what_was_built(make, monkeypatch):
    def key(value):
        monkeypatch.setattr(Settings, "value", value)
        monkeypatch.setenv("SHIFT", str(value))
        predictions, where, model = make()
        theory = pmt.Theory("t", predictions, where=where)
        return fingerprints.of_plan(Plan(theory, pmt.Study("s", model), None, False))

    assert key(1) == key(1) != key(2)


def test_a_checkpoint_follows_a_setting_and_not_the_source(tmp_path, monkeypatch):
    def result(build):
        theory = pmt.Theory("effect", where=lambda v: v["d"] > Settings.value)
        return pmt.compare(theory, pmt.Study("s", build, Y), checkpoint=tmp_path, **QUIET)

    posterior = stats.norm(Y.sum() / 13, 13**-0.5)
    for value in (0, 1):
        monkeypatch.setattr(Settings, "value", value)
        truth = TRUTH["effect"] + posterior.logsf(value) - stats.norm.logsf(value)
        assert_close(result(normal), {"effect": truth})
    monkeypatch.delattr(Checkpoint, "write")
    assert_close(result(lambda y: normal(y + 0)), {"effect": truth})


def test_claims_keep_the_condition_that_was_compared(monkeypatch):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d") + pm.Normal("e"), 1, observed=2.0)
    theory = pmt.Theory("t", {"d": pmt.Absent()}, where=lambda v: v["e"] > Settings.value)
    expected = pmt.compare(theory, pmt.Study("s", model), **QUIET).claims()
    result = pmt.compare(theory, pmt.Study("s", model), **QUIET)
    monkeypatch.setattr(Settings, "value", -3)
    pd.testing.assert_frame_equal(result.claims(), expected)


def test_a_simulator_is_known_by_what_it_gives(tmp_path, monkeypatch):
    def simulate(y, parameters, rng):
        return rng.normal(parameters["d"] + float(os.environ["SHIFT"]), 1, len(y))

    study = pmt.Study("s", normal, Y, simulate=simulate)
    for shift in ("0", "50"):
        monkeypatch.setenv("SHIFT", shift)
        found = pmt.recover([EFFECT, NULL], study, 4, checkpoint=tmp_path, **QUIET)
    assert found.confusion["effect"].tolist() == [1, 1]


@pytest.mark.parametrize("holder", [Settings, CONFIG])
def test_a_changed_setting_is_a_changed_theory_or_model(holder, tmp_path, monkeypatch):
    def build(y):
        return normal(y * holder.value)

    monkeypatch.setattr(holder, "value", 1, raising=False)
    ledger, own = pmt.Ledger(tmp_path / "ledger.nc"), pmt.Theory("own", model=build)
    ledger.register(own, {"s": build})
    monkeypatch.setattr(holder, "unrelated", 5, raising=False)
    ledger.register(own, {"s": build})
    assert len(ledger.theories) == len(ledger.models) == 1
    monkeypatch.setattr(holder, "value", 2)
    ledger.add(pmt.Study("s", build, Y), **QUIET)
    assert ledger.theories["post_hoc"].tolist() == [(), ("s",)]
    assert ledger.studies["model"].tolist() == ["changed"]


def test_a_mechanism_that_counts_its_calls_is_unchanged(tmp_path):
    class Calls:
        count = 0

    def build(y):
        Calls.count += 1
        return normal(y)

    ledger, own = pmt.Ledger(tmp_path / "ledger.nc"), pmt.Theory("own", model=build)
    ledger.add(pmt.Study("s", data=Y), [own], **QUIET)
    ledger.register(own)
    assert len(ledger.theories) == 1


def test_nothing_overwrites_a_ledger(tmp_path):
    ledger, other = (pmt.Ledger(tmp_path / name) for name in ("ledger.nc", "other.nc"))
    result = ledger.add(pmt.Study("s", normal, Y), [NULL], **QUIET)
    other.register(NULL)
    (link := tmp_path / "link.html").symlink_to(ledger.path)
    before = ledger.path.read_bytes()
    for write in (result.save, result.report, other.report):
        for path in (ledger.path, link):
            with pytest.raises(ValueError, match="ledger's own file"):
                write(path)
    assert ledger.path.read_bytes() == before
    ledger.path.write_bytes(before[:3000])
    with pytest.raises(ValueError, match="may be a ledger"):
        result.save(ledger.path)
    for _ in range(2):
        result.save(tmp_path / "result.nc")


def killed_while_writing(path, has_nameless_files):
    os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
    if not has_nameless_files:
        vars(os).pop("O_TMPFILE", None)
    files.write(path, b"content")


@pytest.mark.parametrize("has_nameless_files", [True, False])
def test_a_killed_writer_leaves_no_draft(has_nameless_files, tmp_path):
    arguments = tmp_path / "killed", has_nameless_files
    writer = multiprocessing.get_context("spawn").Process(None, killed_while_writing, "", arguments)
    writer.start()
    writer.join()
    assert writer.exitcode == -signal.SIGKILL
    if not has_nameless_files:
        assert len(os.listdir(tmp_path)) == 1
    pmt.Ledger(tmp_path / "ledger.nc").register(NULL)
    assert not [name for name in os.listdir(tmp_path) if "ledger" not in name]


def test_a_live_draft_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    monkeypatch.setattr(os, "fsync", lambda descriptor: files.sweep(tmp_path))
    files.write(tmp_path / "file", b"content")
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [b"content"]


@dataclass
class Holder:
    y: np.ndarray
    lock: object = None


CONTAINERS = {
    "array": (lambda y: y, lambda data: data),
    "nested": (lambda y: {"all": {"a": [{"y": y}]}}, lambda data: data["a"][0]["y"]),
    "xarray": (lambda y: xr.Dataset({"y": ("trial", y)}), lambda data: data["y"].values),
    "dataclass": (Holder, lambda data: data.y),
    "uncopyable": (lambda y: Holder(y, threading.Lock()), lambda data: data.y),
    "cell": (lambda y: pd.DataFrame({"y": [y]}), lambda data: data["y"].iloc[0]),
}


@pytest.mark.parametrize(("pack", "unpack"), CONTAINERS.values(), ids=CONTAINERS)
def test_changes_in_place_reach_no_result(pack, unpack, tmp_path):
    def build(data):
        y = unpack(data)
        y /= 10
        return normal(y)

    study = pmt.Study("s", build, pack(given := 10 * Y))
    given[:] = 0
    assert_close(pmt.Ledger(tmp_path / "ledger.nc").add(study, [EFFECT], **QUIET), TRUTH)
    assert not given.any()


def test_a_simulator_that_writes_in_place_changes_no_data():
    def simulate(data, parameters, rng):
        data["y"][:] = rng.normal(parameters["d"], 1, 12)
        return data

    study = pmt.Study("s", lambda data: normal(data["y"]), {"all": {"y": Y}}, simulate=simulate)
    pmt.recover([EFFECT, NULL], study, 2, **QUIET)
    assert_close(pmt.compare(EFFECT, study, **QUIET), TRUTH)


def test_a_finished_model_and_a_prediction_keep_their_arrays():
    x, scale = np.ones(12), np.ones(())
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d", 0, 5) * x, 1, observed=Y)
    study, theory = pmt.Study("s", model), pmt.Theory("effect", {"d": pm.Normal.dist(0, scale)})
    x[:], scale[...] = 0, 9
    assert_close(pmt.compare(theory, study, **QUIET), TRUTH)


def test_one_model_cannot_hold_the_data_of_two_studies():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d"), 1, observed=pm.Data("seen", Y))
    first = pmt.Study("first", model)
    pm.set_data({"seen": -Y}, model=model)
    with pytest.raises(ValueError, match="Build a model for each"):
        pmt.compare(EFFECT, [first, pmt.Study("second", model)], pooling="independent", **QUIET)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("typed", [COMPOSED, DECOMPOSED])
def test_a_label_is_one_in_either_unicode_form(typed, dtype):
    def build(rows):
        return normal(rows.loc[rows["who"] == typed, typed].to_numpy())

    who = pd.Series([COMPOSED, DECOMPOSED] * 6, dtype=dtype)
    study = pmt.Study(DECOMPOSED, build, pd.DataFrame({"who": who, DECOMPOSED: Y}), by="who")
    result = pmt.compare(EFFECT, study, **QUIET)
    assert result.units(COMPOSED)["unit"].values.tolist() == [COMPOSED]
    assert_close(result, TRUTH)


@pytest.mark.parametrize(("ours", "theirs"), [(COMPOSED, DECOMPOSED), (DECOMPOSED, COMPOSED)])
def test_names_and_keys_match_in_either_unicode_form(ours, theirs):
    def build(y):
        with pm.Model(coords={"who": [ours]}) as model:
            pm.Normal("y", pm.Normal(ours, dims="who")[0], 1, observed=y)
        return model

    key = f"{theirs}[{theirs}]"
    theories = [
        pmt.Theory("null", {(theirs, key): pmt.Absent()}),
        pmt.Theory("effect", where=lambda v: v[key] > -20),
    ]
    study = pmt.Study(ours, build, {1: Y[:5], 2: Y[5:]}, pooling=pmt.Shared(theirs))
    truth = TRUTH | {"null": stats.norm.logpdf(Y).sum()}
    assert_close(pmt.compare(theories, study, **QUIET), truth)
    assert not theories[0].apply(build(Y), study=ours).free_RVs
    with pytest.raises(ValueError, match="Duplicate names"):
        pmt.compare([pmt.Theory(ours), pmt.Theory(theirs)], study, **QUIET)
    with pytest.raises(ValueError, match="one label"):
        pmt.Theory("t", {ours: pmt.Absent(), theirs: pmt.Positive()})
