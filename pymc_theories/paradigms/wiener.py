"""The first-passage distribution of a diffusion between two boundaries."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Continuous
from pymc.distributions.shape_utils import rv_size_is_none
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable
from scipy import special

CONDITIONS = "a > 0, 0 < w < 1, t0 >= 0 and sv >= 0"
_LONG = 0.3
"""Either series is good to 1e-8 on its side of this time, in units of the squared separation."""


def conditions(a: Any, w: Any, t0: Any, sv: Any) -> tuple[Any, ...]:
    """Test arrays or tensors for each of the `CONDITIONS`."""
    return a > 0, w > 0, w < 1, t0 >= 0, sv >= 0


def _log_passage(u: Any, w: Any, xp: Any) -> Any:
    """Give the log density of reaching 0 before 1 at time u, from w and with no drift.

    Each series has its first term taken out, so that neither tail underflows. `xp` is NumPy or
    PyTensor.
    """
    short, long = xp.minimum(u, _LONG), xp.maximum(u, _LONG)
    # The later terms are powers of the first ones, since exponentials take most of the time.
    behind, ahead = xp.exp(-2 * (1 + w) / short), xp.exp(-2 * (1 - w) / short)
    both, spacing = behind * ahead, 2 / w
    images = behind * (1 + spacing + (1 + 2 * spacing) * both * behind)
    images += ahead * (1 - spacing + (1 - 2 * spacing) * both * ahead)
    decay, cosine = np.pi**2 / 2 * long, xp.cos(np.pi * w)
    ratio = xp.exp(-decay)
    cube = ratio**2 * ratio
    modes = cube * (4 * cosine + (12 * cosine**2 - 3) * cube * ratio**2)
    is_short, slowest = u < _LONG, xp.log(np.pi * xp.sin(np.pi * w)) - decay
    first = xp.where(is_short, _log_one_boundary(short, w, xp), slowest)
    return first + xp.log1p(xp.where(is_short, images, modes))


def _log_one_boundary(u: Any, w: Any, xp: Any) -> Any:
    """Give the same density if there were no boundary at 1."""
    return xp.log(w) - (np.log(2 * np.pi) + 3 * xp.log(u) + w**2 / u) / 2


def _passage_times(speed: np.ndarray, w: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw times of reaching 0 before 1, which do not depend on the direction of the drift.

    The time to reach 0 at all is inverse Gaussian (Michael, Schucany & Haas 1976). It is kept with
    the chance that its path avoided 1.
    """
    times, waiting = np.empty(len(w)), np.arange(len(w))
    while len(waiting):
        start, pull = w[waiting], (speed * w)[waiting]
        square = rng.chisquare(1, len(waiting))
        root = (square + 2 * pull + np.sqrt(square * (square + 4 * pull))) / 2
        is_early = rng.random(len(waiting)) * (root + pull) <= root
        u = times[waiting] = start**2 / np.where(is_early, root, pull**2 / root)
        log_chance = _log_passage(u, start, np) - _log_one_boundary(u, start, np)
        waiting = waiting[-rng.exponential(size=len(waiting)) > log_chance]
    return times


class WienerRV(RandomVariable):
    """The draws of `Wiener`."""

    name = "wiener"
    signature = "(),(),(),(),()->()"
    dtype = "floatX"
    _print_name = ("Wiener", "\\operatorname{Wiener}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, *arguments: Any) -> np.ndarray:  # type: ignore[override]
        """Draw each trial's drift, then its boundary, and then its time."""
        *parameters, size = arguments
        shape = np.broadcast(*parameters).shape if size is None else size
        v, a, w, t0, sv = (np.broadcast_to(x, shape).ravel() for x in parameters)
        is_valid = np.all(conditions(a, w, t0, sv), 0)
        if not (is_valid & np.isfinite(v + a + sv)).all():
            raise ValueError(f"Wiener needs {CONDITIONS}, and finite parameters.")
        drift = rng.normal(v, sv) * a
        speed, behind = abs(drift), np.where(drift > 0, w, 1 - w)
        follows = behind * special.exprel(-2 * speed * behind) / special.exprel(-2 * speed)
        is_upper = (rng.random(len(v)) < follows) == (drift > 0)
        times = t0 + a**2 * _passage_times(speed, np.where(is_upper, 1 - w, w), rng)
        return np.where(is_upper, times, -times).reshape(shape)


class Wiener(Continuous):
    """The diffusion model's signed response times. Positive ones are of the upper boundary.

    It is a PyMC distribution: write ``Wiener("rt", v=..., a=..., observed=...)`` in a model, or
    ``Wiener.dist(...)``. The diffusion coefficient is 1, so multiply by 10 any `v`, `a` and `sv`
    that were published with 0.1.

    Parameters
    ----------
    v : tensor_like
        The drift towards the upper boundary.
    a : tensor_like
        The separation of the boundaries.
    w : tensor_like
        The starting point, as a share of the way up from the lower boundary.
    t0 : tensor_like
        The non-decision time. A faster response has no density.
    sv : tensor_like
        The standard deviation of the drift over trials.

    References
    ----------
    Navarro & Fuss (2009). Fast and accurate calculations for first-passage times in Wiener
    diffusion models. Journal of Mathematical Psychology 53.

    Examples
    --------
    >>> import pymc as pm
    >>> round(float(pm.logp(Wiener.dist(v=1, a=1, w=0.5, t0=0.25), 0.251).eval()), 4)
    -115.751
    """

    rv_op = WienerRV()

    @classmethod
    def dist(
        cls, v: Any, a: Any, w: Any = 0.5, t0: Any = 0.0, sv: Any = 0.0, **options: Any
    ) -> TensorVariable:
        """Make the distribution outside a model. `options` are PyMC's, such as ``shape``."""
        return super().dist(
            [pt.as_tensor(x).astype("float64") for x in (v, a, w, t0, sv)], **options
        )

    def support_point(
        rv: Any, size: Any, v: Any, a: Any, w: Any, t0: Any, sv: Any
    ) -> TensorVariable:
        """Give the mean time without drift."""
        point = pt.broadcast_arrays(t0 + a**2 * w * (1 - w), v, sv)[0]
        return point if rv_size_is_none(size) else pt.full(size, point)

    def logp(value: Any, v: Any, a: Any, w: Any, t0: Any, sv: Any) -> TensorVariable:
        """Give the joint log density of a boundary and a time."""
        is_upper, is_late = value > 0, abs(value) > t0
        t = pt.switch(is_late, abs(value) - t0, 1.0)  # A NaN here would reach the gradient.
        drift, start = pt.switch(is_upper, -v, v), pt.switch(is_upper, 1 - w, w)
        spread = sv**2 * t
        tilt = ((sv * a * start) ** 2 - 2 * drift * a * start - v**2 * t) / (1 + spread)
        logp = (tilt - pt.log1p(spread)) / 2 - 2 * pt.log(a) + _log_passage(t / a**2, start, pt)
        logp = pt.switch(is_late, logp, -np.inf)
        return check_parameters(logp, *conditions(a, w, t0, sv), msg=CONDITIONS)
