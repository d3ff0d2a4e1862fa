"""How units, or studies, are tied together."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal

import numpy as np
from pytensor.graph import Variable

from pymc_theories.density.expressions import sample
from pymc_theories.errors import check_name, composed, quoted
from pymc_theories.theory.predictions import Prediction, check_prediction, describe
from pymc_theories.theory.theory import detach

MOST_CORRELATED = 6
"""Their means, spreads and 15 correlations then stay within what units may share."""
CHOICES = (
    "pooling='independent' if each draws its own parameters from the prior, pmt.Shared('effect') "
    "if one value of an effect holds for all, or pmt.Varying('effect', sd=prior) if its values "
    "scatter around a mean. This is a scientific claim, and can change a Bayes factor a "
    "hundredfold"
)


@dataclass(frozen=True)
class Shared:
    """One value of an effect holds for all units.

    Parameters
    ----------
    effect : str
        A free variable of the model.
    """

    effect: str

    def __post_init__(self) -> None:
        check_name("pooled effect", self.effect)
        object.__setattr__(self, "effect", composed(self.effect))

    def __str__(self) -> str:
        return f"{self.effect} shared"


@dataclass(frozen=True, eq=False)
class Varying:
    """The units' values of an effect are normal around a group mean.

    A prediction on the effect bears on that mean alone. The spread is an effect too, named
    ``"<effect>_sd"``, so ``Agnostic()`` on it averages over a common and a varying effect.

    An effect whose prior is bounded is normal on its unconstrained scale: the log of its distance
    from one bound, or the logit of its place between two. The spread and the coefficients lie on
    that scale, and the effect itself is the group's median.

    Parameters
    ----------
    effect : str
        A free variable of the model. Its prior becomes that of the group mean.
    sd : distribution
        The prior of the spread, such as ``pm.HalfNormal.dist(0.2)``.
    covariates : mapping, optional
        From a column that is constant within each unit to the prior of its coefficient, an effect
        named ``"<effect>_<column>"``. A column of labels is a factor: each later level has an
        element, ``"<effect>_<column>[<level>]"``, which is its difference from the first.
    """

    effect: str
    sd: Any
    covariates: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    _correlated: Correlated | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        check_name("pooled effect", self.effect)
        if not isinstance(self.covariates, Mapping):
            raise TypeError(
                "covariates maps each column to a prior: {'age': pm.Normal.dist(0, 1)}."
            )
        object.__setattr__(self, "effect", composed(self.effect))
        object.__setattr__(self, "covariates", composed(dict(self.covariates)))
        detach(self.sd, *self.covariates.values())
        for about, prior in [("sd", self.sd), *self.covariates.items()]:
            if isinstance(prior, Prediction | int | float):
                raise TypeError(
                    f"{about!r} of Varying({self.effect!r}) takes a distribution, such as "
                    f"pm.HalfNormal.dist(0.2), not {prior!r}. A theory can fix it, with Exactly."
                )
            check_prediction(prior, f"{about!r} of Varying({self.effect!r})")
        if isinstance(self.sd, Variable):
            check_spread(self.sd, self.effect)

    def __str__(self) -> str:
        shifts = "".join(
            f", {name} coefficient {describe(x)}" for name, x in self.covariates.items()
        )
        together = "" if self._correlated is None else f", {self._correlated}"
        return f"{self.effect} varying (sd {describe(self.sd)}{shifts}{together})"


@dataclass(frozen=True)
class Correlated:
    """Some `Varying` effects vary together, with an LKJ prior on their correlations.

    List it in ``pooling`` beside a `Varying` for each effect. The correlation of each pair is an
    effect too, named ``"<first>_<second>_corr"`` in the order given here. It lies on the scale on
    which the units are normal.

    Parameters
    ----------
    effects : list of str
        From two to six scalar effects.
    eta : float
        LKJ's shape. At 1 every correlation matrix is as likely, and more favours weak correlations.
    """

    effects: Sequence[str]
    eta: float = 2.0

    def __post_init__(self) -> None:
        if not isinstance(self.effects, list | tuple):
            raise TypeError("Correlated takes a list of effects: Correlated(['rate', 'beta']).")
        for name in self.effects:
            check_name("correlated effect", name)
        object.__setattr__(self, "effects", tuple(map(composed, self.effects)))
        if not 2 <= len(set(self.effects)) == len(self.effects) <= MOST_CORRELATED:
            raise ValueError(
                f"Correlated takes from 2 to {MOST_CORRELATED} different effects, not "
                f"{quoted(self.effects)}."
            )
        if not (isinstance(self.eta, Real) and 0 < self.eta < np.inf):
            raise ValueError(f"eta must be a number above zero, not {self.eta!r}.")

    def __str__(self) -> str:
        return f"LKJ({self.eta:g}) among {' and '.join(self.effects)}"


def check_spread(sd: Variable, effect: str) -> None:
    """Refuse a spread whose prior reaches below zero."""
    if (sample([sd], 2000)[0] < 0).any():
        raise ValueError(f"The sd of Varying({effect!r}) needs a prior on positive values.")


type Tie = Shared | Varying
type Pooling = (
    Literal["independent"] | Tie | Sequence[Literal["independent"] | Tie | Correlated] | None
)


def ties_of(pooling: Pooling) -> dict[str, Tie]:
    """Key a pooling argument's ties by effect."""
    ties: dict[str, Tie] = {}
    listed = [] if pooling is None else pooling if isinstance(pooling, list | tuple) else [pooling]
    for tie in listed:
        if isinstance(tie, Shared | Varying):
            if ties.setdefault(tie.effect, tie) is not tie:
                raise ValueError(f"pooling names {tie.effect!r} twice. Give each effect one tie.")
        elif not (isinstance(tie, Correlated) or (isinstance(tie, str) and tie == "independent")):
            raise ValueError(f"There is no pooling {tie!r}. Use {CHOICES}.")
    for together in (x for x in listed if isinstance(x, Correlated)):
        for name in together.effects:
            if not isinstance(own := ties.get(name), Varying) or own._correlated is not None:
                raise ValueError(
                    f"To correlate {name!r}, pooling must list Varying({name!r}, sd=...), and "
                    "name it in one Correlated only."
                )
            ties[name] = copy.copy(own)
            object.__setattr__(ties[name], "_correlated", together)
    return ties


