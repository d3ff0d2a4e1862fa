import h5py
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pymc_theories as pmt
from tests.comparison.normal import EFFECT, NULL, QUIET, sites, study

NAMES = ["<script>", "a/b", "$x", "Müller"]


@pytest.fixture(scope="module")
def result():
    def build(rows):
        with pm.Model(coords={"größe": ["a/b", "<c>"]}) as model:
            effect = pm.Normal("$β %41", dims="größe")
            pm.Normal("y.1", effect.sum(), 1, observed=rows["y"].to_numpy())
        return model

    rows = sites(6).assign(site=[*NAMES, *NAMES[:2]])
    predictions = [pmt.Present(), pmt.Absent(), pmt.Agnostic(), pmt.Positive()]
    theories = [
        pmt.Theory(name, {"$β %41[a/b]": x}) for name, x in zip(NAMES, predictions, strict=True)
    ]
    return pmt.compare(
        theories, pmt.Study("lab/1", build, rows, by="site", pooling="independent"), **QUIET
    )


@pytest.fixture(scope="module")
def saved(result, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "result.nc"
    result.save(path)
    return path


def test_a_loaded_result_is_whole(result, saved):
    loaded = pmt.load(saved)
    pd.testing.assert_frame_equal(loaded.table, result.table)
    pd.testing.assert_frame_equal(loaded.claims(), result.claims())
    pd.testing.assert_frame_equal(loaded.predictions, result.predictions)
    xr.testing.assert_equal(loaded.units("lab/1"), result.units("lab/1"))
    xr.testing.assert_equal(loaded.idata("$x"), result.idata("$x"))
    xr.testing.assert_equal(loaded.predictive(), result.predictive())
    assert loaded.verdict == result.verdict
    assert xr.load_datatree(saved)["theories/theory"].values.tolist() == NAMES


def test_theories_that_predict_nothing_are_stored_too(tmp_path):
    pmt.compare([pmt.Theory("plain")], study(sites(2)), **QUIET).save(tmp_path / "plain.nc")
    loaded = pmt.load(tmp_path / "plain.nc")
    loaded.save(tmp_path / "again.nc")
    assert pmt.load(tmp_path / "again.nc").claims().shape == (1, 0)
    with pytest.raises(ValueError, match="holds no code"):
        loaded.criteria()


def edit(change):
    def edited(path):
        with h5py.File(path, "r+") as file:
            change(file)

    return edited


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-4000]), "damaged"),
        (lambda path: path.write_text("theory,evidence"), "not a netCDF file"),
        (
            lambda path: xr.Dataset({"x": 1}).to_netcdf(path, engine="h5netcdf"),
            "not saved by pymc_theories",
        ),
        (edit(lambda file: file.attrs.modify("format_version", 3)), "Upgrade pymc_theories"),
        (
            edit(
                lambda file: file["fits/log_evidence"].write_direct(np.ones(1), dest_sel=np.s_[:1])
            ),
            "checksum",
        ),
    ],
)
def test_a_bad_file_gets_a_clear_error(saved, tmp_path, damage, message):
    path = tmp_path / "copy.nc"
    path.write_bytes(saved.read_bytes())
    damage(path)
    with pytest.raises(pmt.DamagedFileError, match=message):
        pmt.load(path)


def test_a_failed_save_leaves_the_old_file(saved, tmp_path, monkeypatch):
    def fill_the_disk(tree, path, **options):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    path = tmp_path / "copy.nc"
    path.write_bytes(saved.read_bytes())
    monkeypatch.setattr(xr.DataTree, "to_netcdf", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        pmt.compare([EFFECT, NULL], study(sites(2)), **QUIET).save(path)
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [saved.read_bytes()]
