"""A theory's authors and rationale are text that changes nothing else."""

import pickle
from dataclasses import replace

import pymc as pm
import pytest
from pandas.testing import assert_frame_equal

import pymc_theories as pmt
from pymc_theories.comparison import fingerprints

NOTES = {"authors": ["Ng, A.", "Müller"], "rationale": "Gain <rises>\nby 5% & $more$."}
PLAIN = pmt.Theory("helps", {"d": pmt.Positive()})
SIGNED = replace(PLAIN, **NOTES)


def build(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d"), 1, observed=y)
    return model


def test_the_text_alters_no_fingerprint():
    assert repr(SIGNED) == repr(PLAIN)
    wrapped = [pmt.Theory("outer", model=x.factory(build)) for x in (PLAIN, SIGNED)]
    for first, second in [(PLAIN, SIGNED), wrapped]:
        assert fingerprints.of_theory(first) == fingerprints.of_theory(second)
        assert fingerprints.of_settings(first) == fingerprints.of_settings(second)


def test_the_text_survives_copies():
    rest = pmt.complement(PLAIN, **NOTES)
    for x in (replace(SIGNED, weight=2), pickle.loads(pickle.dumps(SIGNED)), replace(rest)):
        assert (x.authors, x.rationale) == (("Ng, A.", "Müller"), NOTES["rationale"])
    assert pmt.Theory("t", authors="Ng, A.").authors == ("Ng, A.",)
    assert (PLAIN.authors, PLAIN.rationale) == ((), "")


@pytest.mark.parametrize("bad", [{"authors": 3}, {"authors": ["a", 1]}, {"rationale": ["a"]}])
def test_anything_but_text_is_refused(bad):
    with pytest.raises(TypeError, match="of 't' must be text"):
        pmt.Theory("t", **bad)


def test_a_comparison_stores_the_text(tmp_path):
    study, null = pmt.Study("s", build(0.4)), pmt.Theory("null", {"d": pmt.Absent()})
    plain, signed = (
        pmt.compare([x, null], study, random_seed=1, progressbar=False) for x in (PLAIN, SIGNED)
    )
    assert_frame_equal(plain.table, signed.table, check_exact=True)
    signed.save(tmp_path / "result.nc")
    row = pmt.load(tmp_path / "result.nc").theories.loc["helps"]
    assert row.tolist() == [repr(PLAIN), 1, "Ng, A.; Müller", NOTES["rationale"]]
    old = signed.to_datatree()
    del old["theories"]["authors"], old["theories"]["rationale"]
    assert_frame_equal(pmt.Comparison(old).theories, plain.theories)
