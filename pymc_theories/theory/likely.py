"""A prior that is stated as an interval."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike
from pytensor.graph import Variable
from scipy.special import erfinv

from pymc_theories.density.expressions import sample, shape_of
from pymc_theories.density.graph import ModelGraph
from pymc_theories.errors import suggestion
from pymc_theories.theory import effects
from pymc_theories.theory.effects import Effect
from pymc_theories.theory.linked_normal import LinkedNormal, unconstrained
from pymc_theories.theory.links import Link
from pymc_theories.theory.predictions import Elicited, numbers_text, plain_numbers
from pymc_theories.theory.priors import broadcast

_ALL_DIGITS = 15
_INSTEAD = "In place of Likely, predict a distribution, or a region such as Between."


@dataclass(frozen=True, repr=False)
class Likely(Elicited):
    """The effect lies between `lower` and `upper` with this probability, and the tails are equal.

    The prior is normal on the effect's unconstrained scale, which follows from the support of the
    model's own prior: the effect itself, the log of its distance from one bound, or the logit of
    its place between two.

    Parameters
    ----------
    lower, upper : float or array
        Strictly inside that support. The elements of a vector are independent.
    probability : float

    Examples
    --------
    >>> import pymc as pm, pymc_theories as pmt
    >>> bet = pmt.Likely(0.2, 0.5)
    >>> bet
    Likely(0.2, 0.5, probability=0.9)
    >>> with pm.Model() as model:
    ...     _ = pm.HalfNormal("gain")
    >>> bet.notation("gain", model)
    'LogNormal(-1.151293, 0.2785326)'
    """

    lower: ArrayLike
    upper: ArrayLike
    probability: float = 0.9

    def __post_init__(self) -> None:
        if not (isinstance(self.probability, Real) and 0 < self.probability < 1):
            raise ValueError(
                f"Likely takes a probability between 0 and 1, such as 0.9, not "
                f"{self.probability!r}. For certainty, use Between."
            )
        object.__setattr__(self, "probability", float(self.probability))
        for end in ("lower", "upper"):
            value = getattr(self, end)
            if value is None or not np.isfinite(value := plain_numbers(value, "Likely")).all():
                raise ValueError(
                    f"Likely needs a finite {end} end, not {value!r}. For one bound, use Between."
                )
            object.__setattr__(self, end, value)
        shapes = np.shape(self.lower), np.shape(self.upper)
        if all(shapes) and shapes[0] != shapes[1]:
            raise ValueError(
                f"The ends of Likely have shapes {shapes[0]} and {shapes[1]}. Give them one shape."
            )
        if not np.less(self.lower, self.upper).all():
            raise ValueError(
                f"Likely needs lower < upper, not {self.lower!r} and {self.upper!r}. For a single "
                "value, use Exactly."
            )

    def __repr__(self) -> str:
        # A ledger knows a prediction by this text, so it must hold every setting.
        lower, upper = (numbers_text(x, _ALL_DIGITS) for x in (self.lower, self.upper))
        return f"Likely({lower}, {upper}, probability={self.probability!r})"

    def notation(self, effect: str, model: pm.Model | None = None) -> str:
        """Write the distribution that this gives an effect, such as ``Normal(0.35, 0.09)``.

        Parameters
        ----------
        effect : str
            A free variable, or one element of it.
        model : pymc.Model or bambi.Model, optional
            By default the model in context.
        """
        graph = ModelGraph.of(pm.modelcontext(model))
        if (found := effects.find(effect, graph)) is None or isinstance(found, effects.Implied):
            known = effects.candidates(effect, graph)
            raise ValueError(f"The model has no effect {effect!r}. {suggestion(effect, known)}")
        return distribution_text(*self._parameters(*_support(found, graph)))

    def prior(self, effect: Effect, graph: ModelGraph) -> Variable:
        """Make the distribution that this gives an effect of a model."""
        return self.within(*_support(effect, graph))

    def within(self, label: str, shape: tuple[int, ...], low: Any, high: Any) -> Variable:
        """Make the distribution for a variable whose support runs from `low` to `high`."""
        mu, sigma, low, high = self._parameters(label, shape, low, high)
        for ends, family in _FAMILIES.items():
            if (low == ends[0]).all() and (high == ends[1]).all():
                return family.dist(mu, sigma)
        return LinkedNormal.dist(mu, sigma, low, high)

    def _parameters(
        self, label: str, shape: tuple[int, ...], low: Any, high: Any
    ) -> list[np.ndarray]:
        """Give the normal's mean and standard deviation, and the support."""
        lower, upper, low, high = (
            broadcast(x, shape, label) for x in (self.lower, self.upper, low, high)
        )
        if (lower <= low).any() or (upper >= high).any():
            place = "beyond" if (lower < low).any() or (upper > high).any() else "the edge of"
            raise ValueError(
                f"{self!r} reaches {place} the support of the prior of {label!r}, which runs from "
                f"{numbers_text(low)} to {numbers_text(high)}. Each tail needs room, so choose "
                "ends strictly inside it; or use Between."
            )
        with np.errstate(all="ignore"):
            first, last = (
                x[0] for x in sample([unconstrained(x, low, high) for x in (lower, upper)])
            )
        sigma = (last - first) / (2 * np.sqrt(2) * erfinv(self.probability))
        return [_collapsed(x) for x in ((first + last) / 2, sigma, low, high)]


_FAMILIES: dict[tuple[float, float], Any] = {
    (-np.inf, np.inf): pm.Normal,
    (0, np.inf): pm.LogNormal,
    (0, 1): pm.LogitNormal,
}
"""The distributions that PyMC has, by their support."""


def _collapsed(x: Any) -> np.ndarray:
    """Give one number for an array of equal ones."""
    return np.array(np.ravel(x)[0] if len(np.unique(x)) == 1 else x, float)


def _support(effect: Effect, graph: ModelGraph) -> tuple[str, tuple[int, ...], Any, Any]:
    """Give an effect's label, its shape, and the bounds of its prior."""
    link, shape = Link.of(effect.name, graph, _INSTEAD), shape_of(graph.latent[effect.name])
    if effect.index is None:
        return effect.name, shape, link.lower, link.upper
    low, high = (np.broadcast_to(x, shape)[effect.index] for x in (link.lower, link.upper))
    return effects.element_key(effect.name, effect.index, graph), (), low, high


def distribution_text(*parameters: Any) -> str:
    """Write a `LinkedNormal` of these parameters in terms of the usual distributions."""
    mu, sigma, low, high = arrays = np.broadcast_arrays(*parameters)
    if len(np.unique(np.isinf(low) + 2 * np.isinf(high))) > 1:
        return f"[{', '.join(distribution_text(*own) for own in zip(*arrays, strict=True))}]"
    has_low, has_high = np.isfinite(low).all(), np.isfinite(high).all()
    given = f"({numbers_text(-mu if has_high > has_low else mu)}, {numbers_text(sigma)})"
    if not has_low:
        return f"{numbers_text(high)} - LogNormal{given}" if has_high else f"Normal{given}"
    shift = f"{numbers_text(low)} + " * bool(low.any())
    if not has_high:
        return f"{shift}LogNormal{given}"
    scale = f"{numbers_text(high - low)} * " * bool((high - low != 1).any())
    return f"{shift}{scale}LogitNormal{given}"
