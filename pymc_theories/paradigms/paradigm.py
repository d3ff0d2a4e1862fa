"""What every paradigm does: turn a table into a PyMC model, and redraw a table's outcomes."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.util import check_dist_not_registered
from pytensor.compile import Mode
from pytensor.tensor import TensorVariable

from pymc_theories.density.expressions import sample
from pymc_theories.errors import composed, quoted, suggestion
from pymc_theories.paradigms.table import Table

type Values = Mapping[str, TensorVariable]

# A simulation runs its graph once, so compiling would cost far more than it saves.
_INTERPRETED = Mode(linker="py", optimizer=None)
_PROBES = 20_000
"""The draws that show whether a prior keeps to its variable's limits."""


@dataclass(frozen=True)
class Parameter:
    """A free variable's default prior and, for a vector, its dimension's name and labels.

    Outside its `limits` the model has no meaning, whatever the prior.
    """

    prior: TensorVariable
    dim: str | None = None
    labels: Sequence[Hashable] = ()
    limits: tuple[float, float] = (-np.inf, np.inf)

    @property
    def dims(self) -> tuple[str] | None:
        """The variable's dims."""
        return (self.dim,) if self.dim else None

    @property
    def shape(self) -> tuple[int, ...]:
        """The variable's shape."""
        return (len(self.labels),) if self.dim else ()


class Option[T]:
    """A field that an instance holds only if it differs from its default.

    A ledger knows a paradigm by what it holds, so a released class must take new fields this way.
    """

    def __init__(self, default: T) -> None:
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type | None = None) -> T:
        return self.default if instance is None else vars(instance).get(self.name, self.default)

    def __set__(self, instance: object, value: T) -> None:
        if type(value) is not type(self.default) or value != self.default:
            vars(instance)[self.name] = value


