import numpy as np
import pytest

from pymc_theories.estimators.tails import pareto_k
from pymc_theories.estimators.weights import judge, without_each


def widened(scale, shape):
    """Log weights from a standard normal to another, whose mean is one."""
    x = np.random.default_rng(0).standard_normal(shape)
    return x**2 * (1 - scale**-2) / 2 - np.log(scale)


@pytest.mark.parametrize("scale", [0.5, 1.2, 1.6, 3, 10])
def test_what_is_called_sound_has_a_true_error(scale):
    judged = judge(widened(scale, (20, 20, 2048)))
    z = (judged.log_mean / judged.se)[judged.sound]
    if scale <= 1.2:
        assert judged.sound.mean() > 0.95 and 0.7 < np.sqrt(np.mean(z**2)) < 1.2
    elif scale <= 1.6:
        assert (abs(z) > 3).mean() < 0.03
    else:
        assert judged.sound.mean() < 0.02


def test_weights_that_are_all_zero_or_miss_mass_are_unsound():
    log_weights = np.zeros((3, 256)) - [[0], [np.inf], [0]]
    assert judge(log_weights, missed=[0, 0, 0.5]).sound.tolist() == [True, False, False]


def test_the_tail_of_each_row_is_that_of_the_row_alone():
    log_weights = widened(2, (3, 500))
    np.testing.assert_allclose(pareto_k(log_weights), [pareto_k(x) for x in log_weights])


def test_leaving_out_an_infinite_term():
    assert without_each(np.array([1, -np.inf, 2])).tolist() == [-np.inf, 3, -np.inf]
