"""What an estimator is given, and what it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from typing import Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

_IQR = 1.349
"""The interquartile range of a standard normal."""
_POWERS = 0.7 ** np.arange(2000)
"""The powers to which weights are tempered in turn. The last is as good as zero."""

type Kind = Literal["exact", "estimate", "approximation", "lower bound"]
type Streams = Sequence[np.random.Generator]
"""One generator for each unit, so that no unit's result depends on the others in its batch."""

GRADIENT_BUILD = 0.3
"""The nominal seconds that PyTensor takes to build a gradient."""
DEFAULT_SECONDS = 300.0
"""The nominal seconds after which a fit gives up by default."""
GRADIENT_COST = 2.5
"""What a gradient typically costs, in evaluations."""


class Reason(StrEnum):
    """Why an estimator declined a model, or why its estimate was not accepted."""

    NO_GRADIENT = auto()
    NOT_COMPILABLE = auto()
    NO_HIERARCHY = auto()
    NOT_SEPARABLE = auto()
    NO_COUNTS = auto()
    NO_CLOSED_FORM = auto()
    NO_SAMPLER = auto()
    NO_DENSITY = auto()
    NO_PEAK = auto()
    SEVERAL_PEAKS = auto()
    SAMPLER_FAILED = auto()
    SMALL_SAMPLE = auto()
    HEAVY_TAIL = auto()
    MISSED_MASS = auto()
    CHAINS_DISAGREE = auto()
    DIVERGENCES = auto()
    NOT_CONVERGED = auto()
    ABOVE_TOLERANCE = auto()
    OUT_OF_BUDGET = auto()


@dataclass(frozen=True, slots=True)
class Points:
    """Positions `x`, shaped ``(..., dim)``, and the log densities there. NaN has become -inf."""

    x: np.ndarray
    base: np.ndarray
    density: np.ndarray
    likelihood: np.ndarray

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """List the fields."""
        return self.x, self.base, self.density, self.likelihood

    def __getitem__(self, index: Any) -> Points:
        return Points(*(array[index] for array in self.arrays()))

    def __setitem__(self, index: Any, other: Points) -> None:
        for array, new in zip(self.arrays(), other.arrays(), strict=True):
            array[index] = new

    def reshaped(self, *shape: int) -> Points:
        """Put another shape in place of the leading ``(units, points)``."""
        return Points(*(array.reshape(*shape, *array.shape[2:]) for array in self.arrays()))

    @classmethod
    def join(cls, parts: Sequence[Points], axis: int = 0) -> Points:
        """Concatenate along a leading axis."""
        columns = zip(*(part.arrays() for part in parts), strict=True)
        return cls(*(np.concatenate(column, axis) for column in columns))


