"""Write how a theory changes a model's priors, in the notation of the model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from pymc_theories.density.expressions import shape_of
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.notation import compared, ordering, prior, restriction
from pymc_theories.density.notation_operations import indexed
from pymc_theories.density.notation_terms import (
    Rank,
    Term,
    call,
    identifier,
    joined,
    literal,
    numbers,
    separated,
    statement,
    unwritten,
)
from pymc_theories.density.notation_writer import Writer
from pymc_theories.theory import effects, factors, g_prior
from pymc_theories.theory.effects import Effect
from pymc_theories.theory.likely import Likely
from pymc_theories.theory.predictions import (
    Absent,
    Agnostic,
    Decreasing,
    Exactly,
    Increasing,
    Prediction,
    Present,
)
from pymc_theories.theory.priors import Hyperpriors
from pymc_theories.theory.rewrite import Traced, condition, null_values

_ABOVE_ZERO = float(np.finfo(float).smallest_subnormal)


def compact(value: Any) -> Term:
    """Write an array, as one number if all its elements are equal."""
    array = np.asarray(value)
    return literal(array.flat[0] if array.size and (array == array.flat[0]).all() else array)


def slopes_of(graph: ModelGraph) -> Sequence[str]:
    """Name the slope that each column belongs to, in a model with Zellner's prior."""
    has_prior = g_prior.CORRELATIONS in graph.data and g_prior.VARIANCE in graph.latent
    return (has_prior and graph.coords.get(g_prior.SLOPES)) or ()


def joint_slopes(graph: ModelGraph, writer: Writer, kept: Sequence[int]) -> Term:
    """Write Zellner's prior on some of the columns."""
    columns, matrix = slopes_of(graph), writer.term(graph.data[g_prior.CORRELATIONS])
    if len(kept) < len(columns):
        matrix = indexed(indexed(matrix, [numbers(kept)]), [":", numbers(kept)])
    cov = joined(identifier(g_prior.VARIANCE), " * ", call("inv", matrix))
    names = dict.fromkeys(identifier(columns[i]) for i in kept)
    return statement(
        f"[{', '.join(names)}] ~ ",
        call(writer.family("MvNormal"), mu="0", cov=cov),
        comment="end to end",
    )


