"""The conventional rivals fit their paradigms, and released paradigms keep their fingerprints."""

import pytest

import pymc_theories as pmt
from pymc_theories import paradigms
from pymc_theories.comparison import outlines
from pymc_theories.comparison.plan import Plan
from tests.paradigms.test_every_paradigm import PARADIGMS, table

TWO = {"group": "g", "groups": ("a", "b")}


@pytest.mark.parametrize(
    "paradigm", [x for x in PARADIGMS if hasattr(x, "theories")], ids=lambda x: type(x).__name__
)
def test_the_rivals_speak_of_the_models_effects_and_differ(paradigm):
    plan = Plan(paradigm.theories(), pmt.Study("one", paradigm, table(paradigm, 0)), None, False)
    runs = [plan.runs(plan.branches(theory)[0])[0] for theory in plan.theories]
    assert len({plan.content(run) for run in runs}) == len(runs) > 1


def test_a_subset_is_named_by_the_effects_that_it_keeps():
    for theory in (theories := paradigms.Threshold().theories()):
        kept = [name for name, x in theory.predictions.items() if x == pmt.Present()]
        assert theory.name == (" + ".join(kept) or "null")
    assert len(theories) == 4


@pytest.mark.parametrize("paradigm", [paradigms.DeltaRule(), paradigms.Threshold(condition=None)])
def test_a_paradigm_without_effects_says_how_to_get_rivals(paradigm):
    with pytest.raises(ValueError, match=r"no (conventional )?rivals"):
        paradigm.theories()


@pytest.mark.parametrize(
    ("paradigm", "released"),
    [
        (paradigms.Psychometric(), "760a305c52e5e8b9"),
        (paradigms.Psychometric(trials="n", alternatives=2, lapses=True), "fb54ffdb6556b743"),
        (paradigms.TTest(**TWO), "a0edeefb3e0c12f3"),
        (paradigms.ReportedMeans(), "3c140f198f5eac24"),
    ],
)
def test_release_0_1_0_gave_the_same_fingerprint(paradigm, released):
    assert outlines.of_object(paradigm).startswith(released)


def test_a_new_option_changes_the_fingerprint():
    options = {}, {"pair": "id"}, {"equal_variances": False}
    assert len({outlines.of_object(paradigms.TTest(**TWO, **x)) for x in options}) == 3
