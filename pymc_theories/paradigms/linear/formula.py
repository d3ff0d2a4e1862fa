"""Read a formula's terms, and list the models that respect marginality."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pymc_theories.errors import composed

MOST_MODELS = 2**13
_END = "end.of.the.formula"
"""A last term, which is lost if the parser stops early. It does not say when it does."""


@dataclass(frozen=True)
class Part:
    """A column, or a call of some columns, as the formula writes it."""

    name: str
    columns: tuple[str, ...]
    function: str = ""

    @property
    def is_factor(self) -> bool:
        """Whether the formula itself makes it a factor."""
        return self.function in ("C", "factor")


@dataclass(frozen=True)
class Product:
    """A term: the product of its `parts`, perhaps with coefficients for each level of `groups`."""

    parts: tuple[Part, ...]
    groups: tuple[Part, ...] = ()

    @property
    def name(self) -> str:
        """The term as the formula writes it."""
        own, groups = (":".join(x.name for x in parts) for parts in (self.parts, self.groups))
        return f"{own or 1}|{groups}" if groups else own


@dataclass(frozen=True)
class Formula:
    """A response, and terms in rising order."""

    response: Part
    fixed: Sequence[Product]
    random: Sequence[Product]

    def models(self) -> list[tuple[Product, ...]]:
        """List the sets of fixed terms that have an interaction only beside its lower terms."""
        found: list[tuple[Product, ...]] = [()]
        for term in self.fixed:
            lower = {x for x in self.fixed if {*x.parts} < {*term.parts}}
            found += [(*model, term) for model in found if not lower or lower <= {*model}]
            if len(found) > MOST_MODELS:
                raise ValueError(
                    f"The formula has over {MOST_MODELS:,} models, which is the limit. Write out "
                    "those that matter as theories, such as Theory('no x', {'x': Absent()})."
                )
        return sorted(found, key=len)


@lru_cache(maxsize=64)
def parsed(text: str) -> Formula:
    """Parse a formula as Bambi does."""
    import formulae  # Slow to import.

    try:
        model = formulae.model_description(f"{composed(text)} + {_END}")
    except Exception as error:  # Its scanner, parser and resolver each have their own errors.
        raise ValueError(
            f"The formula {text!r} cannot be read: {error} Write it as 'y ~ a * b + (1 | subject)',"
            " with backticks around a column's name that has spaces."
        ) from error
    if getattr(model, "response", None) is None:
        raise ValueError(f"The formula {text!r} has no response. Write it as 'y ~ a + b'.")
    if len(common := [x for x in model.common_terms if x.name != _END]) == len(model.common_terms):
        raise ValueError(
            f"The formula {text!r} cannot be read to its end. Look for a missing + or a stray "
            "bracket or comma."
        )
    if not any(type(term).__name__ == "Intercept" for term in model.common_terms):
        raise ValueError(
            f"The formula {text!r} has no intercept, which these default priors need. Take out "
            "the 0 or the -1."
        )
    [response] = _parts(model.response.term)
    fixed = _distinct(Product(_parts(term)) for term in common if _parts(term))
    random = _distinct(Product(_parts(x.expr), _parts(x.factor)) for x in model.group_terms)
    used = {name for x in (*fixed, *random) for y in (*x.parts, *x.groups) for name in y.columns}
    if twice := used.intersection(response.columns):
        raise ValueError(f"{twice.pop()!r} is on both sides of {text!r}. Take it off the right.")
    for part in (x for term in random for x in term.groups if x.function and not x.is_factor):
        raise ValueError(f"{part.name!r} cannot be a grouping. Make it a column.")
    _check_lower_terms([Product(()), *fixed, *random])
    return Formula(response, fixed, random)


def _check_lower_terms(terms: Sequence[Product]) -> None:
    """Refuse a term without its lower ones, which R would code otherwise than these priors do."""
    known = {(frozenset(x.parts), frozenset(x.groups)) for x in terms}
    for term in terms:
        for part in term.parts:
            lower = Product(tuple(x for x in term.parts if x != part), term.groups)
            if (frozenset(lower.parts), frozenset(lower.groups)) not in known:
                raise ValueError(
                    f"The formula has {term.name!r} without {lower.name!r}. Add that term. A "
                    f"theory can then leave it out, with {{{lower.name!r}: Absent()}}."
                )


def _distinct(terms: Iterator[Product]) -> list[Product]:
    """Keep the first of a:b and b:a, and sort by order."""
    found: dict[object, Product] = {}
    for term in terms:
        found.setdefault((frozenset(term.parts), frozenset(term.groups)), term)
    return sorted(found.values(), key=lambda term: len(term.parts))


def _parts(term: Any) -> tuple[Part, ...]:
    return tuple(map(_part, getattr(term, "components", ())))


def _part(component: Any) -> Part:
    if not hasattr(component, "call"):
        if getattr(component, "reference", None) is not None:
            raise ValueError(f"Write {component.name!r} without a level in brackets.")
        return Part(str(component.name), (str(component.name),))
    columns = tuple(sorted(filter(None, component.var_names)))  # A number has an empty name.
    part = Part(component.name, columns, component.call.callee)
    if part.function in ("offset", "T", "S"):
        raise ValueError(
            f"{part.name!r} is not supported. Subtract an offset from the response, and write a "
            "factor as C(column)."
        )
    if part.is_factor and part.name != f"{part.function}({part.columns[0]})":
        raise ValueError(
            f"Write {part.name!r} with one column alone. No coding or reference level would change "
            "the result."
        )
    return part
