import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest

import pymc_theories as pmt
from pymc_theories.checkpoint import Checkpoint, Memory
from tests.comparison.normal import EFFECT, HEDGE, NULL, QUIET, sites, study

THEORIES = [EFFECT, NULL, HEDGE, pmt.Theory("large", where=lambda v: v["d"] > 0.2)]
STUDIES = [study(sites(3), name="a"), study(sites(3, 1), pmt.Shared("d"), "b")]


def jobs(**options):
    """The tables of a comparison, and of each kind of simulation."""
    result = pmt.compare(THEORIES, STUDIES, pooling="independent", **QUIET, **options)
    recovery = pmt.recover([EFFECT, NULL], STUDIES[0], 100, **QUIET, **options)
    tests = pmt.falsify(
        result, lambda rows: rows["y"].mean(), "b", simulations=200, **QUIET, **options
    )
    return result.table, recovery.confusion, recovery.estimates, tests.simulated


@pytest.fixture(scope="module")
def on_one_core():
    return jobs()


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(ours, theirs, rtol=1e-9)


def test_threads_give_the_same_numbers(on_one_core):
    mode = pytensor.config.mode
    with ThreadPoolExecutor(4) as pool:
        assert_same(jobs(executor=pool), on_one_core)
    assert pytensor.config.mode == mode


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_numbers(on_one_core):
    from distributed import Client, LocalCluster

    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        assert_same(jobs(executor=client), on_one_core)


def test_a_killed_worker_loses_nothing(on_one_core):
    class Doomed(ProcessPoolExecutor):
        submitted = 0

        def submit(self, *call):
            self.submitted += 1
            if self.submitted == 4:
                super().submit(signal.raise_signal, signal.SIGKILL)
            return super().submit(*call)

    with (
        Doomed(1, multiprocessing.get_context("spawn")) as pool,
        pytest.warns(RuntimeWarning, match="executor failed"),
    ):
        assert_same(jobs(executor=pool), on_one_core)


def test_an_interrupted_job_resumes(on_one_core, tmp_path, monkeypatch):
    write, written = Checkpoint.write, []

    def interrupted(checkpoint, name, value):
        if len(written) == 3:
            written.append(None)
            raise KeyboardInterrupt
        write(checkpoint, name, value)
        written.append(repr(name))

    monkeypatch.setattr(Checkpoint, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        jobs(checkpoint=tmp_path)
    assert_same(jobs(checkpoint=tmp_path), on_one_core)
    assert len(set(written)) == (count := len(written))
    next(tmp_path.iterdir()).write_bytes(b"damaged")
    assert_same(jobs(checkpoint=tmp_path), on_one_core)
    assert len(written) == count + 1


@pytest.mark.parametrize("is_same_job", [True, False])
def test_ctrl_c_keeps_the_fits_that_are_done_for_the_same_job_only(is_same_job, monkeypatch):
    def table(seed):
        return pmt.compare(THEORIES, study(sites(3, seed)), pooling="independent", **QUIET).table

    write, written, seed = Memory.write, [], int(not is_same_job)

    def interrupted(memory, name, value):
        write(memory, name, value)
        written.append(repr(name))
        if len(written) == 2:
            raise KeyboardInterrupt

    expected = table(seed)
    monkeypatch.setattr(Memory, "_interrupted", {})
    monkeypatch.setattr(Memory, "write", interrupted)
    with pytest.raises(KeyboardInterrupt, match="Repeat the call"):
        table(0)
    assert_same([table(seed)], [expected])
    assert len(written) - len(set(written)) == (0 if is_same_job else 2)


def test_a_checkpoint_serves_only_its_own_job(tmp_path):
    def evidence(scale, y):
        with pm.Model() as model:
            pm.Poisson("y", pm.HalfNormal("d", scale), observed=y)
        result = pmt.compare(
            [EFFECT], pmt.Study("s", model), checkpoint=tmp_path, progressbar=False
        )
        return result.table["log_evidence"].item()

    first = evidence(1, 3)
    assert evidence(1, 3) == first
    assert min(abs(evidence(2, 3) - first), abs(evidence(1, 4) - first)) > 0.1
    assert not any(name.endswith(".partial") for name in os.listdir(tmp_path))


def test_a_checkpoint_sees_the_data_inside_a_custom_likelihood(tmp_path):
    def evidence(centre):
        with pm.Model() as model:
            pm.CustomDist("y", logp=lambda y: -abs(y - centre) - np.log(2), observed=0.5)
        result = pmt.compare([pmt.Theory("a")], pmt.Study("s", model), checkpoint=tmp_path, **QUIET)
        return result.table["log_evidence"].item() + np.log(2)

    assert [evidence(0.0), evidence(2.0)] == pytest.approx([-0.5, -1.5])
