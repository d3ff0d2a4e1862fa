"""Find the units whose models differ only in their data, so that they can share one graph.

Two units share a graph if its form is the same, and so is every value from which a decision is
taken once for all of them. That reasoning is then checked against each unit's own model.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from pymc.distributions.continuous import InterpolatedRV
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import ancestors, toposort

from pymc_theories.density.atoms import is_discrete
from pymc_theories.density.audit import Audit, audit
from pymc_theories.density.batched import Batch, Program, SamplerError, is_dense, unbatched
from pymc_theories.density.discrete import finite_range
from pymc_theories.density.expressions import descendants, is_random, untraced
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.target import Density
from pymc_theories.density.template import (
    Template,
    contents,
    copied_leaves,
    traced_transform,
    value_of,
    wiring,
)
from pymc_theories.density.terms import Terms
from pymc_theories.errors import InvalidModelError

_POINTS = 4
"""At how many draws from the prior a unit's density is compared with its own model's."""
_MODERATE = 10.0
"""Logs and logits up to this size lose no digits in PyMC's own formulas."""


@dataclass
class _SameForm:
    """The units of one form."""

    positions: list[int] = field(default_factory=list)
    rows: list[list[np.ndarray]] = field(default_factory=list)
    shapes: list[int] = field(default_factory=list)
    """For each unit, which of `built` has its shapes."""
    built: list[tuple[ModelGraph, list[Variable]]] = field(default_factory=list)
    """For each distinct shape, a copy of the first model that had it, and of that model's data."""
    _known: dict[Hashable, int] = field(default_factory=dict)

    def add(self, position: int, graph: ModelGraph, leaves: Sequence[Variable]) -> None:
        row = [value_of(leaf).copy() for leaf in leaves]
        static = (getattr(x.type, "shape", None) for x in ancestors(graph.variables()))
        shape = self._known.setdefault((*static, *(x.shape for x in row)), len(self.built))
        if shape == len(self.built):
            copies = copied_leaves(graph)
            _copy_inner_constants(graph.variables())
            self.built.append((graph.substitute(copies), [copies[x] for x in leaves]))
        self.positions.append(position)
        self.rows.append(row)
        self.shapes.append(shape)

    def templates(self) -> Iterator[tuple[list[int], Template]]:
        whole, parts = self._template(range(len(self.rows))), dict[Hashable, list[int]]()
        for unit, decision in enumerate(_decisions(whole)):
            parts.setdefault(decision, []).append(unit)
        for units in parts.values():
            template = self._template(units) if len(parts) > 1 else whole
            last = {self.shapes[unit]: i for i, unit in enumerate(units) if template.inputs}
            own = {i: self._own(units[i])[0] for i in last.values()}
            wrong = {self.shapes[units[i]] for i in _differing(template, own)}
            if kept := [i for i, unit in enumerate(units) if self.shapes[unit] not in wrong]:
                yield [self.positions[units[i]] for i in kept], template.take(kept)
            for unit in (unit for unit in units if self.shapes[unit] in wrong):
                yield [self.positions[unit]], self._template([unit])

    def _template(self, units: Sequence[int]) -> Template:
        return Template.lifting(*self._own(units[0]), [self.rows[unit] for unit in units])

    def _own(self, unit: int) -> tuple[ModelGraph, list[Variable]]:
        """Put a unit's values in the model that was built for its shapes."""
        graph, leaves = self.built[self.shapes[unit]]
        swaps = {
            leaf: type(leaf)(leaf.type, value, leaf.name)
            for leaf, value in zip(leaves, self.rows[unit], strict=True)
            if contents(value) != contents(leaf.data)
        }
        return graph.substitute(swaps), [swaps.get(leaf, leaf) for leaf in leaves]


def group(graphs: Iterable[ModelGraph]) -> list[tuple[list[int], Template]]:
    """Sort graphs by structure. Return each structure's positions in `graphs`, and its template."""
    found: dict[Hashable, _SameForm] = {}
    for position, graph in enumerate(graphs):
        key, leaves = _form(graph)
        found.setdefault(key, _SameForm()).add(position, graph, leaves)
    for key, structure in found.items() if len(found) > 1 else ():
        if _form(structure.built[0][0])[0][0] != key[0]:  # type: ignore[index]
            raise InvalidModelError(
                "Building one unit's model changed an earlier one. A logp function or an Op reads "
                "an array or a global variable that the builder reuses. Give each its own copy."
            )
    parts = [part for structure in found.values() for part in structure.templates()]
    return sorted(parts, key=lambda part: part[0][0])


def _copy_inner_constants(outputs: Sequence[Variable]) -> None:
    """Give the constants inside loops their own arrays. Such a graph cannot be rewritten."""
    for node in toposort(outputs):
        if inner := getattr(node.op, "inner_outputs", None):
            _copy_inner_constants(inner)
            for x in ancestors(inner):
                if isinstance(x, Constant) and isinstance(x.data, np.ndarray):
                    x.data = x.data.copy()


