"""Build a model's log density, and its sampler, as expressions of unconstrained coordinates."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.multivariate import CARRV
from pymc.logprob.basic import conditional_logp
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable

from pymc_theories.density import families, frames, internals
from pymc_theories.density.atoms import is_discrete
from pymc_theories.density.audit import Audit, Prior, Site
from pymc_theories.density.batched import is_dense, is_foreign
from pymc_theories.density.expressions import (
    descendants,
    folded,
    is_random,
    lookups,
    needs_generator,
    simplify,
    substitute,
    untraced,
)
from pymc_theories.density.fused import fused_sum
from pymc_theories.density.logit_rewrites import shortened
from pymc_theories.density.rows import merged_total
from pymc_theories.density.summands import summands
from pymc_theories.density.sums import Summer, is_reduced
from pymc_theories.density.template import Template
from pymc_theories.density.transforms import free_shape
from pymc_theories.errors import InvalidModelError

_FEW_ELEMENTS = 32
_LARGEST_LOGIT = 36.0
"""Beyond this a probability rounds to one, which a user's own Op need not accept."""


@dataclass(frozen=True, eq=False)
class Block:
    """A site's coordinates."""

    site: Site
    x: Variable
    frame: frames.Frame | None
    family: families.UnconstrainedForm | None
    limit: float
    """How far out along the coordinates the variables that depend on it see it."""
    keeps_order: bool
    """Whether values beyond the limit stay just far enough apart for a Potential to order them."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the coordinates, which may be smaller than the variable's."""
        return self.x.type.shape

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return int(np.prod(self.shape))


