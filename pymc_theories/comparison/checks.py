"""Checks that span the theories and studies of a comparison, made before any sampling."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

import numpy as np

from pymc_theories.comparison import observations
from pymc_theories.comparison.models import Group, Models
from pymc_theories.comparison.study import Study
from pymc_theories.density.audit import likelihood_potentials
from pymc_theories.density.likelihood_mass import log_masses
from pymc_theories.errors import InvalidModelError, fold, quoted, suggestion
from pymc_theories.theory import effects

_SAME_CONSTANT = 0.01
"""Log constants this close are one constant, measured twice."""


def as_list[T](items: Any, kind: type[T], plural: str) -> list[T]:
    """Read one or several theories or studies, each with a name of its own."""
    found: list[Any] = (
        [items]
        if isinstance(items, kind)
        else list(items)
        if isinstance(items, Iterable)
        else [items]
    )
    for item in found:
        if not isinstance(item, kind):
            raise TypeError(
                f"{plural} must be a list of pmt.{kind.__name__}, but holds a "
                f"{type(item).__name__}."
            )
    if not found:
        raise ValueError(f"There are no {plural}. Give at least one.")
    counts = Counter(fold(item.name) for item in found)
    if twins := [item.name for item in found if counts[fold(item.name)] > 1]:
        raise ValueError(f"Duplicate names among the {plural}: {quoted(twins)}. Give each its own.")
    return found


def check_own_data(studies: Sequence[Study]) -> None:
    """Refuse studies that were made from one finished model as it held different data."""
    first: dict[int, Study] = {}
    for study in studies:
        if (other := first.setdefault(id(study.model), study))._held != study._held:
            raise ValueError(
                f"The studies {other.name!r} and {study.name!r} have one model, whose data were "
                "changed between them, so both would see the later data. Build a model for each."
            )


def is_respelling(name: str, others: Iterable[str]) -> bool:
    """Tell whether a study's name is nearly one of some others. 'Lab 1' and 'Lab 2' are not."""
    own = fold(name)

    def tags(text: str) -> list[str]:
        return re.findall(r"\d+|(?<=[ _-])\w$", text)

    return any(
        sorted(own) == sorted(other) or SequenceMatcher(None, own, other).ratio() >= 0.8
        for other in map(fold, others)
        if tags(own) == tags(other)
    )


def holders(
    key: str, groups: Sequence[Group], spoken: Iterable[str], who: str, optional: bool = False
) -> list[Group]:
    """Find the groups whose model has an effect, refusing any that seems to misspell it.

    A similar name is no misspelling if it is `spoken` of too, or stands beside `key` in some model.
    """
    found = [group for group in groups if effects.find(key, group.template.graph) is not None]
    if not found and not optional:
        known = dict.fromkeys(x for g in groups for x in effects.candidates(key, g.template.graph))
        raise ValueError(f"{who} names {key!r}, which no model has. {suggestion(key, known)}")
    distinct = {*spoken}
    for graph in (group.template.graph for group in found):
        distinct |= {*graph.latent, *effects.candidates(key, graph)}
    for group in groups:
        if group not in found and (near := effects.near_match(key, group.template.graph, distinct)):
            raise ValueError(
                f"{who} names {key!r}, which the model for {group.place} lacks, though it has "
                f"{near!r}. Spell the two alike; if they do differ, scope the prediction with a "
                f"('study', {key!r}) key, or add {near!r}: Present()."
            )
    return found


def check_same_data(study: Study, rivals: Mapping[str, Models], vouched: bool) -> None:
    """Refuse mechanisms, keyed by a theory that has each, whose evidences are not comparable."""
    hidden = [
        name
        for name, models in rivals.items()
        if any(likelihood_potentials(g.template.graph, study.potentials) for g in models.groups)
    ]
    if hidden and not vouched:
        raise ValueError(
            f"In study {study.name!r} the likelihood of {quoted(hidden)} is in a Potential, which "
            "hides its data. If every mechanism gives a normalised likelihood of the same "
            "values, pass same_data=True."
        )
    if vouched:
        hidden += [
            n for n, x in rivals.items() if any(observations.UNKNOWN in y for y in x.observed)
        ]
    else:
        _check_constants(study, rivals)
    visible = [(name, models) for name, models in rivals.items() if name not in hidden]
    for name, models in visible[1:]:
        pairs = zip(
            sorted(study.units, key=str), visible[0][1].observed, models.observed, strict=True
        )
        for label, first, second in pairs:
            if how := observations.difference(first, second):
                raise ValueError(
                    f"Theories {visible[0][0]!r} and {name!r} observe different data in "
                    f"{study.locate(label)}: {how}. Evidences compare only on the same values in "
                    "the same form, so model the same ones (for a CustomDist of counts, pass "
                    "dtype='int64'; to vouch for another, same_data=True)."
                )


def _check_constants(study: Study, rivals: Mapping[str, Models]) -> None:
    """Refuse a custom likelihood whose mass is not one, unless the same mass cancels in all."""
    found = {
        theory: [
            (name, masses)
            for group in models.groups
            for name, masses in log_masses(group.template, study.potentials).items()
        ]
        for theory, models in rivals.items()
    }
    totals = [sum((x for _, x in own), np.zeros(1)) for own in found.values()]
    if np.ptp(np.concatenate(totals)) < _SAME_CONSTANT:
        return
    theory, [(name, masses), *_] = next(item for item in found.items() if item[1])
    raise InvalidModelError(
        f"In study {study.name!r}, the likelihood {name!r} of theory {theory!r} lacks a "
        f"normalising constant: over all possible data it sums to exp({masses[0]:.3g}), not 1. "
        "That would be added to its evidence. Write the constant into its logp; or, if you are "
        "sure that it is normalised, pass same_data=True."
    )
