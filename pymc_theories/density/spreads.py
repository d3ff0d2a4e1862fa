"""Tell by evaluating it whether the multiplier of some standard offsets could be their spread."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pytensor.scalar as ps
from pymc.distributions.transforms import ZeroSumTransform
from pytensor.graph import Variable
from pytensor.tensor.elemwise import DimShuffle

from pymc_theories.density import internals
from pymc_theories.density.expressions import equals, sample, scalar_op, shape_of, sources
from pymc_theories.density.forward import Forward, Values
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.template import Template

_DRAWS = 32
_STEP, _TOLERANCE = 1e-5, 1e-3
"""The step of the finite differences, and the share of a rescaling that may be left unexplained."""
_MODEST = 0.3, 0.7
"""These values suit a scale, a proportion and a correlation alike."""
_MOST_ELEMENTS = 32
"""A longer variable is shifted and stretched as a whole."""
_NEARLY_ALL = 0.75
"""A proportion whose prior median is above this, as that of 1 - lapse, only weakens an effect."""


class Multiplier:
    """An expression of free variables, at draws from their priors."""

    def __init__(self, graph: ModelGraph, expression: Variable) -> None:
        found = set(sources([expression], stop=set(graph.latent.values())))
        self._parents = {name: rv for name, rv in graph.latent.items() if rv in found}
        self._expression, self._name = expression, graph.unused_name("multiplier")
        graph = replace(graph, deterministics={self._name: expression})
        self._forward, self._rng = Forward(Template(graph), graph), np.random.default_rng(0)
        self._draws = {name: self._drawn(rv) for name, rv in self._parents.items()}

    def is_factor(self) -> bool:
        """Tell whether it is a triangular matrix, as a Cholesky factor is."""
        [x] = self._at({name: x[:1] for name, x in self._draws.items()})
        if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
            return False
        return bool(np.triu(x, 1).any() != np.tril(x, -1).any())

    def is_spread(self, own: Collection[str]) -> bool:
        """Tell whether it keeps its sign, and the variables `own` can rescale it as a whole.

        The model is then the same for offsets c z and a multiplier m / c, so the data inform only
        their product. A decay over trials fails this, and a spread for each group passes.
        """
        values = self._at(self._draws)
        mirrored = {
            name: -x if _is_unbounded(self._parents[name]) else x for name, x in self._draws.items()
        }
        both = np.concatenate([values, self._at(mirrored)])
        if ((both > 0).any(0) & (both < 0).any(0)).any() or self._is_attenuation(values):
            return False
        # A vague prior's draws may overflow or saturate a link function, so try modest values too.
        drawn = {name: x[0] for name, x in self._draws.items()}
        modest = {
            name: self._rng.uniform(*_MODEST, x.shape) if x.dtype.kind == "f" else x
            for name, x in drawn.items()
        }
        return self._can_rescale(modest, own) or self._can_rescale(drawn, own)

    def _is_attenuation(self, values: np.ndarray) -> bool:
        x = _unshuffled(self._expression)
        is_complement = isinstance(scalar_op(x), ps.Sub) and equals(
            _unshuffled(x.owner.inputs[0]), 1
        )
        is_proportion = ((values >= 0) & (values <= 1)).all()
        return bool(is_proportion and (is_complement or np.median(values) > _NEARLY_ALL))

    def _can_rescale(self, point: Values, own: Collection[str]) -> bool:
        """Tell whether the multiplier lies in the span of its own derivatives."""
        moves = [
            {**point, name: x + _STEP * direction}
            for name, x in point.items()
            if name in own and x.dtype.kind == "f"
            for direction in _directions(x)
        ]
        points = {name: np.stack([x[name] for x in (point, *moves)]) for name in point}
        values = self._at(points).reshape(len(moves) + 1, -1)
        values = values[:, np.isfinite(values).all(0) & (values[0] != 0)]
        if not moves or not values.size:
            return False
        slopes = (values[1:] / values[0] - 1).T / _STEP
        fitted = slopes @ np.linalg.lstsq(slopes, np.ones(len(slopes)), rcond=_STEP)[0]
        return bool(np.abs(fitted - 1).max() < _TOLERANCE)

    def _at(self, values: Values) -> np.ndarray:
        size = len(next(iter(values.values())))
        return self._forward.draw([self._name], 0, size, values, self._rng)[self._name]

    def _drawn(self, rv: Variable) -> np.ndarray:
        try:
            # Every call has the same seed, so two variables of one family would move together.
            return self._rng.permutation(sample([rv], _DRAWS)[0])
        except NotImplementedError:  # An improper or custom prior has no sampler.
            x = self._rng.uniform(-1, 1, (_DRAWS, *shape_of(rv)))
            return x if _is_unbounded(rv) else np.abs(x)


def _directions(x: np.ndarray) -> np.ndarray:
    if x.size > _MOST_ELEMENTS:
        return np.stack([x, np.ones(x.shape)])
    return np.eye(x.size).reshape(-1, *x.shape) * x


def _is_unbounded(rv: Variable) -> bool:
    is_real = rv.type.dtype.startswith("float")
    return is_real and isinstance(internals.default_transform(rv), ZeroSumTransform | None)


def _unshuffled(x: Variable) -> Variable:
    while x.owner and isinstance(x.owner.op, DimShuffle):
        x = x.owner.inputs[0]
    return x
