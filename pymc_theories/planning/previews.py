"""What can be said of a planned study before its data: the bets, and the evidence to expect."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_theories.checkpoint import Seed
from pymc_theories.comparison import hashing
from pymc_theories.comparison.ledger.stopping import StoppingRule
from pymc_theories.comparison.plan import Plan
from pymc_theories.comparison.study import WHOLE, Study
from pymc_theories.errors import from_user
from pymc_theories.planning.overlaps import Overlap, bets_in, overlap
from pymc_theories.planning.sample_size import SampleSize, sample_size
from pymc_theories.theory.theory import Theory

_MOST_HOURS = 1 / 60
"""A page does not wait longer for one study's simulations."""
_INVENTED = [0, 1, 1, 0], [1, 1, 1, 1, 1, 1], [2, 3, 5, 8, 13]
_PROBES, _DRAWS = 40, 2000


@dataclass
class Preview:
    """What was found, and why anything was not."""

    overlap: Overlap | None = None
    chances: SampleSize | None = None
    bets: xr.DataArray | None = None
    """Draws of the effects, for a study that has no design."""
    gaps: list[str] = field(default_factory=list)


def size_of(study: Study) -> int | None:
    """Count a study's units, or the rows of its only one."""
    if len(study.units) > 1 or WHOLE not in study.units:
        return len(study.units)
    data = study.units[WHOLE]
    shape = (len(data),) if isinstance(data, list) else getattr(data, "shape", ())
    return shape[0] if shape else None


def of(
    study: Study,
    theories: Sequence[Theory],
    rule: StoppingRule | None,
    simulations: int,
    random_seed: Seed,
    progressbar: bool,
) -> Preview:
    """Simulate a planned study, as far as it allows."""
    found, options = Preview(), dict[str, Any](random_seed=random_seed, progressbar=progressbar)
    if not theories:
        return found
    if study.data is None:
        return Preview(bets=_bets_without_design(study, theories))

    def attempt[T](what: str, make: Callable[[], T]) -> T | None:
        try:
            return make()
        except ValueError as error:
            if from_user(error):
                raise
            found.gaps.append(f"{what} could not be computed. {error}")
            return None

    own = _bearing_on(study, theories)
    options |= {"simulations": simulations, "max_hours": _MOST_HOURS, "unreliable": "mark"}
    found.overlap = attempt("The predictions", lambda: overlap(own, study, **options))
    if len(own) > 1 and (sizes := rule.looks if rule else [x for x in [size_of(study)] if x]):
        options |= {"threshold": rule.threshold} if rule and rule.threshold else {}
        found.chances = attempt(
            "The expected evidence", lambda: sample_size(own, study, sizes, **options)
        )
    return found


def _bets_without_design(study: Study, theories: Sequence[Theory]) -> xr.DataArray | None:
    """Draw the effects on invented data, if two very different sets of those give the same."""
    # Any text in a builder may name a column.
    columns = sorted(hashing.texts_in([study.model, *(x.model for x in theories)]))
    for make in (lambda x: pd.DataFrame(dict.fromkeys(columns, x)), np.array):
        found = []
        for values in _INVENTED:
            # A builder is free to refuse invented data.
            with suppress(Exception), np.errstate(all="ignore"):
                invented = replace(study, data=make(values), by=None)
                own = _bearing_on(invented, theories), invented
                found.append((bets_in(*own, _PROBES), own))
        if len(found) > 1:
            (first, own), *others = found
            is_fixed = first.size and all(first.equals(x) for x, _ in others)
            return bets_in(*own, _DRAWS) if is_fixed else None
    return None


def _bearing_on(study: Study, theories: Sequence[Theory]) -> list[Theory]:
    """Leave out of each theory what only other studies can test."""
    plan = Plan(theories, [study], None, True, partial=True)

    def here(part: Any) -> Any:
        return (
            {k: x for k, x in part.items() if k == study.name} if isinstance(part, dict) else part
        )

    return [
        replace(
            theory,
            predictions={k: x for k, x in theory.predictions.items() if plan.tested[theory][k]},
            where=theory.where if plan.conditions[theory] else None,
            model=here(theory.model) or None,
            simulate=here(theory.simulate) or None,
        )
        for theory in theories
    ]