class Changes:
    """The lines by which one theory departs from one model."""

    def __init__(
        self,
        graph: ModelGraph,
        writer: Writer,
        null: Mapping[Effect, Any],
        comments: Mapping[str, str],
    ) -> None:
        self._graph, self._writer, self._null = graph, writer.continued(), null
        self._comments, self._hyperpriors = comments, Hyperpriors()
        self._added: dict[str, Variable] = {}

    def of_predictions(self, predictions: Mapping[Effect, Any]) -> Iterator[Term]:
        """Write predictions in the order in which they are applied."""
        graph = self._graph
        for name in graph.latent:
            stated = {e.index: x for e, x in predictions.items() if e.name == name}
            for index in sorted(stated, key=lambda index: index or ()):
                yield from self._predicted(name, index, stated)
        wholes = {e.name: x for e, x in predictions.items() if e.index is None}
        columns, leaving = slopes_of(graph), g_prior.leaving(wholes)
        if 0 < len(kept := [i for i, x in enumerate(columns) if x not in leaving]) < len(columns):
            yield joint_slopes(graph, self._writer, kept)

    def _predicted(
        self, name: str, index: tuple[int, ...] | None, stated: Mapping[Any, Any]
    ) -> Iterator[Term]:
        prediction, graph = stated[index], self._graph
        if isinstance(prediction, Present):
            return
        shape, whole = shape_of(graph.latent[name]), joined(identifier(name))
        place: Any = ... if index is None else index
        if index is None and len(stated) > 1:
            # The narrower key wins, so this one holds for the other elements.
            mask = np.ones(shape, bool)
            mask[tuple(np.transpose([x for x in stated if x is not None]))] = False
            place = np.nonzero(mask)
        label = identifier(name) + ("" if place is ... else f"[{', '.join(map(numbers, place))}]")
        about = "" if index is None else f"{effects.element_key(name, index, graph)!r}, "

        def own(value: Any) -> Term:
            return compact(np.broadcast_to(value, shape)[place] if index is None else value)

        if isinstance(prediction, Likely) or not isinstance(prediction, Prediction):
            yield from self._distribution(Effect(name, index), label, prediction, about)
        elif isinstance(prediction, Exactly):
            yield statement(f"{label} = ", own(prediction.value), comment=about + "exactly")
        elif isinstance(prediction, Absent | Agnostic):
            value = compact(null_values(self._null, name, shape)[place])
            if isinstance(prediction, Absent):
                yield statement(f"{label} = ", value, comment=about + "absent")
            else:
                bet = joined(
                    value, f" unless present, where P(present) = {prediction.probability!r}"
                )
                yield statement(f"{label} = ", bet, comment=about + "no bet")
        elif isinstance(prediction, Increasing | Decreasing):
            rises = isinstance(prediction, Increasing)
            if factors.has_reference_level(name, graph):
                sign = compared(whole, ">" if rises else "<", literal(0))
                yield restriction(sign, "the order starts from the reference level")
            yield restriction(ordering(whole, rises), str(prediction))
        elif (ends := prediction.bounds(_ABOVE_ZERO)) is not None:
            region = _region(joined(label), [*map(own, ends)], prediction.is_outside)
            yield restriction(region, about.removesuffix(", "))

    def _distribution(self, effect: Effect, label: str, given: Any, about: str) -> Iterator[Term]:
        graph, writer, name = self._graph, self._writer, effect.name
        stated = repr(given) if isinstance(given, Likely) else ""
        if isinstance(given, Likely):
            given = given.prior(effect, graph)
        if effect.index is None:
            own, label = name, identifier(name)
            shape, dims = shape_of(graph.latent[name]), graph.dims.get(name, ())
        else:
            own, shape, dims = graph.unused_name("_".join(map(str, (name, *effect.index)))), (), ()
        # A hyperprior that an earlier prediction brought is known by its name.
        known = replace(graph, latent={**graph.latent, **self._added})
        expression, added = self._hyperpriors.realise(known, given, own, shape, dims)
        common = self._comments.get(name, "")
        for key, rv in added.latent.items():
            if key != own:
                self._added[key] = rv
                writer.define(rv, line := prior(writer, key, rv, common))
                yield line
            if added.transforms.get(key) is not None:
                yield unwritten(f"the restriction that a transform puts on {key!r}")
        comment = (about + stated).removesuffix(", ")
        if own in added.latent:
            yield statement(f"{label} ~ ", writer.distribution(expression, shape), comment=comment)
        else:
            yield statement(f"{label} = ", writer.term(expression), comment=comment)

    def of_where(self, where: Traced) -> Iterator[Term]:
        """Write a hypothesis as it was stated, and a function by the condition that it makes."""
        variables: dict[str, Variable] = {}

        def capture(every: Mapping[str, Variable]) -> Variable:
            variables.update({key: every[key] for key in where.stand_ins})
            return pt.constant(True)

        condition(capture, self._graph, self._graph)
        if where.stated is None:
            yield from (restriction(self._writer.term(x, 0)) for x in _clauses(where(variables)))
            return
        named = {**self._graph.latent, **self._graph.deterministics}
        for key, x in variables.items():
            if key not in named:
                yield statement(f"{identifier(key)} = ", self._writer.term(x))
        yield statement("hypothesis ", joined(repr(" ".join(str(where.stated).split()))))


def _region(x: Term, ends: Sequence[Term], is_outside: bool) -> Term:
    """Write that a variable lies in a closed interval, or outside it."""
    tests = []
    for end, far, sign, beyond in zip(ends, ("-inf", "inf"), "><", "<>", strict=True):
        if end.pieces == (far,):
            continue
        if end.pieces in ((numbers(_ABOVE_ZERO),), (numbers(-_ABOVE_ZERO),)) and not is_outside:
            tests.append(compared(x, sign, literal(0)))
        else:
            tests.append(compared(x, beyond if is_outside else f"{sign}=", end))
    if len(tests) < 2:
        return tests[0] if tests else literal(not is_outside)
    pieces = separated([(y, Rank.SUM) for y in tests], " | " if is_outside else " & ")
    return joined(*pieces, rank=Rank.LOGIC)


def _clauses(holds: Variable) -> Iterator[Variable]:
    """Split conditions that were flattened and joined, all of which must hold."""
    kind = type(holds.owner.op).__name__ if holds.owner else ""
    if kind in ("Join", "MakeVector", "Reshape", "DimShuffle"):
        for x in holds.owner.inputs[: 1 if kind == "Reshape" else None]:
            yield from _clauses(x)
    else:
        yield holds
