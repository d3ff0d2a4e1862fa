"""Draw from one unit's posterior with nutpie's No-U-Turn sampler (Hoffman & Gelman 2014)."""

import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_theories.density.expressions import substitute
from pymc_theories.density.reshaping import adapted
from pymc_theories.density.target import Density
from pymc_theories.density.template import Template
from pymc_theories.density.terms import Terms, differentiated
from pymc_theories.estimators.base import Cost, NoEstimateError

CHAINS = 8
MOST_STORED = 2**26
"""The coordinates of draws that chains may hold."""
COMPILE_SECONDS = 8.0
"""What Numba typically takes to compile a density and its gradient."""
_CALLBACK = 5e-5
"""The nominal seconds of a call from nutpie into Python."""
_LOOP_GAIN = 20
"""A compiled gradient takes this many times less than the interpreted steps of a value."""
_ACCEPT, _CAREFUL, _MOST_DIVERGENCES = 0.8, 0.97, 0.002
"""The usual acceptance rate, and the one for chains that diverge more often than this."""


def step_seconds(cost: Cost) -> float:
    """Give the nominal seconds of one compiled gradient."""
    return _CALLBACK + cost.point + cost.call / _LOOP_GAIN


@lru_cache(maxsize=4)
def _compiled(
    terms: Terms, inputs: tuple[pt.TensorVariable, ...]
) -> Callable[..., list[np.ndarray]]:
    """Compile the log density and its gradient with Numba, once for each structure."""
    flat = pt.tensor("x", dtype="float64", shape=(sum(block.size for block in terms.blocks),))
    swaps, start = {x: x.type() for x in inputs}, 0
    arguments = [flat, *terms.settings, *swaps.values()]
    for block in terms.blocks:
        swaps[block.x] = flat[start : start + block.size].reshape(block.shape)
        start += block.size
    # A compiled function would redo the work on the data alone that `Terms.total` sets apart.
    gradient = differentiated(sum(x.sum() for x in terms.factors.values()), terms.blocks)
    assert gradient is not None
    value, *slopes = substitute(gradient, swaps)
    outputs = [value, pt.concatenate([slope.ravel() for slope in slopes])]
    return pm.compile(arguments, outputs, mode="NUMBA", on_unused_input="ignore", trust_input=True)


def _sample(
    density: Density, rng: np.random.Generator, starts: np.ndarray, **settings: int | float
) -> tuple[np.ndarray, float]:
    """Run a chain from each start. Return the draws, and the share of them that diverged."""
    import nutpie  # Slow to import.
    from nutpie.compiled_pyfunc import from_pyfunc

    template: Template = density.template
    fixed = [x[0, 0, ...].copy() for x in density.frame_inputs()] + list(
        template.data[density.units[0]]
    )
    waiting, failures = list(starts), list[Exception]()

    # An Op that Numba cannot compile runs in Python, with a warning that the user cannot act on.
    with warnings.catch_warnings(action="ignore"):
        compiled = _compiled(density.terms, tuple(template.inputs))

    def logp(x: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            value, gradient = compiled(x, *fixed)
        except Exception as error:  # nutpie would turn a user's own error into one of its own.
            failures.append(error)
            raise
        return float(value), gradient

    def start(seed: int) -> np.ndarray:
        return waiting.pop() if waiting else starts[seed % len(starts)]

    model = from_pyfunc(
        density.dim,
        lambda: logp,
        lambda *seeds: lambda x: {"x": x.copy()},
        [np.dtype(float)],
        [(density.dim,)],
        ["x"],
        make_initial_point_fn=start,
    )
    with warnings.catch_warnings(action="ignore"):
        try:
            trace = nutpie.sample(
                model,
                chains=len(starts),
                cores=1,  # The density holds the GIL, and one core keeps the starts in order.
                seed=int(rng.integers(2**63)),
                progress_bar=False,
                save_warmup=False,
                **settings,
            )
        except BaseException as error:
            if failures and density.terms.has_foreign_op:
                raise failures[0] from None
            # A panic in Rust arrives as a class that cannot be imported, and is no Exception.
            if not isinstance(error, RuntimeError) and type(error).__name__ != "PanicException":
                raise
            raise NoEstimateError(f"NUTS failed: {error}") from None
    stats = trace["sample_stats"]
    if (draws := trace["posterior"]["x"].to_numpy()).shape[:2] != (len(starts), settings["draws"]):
        raise KeyboardInterrupt  # nutpie swallows it, and returns what it has.
    steps = float(stats["n_steps"].sum()) * (1 + settings["tune"] / settings["draws"])
    density.charge(steps, steps * step_seconds(density.cost))
    return draws, float(stats["diverging"].mean())


def chains(
    loose: Density, rng: np.random.Generator, starts: np.ndarray
) -> Iterator[tuple[Density, np.ndarray, float]]:
    """Yield a density, ever longer chains in its coordinates, and their share of divergences.

    Short chains come first, and show how to place the coordinates. Each start must have a density:
    nutpie gives up on one that has none, and leaves its threads to crash Python's exit.
    """
    draws, _ = _sample(loose, rng, starts, tune=120, draws=30, maxdepth=7)
    density, x = adapted(loose, draws.reshape(1, -1, loose.dim))
    draws, accept = x.reshape(draws.shape), _ACCEPT
    kept, length, diverged = draws[:, :0], 500, 0.0
    while True:
        settings = {"tune": 300, "draws": length, "target_accept": accept}
        draws, share = _sample(density, rng, draws[:, -1], **settings)
        if share > _MOST_DIVERGENCES and accept < _CAREFUL:
            accept = _CAREFUL
            continue
        diverged = (diverged * kept.shape[1] + share * length) / (kept.shape[1] + length)
        kept = np.concatenate([kept, draws], 1)
        yield density, kept, diverged
        length = kept.shape[1] * 2
        if kept.size > MOST_STORED:
            return
