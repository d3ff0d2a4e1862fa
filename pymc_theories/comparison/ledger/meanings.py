"""Keep the records of release 0.1.0 out of new totals, where it read a theory in another way.

It made a bounded `Varying` effect normal on its own scale, and left a Bambi factor's reference
level out of an order. Its log does not say which effects those are, but any model of them does.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from pymc_theories.comparison.ledger.book import Book
from pymc_theories.comparison.study import Study
from pymc_theories.density.graph import ModelGraph
from pymc_theories.theory import factors
from pymc_theories.theory.links import Link
from pymc_theories.theory.predictions import Decreasing, Increasing
from pymc_theories.theory.theory import Theory

REVISION = 2
"""Marks a record whose theories and pooling have today's meanings."""
_TESTS = {
    "varying": lambda name, graph: Link.of(name, graph).is_bounded,
    "ordered": factors.has_reference_level,
}


def _at_risk(book: Book, name: str, theories: Sequence[Theory]) -> Iterator[tuple[str, str]]:
    """Yield each effect of a study that varies or is ordered, after which of the two it is."""
    variables = book.entries("study", name=name)[0]["variables"]
    for effect in variables:
        if f"{effect}_unit" in variables or f"{effect}_study" in variables:
            yield "varying", effect
        stated = (t.predictions.get(t.keys_in(name).get(effect, "")) for t in theories)
        if any(isinstance(x, Increasing | Decreasing) for x in stated):
            yield "ordered", effect


def _is_affected(use: str, effect: str, graph: ModelGraph) -> bool:
    try:
        return _TESTS[use](effect, graph)
    except ValueError:  # It is now refused.
        return True


def reviewed(book: Book, study: Study, theories: Sequence[Theory]) -> Book:
    """Log what a study's model says about the effects that earlier records may have misread."""
    old = {
        name
        for tally in book.entries("tally")
        if any("revision" not in book.entries("record", number=x)[0] for x in tally["records"])
        for name in tally["studies"]
    }
    asked = {pair for name in old for pair in _at_risk(book, name, theories)}
    asked -= {(x["use"], x["effect"]) for x in book.entries("review", study=study.name)}
    mechanisms = [x for t in theories if (x := t.mechanism(study.name) or study.model) is not None]
    label = next(iter(study.units))
    graphs = [study.build(x, label) for x in {id(x): x for x in mechanisms if asked}.values()]
    for use, effect in sorted(asked):
        if found := [_is_affected(use, effect, x) for x in graphs if effect in x.latent]:
            fields = {"study": study.name, "use": use, "effect": effect, "affected": any(found)}
            book = book.with_entry("review", **fields)
    return book


def doubts(
    book: Book, record: Any, scope: Sequence[str], theories: Sequence[Theory]
) -> list[tuple[str, str, bool]]:
    """List a record's studies and effects that may have been misread, and whether that is sure."""
    found = []
    for name in () if "revision" in record else scope:
        for use, effect in _at_risk(book, name, theories):
            # The study's own model decides. Failing that, another study's of the same effect does.
            reviews = book.entries("review", use=use, effect=effect, study=name)
            reviews = reviews or book.entries("review", use=use, effect=effect)
            if not reviews or any(x["affected"] for x in reviews):
                found.append((name, effect, bool(reviews)))
    return found
