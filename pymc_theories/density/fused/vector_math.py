"""Exponentials and logarithms from arithmetic alone, so that Numba can vectorise their loops.

A call to the C library takes one number at a time. These agree with it to three units in the last
place, and on infinities, NaN and subnormal numbers. The range reductions are those of Cody & Waite
(1980), Software Manual for the Elementary Functions.
"""

from math import factorial

import numba
import numpy as np

compiled = numba.njit(nogil=True, error_model="numpy", fastmath={"contract"}, forceinline=True)

_MANTISSA, _BIAS = 52, 1023
_ROUNDER = 1.5 * 2.0**_MANTISSA
"""Adding this rounds a number to a whole one, which the low bits then hold."""
_ROUNDER_BITS = np.float64(_ROUNDER).view(np.int64)
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
"""Their sum is log 2, and the first has few enough bits for its multiples to be exact."""
_SATURATED = 760.0
"""Beyond this either way, an exponential is zero or infinite."""
_ROOT_HALF_BITS = np.sqrt(0.5).view(np.int64)
_SMALLEST_NORMAL = np.finfo(float).smallest_normal
_EXP = tuple(1 / factorial(n) for n in range(13, -1, -1))
_ATANH = tuple(2 / n for n in range(21, 0, -2))


@compiled
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Sum the odd and the even powers apart, so that the processor can work on both at once."""
    square, first, second = x * x, coefficients[0], coefficients[1]
    for i in range(2, len(coefficients) - 1, 2):
        first, second = first * square + coefficients[i], second * square + coefficients[i + 1]
    total = first * x + second
    return total * x + coefficients[-1] if len(coefficients) % 2 else total


@compiled
def _power_of_two(rounded: float) -> float:
    return np.int64((np.float64(rounded).view(np.int64) + _BIAS) << _MANTISSA).view(np.float64)


@compiled
def exp(x: float) -> float:
    """Give the exponential."""
    x = _SATURATED if x > _SATURATED else -_SATURATED if x < -_SATURATED else x
    # The power of two comes in two halves, since the whole may overflow or be subnormal.
    half = x * (0.5 / np.log(2.0)) + _ROUNDER
    whole = x * (1 / np.log(2.0)) + _ROUNDER
    n = whole - _ROUNDER
    near_one = _polynomial(_EXP, x - n * _LOG2_HIGH - n * _LOG2_LOW)
    return near_one * _power_of_two(half) * _power_of_two(whole - (half - _ROUNDER))


@compiled
def log(x: float) -> float:
    """Give the natural logarithm."""
    is_tiny = x < _SMALLEST_NORMAL
    bits = np.float64(x * 2.0**_MANTISSA if is_tiny else x).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> _MANTISSA
    near_one = np.int64(bits - (exponent << _MANTISSA)).view(np.float64)
    n = np.int64(exponent + _ROUNDER_BITS).view(np.float64) - _ROUNDER - is_tiny * float(_MANTISSA)
    s = (near_one - 1) / (near_one + 1)
    found = n * _LOG2_HIGH + (s * _polynomial(_ATANH, s * s) + n * _LOG2_LOW)
    beyond = -np.inf if x == 0 else x if x > 0 else np.nan
    return found if (x > 0) & (x < np.inf) else beyond


@compiled
def log1p(x: float) -> float:
    """Give ``log(1 + x)``, with the rounding of that sum taken back out."""
    total = 1 + x
    lost = (x - (total - 1)) / total
    return log(total) + (lost if abs(lost) < 1 else 0.0)