class Terms:
    """The expressions that estimators need, each built when it is first asked for.

    A discrete variable's coordinates are real numbers that round to its value, so its mass
    function is a density on them.
    """

    def __init__(self, audit: Audit) -> None:
        self.audit = audit
        self.has_foreign_op = any(
            is_foreign(node.op) and not is_random(node.outputs[-1])
            for node in toposort([*audit.graph.observed.values(), *audit.graph.potentials.values()])
        )
        self.blocks = [_block(site, audit, self.has_foreign_op) for site in audit.sites]
        self.inputs = [block.x for block in self.blocks]
        self.settings = [x for block in self.blocks if block.frame for x in block.frame.settings]
        self._is_centred, self._shared = True, dict[str, Any]()
        self._values = {block.site.rv: _seen(block, self._own(block)) for block in self.blocks}
        self._gradients: dict[Any, list[Variable] | None] = {}
        self._weights = pt.dvector("weights")
        self._data = audit.graph.observations()

    @cached_property
    def non_centred(self) -> Terms:
        """The terms in non-centred coordinates, whose expressions are far shorter."""
        other = object.__new__(Terms)
        vars(other).update((x, y) for x, y in vars(self).items() if not hasattr(Terms, x))
        other.settings, other._is_centred, other._gradients = [], False, {}
        other._values = {block.site.rv: _seen(block, other._own(block)) for block in self.blocks}
        return other

    def _own(self, block: Block) -> Variable:
        """Give a block's coordinates as the model has them."""
        if (frame := block.frame) is None:
            return block.x
        return frame.own(block.x) if self._is_centred else frame.location + frame.scale * block.x

    def geometry(self, block: Block) -> list[Variable]:
        """Give a framed block's `_own` coordinates, with the location and the scale of each."""
        ends = block.frame.location, block.frame.scale  # type: ignore[union-attr]
        return [self._own(block), *(pt.broadcast_to(x, block.shape) for x in ends)]

    def _own_factor(self, block: Block) -> Variable:
        if (frame := block.frame) is not None:
            return (frame.log_density if self._is_centred else frame.standard_density)(block.x)
        return block.family.log_density(block.x, *families.parameters(block.site.rv))  # type: ignore[union-attr]

    def resolve(self, expressions: list[Variable], observed: bool = True) -> list[Variable]:
        """Restate expressions of the model's variables in terms of the coordinates."""
        return substitute(expressions, self._values | (self._data if observed else {}))

    def _logps(
        self, blocks: Sequence[Block]
    ) -> tuple[dict[str, Variable], dict[Variable, Variable]]:
        """Build PyMC's log density of the data and of some blocks, at stand-ins for the values."""
        named = {block.site.name: block.site.rv for block in blocks} | dict(
            self.audit.graph.observed
        )
        # PyMC needs a distinct value for each variable, and two may observe the same data.
        stand_ins = {rv: rv.type() for rv in (*self._values, *named.values())}
        logps = log_densities(stand_ins, named.values())
        found = {name: logps[stand_ins[rv]] + omitted_constant(rv) for name, rv in named.items()}
        for site in (block.site for block in blocks if is_discrete(block.site.rv)):
            found[site.name] = _within_tables(found[site.name], stand_ins[site.rv])
        return found | dict(self.audit.graph.potentials), stand_ins

    def likelihood_terms(self) -> list[Variable]:
        """List PyMC's terms of the log likelihood, as expressions of the model's variables."""
        factors, stand_ins = self._logps([])
        terms = [x for name, x in factors.items() if name not in self.audit.prior_potentials]
        return substitute(terms, {x: rv for rv, x in stand_ins.items()})

    @cached_property
    def pymc_factors(self) -> dict[str, Variable]:
        """The `factors` just as PyMC builds them, in the model's own coordinates."""
        factors, stand_ins = self._logps(self.blocks)
        for block in self.blocks:
            factors[block.site.name] = _with_jacobian(factors[block.site.name], block)
        values = {block.site.rv: _value(block, block.x) for block in self.blocks} | self._data
        back = {stand_in: rv for rv, stand_in in stand_ins.items()}
        return dict(zip(factors, substitute(list(factors.values()), back | values), strict=True))

    def _rewritten(self) -> tuple[dict[str, Variable], dict[Block, Variable]]:
        """Build PyMC's factors and rewrite them, with stand-ins for the blocks that have frames."""
        others = [block for block in self.blocks if (block.frame or block.family) is None]
        factors, stand_ins = self._logps(others)
        for block in others:
            exact = {stand_ins[block.site.rv]: _value(block, block.x)}
            [factor] = substitute([factors[block.site.name]], exact)
            factors[block.site.name] = _with_jacobian(factor, block)
        framed = {block: block.x.type() for block in self.blocks if block.frame}
        swaps = {stand_in: rv for rv, stand_in in stand_ins.items()} | self._values | self._data
        swaps |= {block.site.rv: _seen(block, x) for block, x in framed.items()}
        resolved = substitute(list(factors.values()), swaps)
        resolved = resolved and shortened(simplify(folded(resolved), "canonicalize", "stabilize"))
        return dict(zip(factors, resolved, strict=True)), framed

    @cached_property
    def factors(self) -> dict[str, Variable]:
        """Each variable's and Potential's log density, element by element, with the Jacobians."""
        with untraced():
            if not self._shared:
                self._shared["factors"] = self._rewritten()
            found, framed = self._shared["factors"]
            # Our own formulas need none of those rewrites, which take most of the time.
            found = found | {
                b.site.name: self._own_factor(b) for b in self.blocks if b.site.name not in found
            }
            swaps = {x: self._own(block) for block, x in framed.items()} | self._values | self._data
            found = dict(zip(found, substitute(list(found.values()), swaps), strict=True))
        found = {block.site.name: found[block.site.name] for block in self.blocks} | found
        for name, factor in found.items():
            if needs_generator(factor):
                raise InvalidModelError(
                    f"The density of {name!r} depends on a random variable that the model does not "
                    "name, such as a `.dist()` or a Minibatch. Register it, or remove it. A "
                    "scan must be given each variable that its steps use, in non_sequences."
                )
        return found

    @cached_property
    def parts(self) -> tuple[list[str], list[str], list[str]]:
        """Name the factors of the proper priors, the rest of the prior, and the likelihood."""
        proper = self.audit.named(Prior.PROPER)
        prior = {*(site.name for site in self.audit.sites), *self.audit.prior_potentials}
        rest = [name for name in self.factors if name in prior and name not in proper]
        return proper, rest, [name for name in self.factors if name not in prior]

    @cached_property
    def _sums(self) -> dict[str, Variable]:
        varying = descendants([*self.inputs, *self.settings], self.factors.values())
        sums = {}
        for name, factor in self.factors.items():
            shape, value = factor.type.shape, self.audit.graph.values.get(name)
            if None not in shape:
                lengths = shape if np.prod(shape) > _FEW_ELEMENTS else None
            elif value is not None and value.type.broadcastable == factor.type.broadcastable:
                lengths = [n or value.shape[axis] for axis, n in enumerate(shape)]
            else:
                lengths = None
            sums[name] = Summer(lengths, varying).total(factor) if lengths else factor.sum()
            if name in self.parts[-1] and not (self.has_foreign_op or is_reduced(sums[name])):
                merged = merged_total(factor, [*self.inputs, *self.settings])
                sums[name] = sums[name] if merged is None else merged
        return sums

    def total(self, names: Any, template: Template | None = None) -> Variable:
        """Add up some factors. Given the units' data a sum may be compiled, with no gradient."""
        sums = [self._sums[name] for name in names]
        for i, name in enumerate(names):
            is_costly = name in self.parts[-1] and not self.has_foreign_op
            if template is not None and is_costly and not is_reduced(sums[i]):
                fused = fused_sum(self.factors[name], [*self.inputs, *self.settings], template)
                sums[i] = sums[i] if fused is None else fused
        return pt.add(*sums) if len(sums) > 1 else sums[0] if sums else pt.constant(np.float64(0))

    @cached_property
    def elements(self) -> list[Variable]:
        """For each of the `parts`, a vector of as many separate terms as it is the sum of."""
        states = [block.x for block in self.blocks if is_discrete(block.site.rv)]
        varying = descendants(states, self.factors.values())
        moving = descendants([*self.inputs, *self.settings], self.factors.values())
        flat = [
            [y.ravel() for x in part for y in summands(self.factors[x], varying, moving)]
            for part in self.parts
        ]
        return [pt.concatenate([pt.zeros(0), *part]) for part in flat]

    def gradient(self, blocks: Sequence[Block], power: float = 1.0) -> list[Variable] | None:
        """List the log density, with the prior raised to a power, and its gradient by block."""
        key = power, *(block.site.name for block in blocks)
        if key not in self._gradients:
            proper, rest, likelihood = self.parts
            prior = self.total(proper + rest)
            total = (prior if power == 1 else np.float64(power) * prior) + self.total(likelihood)
            self._gradients[key] = differentiated(total, blocks)
        return self._gradients[key]

    def weighted_gradient(
        self, blocks: Sequence[Block], by_term: bool
    ) -> tuple[Variable, list[Variable] | None]:
        """Give an input for the weights of the terms, and the `gradient` of their weighted sum."""
        key = "weighted", by_term, *(block.site.name for block in blocks)
        if key not in self._gradients:
            terms = self.elements if by_term else [self.total(x)[None] for x in self.parts]
            self._gradients[key] = differentiated(
                (self._weights * pt.concatenate(terms)).sum(), blocks
            )
        return self._weights, self._gradients[key]

    @cached_property
    def sampler(self) -> list[Variable]:
        """Draws of each block's coordinates, given the inputs of those that are not proper.

        For such a block the draw ignores its restriction, and serves only to find its scale. A
        block that has a frame is drawn in its non-centred coordinates.
        """
        values, draws = {}, []
        for block in self.blocks:
            site, frame, rv = block.site, block.frame, block.site.rv
            if frame is not None:
                x = frame.standard
                value = _seen(block, frame.location + frame.scale * x)
            elif block.family is not None:
                x = block.family.draw(site.shape, *families.parameters(rv))
                value = _seen(block, x)
            else:
                value = rv.owner.clone().outputs[rv.index]
                can_draw = site.prior in (Prior.PROPER, Prior.RESTRICTED)
                x = _coordinates(block, value) if can_draw else block.x * np.nan
            draws.append(x)
            values[rv] = value if site.prior is Prior.PROPER else _value(block, block.x)
        return substitute(draws, values | self._data)

    def unconstrain(self, values: list[Variable]) -> list[Variable]:
        """Map a value for each site to its own coordinates."""
        pairs = list(zip(self.blocks, values, strict=True))
        given = {block.site.rv: value for block, value in pairs}
        return substitute(
            [_coordinates(block, value) for block, value in pairs], given | self._data
        )