class Target(Protocol):
    """The unnormalised log densities of several units, on the same unconstrained space.

    Arrays of positions are shaped ``(units, points, dim)``.
    """

    @property
    def dim(self) -> int:
        """The number of coordinates."""

    @property
    def levels(self) -> np.ndarray:
        """The least and greatest values of the last coordinates, which have few whole values.

        The density is constant between the half-integers on these.
        """

    @property
    def spent(self) -> np.ndarray:
        """How many evaluations each unit has had so far."""

    @property
    def seconds(self) -> np.ndarray:
        """The nominal seconds that those took."""

    @property
    def cost(self) -> Cost:
        """What an evaluation takes."""

    def __len__(self) -> int: ...

    def take(self, units: Any) -> Self:
        """Select units by position. They may repeat."""

    def draw(self, rngs: Streams, size: int) -> np.ndarray:
        """Draw from the normalised base distribution: the prior, or something near it."""

    def evaluate(self, x: np.ndarray) -> Points:
        """Evaluate the base, the whole density, and the likelihood within it."""

    def gradient(
        self, x: np.ndarray, power: float = 1.0, value: bool = True
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Evaluate the log density and its gradient, with the prior raised to a power.

        Return None if there is no gradient. Without `value` the log density may be left at zero.
        """

    def initial(self) -> np.ndarray:
        """Give each unit the starting points that its model states, of which there may be none."""


@dataclass(frozen=True)
class Estimate:
    """An algorithm's log integral of one unit's density, with a weighted sample of its posterior.

    It knows no model, and is not yet divided by a restricted prior's mass.
    """

    method: str
    kind: Kind
    log_evidence: float
    se: float
    points: Points
    weights: np.ndarray
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    doubt: str | None = None
    """Why the error bar cannot be trusted."""
    reason: Reason | None = None
    needs: float = 0.0
    """The nominal seconds that its estimator expects to need for a sound and precise one."""

    def doubted(self, reason: Reason, doubt: str) -> Estimate:
        """Add a doubt, unless there is one already."""
        return self if self.doubt else replace(self, doubt=doubt, reason=reason)


@dataclass(frozen=True)
class Cost:
    """What an evaluation takes, in nominal seconds.

    These are counted from the graph and never timed, so that the same seed gives the same plan.
    """

    point: float
    call: float
    """What a batch costs however few points it has."""

    def of(self, points: float, calls: float = 1) -> float:
        """Add up the cost of some points, in some batches."""
        return points * self.point + calls * self.call

    def __mul__(self, factor: float) -> Cost:
        return Cost(self.point * factor, self.call * factor)


@dataclass(frozen=True)
class Effort:
    """The standard error to reach for one unit, and the evaluations that it may take.

    Without a `budget`, that is as many as fit in `DEFAULT_SECONDS`.
    """

    tolerance: float
    budget: float | None = None

    @property
    def limit(self) -> float:
        """The nominal seconds at which even a step that is under way is stopped."""
        return 2 * DEFAULT_SECONDS if self.budget is None else np.inf

    def room(self, target: Target) -> float:
        """Give the nominal seconds that are left for one unit."""
        if self.budget is None:
            return DEFAULT_SECONDS - target.seconds[0]
        return (self.budget - target.spent[0]) * target.cost.point


class NoEstimateError(Exception):
    """The method has no number at all for this unit. The message says why."""

    def __init__(self, message: str, reason: Reason = Reason.SAMPLER_FAILED) -> None:
        super().__init__(message)
        self.reason = reason


class NowhereError(NoEstimateError):
    """The density was zero at every point tried."""

    def __init__(self) -> None:
        super().__init__(
            "The density is zero or NaN at every point that was tried. Check that the data are "
            "possible under the model and that its restrictions leave some room, or give its "
            "variables an initval at which they are.",
            Reason.NO_DENSITY,
        )


def usable(log_density: np.ndarray) -> np.ndarray:
    """Count NaN, and the infinity that overflow gives, as a density of zero."""
    return np.where(log_density < np.inf, log_density, -np.inf)


def log_mean_exp(values: np.ndarray, axis: int = -1) -> Any:
    """Average in the log domain. Several times quicker than SciPy's on small arrays."""
    top = np.max(values, axis, keepdims=True)
    top[~np.isfinite(top)] = 0.0
    return np.log(np.mean(np.exp(values - top), axis)) + top.squeeze(axis)


def gaussian_log_volume(deviations: np.ndarray) -> Any:
    """Give the log integral of a Gaussian whose peak is one: ``sum(log(sqrt(2 pi) d))``.

    The deviations d lie along the last axis. They are the diagonal of a Cholesky factor.
    """
    return np.log(np.sqrt(2 * np.pi) * deviations).sum(-1)


def split_half_mean(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the log mean weight, and its variance from the two halves' means a and b.

    That variance is ``((a - b) / (a + b))^2``, and NaN where all the weights are zero.
    """
    halves = log_mean_exp(log_weights.reshape(*log_weights.shape[:-1], 2, -1))
    return log_mean_exp(halves), np.square(np.tanh(np.diff(halves)[..., 0] / 2))


def normalise(log_weights: np.ndarray) -> np.ndarray:
    """Turn log weights into weights that sum to one along the last axis; equal if all are zero."""
    weights = np.exp(log_weights - log_weights.max(-1, keepdims=True))
    weights[np.isnan(weights)] = 1.0
    return weights / weights.sum(-1, keepdims=True)


def tempered_weights(log_weights: np.ndarray, least: float) -> np.ndarray:
    """Give ``w^p``, normalised, for the greatest power tried whose effective sample is `least`.

    Such weights move a proposal part of the way, and cannot collapse it (Koblents & Míguez 2015).
    """
    least = min(least, np.isfinite(log_weights).sum() / 2)
    flat = (normalise(log_weights * power) for power in _POWERS)
    return next(weights for weights in flat if effective_size(weights) >= least)


def effective_size(weights: np.ndarray) -> Any:
    """Compute Kish's effective sample size, ``(sum w)^2 / sum w^2``, along the last axis."""
    return weights.sum(-1) ** 2 / np.square(weights).sum(-1)


def resample(weights: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Choose `size` indices by systematic resampling (Kitagawa 1996)."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges, (np.arange(size) + 1 - rng.random()) / size * edges[-1])


def replicate_error(values: np.ndarray) -> Any:
    """Compute the standard error of a mean of independent replicates, along the last axis.

    It is widened so that two of them span Student's 95.4% interval, since the spread is itself
    estimated from a few values.
    """
    count = values.shape[-1]
    return values.std(-1, ddof=1) / np.sqrt(count) * (1 + 1.25 / (count - 1))


def divided(values: ArrayLike, masses: ArrayLike) -> np.ndarray:
    """Divide by a prior's mass. Each has a log value and its error along its last axis."""
    (value, se), (mass, error) = (
        np.moveaxis(np.asarray(x, float), -1, 0) for x in (values, masses)
    )
    return np.stack([value - mass, np.hypot(se, error)], -1)


def pool_replicates(log_values: np.ndarray) -> tuple[float, float]:
    """Average unbiased estimates of a constant. Return its log, and that log's error."""
    mean = float(log_mean_exp(log_values))
    return mean, replicate_error(np.exp(log_values - mean)) if np.isfinite(mean) else np.inf


def quartile_spread(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find a robust centre and scale along the points axis, ignoring what is not finite."""
    ordered = np.sort(np.where(np.isfinite(x), x, np.nan), axis=-2)
    last = np.maximum(np.isfinite(ordered).sum(-2, keepdims=True) - 1, 0)
    low, middle, high = (np.take_along_axis(ordered, last * k // 4, -2) for k in (1, 2, 3))
    return np.nan_to_num(middle), np.where(high > low, (high - low) / _IQR, 1.0)
