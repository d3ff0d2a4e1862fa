import multiprocessing
import os
import signal

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pymc_theories as pmt
from pymc_theories.comparison import storage
from tests.comparison.normal import (
    EFFECT,
    HEDGE,
    NULL,
    QUIET,
    assert_close,
    each,
    joint,
    mean_model,
    sites,
    study,
)

FIRST, SECOND = sites(3, 1), sites(2, 2)
BOTH = pd.concat([FIRST, SECOND])


@pytest.fixture
def ledger(tmp_path):
    ledger = pmt.Ledger(tmp_path / "ledger.nc")
    ledger.register([EFFECT, NULL], {"first": mean_model})
    ledger.add(study(FIRST, name="first"), **QUIET)
    return ledger


def test_studies_added_one_at_a_time_give_the_total_and_are_not_refitted(tmp_path):
    ledger = pmt.Ledger(tmp_path / "ledger.nc")
    ledger.register([EFFECT, NULL, HEDGE])
    before = ledger.add(study(FIRST, name="first"), **QUIET)
    later = pmt.load(ledger.path)
    result = later.add(
        study(SECOND, name="second"), [HEDGE, NULL, EFFECT], pooling="independent", **QUIET
    )
    on, off = each(BOTH).sum(), each(BOTH, 0).sum()
    assert_close(
        result,
        {"effect": on, "null": off, "hedge": np.logaddexp(np.log(0.3) + on, np.log(0.7) + off)},
    )
    assert result.claims()["d"].to_dict() == pytest.approx(
        {"effect": on - off, "null": off - on, "hedge": 0}, abs=0.03
    )
    xr.testing.assert_equal(result.units("first"), before.units("first"))
    pd.testing.assert_frame_equal(later.comparison("first").table, before.table)
    mean = result.idata("effect", "second").posterior["d"].mean(("chain", "draw"))
    np.testing.assert_allclose(mean, SECOND["y"] / (1 + SECOND["se"] ** 2), atol=0.04)
    assert (later.theories["post_hoc"] == ()).all()


def test_tied_studies_are_refitted_together(tmp_path):
    shared = pmt.Shared("d")
    first, second = study(FIRST, shared, "first"), study(SECOND, shared, "second")
    pmt.Ledger(tmp_path / "ledger.nc").add(first, [EFFECT, NULL], pooling=shared, **QUIET)
    later = pmt.Ledger(tmp_path / "ledger.nc")
    later.register([EFFECT, NULL])
    with pytest.raises(ValueError, match="pooling across studies is d shared"):
        later.add(second, pooling="independent", **QUIET)
    with pytest.raises(ValueError, match="'first' must be fitted again"):
        later.add(second, pooling=shared, **QUIET)
    with pytest.raises(ValueError, match="other data"):
        later.add(second, pooling=shared, earlier=[study(FIRST[:2], shared, "first")], **QUIET)
    result = later.add(second, pooling=shared, earlier=[first], **QUIET)
    assert_close(result, {"effect": joint(BOTH), "null": joint(BOTH, 0)})


def test_a_second_study_of_an_effect_needs_a_pooling(ledger):
    with pytest.raises(ValueError, match="how they are pooled"):
        ledger.add(study(SECOND, name="second"), **QUIET)
    assert ledger.studies.index.tolist() == ["first"]


@pytest.mark.parametrize(
    "rows",
    [FIRST, FIRST[::-1].assign(site=list("abc"), note="again"), pd.concat([FIRST[:1], SECOND[1:]])],
    ids=["copy", "disguised", "one unit"],
)
def test_the_same_data_are_refused(ledger, rows):
    with pytest.raises(ValueError, match=r"same as those of.*'first'"):
        ledger.add(study(rows, name="again"), pooling="independent", **QUIET)
    ledger.add(study(rows, name="again"), pooling="independent", distinct=True, **QUIET)
    assert ledger.studies["model"].to_dict() == {"first": "registered", "again": "unregistered"}