def differentiated(total: Variable, blocks: Sequence[Block]) -> list[Variable] | None:
    """List an expression and its gradient for each of some blocks, if it has one."""
    try:
        with untraced():
            slopes = pytensor.grad(total, [x.x for x in blocks], disconnected_inputs="ignore")
    except NotImplementedError, NullTypeGradError:
        return None
    # The value is simple already, and PyTensor's canonical form of a long ratio can take minutes.
    slopes = simplify(slopes, "canonicalize", exclude=["local_mul_canonizer"])
    return simplify([total, *slopes], "merge")


def log_densities(
    values: dict[Variable, Variable], wanted: Collection[Variable]
) -> dict[Variable, Variable]:
    """Build some variables' log densities, keyed by their stand-ins in `values`.

    Only derived ones need PyMC's rewrites, and those need a value for every variable.
    """
    if not all(isinstance(rv.owner.op, RandomVariable) for rv in wanted):
        return conditional_logp(values, warn_rvs=False)
    return {
        values[rv]: internals.op_logp(rv.owner.op, values[rv], *rv.owner.inputs) for rv in wanted
    }


def _within_tables(factor: Variable, value: Variable) -> Variable:
    """Give no mass to a value that its own density can only look up by wrapping around a table."""
    for index, length in lookups([factor], descendants([value], [factor])):
        inside = (index >= 0) & (index < length)
        is_elementwise = inside.type.shape == factor.type.shape
        factor = pt.switch(inside if is_elementwise else inside.all(), factor, -np.inf)
    return factor


