"""Constants are folded to the values that PyTensor's own evaluation gives."""

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import toposort

from pymc_theories.density.expressions import folded, sample, simplify


def test_small_integers_fold_in_the_precision_of_the_result():
    two, table = pt.constant(np.int8(2)), pt.constant(np.arange(6.0).reshape(2, 3))
    x = pt.dscalar("x")
    [found] = folded([(pt.reciprocal(two) + pt.log(two + 1) + table[1].sum()) * x])
    assert len(list(toposort([found]))) == 1
    assert sample(found.owner.inputs[:1])[0] == pytest.approx(0.5 + np.log(3) + 12, rel=1e-7)


def test_what_would_overflow_is_left_for_the_rewrites():
    far = np.array([-800.0, 800.0])
    found = simplify(folded([pt.log(pt.exp(pt.constant(far)))]), "canonicalize", "stabilize")
    assert sample(found)[0][0] == pytest.approx(far)
