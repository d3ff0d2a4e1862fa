"""Files that release 0.1.0 wrote open whole, and their ledgers go on."""

import lzma

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special, stats

import pymc_theories as pmt
from tests.comparison.normal import assert_close
from tests.front import released
from tests.front.released import ANSWERS, LABELLED, QUIET, SCORES, normal, varying

ANY = [pmt.Theory("any")]
APART = QUIET | {"pooling": "independent"}


@pytest.fixture
def load(tmp_path):
    def unpacked(name):
        packed = (released.FOLDER / f"{name}.nc.xz").read_bytes()
        (tmp_path / f"{name}.nc").write_bytes(lzma.decompress(packed))
        return pmt.load(tmp_path / f"{name}.nc")

    return unpacked


def test_a_comparison_opens(load):
    truth = stats.multivariate_normal.logpdf(SCORES, cov=np.eye(8) + 1)
    assert_close(load("comparison"), {"any": truth})


def test_what_was_registered_is_unchanged(load):
    ledger = load("registered")
    before = ledger.path.read_bytes()
    ledger.register(released.registered(), {"next": normal})
    assert ledger.path.read_bytes() == before


def test_a_ledger_goes_on_without_its_earlier_studies(load):
    ledger, y = load("plain"), np.array([0.4, -0.2])
    result = ledger.add(pmt.Study("next", normal, y), released.theories(), **APART)
    values = np.r_[SCORES, LABELLED["y"], y]
    assert_close(result, {"théorie": stats.norm.logpdf(values, 0.1).sum() - 40 * np.log(2)})
    assert ledger.theories["post_hoc"].tolist() == [(), ()]
    assert ledger.studies["model"]["next"] == "registered"
    assert "0.1.0" not in result.verdict
    other = pmt.Study("other", released.labelled, -LABELLED)
    assert len(pmt.load(ledger.path).add(other, released.theories(), **APART).studies) == 5


def test_what_format_1_never_recorded_is_not_registered(load, tmp_path):
    ledger = load("plain")
    before = ledger.theories, ledger.models, ledger.comparison().table
    digest = ledger.digest
    ledger.add(pmt.Study("next", normal, np.array([0.4, -0.2])), released.theories(), **APART)
    with xr.open_datatree(ledger.path, engine="h5netcdf") as tree:
        assert tree.attrs["format_version"] == 2
    again = pmt.load(ledger.path)
    after = again.theories, again.models, again.comparison(after="labelled").table
    for old, new in zip(before, after, strict=True):
        pd.testing.assert_frame_equal(old, new)
    assert again.digest == digest
    unknown = again.studies[["pooling_within", "pooling_across", "null", "weights", "stopping"]]
    assert (unknown == "unregistered").all(axis=None)
    assert {*again.studies["analysis"]} == {"partly registered"}


def test_its_studies_can_be_scored_again(load):
    studies = [
        pmt.Study("scores", normal, SCORES),
        pmt.Study("answers", released.answers, ANSWERS),
        pmt.Study("labelled", released.labelled, LABELLED),
    ]
    theories = [*released.theories(), *ANY]
    with pytest.raises(ValueError, match="'labelled' has other data"):
        other = pmt.Study("labelled", released.labelled, -LABELLED)
        load("plain").rescore([*studies[:2], other], theories, **APART)
    assert len(load("plain").rescore(studies, theories, **APART).table) == 3


def test_a_setting_that_changed_since_makes_a_new_version(load, monkeypatch):
    ledger = load("plain")
    monkeypatch.setattr(released.Settings, "cut", 1.5)
    ledger.register(released.theories())
    assert ledger.theories.index[2:].tolist() == [("large", 2)]


@pytest.mark.parametrize(
    ("build", "data"),
    [
        (normal, SCORES.astype("float32")),
        (normal, np.r_[1.0, SCORES.round(3)[::-1]]),
        (normal, LABELLED["y"].values),
        (released.answers, ANSWERS[::-1]),
        (released.answers, ANSWERS[:-2]),
    ],
)
def test_its_data_are_recognised(load, build, data):
    with pytest.raises(ValueError, match="same as those of"):
        load("plain").add(pmt.Study("copy", build, data), released.theories(), **APART)


def test_an_unbounded_varying_effect_goes_on(load):
    ledger = load("unbounded")
    before = ledger.comparison().table["log_evidence"].item()
    result = ledger.add(varying("second", "d", [0.2, -0.5]), ANY, **APART)
    assert result.units("first").sum() == pytest.approx(before)
    assert "0.1.0" not in result.verdict


def test_a_bounded_varying_effect_is_fitted_again(load):
    ledger, second = load("bounded"), varying("second", "p", [3, 5])
    with pytest.raises(ValueError, match=r"'first' must be fitted again.*another meaning"):
        ledger.add(second, ANY, **APART)
    result = ledger.add(second, ANY, earlier=[varying("first", "p", [9, 6])], **APART)
    grid = (np.arange(100) + 0.5) / 100
    centre, sd = special.logit(grid)[:, None, None], stats.halfnorm(0, 0.5).ppf(grid)[:, None]
    p = special.expit(centre + sd * stats.norm.ppf(grid))
    a, b, c, d = (stats.binom.pmf(k, 10, p).mean(-1) for k in (9, 6, 3, 5))
    assert_close(result, {"any": np.log((a * b).mean() * (c * d).mean())})
    assert "0.1.0" not in result.verdict


def test_a_record_that_no_model_can_vouch_for_is_marked(load):
    ledger = load("bounded")
    result = ledger.add(pmt.Study("other", normal, SCORES), ANY, **APART)
    assert "'first' was fitted by release 0.1.0" in result.verdict
    assert "0.1.0" not in ledger.rescore([varying("first", "p", [9, 6])], **APART).verdict