@dataclass(frozen=True, kw_only=True)
class Paradigm(ABC):
    """A function from one unit's table to a PyMC model, with a simulator.

    Parameters
    ----------
    priors : mapping, optional
        From a variable's name to a ``pm.X.dist(...)`` that replaces its default prior.
    """

    priors: Mapping[str, TensorVariable] = field(default_factory=dict)

    @property
    @abstractmethod
    def _outcome(self) -> str:
        """The name of the observed variable, which is also its column unless a paradigm says."""

    @abstractmethod
    def _parameters(self, table: Table) -> dict[str, Parameter]:
        """Describe the free variables."""

    @abstractmethod
    def _distribution(self, table: Table, values: Values) -> TensorVariable:
        """Give the distribution of the outcomes."""

    @abstractmethod
    def _observed(self, table: Table) -> np.ndarray:
        """Read the outcomes."""

    def _derived(self, values: Values) -> Values:
        """Give the functions of the free variables that are worth a name."""
        return {}

    def _priors(self) -> Mapping[str, TensorVariable]:
        """Give the priors that replace those of `_parameters`."""
        return self.priors

    def _redraw(
        self, table: Table, values: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> Mapping[Any, Any]:
        """Draw new columns of outcomes. This serves where no trial depends on an earlier one."""
        return {self._outcome: draw(self._distribution(table, constants(values)), rng)}

    def __call__(self, data: pd.DataFrame) -> pm.Model:
        """Build the model of one unit's table."""
        table = Table(data)
        parameters, observed = self._parameters(table), self._observed(table)
        for name in composed(dict(self._priors())).keys() - composed(parameters).keys():
            raise ValueError(
                f"priors names {name!r}, which the model lacks. {suggestion(name, parameters)}"
            )
        coords = {p.dim: [str(x) for x in p.labels] for p in parameters.values() if p.dim}
        with pm.Model(coords=coords, model=None) as model:
            values = {
                name: model.register_rv(self._prior(name, parameter), name, dims=parameter.dims)
                for name, parameter in parameters.items()
            }
            for name, value in self._derived(values).items():
                pm.Deterministic(name, value)
            name = str(self._outcome).replace("/", "_")  # PyMC keeps the slash for itself.
            name += "_observed" * (name in model.named_vars or name in coords)
            model.register_rv(self._distribution(table, values), name, observed=observed)
        return model

    def _prior(self, name: str, parameter: Parameter) -> TensorVariable:
        prior = composed(dict(self._priors())).get(composed(name), parameter.prior)
        if not (
            isinstance(prior, TensorVariable)
            and hasattr(prior.owner and prior.owner.op, "ndim_supp")
        ):
            raise TypeError(f"priors[{name!r}] must be a pm.X.dist(...), not {prior!r}.")
        check_dist_not_registered(prior)
        if prior.type.shape not in ((), parameter.shape):
            raise ValueError(
                f"priors[{name!r}] must have shape {parameter.shape}, not {prior.type.shape}."
            )
        if name in self.priors and np.isfinite(parameter.limits).any():
            with suppress(NotImplementedError):  # It has no sampler.
                _check_limits(f"priors[{name!r}]", parameter, sample([prior], _PROBES)[0])
        # This also makes a fresh variable, so that one distribution can serve many models.
        return change_dist_size(prior, parameter.shape)

    def simulate(
        self,
        data: pd.DataFrame,
        parameters: Mapping[str, Any],
        rng: np.random.Generator | int | None = None,
    ) -> pd.DataFrame:
        """Redraw the outcomes of one unit's table.

        Parameters
        ----------
        data : DataFrame
            The design. It need not have outcomes yet.
        parameters : mapping
            A value for each free variable of the model. Other names are passed over.
        rng : numpy.random.Generator or int, optional

        Returns
        -------
        DataFrame
            A copy of `data` with new outcomes.
        """
        table = Table(data)
        values = self._values(table, parameters)
        return table.replaced(self._redraw(table, values, np.random.default_rng(rng)))

    def _values(self, table: Table, parameters: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Check a value for each free variable, and give it the variable's shape."""
        needed, values = self._parameters(table), {}
        spelt = {composed(name): name for name in parameters.keys()}  # noqa: SIM118 (a Series)
        keys = {name: spelt.get(composed(name), name) for name in needed}
        if missing := [name for name in needed if keys[name] not in parameters]:
            raise ValueError(f"parameters has no value for {quoted(missing, 20)}. Give each one.")
        for name, parameter in needed.items():
            value = np.asarray(parameters[keys[name]], float)
            if value.shape not in ((), parameter.shape) or not np.isfinite(value).all():
                raise ValueError(
                    f"{name!r} must be finite and of shape {parameter.shape}, not {value}."
                )
            _check_limits(repr(name), parameter, value)
            values[name] = np.broadcast_to(value, parameter.shape)
        return values


def _check_limits(what: str, parameter: Parameter, values: np.ndarray) -> None:
    least, most = parameter.limits
    if values.min() < least or values.max() > most:
        reached = values.min() if values.min() < least else values.max()
        raise ValueError(f"{what} must stay between {least} and {most}, but reaches {reached:g}.")


def constants(values: Mapping[str, np.ndarray]) -> Values:
    """Turn parameter values into PyTensor constants."""
    return {name: pt.constant(np.array(value)) for name, value in values.items()}


def draw(expression: TensorVariable, rng: np.random.Generator | None = None) -> np.ndarray:
    """Evaluate an expression of constants once, drawing what is random in it."""
    return pm.draw(expression, random_seed=rng, mode=_INTERPRETED)


def after_baseline(change: TensorVariable) -> TensorVariable:
    """Give each condition's change, starting with the baseline's zero."""
    return pt.concatenate([np.zeros(1), pt.atleast_1d(change)])


def log_sum(a: TensorVariable, b: TensorVariable) -> TensorVariable:
    """Add in logs. PyTensor's logaddexp keeps tables of different lengths from sharing a graph."""
    return pt.maximum(a, b) + pt.softplus(pt.switch(pt.eq(a, b), 0.0, -abs(a - b)))


def probit_log_odds(z: TensorVariable) -> TensorVariable:
    """Give the log odds of Φ(z), which stay finite where Φ(z) itself rounds to 0 or 1."""
    side = pt.switch(z < 0, -1.0, 1.0)
    distance = side * z
    log_tail = pt.log(pt.erfcx(distance / np.sqrt(2)) / 2) - distance**2 / 2
    return side * (pt.log1p(-pt.exp(log_tail)) - log_tail)
