"""Read the text of a hypothesis into linear relations. Nothing in it is ever evaluated."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NoReturn

from pymc_theories.errors import composed
from pymc_theories.theory.polytopes import Kind

type Span = tuple[int, int]
type Sum = dict[str | None, Fraction]
"""The coefficient of each key, with the constant under None."""

_DIGITS = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
_CALL = r"\((?:[^()'\"<>&]|\([^()'\"<>&]*\))*\)"
_NAME = rf"`[^`]+`|\w(?:[\w.]|(?:::?|\|)\w|{_CALL})*"
_LABELS = r"\[(?:\s*(?:'[^']*'|\"[^\"]*\")|\[[^\[\]]*\]|[^\[\]])*+\]"
_TOKEN = re.compile(
    rf"(?P<number>(?>{_DIGITS}))(?![\w.]|[|:]\w)"
    rf"|(?P<key>(?:{_NAME})(?:\s*{_LABELS})?)"
    r"|(?P<pair>[<>=!]=|=[<>]|&&|\*\*)"
    r"|(?P<sign>[-+*/()<>=&])"
    r"|(?P<other>\S)"
)
_ADVICE = {
    "[": "Close it with ]. Put quotes around a label that holds a bracket.",
    "|": "A hypothesis cannot say 'or'. State each alternative as a theory.",
    ";": "State each hypothesis as a theory of its own.",
    ",": "Join comparisons with &, and write a decimal with a point.",
    "==": "Write an equality with a single =.",
    "&&": "Join comparisons with a single &.",
    **dict.fromkeys(("<=", ">=", "≤", "≥"), "Use < or >. For a whole number, k >= 2 is k > 1."),
    "−": "Write a minus sign as -.",
}
_GRAMMAR = "Use effects and numbers, + - * / and brackets, and join them with =, <, > and &."
_KINDS = {"=": Kind.EQUAL, "<": Kind.ABOVE, ">": Kind.ABOVE, "<=": Kind.AT_LEAST}
_DEEPEST = 50
_LARGEST = 1e150
_WIDEST_RATIO = 1e8
"""Beside a coefficient this much larger, the linear programmes would lose an effect."""


@dataclass(frozen=True)
class Relation:
    """A sum of effects and a constant, which is zero, above zero, or at least zero."""

    terms: Mapping[str, float]
    constant: float
    kind: Kind
    span: Span


@dataclass(frozen=True)
class _Token:
    kind: str
    text: str
    span: Span


def pointed(text: str, span: Span) -> str:
    """Write a text with a mark under one part of it, to end a message."""
    flat = re.sub(r"\s", " ", text)
    return f"\n    {flat}\n    {' ' * span[0]}{'^' * max(span[1] - span[0], 1)}"


def written(key: str) -> str:
    """Write a prediction's key as a hypothesis must."""
    name, bracket, labels = key.partition("[")
    token = _TOKEN.fullmatch(key)
    return key if token and token.lastgroup == "key" else f"`{name.rstrip()}`{bracket}{labels}"


def parse(text: str, closed: bool = False) -> tuple[list[Relation], dict[str, Span]]:
    """Give a text's relations, and where each key first occurs. If `closed`, it may hold <=."""
    parser = _Parser(text, closed)
    return parser.relations(), parser.keys


