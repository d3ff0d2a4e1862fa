"""Tell whether two sets of observations agree more than independent ones could.

Each test bounds the chance that independent samples from one distribution agree so well. All are
made at every precision to which either set seems to have been rounded.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import special, stats

type Rounding = Callable[[np.ndarray], np.ndarray]

SURPRISE = np.log(1e6)
"""Agreement is no coincidence if independent data would show it less than once in a million."""
_DIGITS = 5
"""Values are the same to this many digits after single precision and a little arithmetic."""
_COMMON = 0.25
"""The share of the values that must have a precision for it to be tried."""
_DENOMINATORS = 256
_NEIGHBOURS = 3
_UNSEEN_TIES = 0.01
"""The ties to allow for where none is seen, since any values may lie on an unknown lattice."""


@dataclass(frozen=True)
class Match:
    """Which unit of the new data, and which of the old, agree. None stands for the whole study."""

    new: int | None = None
    old: int | None = None


def find(new: Sequence[np.ndarray], old: Sequence[np.ndarray]) -> Match | None:
    """Compare two studies, each given as the values of its units, in the order observed."""
    pooled = [np.concatenate([np.empty(0), *units]) for units in (new, old)]
    if not all(map(len, pooled)):
        return None
    for rounding in _roundings(*pooled):
        levels, codes = np.unique(rounding(np.concatenate(pooled)) + 0.0, return_inverse=True)
        sides = np.split(codes, [len(pooled[0])])
        ours, theirs = (
            np.split(side, np.cumsum([len(x) for x in units])[:-1])
            for side, units in zip(sides, (new, old), strict=True)
        )
        counts = np.array([np.bincount(side, minlength=len(levels)) for side in sides])
        most = min(most_information(ours), most_information(theirs))
        if (
            _shared_values(levels, counts) > SURPRISE
            or _shared_counts(counts) > SURPRISE
            or _same_order(ours, theirs, most)
        ):
            shared = counts.all(0)
            return Match(_holder(ours, shared), _holder(theirs, shared))
    return None


def _holder(units: Sequence[np.ndarray], shared: np.ndarray) -> int | None:
    """Find the only unit of several whose values are all shared."""
    found = [i for i, x in enumerate(units) if len(x) and shared[x].all()]
    return found[0] if len(found) == 1 < len(units) else None


def significant(x: np.ndarray, digits: int = _DIGITS) -> np.ndarray:
    """Round to some significant digits."""
    with np.errstate(all="ignore"):
        scale = 10.0 ** np.clip(digits - 1 - np.floor(np.log10(abs(x))), -300, 300)
        return np.round(np.round(x * scale, 9) + 0.0) / scale


def _roundings(*samples: np.ndarray) -> Iterator[Rounding]:
    yield from (np.asarray, lambda x: x.clip(-1e38, 1e38).astype("f4").astype(float), significant)
    for ladder in (
        [partial(np.round, decimals=n) for n in range(-3, 8)],
        [partial(significant, digits=n) for n in range(1, _DIGITS)],
    ):
        fits = [[np.isclose(f(x), x, rtol=2e-7, atol=0).mean() for f in ladder] for x in samples]
        is_common = (np.diff(fits, prepend=0) >= _COMMON).any(0)
        yield from (f for f, chosen in zip(ladder, is_common, strict=True) if chosen)


def resolution(levels: np.ndarray) -> np.ndarray:
    """Give the step of the coarsest lattice, of decimals or of fractions, that holds each value."""
    step = np.maximum(abs(levels), 1e-300) * 1e-7
    for denominator in sorted([*range(1, _DENOMINATORS), 10**3, 10**4, 10**5], reverse=True):
        multiple = levels * denominator
        off = abs(multiple - np.round(multiple))
        step = np.where(off <= np.minimum(2e-7 * abs(multiple), 1e-3), 1 / denominator, step)
    return step


def _shared_values(levels: np.ndarray, counts: np.ndarray) -> float:
    """Give the surprise, in nats, of the number of distinct values that both samples hold.

    A value's chance of a partner is its resolution times the density of the other sample near it,
    and no less than the rate at which values recur within the samples (Good 1953).
    """
    few, many = sorted(counts, key=np.count_nonzero)
    shared = np.count_nonzero((few > 0) & (many > 0))
    if shared < 2 or len(levels) < 3:
        return 0.0
    at = np.flatnonzero(few)
    low, high = np.maximum(at - _NEIGHBOURS, 0), np.minimum(at + _NEIGHBOURS, len(levels) - 1)
    totals = np.r_[0, np.cumsum(many)]
    density = np.maximum(totals[high + 1] - totals[low], 1) / (levels[high] - levels[low])
    chance = -np.expm1(-density * resolution(levels[at]))
    # A value that recurs within a sample, such as a ceiling, will recur in the other.
    recurs = np.maximum(few, many)[at] > 1
    pairs = sum(special.comb(x.sum(), 2) for x in counts)
    ties = sum(np.count_nonzero(x > 1) for x in counts) / max(pairs, 1) * many.sum()
    chance = np.where(recurs, 1.0, np.maximum(chance, -np.expm1(-ties - _UNSEEN_TIES / len(at))))
    if recurs.all():
        return 0.0
    found = np.count_nonzero(many[at][~recurs])
    return float(-stats.binom.logsf(found - 1, (~recurs).sum(), chance[~recurs].mean()))


def _shared_counts(counts: np.ndarray) -> float:
    """Give the surprise of how well two tallies agree, from a permutation test.

    The statistic is the number of values that can be paired. Its tail has a Chernoff bound, with
    each value assigned to a sample independently and the samples' sizes then conditioned on.
    """
    size, total, paired = counts[0].sum(), counts.sum(), counts.min(0).sum()
    tilts, share = np.geomspace(0.003, 20, 30), size / total
    bounds = -tilts * paired - stats.binom.logpmf(size, total, share)
    for count, levels in zip(*np.unique_counts(counts.sum(0)), strict=True):
        own = np.arange(count + 1)
        terms = stats.binom.logpmf(own, count, share) + np.outer(
            tilts, np.minimum(own, count - own)
        )
        bounds += levels * special.logsumexp(terms, axis=1)
    return float(-bounds.min())


def entropy(codes: np.ndarray) -> float:
    """Give the nats that some values take if they are independent."""
    counts = np.unique_counts(codes).counts
    return float(-counts @ np.log(counts / max(len(codes), 1)))


def information(codes: np.ndarray) -> float:
    """Give the nats that a sequence takes by the best simple account: free, steps or a chain."""
    steps = np.diff(codes)
    if (steps >= 0).all() or (steps <= 0).all():
        return 0.0
    levels, codes = np.unique(codes, return_inverse=True)
    found = min(entropy(codes), entropy(steps))
    if len(codes) >= 4 * len(levels) ** 2:
        found = min(found, entropy(codes[:-1] * len(levels) + codes[1:]) - entropy(codes[:-1]))
    return found


def most_information(units: Sequence[np.ndarray]) -> float:
    """Bound a trial's nats by how often a study's own units agree, as under one list of trials."""
    same = [a == b for a, b in pairwise(units) if len(a) == len(b) > 0]
    return -np.log(share) if same and (share := np.concatenate(same).mean()) else np.inf


def _same_order(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray], most: float) -> bool:
    """Tell whether a unit recurs as a run, or one study is the other with some rows left out."""

    def is_telling(codes: np.ndarray, log_places: float) -> bool:
        return min(information(codes), most * len(codes)) > SURPRISE + log_places

    def text(codes: np.ndarray) -> str:
        return "".join(map(chr, codes % 0x110000))

    for units, others in ((ours, theirs), (theirs, ours)):
        own, whole = np.concatenate(units), np.concatenate(others)
        written = text(whole)
        for unit in (x for x in units if 1 < len(x) <= len(whole)):
            places = np.log(len(units) * (len(whole) - len(unit) + 1))
            if text(unit) in written and is_telling(unit, places):
                return True
        if 1 < len(own) <= len(whole):
            ways = -special.betaln(len(own) + 1, len(whole) - len(own) + 1) - np.log(len(whole) + 1)
            rest = iter(written)
            if all(x in rest for x in text(own)) and is_telling(own, ways):
                return True
    return False
