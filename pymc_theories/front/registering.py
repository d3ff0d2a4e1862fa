"""Turn what a user registers into a ledger's entries, and hold a study to its stopping rule."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pymc.model.core import BaseModel

from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.comparison import hashing, specification
from pymc_theories.comparison.ledger import audit_trail, choices
from pymc_theories.comparison.ledger.book import Book, Identity
from pymc_theories.comparison.ledger.stopping import StoppingRule, held_to
from pymc_theories.comparison.plan import Plan
from pymc_theories.comparison.pooling import Pooling
from pymc_theories.comparison.study import Study
from pymc_theories.errors import composed, suggestion
from pymc_theories.planning.previews import size_of
from pymc_theories.theory.theory import Theory

type Stopping = StoppingRule | str


def plans(models: Any, studies: Sequence[Study], stopping: Any) -> dict[str, dict[str, Any]]:
    """Give the choices that are to be registered for each study."""
    if not isinstance(models or {}, Mapping):
        raise TypeError("models maps each study's name to the function that builds its model.")
    found: dict[str, dict[str, Any]] = {
        composed(name): {"model": choices.of_model(x)} for name, x in (models or {}).items()
    }
    for study in studies:
        if isinstance(study.model, BaseModel):
            raise TypeError(
                f"The model of {study.name!r} holds its data, so the real one could never match "
                "it. Register the function that builds it."
            )
        found[study.name] = choices.of_study(study)
    if not (stopping is None or found):
        raise ValueError("stopping is a rule for some studies, so give those too: studies=.")
    rules = stopping if isinstance(stopping, Mapping) else dict.fromkeys(found, stopping)
    for name, rule in composed(dict(rules)).items():
        if name not in found:
            raise ValueError(f"stopping names the study {name!r}. {suggestion(name, found)}")
        if not isinstance(rule, StoppingRule | str | None):
            raise TypeError(f"stopping takes a pmt.StoppingRule or text, not {rule!r}.")
        if rule:
            fields = vars(rule) if isinstance(rule, StoppingRule) else {}
            stated = choices.of_text(composed(str(rule)))
            found[name]["stopping"] = {**stated, "rule": composed(_plain(fields))}
    return found


def _plain(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: list(x) if isinstance(x, tuple) else x for name, x in fields.items()}


def design(study: Study, theories: Sequence[Theory], pooling: Pooling) -> dict[str, Any]:
    """Check a planned study that has data against the theories, and write its models out."""
    if study.data is None:
        return {}
    theories = sorted(theories, key=lambda theory: theory.name)
    found = specification.of(Plan(theories, [study], pooling, True, partial=True), study)
    sizes = {"units": found.units, "observations": found.observations}
    stated = {**choices.of_text(found.text), **sizes, "data": hashing.of_object(study.data)}
    return {"specification": stated}


def is_planned(book: Book, study: Study) -> bool:
    """Tell whether a study is still what the ledger last registered under its name."""
    plan = audit_trail.planned(book.log, study.name)
    return all(choices.agree(plan[name], x) for name, x in choices.of_study(study).items())


def current(book: Book, theories: Mapping[str, Theory]) -> list[Theory]:
    """List the latest version of every theory, or none unless all are at hand."""
    for name, latest in audit_trail.standing(book.log).items():
        if name not in theories or book.version_of(Identity.of(theories[name])) is not latest:
            return []
    return [theories[name] for name in book.names("theory")]


def rule_of(book: Book, study: str) -> StoppingRule | None:
    """Give a study's registered stopping rule, unless it is only text."""
    fields = audit_trail.planned(book.log, study).get("stopping", {}).get("rule")
    return StoppingRule(**fields) if fields else None


def with_stop(book: Book, study: Study) -> Book:
    """Log whether the study that was just tallied kept to its stopping rule, if it had one."""
    if "stopping" not in audit_trail.planned(book.log, study.name):
        return book
    result = ComparisonSummary(book.record(book.entries("tally")[-1]))
    size, steps = size_of(study), result.units(study.name).transpose("unit", "theory")
    if (rule := rule_of(book, study.name)) is None or size is None:
        text = "a rule in words is not checked" if rule is None else "its size is not known"
        return book.with_entry("stop", study=study.name, status="unchecked", text=text)
    totals, errors = steps.to_numpy().cumsum(0), np.sqrt(np.square(steps["se"].values).cumsum(0))
    leads = {}
    for count, values, own in zip(range(size - len(totals), size), totals, errors, strict=True):
        if len(best := np.argsort(-values)[:2]) > 1 and not np.isnan(values).any():
            leads[count + 1] = -np.diff(values[best]).item(), float(np.hypot(*own[best]))
    status, text = held_to(rule, size, leads)
    return book.with_entry("stop", study=study.name, status=status, text=text)