def _outputs(graph: ModelGraph) -> list[Variable]:
    sections = graph.latent, graph.observed, graph.values, graph.potentials, graph.deterministics
    return [variable for section in sections for variable in section.values()]


def _form(graph: ModelGraph) -> tuple[Hashable, list[Variable]]:
    """Describe all of a graph but the values and lengths of its data, which are listed apart."""
    outputs = _outputs(graph)
    form, leaves = wiring(outputs)
    # Whatever can set the shape of a free variable must match, as must what PyMC reads eagerly.
    in_priors = set(ancestors(graph.latent.values()))
    eager = [x for x in ancestors(outputs) if x.owner and isinstance(x.owner.op, InterpolatedRV)]
    pinned = set(ancestors(eager))
    described: list[Hashable] = []
    for leaf in leaves:
        value = value_of(leaf)
        if leaf in pinned or (leaf in in_priors and value.dtype.kind != "f"):
            described.append(contents(value))
        else:
            shape = value.shape if leaf in in_priors else tuple(n == 1 for n in value.shape)
            # PyMC builds another density for a bound that it can see to be infinite.
            is_infinite = value.dtype.kind == "f" and bool(np.isinf(value).all())
            described.append((value.dtype.str, shape, is_infinite))
    names = tuple(tuple(x) for x in (graph.latent, graph.observed, graph.potentials))
    labels = tuple(
        graph.coords.get(dim) for name in graph.latent for dim in graph.dims.get(name, ())
    )
    transforms = tuple(
        (name, transform and traced_transform(transform, graph.latent[name]))
        for name, transform in graph.transforms.items()
    )
    named = names, tuple(graph.deterministics), tuple(graph.dims.items()), labels, graph.formula
    return ((form, transforms), tuple(described), named), leaves


def _decisions(template: Template) -> list[Hashable]:
    """Describe, for each unit, the fixed values in its priors from which structure is read.

    Those are their shapes, where they are zero or infinite, and the ends of a discrete range.
    """
    latent = list(template.graph.latent.values())
    random = descendants(filter(is_random, ancestors(latent)), latent)
    own = descendants(template.inputs, latent) - random
    fixed = [
        x for node in toposort(latent) if random & {*node.outputs} for x in node.inputs if x in own
    ]
    fixed = list(filter(is_dense, dict.fromkeys(fixed)))
    in_ranges = set(ancestors(filter(is_discrete, latent)))
    program = Program(fixed, fixed=template.inputs)

    def described(x: Variable, value: np.ndarray) -> Hashable:
        exact = np.floor(value) if x in in_ranges or is_discrete(x) else np.isinf(value)
        return contents(exact), bool(value.all()), bool(value.any())

    def decision(row: Sequence[np.ndarray]) -> Hashable:
        with np.errstate(all="ignore"):
            values = program.run(Batch(), program.bind(Batch(), *map(unbatched, row)))
        return tuple(map(described, fixed, values, strict=False))

    return [decision(row) if fixed else () for row in template.data]


def _differing(template: Template, own: dict[int, ModelGraph]) -> list[int]:
    """List the units whose density in the template is not what PyMC builds for their own model."""
    if not own:
        return []
    try:
        with np.errstate(all="ignore"), untraced():
            density = Density(template.take(own), _audited(template.graph))
            return [
                unit
                for i, (unit, graph) in enumerate(own.items())
                if not _agrees(density.take([i]), Terms(_audited(graph)))
            ]
    except InvalidModelError, SamplerError:
        return []  # The model has no density to compare, and preparing its fit will say why.


def _audited(graph: ModelGraph) -> Audit:
    return audit(graph, "likelihood", keep=graph.latent, improper=True)


def _agrees(density: Density, own: Terms) -> bool:
    def sites(terms: Terms) -> dict[str, Hashable]:
        return {b.site.name: (b.shape, contents(finite_range(b.site))) for b in terms.blocks}

    if sites(own) != sites(density.terms):
        return False
    names, x = list(density.terms.factors), density.draw([np.random.default_rng(0)], _POINTS)
    bounded = density.columns(lambda block: block.site.transform is not None)
    x[..., bounded] = x[..., bounded].clip(-_MODERATE, _MODERATE)
    shared = density.run("each", lambda: [density.terms.total([name]) for name in names], x)
    values = [
        x[0, :, None, density.layout[block.site.name]].reshape(_POINTS, 1, *block.shape)
        for block in own.blocks
    ]
    program = Program([own.pymc_factors[name].sum() for name in names], own.inputs)
    expected = program.run(Batch((_POINTS, 1)), program.bind(Batch()), *values)
    # Rounding spoils PyMC's plain form at some points. A wrong structure shows at all of them.
    return all(
        not np.isfinite(b).any() or (np.isfinite(b) & np.isclose(a.T, b, 1e-6, 1e-6)).any()
        for a, b in zip(shared, expected, strict=True)
    )
