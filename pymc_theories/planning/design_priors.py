"""What a theory's data are simulated from, where that is not the prior that analyses them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pytensor.graph import Variable

from pymc_theories.comparison.plan import Plan
from pymc_theories.comparison.running import Prepared
from pymc_theories.comparison.study import Study
from pymc_theories.density.audit import Prior
from pymc_theories.density.expressions import sample, shape_of
from pymc_theories.density.forward import Values
from pymc_theories.density.group_effects import group_effects
from pymc_theories.errors import InvalidModelError, quoted
from pymc_theories.theory.predictions import (
    Absent,
    Between,
    Exactly,
    Negative,
    Outside,
    Positive,
    Prediction,
    describe,
)
from pymc_theories.theory.theory import Theory, key_text

_DRAWS = 400
"""The draws that tell whether most of a distribution lies outside a theory's region."""


@dataclass(frozen=True, eq=False)
class Stated:
    """Values or distributions that take the place of some of a theory's priors."""

    theory: Theory
    """The theory with those in place."""
    text: str

    @classmethod
    def of(cls, theory: Theory, stated: Theory | Mapping[Any, Any]) -> Stated:
        """Put what is stated over a theory's own predictions. A number means exactly that."""
        if not isinstance(stated, Theory):
            stated = Theory(theory.name, {key: _prediction(x) for key, x in stated.items()})
        if stated.model is not None or stated.simulate is not None:
            raise ValueError(
                f"A design prior keeps the mechanism of {theory.name!r}, so leave out model= and "
                "simulate=."
            )
        parts = [f"{key_text(key)} {describe(x)}" for key, x in stated.predictions.items()]
        merged = replace(
            theory,
            predictions={**theory.predictions, **stated.predictions},
            where=stated.where or theory.where,
        )
        return cls(merged, ", ".join(parts + ["a restriction"] * (stated.where is not None)))

    def check_agrees(self, theory: Theory, study: Study) -> None:
        """Refuse to count a theory as right where most of what is stated contradicts it."""
        for key, own in theory.predictions.items():
            name, stated = key if isinstance(key, str) else key[1], self.theory.predictions[key]
            nulls = study.null or {}
            null = nulls.get(name, nulls.get(name.partition("[")[0], 0.0))
            values = _values(stated, null)
            if values is not None and np.mean(_allows(own, values, null)) < 0.5:
                raise ValueError(
                    f"The design prior of {theory.name!r} has {name!r} {describe(stated)}, but "
                    f"that theory says {describe(own)}, and would count as right. State it under "
                    "the theory that it agrees with."
                )


def _prediction(value: Any) -> Any:
    is_one = isinstance(value, Prediction | Variable | type) or hasattr(value, "create_variable")
    return value if is_one else Exactly(value)


def _values(prediction: Any, null: Any) -> np.ndarray | None:
    """Give some draws of a prediction that is a value or a distribution."""
    if isinstance(prediction, Exactly | Absent):
        return np.asarray(getattr(prediction, "value", null), float)[None]
    return sample([prediction], _DRAWS)[0] if isinstance(prediction, Variable) else None


def _allows(prediction: Any, values: np.ndarray, null: Any) -> np.ndarray:
    """Tell for each draw whether it lies in a prediction's region, if that is a plain one."""
    x, inside = values.reshape(len(values), -1), np.ones((len(values), 1), bool)
    match prediction:
        case Absent() | Exactly():
            inside = np.isclose(x, np.ravel(getattr(prediction, "value", null)))
        case Positive():
            inside = x > 0
        case Negative():
            inside = x < 0
        case Between():
            inside = (np.ravel(prediction.lower) <= x) & (x <= np.ravel(prediction.upper))
        case Outside():
            inside = (x < np.ravel(prediction.lower)) | (np.ravel(prediction.upper) < x)
    return inside.all(1)


@dataclass(frozen=True, eq=False)
class Pilot:
    """A theory's posterior after a pilot study, branch by branch."""

    log_weights: np.ndarray
    draws: Sequence[Values]
    pooling: str
    text: str = "the pilot's posterior"

    @property
    def worth(self) -> float:
        """About how many independent draws the posterior is worth, as resampling repeats some."""
        counts = [
            min((_distinct(x) for x in own.values() if x.dtype.kind == "f"), default=np.inf)
            for own in self.draws
        ]
        spread = np.exp(2 * self.log_weights) @ np.reciprocal(counts, dtype=float)
        return 1 / spread if spread else np.inf

    def population(self, branch: int, plan: Plan, prepared: Prepared, study: Study) -> Values:
        """Select the draws that hold for new subjects too.

        Raises
        ------
        InvalidModelError
            If the pilot's variables are not the design's, or the rest cannot be drawn given them.
        """
        draws, found = self.draws[branch], dict[str, np.ndarray]()
        # A theory that fixes a spread hides the effects that it scales, so the model tells too.
        models = plan.groups(prepared.run.theory, [study])
        effects = [name for x in models for name in group_effects(x.template.graph)]
        for group, problem in zip(prepared.groups, prepared.problems, strict=True):
            graph, audit = group.template.graph, problem.density.audit
            if common := [x for level in plan.levels[study] for x in level.common()]:
                named = {**graph.latent, **graph.deterministics}
                names = graph.parents(*(named[x].copy() for x in common if x in named))
            else:
                own = {*effects, *group_effects(graph), *audit.named(Prior.COMPLETES)}
                names = [x for x in graph.latent if x not in own]
            for name in names:
                if name not in draws or draws[name].shape[1:] != shape_of(graph.latent[name]):
                    raise InvalidModelError(
                        f"The pilot has no {name!r} of the shape that this design gives it. Fit "
                        "the pilot with the same model, or state the design prior's values."
                    )
            potentials = (audit.graph.potentials[x].copy() for x in audit.prior_potentials)
            cut = {*audit.named(Prior.RESTRICTED, Prior.CUSTOM), *audit.graph.parents(*potentials)}
            if cut := cut - {*names}:
                raise InvalidModelError(
                    f"New subjects cannot be drawn from a pilot under a restriction on their own "
                    f"{quoted(sorted(cut))}. Restrict only the group's effects, or state the "
                    "design prior's values."
                )
            found |= {name: draws[name] for name in names}
        return found


def _distinct(draws: np.ndarray) -> float:
    counts = np.unique(draws.reshape(len(draws), -1), axis=0, return_counts=True)[1]
    return float(counts.sum() ** 2 / np.square(counts).sum()) if len(counts) > 1 else np.inf


type DesignPrior = Stated | Pilot


def inflation(prior: DesignPrior | None, simulations: int) -> float:
    """Bound the factor by which reusing a pilot's draws widens the error of a mean."""
    return float(np.sqrt(1 + simulations / prior.worth)) if isinstance(prior, Pilot) else 1.0


def priors_text(priors: Mapping[str, DesignPrior], names: Sequence[str]) -> list[str]:
    """Say what each theory's data were simulated from, unless that is always its own prior."""
    return [
        f"{name!r} counts as right in data simulated from "
        f"{(name in priors and priors[name].text) or 'its own prior'}."
        for name in (names if priors else ())
    ]
