"""Check that no part of a posterior lies where floats can no longer follow it."""

import numpy as np
from pytensor.graph import Variable

from pymc_theories.density.target import Density
from pymc_theories.density.terms import Block

_FAR = 30.0
"""A log or a logit beyond this is near where probabilities round to one."""
_SHARE = 0.005
"""A smaller share of the posterior out there could not move an evidence by its tolerance."""
_TESTED, _PROBED = 8, 32
_NOISE = 0.05
"""Noise of this size in a log density begins to bias an evidence."""


def edge_doubt(unit: Density, x: np.ndarray) -> str | None:
    """Say why the mass at the edge of some variable's support is in doubt, given posterior points.

    Where the posterior reaches far along a log or a logit, the density must go on beyond it, and
    the likelihood must have come to its limit where other variables stop seeing it change.
    """
    if _is_rounding_noise(unit, x[:: len(x) // _PROBED + 1, : unit.dim]):
        return (
            "the density has lost its digits where the posterior lies, as a difference of huge log "
            "gammas does; give the parameters of a custom density less extreme priors"
        )
    for block in unit.terms.blocks:
        columns = np.r_[unit.layout[block.site.name]]
        transform = block.site.transform
        if transform is None or (transform.ndim_supp and block.family) or block.frame is not None:
            continue
        for column in columns[(abs(x[:, columns]) > _FAR).mean(0) > _SHARE][:_TESTED]:
            rows = np.argsort(-abs(x[:, column]))[: min(int(_SHARE * len(x)) + 1, _TESTED)]
            here, further, nearer = np.tile(x[rows, : unit.dim], (3, 1, 1))
            further[:, column] += np.sign(here[:, column]) * np.ptp(x[:, column]) / 2
            nearer[:, column] = here[:, column].clip(-0.9 * block.limit, 0.9 * block.limit)
            found = unit.take([0] * 3).evaluate(np.stack([here, further, nearer]))
            # A coordinate that is far out only because of its units has a narrow posterior.
            is_cut = np.isneginf(found.density[1]) & (np.ptp(x[:, column]) > _FAR / 2)
            is_changing = abs(found.likelihood[0] - found.likelihood[2]) > 0.01
            is_lost = block.family is None and not _round_trips(unit, block, x[rows])
            if is_cut.all() or is_changing.all() or is_lost:
                return (
                    f"the posterior of {block.site.name!r} reaches values too near the edge of its "
                    "support for floats to hold; give it a prior with less mass there"
                )
    return None


def _is_rounding_noise(unit: Density, x: np.ndarray) -> bool:
    """Tell whether far-out points have densities that a change in their last digits moves."""
    x = x[(abs(x) > _FAR / 2).any(-1)]
    if not len(x):
        return False
    logps = unit.evaluate((x * (1 + 1e-13 * np.arange(4)[:, None, None])).reshape(1, -1, unit.dim))
    return bool((np.ptp(logps.density.reshape(4, -1), axis=0) > _NOISE).any())


def _round_trips(unit: Density, block: Block, x: np.ndarray) -> bool:
    """Tell whether some of these points keep a variable off the very edge of its support."""

    def build() -> list[Variable]:
        rv = block.site.rv
        return unit.terms.resolve([block.site.transform.forward(rv, *rv.owner.inputs)])  # type: ignore[union-attr]

    [back] = unit.run(("round trip", block.site.name), build, x[None])
    return bool(np.isfinite(back).reshape(len(x), -1).all(1).any())
