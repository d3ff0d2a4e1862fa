"""Pieces of written notation, and how they are laid out as lines."""

import hashlib
import keyword
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from itertools import count
from typing import Any, Literal

import numpy as np

_SHORT, _LONG = 14, 70
"""An expression gets a name if it is used twice and is not short, or if it is long."""
_LARGEST_WHOLE = 1e15


class Rank(IntEnum):
    """How tightly an operator binds, as in Python."""

    COMPARISON = 0
    LOGIC = 1
    SUM = 2
    PRODUCT = 3
    SIGN = 4
    POWER = 5
    ATOM = 6


@dataclass(frozen=True, eq=False)
class Term:
    """Text with other terms in it. Terms that read the same have the same `key`."""

    pieces: tuple[str | tuple[Term, int], ...]
    """Text, and terms with the least rank at which each needs no parentheses."""
    rank: int = Rank.ATOM
    kind: Literal["value", "draw", "inline", "statement", "function"] = "value"
    """A draw gets a name whenever it is used twice, and what is inline never does."""
    head: str = ""
    """What begins a statement's line, or a function's name less its number."""
    name: str = ""
    """What other lines call a statement."""
    comment: str = ""
    parameters: tuple[str, ...] = ()
    lookup: Callable[[], str] | None = None
    """Names an array. It is called only if the array is written, since naming it records it."""
    identity: object = None
    """Tells apart arrays and draws, which may differ although they read the same."""
    key: bytes = field(init=False)

    def __post_init__(self) -> None:
        pieces = [x if isinstance(x, str) else x[0].key for x in self.pieces]
        text = repr((pieces, self.kind, self.head, self.parameters, id(self.identity)))
        object.__setattr__(self, "key", hashlib.blake2b(text.encode(), digest_size=16).digest())

    @cached_property
    def parts(self) -> list[Term]:
        """The terms in it. Those of a function are in a scope of their own."""
        own = [x[0] for x in self.pieces if not isinstance(x, str)]
        return [] if self.kind == "function" else own


def joined(*pieces: Any, rank: int = Rank.ATOM) -> Term:
    """Make a term of text, terms, and pairs of a term and the rank that it needs."""
    return Term(tuple((x, 0) if isinstance(x, Term) else x for x in pieces), rank)


def separated(items: Iterable[Any], separator: str = ", ") -> list[Any]:
    """Put a separator between items, each of which is one piece or a list of them."""
    pieces = []
    for item in items:
        pieces += [separator, *(item if isinstance(item, list) else [item])]
    return pieces[1:]


def call(function: str, *arguments: Term | str, **keywords: Term | str) -> Term:
    """Write a call."""
    named = ([f"{key}=", x] for key, x in keywords.items())
    return joined(f"{function}(", *separated([*arguments, *named]), ")")


def listed(items: Iterable[Term | str]) -> Term:
    """Write a list, which stays in its place since its items may differ in shape."""
    return replace(joined("[", *separated(items), "]"), kind="inline")


def statement(head: str, term: Term, name: str = "", comment: str = "") -> Term:
    """Give a term a line of its own, which begins with `head`."""
    own = term if term.kind in ("value", "inline") and not term.lookup else joined(term)
    # Two lines that read the same both count, as two equal Potentials do.
    return replace(own, kind="statement", head=head, name=name, comment=comment, identity=object())


def unwritten(what: str) -> Term:
    """Stand in for a part that the notation cannot express."""
    return joined(f"<not written: {what}>")


def identifier(name: str) -> str:
    """Write a name, in backticks unless it is a plain word."""
    if name.isidentifier() and not keyword.iskeyword(name) and name not in ("inf", "nan"):
        return name
    escaped = "".join(x if x.isprintable() and x not in "`\\" else f"\\u{ord(x):04x}" for x in name)
    return f"`{escaped}`"


def numbers(value: Any) -> str:
    """Write a number or an array with all its digits."""
    if (array := np.asarray(value)).ndim:
        return f"[{', '.join(map(numbers, array))}]"
    x = array.item()
    is_whole = isinstance(x, float) and x.is_integer() and abs(x) < _LARGEST_WHOLE
    return repr(int(x) if is_whole else x)


def literal(value: Any) -> Term:
    """Make a term of a number or an array."""
    text = numbers(value)
    return joined(text, rank=Rank.SIGN if text.startswith("-") else Rank.ATOM)


def unused_names(stem: str, taken: Collection[str]) -> Iterator[str]:
    """Yield numbered names that are not taken."""
    return (name for i in count(1) if (name := f"{stem}{i}") not in taken)


class Page:
    """Lays out statements, each after all that it uses, and names what is used twice."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._known: dict[bytes, tuple[str, int]] = {}

    def continued(self) -> Page:
        """Start a page that can refer to the lines of this one."""
        page = Page(self._taken)
        page._known = dict(self._known)
        return page

    def lines(self, statements: Sequence[Term]) -> list[str]:
        """Write some statements."""
        order, lines = self._ordered(statements), list[str]()
        uses = Counter(part.key for term in order for part in term.parts)
        for term in order:
            comment = f"  # {term.comment}" * bool(term.comment)
            if term.kind == "function":
                name, inner = self._fresh(term.head), Page(self._taken)
                lines.append(f"def {name}({', '.join(term.parameters)}):{comment}")
                body = statement("return ", Term(term.pieces))
                lines += [f"    {line}" for line in inner.lines([body])]
                self._known[term.key] = name, Rank.ATOM
                continue
            text, rank = self._text(term), term.rank
            is_shared = uses[term.key] > 1 and (term.kind == "draw" or len(text) > _SHORT)
            if term.kind == "statement":
                lines.append(f"{term.head}{text}{comment}")
                text, rank = term.name, Rank.ATOM
            elif term.kind != "inline" and term.parts and (is_shared or len(text) > _LONG):
                lines.append(f"{(name := self._fresh('t'))} = {text}")
                text, rank = name, Rank.ATOM
            self._known[term.key] = text, rank
        return lines

    def _fresh(self, stem: str) -> str:
        self._taken.add(name := next(unused_names(stem, self._taken)))
        return name

    def _text(self, term: Term) -> str:
        def written(part: Term, least: int) -> str:
            text, rank = self._known[part.key]
            return text if rank >= least else f"({text})"

        if term.lookup:
            return identifier(term.lookup())
        return "".join(x if isinstance(x, str) else written(*x) for x in term.pieces)

    def _ordered(self, statements: Sequence[Term]) -> list[Term]:
        """List the terms that are new here, parts first. A graph can be too deep for recursion."""
        order: dict[bytes, Term] = {}
        stack = list(reversed(statements))
        while stack:
            term = stack.pop()
            if term.key in order or term.key in self._known:
                continue
            if waiting := [x for x in term.parts if not (x.key in order or x.key in self._known)]:
                stack += [term, *reversed(waiting)]
            else:
                order[term.key] = term
        return list(order.values())