def test_a_changed_theory_is_a_new_version_and_post_hoc(ledger):
    ledger.register([pmt.Theory("effect", {"d": pmt.Present()})])
    assert len(ledger.theories) == 2
    ledger.register([pmt.Theory("effect", {"d": pm.Normal.dist(0, 0.5)})])
    assert ledger.theories.loc[("effect", 2), "post_hoc"] == ("first",)
    assert "scored in version 1" in ledger.comparison().verdict
    result = ledger.add(study(SECOND, name="second"), pooling="independent", **QUIET)
    assert_close(result, {"effect": each(BOTH, 0.5).sum()})
    assert "Version 2 of 'effect' is post hoc for 'first'." in result.verdict
    assert_close(ledger.comparison("first"), {"effect": each(FIRST).sum()})


def test_untested_predictions_are_listed(tmp_path):
    ledger = pmt.Ledger(tmp_path / "ledger.nc")
    ledger.register(pmt.Theory("wide", {"d": pmt.Positive(), "coupling": pmt.Absent()}))
    assert ledger.untested.index.tolist() == [("wide", "d"), ("wide", "coupling")]
    result = ledger.add(study(FIRST), **QUIET)
    assert ledger.untested["prediction"].to_dict() == {("wide", "coupling"): "absent"}
    assert result.claims().loc["wide", "coupling"] == 0


def test_a_changed_model_is_marked(tmp_path):
    def scaled(scale):
        return lambda rows: mean_model(rows.assign(se=rows["se"] * scale))

    ledger = pmt.Ledger(tmp_path / "ledger.nc")
    ledger.register(NULL, {"a": scaled(1), "b": scaled(1)})
    ledger.add(pmt.Study("a", scaled(1), FIRST), **QUIET)
    result = ledger.add(pmt.Study("b", scaled(2), SECOND), pooling="independent", **QUIET)
    assert ledger.studies["model"].tolist() == ["registered", "changed"]
    assert "Registered: scale = 1. Run: scale = 2." in result.verdict


def add_one(path, seed, barrier):
    if barrier is None:
        os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
    else:
        barrier.wait()
    new = study(sites(2, seed), name=f"lab {seed}")
    pmt.Ledger(path).add(new, [EFFECT, NULL], pooling="independent", **QUIET)


@pytest.mark.slow
def test_two_writers_and_a_killed_one_lose_nothing(ledger):
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(2)
    jobs = [(10, barrier), (11, barrier), (12, None)]
    writers = [context.Process(target=add_one, args=(ledger.path, *job)) for job in jobs]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0, 0, -signal.SIGKILL]
    assert sorted(ledger.studies.index) == ["first", "lab 10", "lab 11"]
    rows = pd.concat([FIRST, sites(2, 10), sites(2, 11)])
    assert_close(ledger.comparison(), {"effect": each(rows).sum(), "null": each(rows, 0).sum()})


def test_a_damaged_ledger_is_never_overwritten(ledger):
    stump = ledger.path.read_bytes()[:5000]
    ledger.path.write_bytes(stump)
    with pytest.raises(pmt.DamagedFileError, match="damaged"):
        ledger.register(HEDGE)
    assert ledger.path.read_bytes() == stump


def test_a_unit_is_known_by_its_values_and_a_study_by_its_spelling(tmp_path):
    ledger, rows = pmt.Ledger(tmp_path / "ledger.nc"), sites(9).assign(site=[0, 1, 2] * 3)
    ledger.add(study(rows[:6:2].assign(site=0), name="first"), [NULL], **QUIET)
    again = pd.concat([rows[:6:2].assign(site=7), rows[7:].assign(site=8)]).assign(note="new")
    with pytest.raises(ValueError, match="unit 7 of study 'again' are the same"):
        ledger.add(study(again, name="again"), pooling="independent", **QUIET)
    with pytest.raises(ValueError, match="Did you mean 'second'"):
        ledger.add(
            study(SECOND, name="second"), [pmt.Theory("own", model={"secnod": mean_model})], **QUIET
        )


def test_a_new_study_is_built_once_and_a_file_is_read_once(ledger, monkeypatch):
    built, read, reads = [], storage.read, []

    def counted(rows):
        built.append(1)
        return mean_model(rows)

    second = pmt.Study("second", counted, SECOND, by="site", pooling="independent")
    result = ledger.add(second, pooling="independent", **QUIET)
    assert len(built) == len(SECOND)
    assert_close(result, {"effect": each(BOTH).sum(), "null": each(BOTH, 0).sum()})
    monkeypatch.setattr(storage, "read", lambda path: reads.append(path) or read(path))
    assert pmt.load(ledger.path).comparison().table.equals(result.table)
    assert len(reads) == 1
