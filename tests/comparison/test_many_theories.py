"""A theory's evidence does not depend on how many rivals it has."""

import pymc as pm
import pytest

import pymc_theories as pmt
from tests.comparison.normal import QUIET
from tests.problems.modes import decoy


def test_each_of_many_theories_finds_a_far_and_narrow_mode():
    model, truth = decoy(1, dimensions=6, width=0.2)
    # They differ only enough to be fitted apart.
    rivals = [pmt.Theory(str(i), {"theta": pm.Normal.dist(0, 1 + i / 1e6)}) for i in range(18)]
    found = pmt.compare(rivals, pmt.Study("s", model), **QUIET).table["log_evidence"]
    assert found.to_numpy() == pytest.approx(truth, abs=0.08)
