"""The choices that make up a study's analysis, each as text to show and hashes to compare."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from pymc_theories.checkpoint import digest
from pymc_theories.comparison import essences, fingerprints, hashing, outlines
from pymc_theories.comparison.ledger.listings import listing
from pymc_theories.comparison.pooling import Pooling, Tie, Varying, pooling_text, ties_of
from pymc_theories.comparison.study import Study
from pymc_theories.errors import fold
from pymc_theories.theory.predictions import numbers_text, plain_numbers

type Choice = Mapping[str, str]
"""Its ``text``, and any hashes. A hash that an older entry lacks is not compared."""

ONE_UNIT = "none, as there is one unit"


def of_model(model: Any) -> Choice:
    """Describe a builder or a finished model."""
    hashes = {"fingerprint": outlines.of_object(model), "settings": hashing.of_object(model)}
    return {"text": listing(model), **hashes, "essence": essences.of_object(model)}


def of_text(text: str) -> Choice:
    """Describe a choice that its text states in full."""
    return {"text": text, "fingerprint": digest(text)}


def of_pooling(pooling: Pooling) -> Choice:
    """Describe a pooling, with whatever its text hides of its priors."""
    hidden = [
        fingerprints.beyond_words(prior)
        for _, tie in sorted(ties_of(pooling).items())
        if isinstance(tie, Varying)
        for _, prior in [("", tie.sd), *sorted(tie.covariates.items())]
    ]
    text = pooling_text(pooling) or ONE_UNIT
    in_order = ", ".join(sorted(map(_in_order, ties_of(pooling).values()))) or text
    return {"text": text, "fingerprint": digest(in_order), "settings": digest(hidden)}


def _in_order(tie: Tie) -> str:
    """Write a tie whatever the order of its covariates."""
    if isinstance(tie, Varying):
        tie = copy.copy(tie)
        object.__setattr__(tie, "covariates", dict(sorted(tie.covariates.items())))
    return str(tie)


def of_study(study: Study, method: str = "auto") -> dict[str, Choice]:
    """Describe each choice that a study holds. `method` serves if it names none of its own."""
    nulls = {name: plain_numbers(x, "null") for name, x in sorted((study.null or {}).items())}
    # An element's own zero overrides its vector's value, but any other zero says nothing.
    said = [
        f"{k} = {numbers_text(x)}"
        for k, x in nulls.items()
        if np.any(x) or np.any(nulls.get(k.partition("[")[0].strip(), 0))
    ]
    roles = study.potentials
    roles = dict(sorted(roles.items())) if isinstance(roles, Mapping) else roles
    plain = {
        "null": ", ".join([*said, "0 for any other effect"]) if said else "0 for every effect",
        "method": study.method or method,
    }
    model = {**of_model(study.model), "potentials": digest(roles)}
    model["text"] += f"\npotentials = {roles!r}" * (roles is not None)
    found = {"model": model, "pooling_within": of_pooling(study.pooling)}
    found |= {name: of_text(text) for name, text in plain.items()}
    # A study that has no data yet need not say which column will split them.
    if study.by is not None or study.data is not None:
        columns = study.by if isinstance(study.by, list | tuple) else [study.by]
        text = "as given" if study.by is None else f"by {', '.join(map(str, columns))}"
        found["split"] = {"text": text, "fingerprint": digest(sorted(map(fold, columns)))}
    return found


def agree(first: Choice, second: Choice) -> bool:
    """Tell whether two choices are the same, by the hashes that both have."""
    keys = first.keys() & second.keys() - {"text"}
    keys -= {"fingerprint", "settings"} if "essence" in keys else set()
    return all(first[key] == second[key] for key in keys)
