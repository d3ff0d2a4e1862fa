"""Two choices with their response times, as a diffusion whose parameters follow the conditions."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pymc_theories.comparison.pooling import Varying
from pymc_theories.errors import check_choice
from pymc_theories.paradigms.arguments import check_columns, check_labels
from pymc_theories.paradigms.contamination import ContaminatedWiener
from pymc_theories.paradigms.paradigm import (
    Paradigm,
    Parameter,
    Values,
    after_baseline,
    constants,
    draw,
)
from pymc_theories.paradigms.rivals import subsets
from pymc_theories.paradigms.table import Table
from pymc_theories.paradigms.wiener import Wiener
from pymc_theories.theory.predictions import Absent
from pymc_theories.theory.theory import Theory

_CHANGE_SDS = {"drift": 1.0, "boundary": 0.35, "bias": 0.35, "nondecision": 0.2}
"""The parameters that can follow a condition, and the SDs of their changes' priors."""
_SPREADS = {"drift": 1.0, "boundary": 0.3, "bias": 0.3, "nondecision": 0.3}
_SPREADS |= {"drift_variability": 0.5, "contaminants": 1.0}
"""The scales of the half-normal priors on the spreads between people."""
_TOO_SLOW = 100.0
"""No speeded response takes this many seconds, and hardly any takes fewer milliseconds."""
_RESERVED = "variability", "sd", "unit", "study"


