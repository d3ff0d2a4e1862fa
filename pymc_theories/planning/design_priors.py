"""What a theory's data are simulated from, where that is not the prior that analyses them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pytensor.graph import Variable

from pymc_theories.comparison.plan import Plan
from pymc_theories.comparison.run_fitter import Prepared
from pymc_theories.comparison.study import Study
from pymc_theories.density.audit import Prior
from pymc_theories.density.expressions import is_random, sample, shape_of
from pymc_theories.density.forward import Forward, Values
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.group_effects import group_effects
from pymc_theories.errors import InvalidModelError, quoted
from pymc_theories.theory.effects import Effect, element_key
from pymc_theories.theory.factors import has_reference_level
from pymc_theories.theory.likely import Likely
from pymc_theories.theory.predictions import (
    Absent,
    Decreasing,
    Exactly,
    Increasing,
    Prediction,
    describe,
)
from pymc_theories.theory.priors import Hyperpriors
from pymc_theories.theory.rewrite import condition, null_values
from pymc_theories.theory.support import allows
from pymc_theories.theory.theory import Key, Theory, key_text, missing_name, resolve

_DRAWS = 400
"""The draws that tell whether most of a distribution lies outside a theory's region."""
_RANGE_DRAWS = 20_000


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
        # A narrower key wins, so one of the theory's would hide the statement that covers it.
        kept = {
            key: x
            for key, x in theory.predictions.items()
            if not any(_covers(new, key) for new in stated.predictions)
        }
        merged = replace(
            theory, predictions={**kept, **stated.predictions}, where=stated.where or theory.where
        )
        return cls(merged, ", ".join(parts + ["a restriction"] * (stated.where is not None)))

    def check_agrees(
        self, theory: Theory, study: Study, branches: Sequence[tuple[float, Prepared]]
    ) -> None:
        """Refuse to count a theory as right if most draws from these `branches` contradict it."""
        rng, outside = np.random.default_rng(0), defaultdict[str, float](float)
        for log_weight, prepared in branches:
            for claim, share in _breaches(theory, study, prepared, rng).items():
                outside[claim] += np.exp(log_weight) * share
        for claim in (claim for claim, share in outside.items() if round(share, 9) > 0.5):
            raise ValueError(
                f"The design prior of {theory.name!r} has {self.text}, but that theory says "
                f"{claim}, and would count as right. State it under the theory that it agrees with."
            )


def _prediction(value: Any) -> Any:
    is_one = isinstance(value, Prediction | Likely | Variable | type) or hasattr(
        value, "create_variable"
    )
    return value if is_one else Exactly(value)


def _covers(new: Key, old: Key) -> bool:
    """Tell whether a key speaks of another's effect, or of the vector that it is an element of."""
    (place, name), (old_place, old_name) = (
        (None, x) if isinstance(x, str) else x for x in (new, old)
    )
    is_same_study = None in (place, old_place) or place == old_place
    return is_same_study and (old_name == name or old_name.startswith(f"{name}["))


def _breaches(
    theory: Theory, study: Study, prepared: Prepared, rng: np.random.Generator
) -> dict[str, float]:
    """Give the share of a run's prior draws that break each of a theory's claims."""
    anchors, found = prepared.prior_anchors(_DRAWS, rng), dict[str, float]()
    said = {name: theory.predictions[key] for name, key in theory.keys_in(study.name).items()}
    for group, problem in zip(prepared.groups, prepared.problems, strict=True):
        model, graph = group.unpredicted.graph, problem.density.audit.graph
        predictions, null = resolve(said, model), resolve(study.null or {}, model)
        names = sorted({x.name for x in predictions} & {*graph.latent, *graph.deterministics})
        where = graph.unused_name("where")
        if theory.where is not None and missing_name(theory.where, model) is None:
            holds = condition(theory.where, graph, model).all()
            graph = replace(graph, deterministics={**graph.deterministics, where: holds})
            names.append(where)
        given = anchors[study, group.labels[0]]
        draws = Forward(group.template, graph).draw(names, 0, _DRAWS, given, rng)
        inside = {"that its where= holds": draws[where]} if where in draws else {}
        for effect, prediction in predictions.items():
            if (values := draws.get(effect.name)) is None:
                continue
            mask = np.zeros(values.shape[1:], bool)
            mask[effect.index or ...] = True
            for other in predictions if effect.index is None else ():
                if other.name == effect.name and other.index is not None:
                    mask[other.index] = False
            name = element_key(effect.name, effect.index, model) if effect.index else effect.name
            inside[f"{name!r} is {describe(prediction)}"] = _allows(
                prediction, effect, values, mask, null_values(null, effect.name, mask.shape), model
            )
        for claim, x in inside.items():
            found[claim] = max(found.get(claim, 0.0), 1 - float(x.mean()))
    return found


def _allows(
    prediction: Any,
    effect: Effect,
    x: np.ndarray,
    mask: np.ndarray,
    null: np.ndarray,
    model: ModelGraph,
) -> np.ndarray:
    """Tell for each draw whether its elements under `mask` lie in a prediction's support."""
    match prediction:
        case Absent() | Exactly():
            inside = np.isclose(x, getattr(prediction, "value", null))

        case Increasing() | Decreasing():
            starts = [np.zeros_like(x[..., :1])] * has_reference_level(effect.name, model)
            steps = np.diff(np.concatenate([*starts, x], -1)).reshape(len(x), -1)
            return np.asarray(steps > 0 if isinstance(prediction, Increasing) else steps < 0).all(1)
        case Likely():  # Its tails fill the support of the model's own prior.
            inside = np.ones(x.shape, bool)
        case Prediction():
            inside = prediction.allows(x)
        case _ if effect.index is None:
            return _in_support(prediction, effect.name, x, mask, model)
        case _:
            name = model.unused_name(effect.name)
            return _in_support(prediction, name, x[:, mask][:, 0], np.array(True), model)
    return np.asarray((inside | ~mask).reshape(len(x), -1).all(1))


def _in_support(
    prior: Any, name: str, values: np.ndarray, mask: np.ndarray, model: ModelGraph
) -> np.ndarray:
    """Tell for each draw whether a distribution could have given it."""
    dims = model.dims.get(name, ())
    expression, added = Hyperpriors().realise(model, prior, name, mask.shape, dims)
    if is_random(expression):
        distinct, rows = np.unique(values, return_inverse=True, axis=0)
        return allows(replace(added, latent={name: expression}), name, distinct, mask)[rows]
    # An expression of draws need have no density, so its range is read from its own draws.
    [own] = sample([expression], max(_RANGE_DRAWS // mask.size, _DRAWS))
    low, high = own.min(0), own.max(0)
    inner = np.quantile(own, [0.01, 0.99], axis=0)
    inside = (values >= low - 3 * (inner[0] - low)) & (values <= high + 3 * (high - inner[1]))
    return np.asarray((inside | ~mask).reshape(len(values), -1).all(1))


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