def pooling_text(pooling: Pooling) -> str:
    """Name the pooling that was chosen."""
    return (
        ""
        if pooling is None
        else ", ".join(sorted(map(str, ties_of(pooling).values()))) or "independent"
    )


@dataclass(frozen=True)
class Level:
    """One tie, and the names of the variables that it brings into a unit's model."""

    tie: Tie
    across_studies: bool
    mean: str
    value: str
    """The variable that takes the mean's place in the model; for `Shared`, the mean itself."""
    sd: str = ""

    @property
    def unconstrained(self) -> str:
        """The name of `value` on the scale where it is normal, if that is not its own."""
        return f"{self.value}_unconstrained"

    @property
    def standard(self) -> str:
        """The name of the standard normal variable behind a correlated `value`."""
        return f"{self.value}_standard"

    @property
    def correlated(self) -> Correlated | None:
        """The effects that this one varies together with, if any."""
        return self.tie._correlated if isinstance(self.tie, Varying) else None

    def correlation(self, first: str, second: str) -> str:
        """Name the correlation of two effects at this level."""
        return f"{first}_{second}{'_study' * self.sd.endswith('_study_sd')}_corr"

    def coefficients(self) -> list[str]:
        """Name the covariates' coefficients."""
        return [f"{self.tie.effect}_{name}" for name in getattr(self.tie, "covariates", ())]

    def common(self) -> list[str]:
        """Name the variables that have one value for all that the level ties."""
        if isinstance(self.tie, Shared):
            return [self.mean]
        effects = self.correlated.effects if self.correlated else [self.tie.effect]
        earlier = effects[: effects.index(self.tie.effect)]
        pairs = [self.correlation(x, self.tie.effect) for x in earlier]
        return [self.mean, self.sd, *self.coefficients(), *pairs]


def levels(within: Mapping[str, Tie], across: Mapping[str, Tie], nested: set[str]) -> list[Level]:
    """Stack a study's ties under those across studies. `nested` effects vary at both levels."""
    found, means = [], {}
    for name, tie in across.items():
        means[name] = f"{name}_study" if isinstance(tie, Varying) else name
        found.append(
            Level(
                tie, True, name, means[name], f"{name}_study_sd" if name in nested else f"{name}_sd"
            )
        )
    for name, tie in within.items():
        mean = means.get(name, name)
        found.append(
            Level(
                tie, False, mean, f"{name}_unit" if isinstance(tie, Varying) else mean, f"{name}_sd"
            )
        )
    return found
