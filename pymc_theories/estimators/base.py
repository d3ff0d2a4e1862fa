"""What an estimator is given, and what it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, Self

import numpy as np

type Kind = Literal["exact", "estimate", "approximation", "lower bound"]
type Streams = Sequence[np.random.Generator]
"""One generator for each unit, so that no unit's result depends on the others in its batch."""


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

    def __len__(self) -> int: ...

    def take(self, units: Any) -> Self:
        """Select units by position. They may repeat."""

    def draw(self, rngs: Streams, size: int) -> np.ndarray:
        """Draw from the normalised base distribution: the prior, or something near it."""

    def evaluate(self, x: np.ndarray) -> Points:
        """Evaluate the base, the whole density, and the likelihood within it."""

    def gradient(self, x: np.ndarray, power: float = 1.0) -> tuple[np.ndarray, np.ndarray] | None:
        """Evaluate the log density and its gradient, if any, with the prior raised to a power."""

    def initial(self) -> np.ndarray:
        """Give each unit the starting points that its model states, of which there may be none."""


@dataclass(frozen=True)
class Estimate:
    """One unit's log normalising constant, with a weighted sample of its posterior."""

    method: str
    kind: Kind
    log_evidence: float
    se: float
    points: Points
    weights: np.ndarray
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    doubt: str | None = None
    """Why the error bar cannot be trusted."""


@dataclass(frozen=True)
class Effort:
    """The standard error to reach for one unit, and the evaluations that it may take."""

    tolerance: float
    budget: float


class NoEstimateError(Exception):
    """The method has no number at all for this unit. The message says why."""


class NowhereError(NoEstimateError):
    """The density was zero at every point tried."""

    def __init__(self) -> None:
        super().__init__(
            "The density is zero or NaN at every point that was tried. Check that the data are "
            "possible under the model and that its restrictions leave some room, or give its "
            "variables an initval at which they are."
        )


def usable(log_density: np.ndarray) -> np.ndarray:
    """Count NaN, and the infinity that overflow gives, as a density of zero."""
    return np.where(log_density < np.inf, log_density, -np.inf)


def log_mean_exp(values: np.ndarray, axis: int = -1) -> Any:
    """Average in the log domain. Several times quicker than SciPy's on small arrays."""
    top = np.max(values, axis, keepdims=True)
    top[~np.isfinite(top)] = 0.0
    return np.log(np.mean(np.exp(values - top), axis)) + top.squeeze(axis)


def normalise(log_weights: np.ndarray) -> np.ndarray:
    """Turn log weights into weights that sum to one along the last axis; equal if all are zero."""
    weights = np.exp(log_weights - log_weights.max(-1, keepdims=True))
    weights[np.isnan(weights)] = 1.0
    return weights / weights.sum(-1, keepdims=True)


def effective_size(weights: np.ndarray) -> Any:
    """Compute Kish's effective sample size along the last axis."""
    return weights.sum(-1) ** 2 / np.square(weights).sum(-1)


def resample(weights: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Choose `size` indices by systematic resampling."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges, (np.arange(size) + 1 - rng.random()) / size * edges[-1])


def replicate_error(values: np.ndarray) -> Any:
    """Compute the standard error of a mean of independent replicates, along the last axis.

    It is widened so that two of them span Student's 95.4% interval, since the spread is itself
    estimated from a few values.
    """
    count = values.shape[-1]
    return values.std(-1, ddof=1) / np.sqrt(count) * (1 + 1.25 / (count - 1))


def pool_replicates(log_values: np.ndarray) -> tuple[float, float]:
    """Average unbiased estimates of a constant. Return its log, and that log's error."""
    mean = float(log_mean_exp(log_values))
    return mean, replicate_error(np.exp(log_values - mean)) if np.isfinite(mean) else np.inf


def quartile_spread(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find a robust centre and scale along the points axis, ignoring what is not finite."""
    ordered = np.sort(np.where(np.isfinite(x), x, np.nan), axis=-2)
    last = np.maximum(np.isfinite(ordered).sum(-2, keepdims=True) - 1, 0)
    low, middle, high = (np.take_along_axis(ordered, last * k // 4, -2) for k in (1, 2, 3))
    return np.nan_to_num(middle), np.where(high > low, (high - low) / 1.349, 1.0)
