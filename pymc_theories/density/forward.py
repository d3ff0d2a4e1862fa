"""Run a model forwards from values of some of its variables."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.basic import conditional_logp
from pytensor.graph import Variable

from pymc_theories.density.expressions import simplify, substitute
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.runner import Runner
from pymc_theories.density.template import Template
from pymc_theories.density.terms import omitted_constant

type Values = Mapping[str, np.ndarray]
"""Draws of named variables, each shaped ``(draws, ...)``."""


def pointwise_terms(graph: ModelGraph, inputs: Mapping[Variable, Variable]) -> list[Variable]:
    """Write each observed variable's log likelihoods, with `inputs` for the free variables."""
    rvs = substitute(list(graph.observed.values()), inputs)
    stand_ins = {rv: rv.type() for rv in rvs}
    logps = conditional_logp(stand_ins, warn_rvs=False)
    data = dict(zip(stand_ins.values(), graph.values.values(), strict=True))
    data |= dict(zip(rvs, graph.values.values(), strict=True))
    terms = [logps[x] + omitted_constant(rv) for rv, x in stand_ins.items()]
    return simplify(substitute(terms, data), "canonicalize", "stabilize")


class Forward:
    """A graph over a template's data, whose variables are drawn unless their values are given."""

    def __init__(self, template: Template, graph: ModelGraph) -> None:
        self._template, self._graph = template, graph
        self._named = {**graph.latent, **graph.deterministics, **graph.observed}
        self._runners: dict[Any, Runner] = {}

    def draw(
        self, names: Sequence[str], unit: int, size: int, given: Values, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Draw some variables jointly for one unit, observed ones included."""

        def build(inputs: Mapping[Variable, Variable]) -> list[Variable]:
            return substitute([self._named[name] for name in names], inputs)

        return self._run("draw", build, names, unit, size, given, rng)

    def observed(self, unit: int) -> dict[str, np.ndarray]:
        """Give a unit's observed values."""
        values = self._graph.values
        found = self._run("observed", lambda _: list(values.values()), list(values), unit, 1, {})
        return {name: value[0, ...] for name, value in found.items()}

    def log_likelihood(self, unit: int, size: int, given: Values) -> dict[str, np.ndarray]:
        """Evaluate each observation's log likelihood, given every free variable."""
        build = partial(pointwise_terms, self._graph)
        return self._run("likelihood", build, list(self._graph.observed), unit, size, given)

    def _run(
        self,
        purpose: str,
        build: Callable[[Mapping[Variable, Variable]], list[Variable]],
        names: Sequence[str],
        unit: int,
        size: int,
        given: Values,
        rng: np.random.Generator | None = None,
    ) -> dict[str, np.ndarray]:
        if not names:
            return {}
        variables = [self._named[name] for name in given]
        if (key := (purpose, tuple(names), tuple(given))) not in self._runners:
            inputs = [
                pt.tensor(dtype=x.type.dtype, shape=value.shape[1:])
                for x, value in zip(variables, given.values(), strict=True)
            ]
            outputs = build(dict(zip(variables, inputs, strict=True)))
            self._runners[key] = Runner(outputs, inputs, self._template)
        arrays = [
            v[None].astype(x.type.dtype) for x, v in zip(variables, given.values(), strict=True)
        ]
        with np.errstate(all="ignore"):
            results = self._runners[key](np.array([unit]), size, arrays, rng)
        return {name: value[0] for name, value in zip(names, results, strict=True)}