@dataclass(frozen=True, kw_only=True)
class Diffusion(Paradigm):
    """The diffusion model of two choices and their response times, with a row for each trial.

    The first four parameters hold at each condition's first label. The effect
    ``<parameter>_<column>`` is the change at that column's other labels, and is a vector if there
    are several. Changes add up on the scale shown. The diffusion coefficient is 1.

    ===================== ======================== ======================================
    Parameter             Prior                    Prior of a change
    ===================== ======================== ======================================
    ``drift``             Normal(0, 3)             Normal(0, 1)
    ``boundary``          LogNormal(log 1.3, 0.4)  Normal(0, 0.35), in its log
    ``bias``              Beta(5, 5)               Normal(0, 0.35), in its log odds
    ``nondecision``       LogNormal(log 0.3, 0.5)  Normal(0, 0.2), in its log
    ``contaminants``      Beta(1, 30)
    ``drift_variability`` Gamma(2, 2)
    ===================== ======================== ======================================

    Parameters
    ----------
    rt, response : str
        The columns of response times, in seconds, and of responses.
    responses : (label, label), optional
        The responses of the lower and the upper boundary. By default they are 0 and 1, no and yes,
        or incorrect and correct.
    stimulus : str, optional
        The column of correct responses. With it, a positive ``drift`` leads to the correct
        boundary, and without it to the upper one.
    conditions : mapping
        From each column of conditions to its labels, with the baseline first.
    depends_on : mapping, optional
        From any of the first four parameters to the column or columns that it follows. By default
        each follows all of `conditions`.
    contaminants : bool
        Whether a share of the trials are guesses, at exponential times with a mean of 2 s. Without
        them, one fast trial sets a ceiling on the non-decision time.
    drift_variability : bool
        Whether the drift varies over trials, normally and with this SD.
    priors : mapping, optional
        From a variable's name to a ``pm.X.dist(...)`` that replaces its default prior.

    References
    ----------
    Ratcliff & Tuerlinckx (2002). Estimating parameters of the diffusion model: approaches to
    dealing with contaminant reaction times and parameter variability. Psychonomic Bulletin &
    Review 9.

    Examples
    --------
    >>> task = Diffusion(conditions={"cue": ("accuracy", "speed")}, depends_on={"boundary": "cue"})
    >>> [theory.name for theory in task.theories()]
    ['null', 'boundary_cue']
    """

    rt: str = "rt"
    response: str = "response"
    responses: Sequence[Hashable] | None = None
    stimulus: str | None = None
    conditions: Mapping[str, Sequence[Hashable]] = field(default_factory=dict)
    depends_on: Mapping[str, str | Sequence[str]] | None = None
    contaminants: bool = True
    drift_variability: bool = False

    def __post_init__(self) -> None:
        stimulus = {} if self.stimulus is None else {"stimulus": self.stimulus}
        check_columns(rt=self.rt, response=self.response, **stimulus)
        if self.responses is not None:
            check_labels("responses", self.responses, 2, 2)
        if not isinstance(self.conditions, Mapping):
            raise TypeError("conditions takes a mapping, such as {'cue': ('accuracy', 'speed')}.")
        if not isinstance(self.depends_on, Mapping | None):
            raise TypeError("depends_on takes a mapping, such as {'boundary': 'cue'}.")
        for name in ("contaminants", "drift_variability"):
            if getattr(self, name) not in (True, False):
                raise TypeError(
                    f"{name} takes True or False. To fix its value, let a theory predict "
                    f"{{{name!r}: pmt.Exactly(...)}}."
                )
        for column, labels in self.conditions.items():
            check_labels(f"conditions[{column!r}]", labels, 2)
            check_columns(rt=self.rt, response=self.response, conditions=column)
            if column in _RESERVED:
                raise ValueError(f"'drift_{column}' has another meaning, so rename {column!r}.")
        for parameter in self.depends_on or ():
            check_choice("A key of depends_on", parameter, list(_CHANGE_SDS))
        for _, column in self._changes().values():
            if column not in self.conditions:
                raise ValueError(
                    f"depends_on names the column {column!r}, so list its labels in conditions=."
                )

    def theories(self, *effects: str, pooled: bool = False) -> list[Theory]:
        """List each subset of some changes as a theory, with equal weights.

        Parameters
        ----------
        *effects : str
            The changes in dispute; by default all. The others are in every theory.
        pooled : bool
            For use with `pooling`. An absent change is then absent in everyone, and not merely on
            average.
        """
        if not (changes := list(self._changes())):
            raise ValueError("Nothing changes, so there are no rivals. Give conditions=.")
        for effect in effects:
            check_choice("An effect", effect, changes)
        found = subsets([*dict.fromkeys(effects)] or changes)
        return [_in_everyone(theory) for theory in found] if pooled else found

    def pooling(self) -> list[Varying]:
        """Let every parameter and change vary between people, with a half-normal spread.

        Its scale is 1 for ``drift`` and ``contaminants``, 0.5 for ``drift_variability``, and 0.3
        for the others. For a change it is half the SD of the default prior.
        """
        scales = {name: _CHANGE_SDS[x] / 2 for name, (x, _) in self._changes().items()} | _SPREADS
        return [Varying(name, sd=pm.HalfNormal.dist(scales[name])) for name in self._parameters()]

    def trials(self, data: pd.DataFrame) -> pd.DataFrame:
        """Give each trial's ``condition``, ``response`` and ``rt``, with tidy labels.

        With a `stimulus`, the responses are ``"error"`` and ``"correct"``.
        """
        table = Table(data)
        times, cells, names = self._observed(table), np.zeros(len(table), int), [""]
        for column, labels in self.conditions.items():
            cells = cells * len(labels) + self._codes(table, column)
            names = [f"{x}{', ' * bool(x)}{column} = {label}" for x in names for label in labels]
        kinds = list(map(str, self.responses or (0, 1)))
        if self.stimulus is not None:
            times, kinds = times * self._sides(table, self.stimulus), ["error", "correct"]
        columns = {
            "condition": pd.Categorical.from_codes(cells, pd.Index([x or "all" for x in names])),
            "response": pd.Categorical.from_codes((times > 0) * 1, pd.Index(kinds)),
            "rt": abs(times),
        }
        return pd.DataFrame(columns, table.frame.index)

    def outcome_writer(
        self, data: pd.DataFrame, others: Iterable[pd.DataFrame] = ()
    ) -> Callable[[np.ndarray], dict[Hashable, Any]]:
        """Give the function from a model's signed times to the two columns of its table.

        The `others` are tables in which to find the spelling of a response that `data` lacks.
        """
        table, labels = Table(data), self._spelling(map(Table, chain([data], others)))
        return lambda times: table.aligned(
            {self.rt: abs(times), self.response: labels[(times > 0) * 1]}
        )

    def _spelling(self, tables: Iterable[Table]) -> np.ndarray:
        """Find the two responses as the data spell them, which a user's own statistic expects."""
        counts = Counter[tuple[float, Any]]()
        for table in tables:
            with suppress(ValueError):  # A design need not have responses yet.
                sides = self._sides(table, self.response)
                counts.update(zip(sides, table.cells(self.response), strict=True))
            if len(spelt := dict(x for x, _ in counts.most_common()[::-1])) == 2:
                return pd.Series([spelt[-1], spelt[1]]).to_numpy()
        return pd.Series(self.responses or (0, 1)).to_numpy()

    def _redraw(
        self, table: Table, values: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> Mapping[Any, Any]:
        times = draw(self._distribution(table, constants(values)), rng)
        return self.outcome_writer(table.frame)(times)

    @property
    def _outcome(self) -> str:
        return self.rt

    def _changes(self) -> dict[str, tuple[str, str]]:
        """Name each change, with its parameter and its column."""
        every = dict.fromkeys(_CHANGE_SDS, tuple(self.conditions))
        followed: Mapping[str, Any] = every if self.depends_on is None else self.depends_on
        return {
            f"{parameter}_{column}": (parameter, column)
            for parameter, own in followed.items()
            for column in (own if isinstance(own, list | tuple) else [own])
        }

    def _parameters(self, table: Table | None = None) -> dict[str, Parameter]:
        positive = (0, np.inf)
        parameters = {
            "drift": Parameter(pm.Normal.dist(0, 3)),
            "boundary": Parameter(pm.LogNormal.dist(np.log(1.3), 0.4), limits=positive),
            "bias": Parameter(pm.Beta.dist(5, 5), limits=(0, 1)),
            "nondecision": Parameter(pm.LogNormal.dist(np.log(0.3), 0.5), limits=positive),
        }
        for name, (parameter, column) in self._changes().items():
            labels, prior = self.conditions[column][1:], pm.Normal.dist(0, _CHANGE_SDS[parameter])
            parameters[name] = Parameter(prior, column if len(labels) > 1 else None, labels)
        if self.drift_variability:
            parameters["drift_variability"] = Parameter(pm.Gamma.dist(2, 2), limits=positive)
        if self.contaminants:
            parameters["contaminants"] = Parameter(pm.Beta.dist(1, 30), limits=(0, 1))
        return parameters

    def _codes(self, table: Table, column: str) -> np.ndarray:
        return table.codes(column, self.conditions[column], f"conditions[{column!r}]")

    def _sides(self, table: Table, column: str) -> np.ndarray:
        """Read a column of responses as 1 for the upper boundary, and -1 for the lower."""
        if self.responses is None:
            return 2.0 * table.answers(column, "Or list them: responses=(lower, upper).") - 1
        return 2.0 * table.codes(column, self.responses, "responses") - 1

    def _observed(self, table: Table) -> np.ndarray:
        times = table.numbers(self.rt)
        remedy = (
            "A response time must be above zero. If its sign tells the response, move that to "
            f"{self.response!r}. If it marks a trial with no response, drop the row."
        )
        table.require(self.rt, times > 0, remedy)
        remedy = "Times must be in seconds, and that looks like milliseconds. Divide them by 1000."
        if np.median(times) < _TOO_SLOW:
            remedy = f"No decision takes {_TOO_SLOW:g} seconds. Correct that time, or drop the row."
        table.require(self.rt, times < _TOO_SLOW, remedy)
        return times * self._sides(table, self.response)

    def _distribution(self, table: Table, values: Values) -> TensorVariable:
        v, a, w, t0 = (values[name] for name in _CHANGE_SDS)
        for name, (parameter, column) in self._changes().items():
            change = after_baseline(values[name])[self._codes(table, column)]
            match parameter:
                case "drift":
                    v = v + change
                case "boundary":
                    a = a * pt.exp(change)
                case "bias":
                    w = w / (w + (1 - w) * pt.exp(-change))
                case "nondecision":
                    t0 = t0 * pt.exp(change)
        if self.stimulus is not None:
            v = v * self._sides(table, self.stimulus)
        own = v, a, w, t0, values.get("drift_variability", 0.0)
        if self.contaminants:
            return ContaminatedWiener.dist(*own, values["contaminants"], shape=len(table))
        return Wiener.dist(*own, shape=len(table))


def _in_everyone(theory: Theory) -> Theory:
    absent = (name for name, x in theory.predictions.items() if isinstance(x, Absent))
    return Theory(theory.name, {**theory.predictions, **{f"{x}_sd": Absent() for x in absent}})