def _block(site: Site, audit: Audit, has_foreign_op: bool) -> Block:
    x = pt.TensorType("float64", free_shape(site.rv, site.transform, site.shape))(site.name)
    is_plain = site.prior is Prior.PROPER and site.name not in audit.graph.transforms
    frame = frames.frame_of(site.rv, x, audit.graph) if is_plain else None
    family = families.family_of(site.rv, site.transform) if is_plain else None
    limit = np.inf
    if site.transform is transforms.log and (family is not None or has_foreign_op):
        limit = families.LARGEST_LOG
    elif site.transform is transforms.logodds and has_foreign_op:
        limit = _LARGEST_LOGIT
    keeps_order = limit == families.LARGEST_LOG and bool(audit.graph.potentials)
    return Block(site, x, frame, family, limit, keeps_order)


def _seen(block: Block, x: Variable) -> Variable:
    if np.isinf(block.limit):
        return _value(block, x)
    seen = pt.clip(x, -block.limit, block.limit)
    if block.keeps_order:
        seen += pt.arcsinh(x - seen)
    return _value(block, seen)


def _value(block: Block, x: Variable) -> Variable:
    site = block.site
    if is_discrete(site.rv):
        return pt.floor(x + 0.5).astype(site.rv.type.dtype)
    value = x if site.transform is None else site.transform.backward(x, *site.rv.owner.inputs)
    return pt.specify_shape(value, site.shape).astype(site.rv.type.dtype)


def _coordinates(block: Block, value: Variable) -> Variable:
    transform = block.site.transform
    return value if transform is None else transform.forward(value, *block.site.rv.owner.inputs)


def _with_jacobian(factor: Variable, block: Block) -> Variable:
    site = block.site
    if site.transform is None:
        return factor
    jacobian = pt.as_tensor(site.transform.log_jac_det(block.x, *site.rv.owner.inputs))
    # Elements stay apart where they can, so that discrete variables can be summed one by one.
    is_elementwise = jacobian.ndim == factor.ndim == len(block.shape) == len(site.shape)
    return factor + jacobian if is_elementwise else factor.sum() + jacobian.sum()


def omitted_constant(rv: Variable) -> Variable | float:
    """Give the constant that PyMC leaves out of a variable's log density."""
    if not isinstance(rv.owner.op, CARRV):
        return 0.0
    weights = rv.owner.op.dist_params(rv.owner)[1]
    degrees = (weights if is_dense(weights) else weights.toarray()).sum(-1)
    return pt.log(degrees / (2 * np.pi)).sum() / 2