class _Parser:
    """Recursive descent. Its arithmetic is exact, so that terms which cancel leave nothing."""

    def __init__(self, text: str, closed: bool) -> None:
        self._text, self.keys = text, dict[str, Span]()
        self._tokens = [_Token(str(m.lastgroup), m[0], m.span()) for m in _TOKEN.finditer(text)]
        for token in (x for x in self._tokens if x.kind in ("pair", "other")):
            if not (closed and token.text in _KINDS):
                advice = _ADVICE.get(token.text, _GRAMMAR)
                self._fail(f"cannot hold {token.text!r}", token.span, advice)
        self._tokens.append(_Token("end", "", (len(text), len(text))))
        self._place = 0

    def _fail(self, problem: str, span: Span, advice: str) -> NoReturn:
        raise ValueError(
            f"The hypothesis {problem} at character {span[0] + 1}. {advice}"
            + pointed(self._text, span)
        )

    @property
    def _next(self) -> _Token:
        return self._tokens[self._place]

    def _take(self, *signs: str) -> _Token | None:
        if (token := self._next).text not in signs:
            return None
        self._place += 1
        return token

    def relations(self) -> list[Relation]:
        found = self._chain()
        while self._take("&"):
            found += self._chain()
        if self._next.kind != "end":
            self._fail(f"has a stray {self._next.text!r}", self._next.span, _GRAMMAR)
        return found

    def _chain(self) -> list[Relation]:
        found, start, left = [], self._next.span[0], self._sum(0)
        while sign := self._take(*_KINDS):
            middle, right = self._next.span[0], self._sum(0)
            span = start, self._tokens[self._place - 1].span[1]
            gap = _added(right, left, -1) if "<" in sign.text else _added(left, right, -1)
            if not all(1 / _LARGEST < abs(x) < _LARGEST for x in gap.values() if x):
                self._fail("has a number too large or too small", span, "Use other units.")
            if not (terms := {key: float(x) for key, x in gap.items() if key and x}):
                self._fail("compares no effect", span, "Put an effect on one side only.")
            if max(map(abs, terms.values())) > _WIDEST_RATIO * min(map(abs, terms.values())):
                advice = "Give the effects units in which their sizes are closer."
                self._fail("has coefficients of very different sizes", span, advice)
            found.append(Relation(terms, float(gap.get(None, 0)), _KINDS[sign.text], span))
            start, left = middle, right
        if not found:
            self._fail("needs =, < or >", self._next.span, _GRAMMAR)
        return found

    def _sum(self, depth: int) -> Sum:
        total = self._product(depth)
        while sign := self._take("+", "-"):
            total = _added(total, self._product(depth), 1 if sign.text == "+" else -1)
        return total

    def _product(self, depth: int) -> Sum:
        total = self._factor(depth)
        while sign := self._take("*", "/"):
            other = self._factor(depth)
            if sign.text == "*" and total.keys() == {None}:
                total, other = other, total
            if other.keys() != {None}:
                advice = "Make the product or ratio a pm.Deterministic, and name that."
                self._fail("is not a sum of effects", sign.span, advice)
            if sign.text == "/" and not other[None]:
                self._fail("divides by zero", sign.span, "Divide by another number.")
            total = _added({}, total, other[None] if sign.text == "*" else 1 / other[None])
        return total

    def _factor(self, depth: int) -> Sum:
        token = self._next
        if depth > _DEEPEST:
            self._fail("is nested too deeply", token.span, "Write it as a plain sum.")
        if self._take("+", "-"):
            return _added({}, self._factor(depth + 1), 1 if token.text == "+" else -1)
        if self._take("("):
            inner = self._sum(depth + 1)
            if not self._take(")"):
                self._fail("needs )", self._next.span, "Brackets go around sums only.")
            return inner
        if token.kind not in ("number", "key"):
            self._fail("needs an effect or a number", token.span, _GRAMMAR)
        self._place += 1
        if self._next.kind in ("number", "key"):
            advice = "Write a product with *, and a name that holds a space in `backticks`."
            words = {"and": "Join comparisons with &.", "or": _ADVICE["|"]}
            advice = words.get(self._next.text.lower(), advice)
            self._fail(f"needs a sign before {self._next.text!r}", self._next.span, advice)
        if token.kind == "number":
            return {None: Fraction(token.text)}
        key = composed(re.sub(r"^`([^`]+)`", r"\1", token.text))
        self.keys.setdefault(key, token.span)
        return {key: Fraction(1)}


def _added(first: Sum, second: Sum, factor: Fraction | int) -> Sum:
    return {key: first.get(key, 0) + factor * second.get(key, Fraction()) for key in first | second}
