"""Turn coordinates back into the model's named variables."""

from collections.abc import Sequence

import numpy as np
from pytensor.graph import Variable

from pymc_theories.density.target import Density


def variables_at(
    density: Density, x: np.ndarray, names: Sequence[str], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Evaluate variables at one unit's points, shaped ``(draws, all coordinates)``.

    Free variables without coordinates are drawn given the rest. So are observed variables, if any
    is named; otherwise they keep their data.
    """
    graph = density.audit.graph
    known = {**graph.latent, **graph.deterministics, **graph.observed}

    def build() -> list[Variable]:
        simulate = not graph.observed.keys().isdisjoint(names)
        return density.terms.resolve([known[name] for name in names], observed=not simulate)

    values = density.run(("variables", *names), build, x[None], rng) if names else []
    return {name: value[0] for name, value in zip(names, values, strict=True)}


def log_likelihood_at(density: Density, x: np.ndarray) -> dict[str, np.ndarray]:
    """Evaluate the log likelihood of each observation at one unit's points."""
    names = list(density.audit.graph.observed)
    build = lambda: [density.terms.factors[name] for name in names]  # noqa: E731
    # Resampling leaves copies of a point side by side.
    is_new = np.r_[True, (x[1:] != x[:-1]).any(-1)]
    values = density.run("pointwise", build, x[None, is_new]) if names else []
    return {
        name: value[0, np.cumsum(is_new) - 1] for name, value in zip(names, values, strict=True)
    }
