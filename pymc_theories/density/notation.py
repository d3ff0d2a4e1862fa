"""Write a model's likelihood and priors as lines such as ``gain ~ Normal(0, 1)``."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors, toposort

from pymc_theories.density import internals
from pymc_theories.density.expressions import is_random, sample, scalar_op, shape_of, sources
from pymc_theories.density.graph import PRIOR_SUFFIX, ModelGraph
from pymc_theories.density.notation_operations import class_name
from pymc_theories.density.notation_terms import (
    Rank,
    Term,
    call,
    identifier,
    joined,
    literal,
    statement,
    unwritten,
)
from pymc_theories.density.notation_writer import Data, Writer, attempted


def statements(
    graph: ModelGraph,
    writer: Writer,
    data: Data,
    likelihood: Collection[str],
    comments: Mapping[str, str],
) -> list[Term]:
    """Write a model, less any variables that the writer knows already.

    `likelihood` names the Potentials that are no part of the prior.
    """
    found: dict[str, Term] = {}
    named = {**graph.latent, **graph.observed, **graph.deterministics}
    place = {node: i for i, node in enumerate(toposort(named.values()))}
    known = {name for name, x in graph.latent.items() if x in writer}
    for name in sorted(
        named.keys() - known,
        key=lambda x: (place.get(named[x].owner, -1), x in graph.deterministics, x),
    ):
        x, own, comment = named[name], identifier(name), comments.get(name, "")
        if name in graph.latent:
            found[name] = prior(writer, name, x, comment)
        elif name in graph.observed:
            found[name] = _observed(writer, data, name, x, graph.values[name])
        else:
            found[name] = statement(f"{own} = ", writer.term(x), own, comment)
        if x not in writer or not writer.term(x).name:
            writer.define(x, found[name])
    limits = [
        restriction(x, f"part of the prior of {identifier(name)}")
        for name, transform in graph.transforms.items()
        if transform is not None
        for x in _limits(writer, graph.latent[name], transform, data)
    ]
    potentials = [
        statement(
            f"log_{'likelihood' if name in likelihood else 'prior'} += ",
            call("sum", writer.term(x, 0)) if x.ndim else writer.term(x),
            comment=repr(name.removesuffix(PRIOR_SUFFIX)),
        )
        for name, x in graph.potentials.items()
    ]
    priors, observed, rest = (
        [found[name] for name in names if name in found]
        for names in (graph.latent, graph.observed, graph.deterministics)
    )
    return [*priors, *limits, *observed, *potentials, *rest]


def prior(writer: Writer, name: str, rv: Variable, comment: str = "") -> Term:
    """Write a free variable's line."""
    term = attempted(lambda: writer.distribution(rv, shape_of(rv)))
    return statement(f"{identifier(name)} ~ ", term, identifier(name), comment)


def restriction(condition: Term, comment: str = "") -> Term:
    """Write a line that cuts the joint prior to where a condition holds."""
    return statement("restrict ", condition, comment=comment)


def compared(left: Term, sign: str, right: Term) -> Term:
    """Write a comparison."""
    return joined((left, Rank.SUM), f" {sign} ", (right, Rank.SUM), rank=Rank.COMPARISON)


def ordering(x: Term, rises: bool) -> Term:
    """Write that a vector rises or falls along its last axis."""
    return compared(call("diff", x), ">" if rises else "<", literal(0))


def observed_leaf(value: Variable) -> Variable | None:
    """Find the array that a variable observes, unless its values are worked out from others."""
    while value.owner:
        if class_name(scalar_op(value) or value.owner.op) not in ("Cast", "SpecifyShape", "ViewOp"):
            return None
        value = value.owner.inputs[0]
    return value


def _observed(writer: Writer, data: Data, name: str, rv: Variable, value: Variable) -> Term:
    if (leaf := observed_leaf(value)) is not None:
        own = identifier(data.name(leaf, name))
    else:
        own = identifier(name)
        values = statement(f"{own} = ", writer.term(value), own)
        line = statement("", joined(values, " ~ ", writer.distribution(rv)), own, "likelihood")
        return line
    return statement(f"{own} ~ ", writer.distribution(rv), own, "likelihood")


def _limits(writer: Writer, rv: Variable, transform: object, data: Data) -> list[Term]:
    """Write the conditions that a transform imposes, beyond those of its variable's family."""
    found: list[Term] = []

    def collect() -> Term:
        found.extend(list(_conditions(writer, rv, transform, data)))
        return found[0] if found else joined()

    failure = attempted(collect)
    return found or [failure] * bool(failure.pieces)


def _conditions(writer: Writer, rv: Variable, transform: object, data: Data) -> Iterator[Term]:
    x, links = writer.term(rv), list(getattr(transform, "transform_list", [transform]))
    inputs = rv.owner.inputs
    if class_name(links[-1]) == "Ordered":
        order, rises = links.pop(), True
        if links and not order.positive and len(links) == 1 and not links[0].ndim_supp:
            # The order lies on the unconstrained scale, which an upper bound alone turns round.
            low, high = sample([links[0].backward(pt.constant(y), *inputs) for y in (0.0, 1.0)])
            rises = bool((low < high).all())
            if not rises and (low < high).any():
                raise NotImplementedError
        elif links:
            yield unwritten("the range of a chain of transforms")
            return
        yield ordering(x, rises == order.ascending)
        if order.positive:
            yield compared(x, ">", literal(0))
        default = internals.default_transform(rv)
        if not links or (
            type(links[0]) is type(default) and not isinstance(default, IntervalTransform)
        ):
            return
        transform = links[0]
    if isinstance(transform, IntervalTransform):
        for sign, end in zip("><", transform.args_fn(*inputs), strict=True):
            if end is not None:
                yield compared(x, sign, writer.term(pt.as_tensor(end), 0))
    elif transform is transforms.circular:
        yield compared(call("abs", x), "<", literal(np.pi))
    elif transform.ndim_supp:  # type: ignore[attr-defined]
        yield unwritten(f"the range of the transform {type(transform).__name__!r}")
    else:
        far = (pt.constant(np.full(shape_of(rv), y)) for y in (-np.inf, np.inf))
        ends = [transform.backward(y, *inputs) for y in far]  # type: ignore[attr-defined]
        if any(map(is_random, sources(ends))) or {*data.inputs} & {*ancestors(ends)}:
            raise NotImplementedError
        for sign, end in zip("><", np.sort([y[0] for y in sample(ends)], 0), strict=True):
            if np.isnan(end).any():
                raise NotImplementedError
            if np.isfinite(end).any():
                yield compared(x, sign, literal(end.flat[0] if np.ptp(end) == 0 else end))
