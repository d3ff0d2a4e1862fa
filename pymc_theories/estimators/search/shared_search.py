"""Search many units for lost modes, with the effort of a lone fit wherever that may be needed."""

from dataclasses import replace

import numpy as np

from pymc_theories.estimators.base import Points, Streams, Target
from pymc_theories.estimators.proposals.mixture import Mixture
from pymc_theories.estimators.search.modes import Mode, ModeSearch, missed_modes

LONE_SECONDS = 0.25
"""The nominal seconds that the mode search of a lone fit may take."""


def shared_search(
    target: Target,
    rngs: Streams,
    particles: Points,
    log_evidence: np.ndarray,
    fitted: Mixture,
    search: ModeSearch,
    most: int | None = None,
) -> list[list[Mode]]:
    """Give `missed_modes`, where each unit's `search` may be only a share of a lone fit's.

    The first unit gets the whole of that. The units have one model, so if any of them shows a lost
    mode, they all get it, or the first `most` of them.
    """
    modes = missed_modes(target, rngs, particles, log_evidence, fitted, search)
    whole = replace(ModeSearch.within(LONE_SECONDS, target.cost, target.dim), exact=search.exact)
    for i, own in enumerate(modes[:most]):
        alone = target.take([i]), [rngs[i]], particles[[i]], log_evidence[[i]], fitted[[i]]
        [again] = missed_modes(*alone, whole, np.reshape([x.x for x in own], (1, -1, target.dim)))
        own += [x for x in again if not any(old.holds(x.x) for old in own)]
        if not i and not any(mode.is_maximum for found in modes for mode in found):
            break
    return modes
