"""Constants are folded to the values that PyTensor's own evaluation gives."""

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import toposort

from pymc_theories.density.expressions import folded, sample


def test_small_integers_fold_in_the_precision_of_the_result():
    two, table = pt.constant(np.int8(2)), pt.constant(np.arange(6.0).reshape(2, 3))
    x = pt.dscalar("x")
    [found] = folded([(pt.reciprocal(two) + pt.log(two + 1) + table[1].sum()) * x])
    assert len(list(toposort([found]))) == 1
    assert sample(found.owner.inputs[:1])[0] == pytest.approx(0.5 + np.log(3) + 12, rel=1e-7)
