"""Tell whether two sets of observations agree more than independent ones could.

Each test estimates the chance that independent samples from one distribution agree so well. All are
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
_WHOLE = np.log(100)
"""Tallies that agree in full are one event, and what a copy gives, so they need less surprise."""
_DIGITS = 5
"""Values are the same to this many digits after single precision and a little arithmetic."""
_COMMON = 0.25
"""The share of the values that must have a precision for it to be tried."""
_DENOMINATORS = 256
_NEIGHBOURS = 3
_PEERS = 3
_RUN = 12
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
    tried, are_ranks = set(), all(map(_are_ranks, pooled))
    for rounding in _roundings(*pooled):
        levels, codes = np.unique(rounding(np.concatenate(pooled)) + 0.0, return_inverse=True)
        if (key := levels.tobytes() + codes.tobytes()) in tried:
            continue
        tried.add(key)
        sides = np.split(codes, [len(pooled[0])])
        ours, theirs = (
            np.split(side, np.cumsum([len(x) for x in units])[:-1])
            for side, units in zip(sides, (new, old), strict=True)
        )
        counts = np.array([np.bincount(side, minlength=len(levels)) for side in sides])
        most = min(most_information(ours), most_information(theirs))
        has_same_tally = not are_ranks and (
            _tally_surprise(levels, counts) > SURPRISE or _same_unit(levels, ours, theirs)
        )
        if has_same_tally or _same_order(ours, theirs, most):
            shared = counts.all(0)
            return Match(_holder(ours, shared), _holder(theirs, shared))
    return None


def _are_ranks(values: np.ndarray) -> bool:
    """Tell whether values are evenly spaced and equally frequent, as in any sample of rankings."""
    levels, counts = np.unique_counts(values)
    return len(levels) > 2 and not np.ptp(counts) and np.allclose(np.diff(levels, 2), 0, atol=1e-12)


def _holder(units: Sequence[np.ndarray], shared: np.ndarray) -> int | None:
    """Find the only unit of several whose values are all shared."""
    found = [i for i, x in enumerate(units) if len(x) and shared[x].all()]
    return found[0] if len(found) == 1 < len(units) else None


def _decimal(x: np.ndarray, decimals: int) -> np.ndarray:
    return x.round(decimals)


def significant(x: np.ndarray, digits: int = _DIGITS) -> np.ndarray:
    """Round to some significant digits."""
    with np.errstate(all="ignore"):
        scale = 10.0 ** np.clip(digits - 1 - np.floor(np.log10(abs(x))), -300, 300)
        return np.round(x * scale) / scale


def _roundings(*samples: np.ndarray) -> Iterator[Rounding]:
    yield np.asarray
    yield lambda x: x.clip(-1e38, 1e38).astype(np.float32).astype(float)
    yield significant
    ladders: list[list[Rounding]] = [
        [partial(_decimal, decimals=n) for n in range(-3, 8)],
        [partial(significant, digits=n) for n in range(1, _DIGITS)],
    ]
    for ladder in ladders:
        fits = [[np.isclose(f(x), x, rtol=2e-7, atol=0).mean() for f in ladder] for x in samples]
        is_common = (np.diff(fits, prepend=0) >= _COMMON).any(0)
        yield from (f for f, chosen in zip(ladder, is_common, strict=True) if chosen)


def resolution(levels: np.ndarray) -> np.ndarray:
    """Give the step of the coarsest lattice, of decimals or of fractions, that holds each value."""
    denominators = np.r_[1:_DENOMINATORS, 10**3, 10**4, 10**5]
    steps = []
    for some in np.array_split(levels, len(levels) // 1024 + 1):
        multiples = np.outer(some, denominators)
        fits = abs(multiples - np.round(multiples)) <= np.minimum(2e-7 * abs(multiples), 1e-3)
        steps.append(np.where(fits.any(1), 1 / denominators[fits.argmax(1)], 1e-7 * abs(some)))
    return np.concatenate(steps)


def _spacing(levels: np.ndarray) -> float:
    """Find the step of a lattice that holds all the values, such as a frame's length, or give 0."""
    offsets = levels - levels[0]
    for parts in range(1, _NEIGHBOURS + 1):
        step = offsets[-1] / np.round(np.diff(levels) * parts / np.diff(levels).min()).sum()
        if np.allclose(offsets / step, np.round(offsets / step), rtol=0, atol=0.01):
            return float(step)
    return 0.0


def _tally_surprise(levels: np.ndarray, counts: np.ndarray) -> float:
    """Give the surprise, in nats, of how often two samples hold each value."""
    if len(levels) < 3 or counts.all(0).sum() < 2:
        return 0.0
    few, many = sorted(counts, key=np.sum)
    at = np.flatnonzero(few)
    low, high = np.maximum(at - _NEIGHBOURS, 0), np.minimum(at + _NEIGHBOURS, len(levels) - 1)
    totals = np.r_[0, np.cumsum(many)]
    density = np.maximum(totals[high + 1] - totals[low] - 1, 1) / (levels[high] - levels[low])
    steps = np.maximum(resolution(levels[at]), _spacing(levels))
    # A value is expected in the larger sample as often as its resolution and the density near it
    # say, and no less often than values recur within the samples (Good 1953).
    recurring = np.count_nonzero(counts > 1) / max(special.comb(counts.sum(1), 2).sum(), 1)
    expected = np.maximum(density * steps, recurring * many.sum() + _UNSEEN_TIES / len(at))
    return _WHOLE * np.array_equal(few, many) + max(
        _shared_values(few[at], many[at], expected),
        _contained(few[at], many[at], expected, many.sum()),
        _shared_counts(counts),
    )


def _shared_values(few: np.ndarray, many: np.ndarray, expected: np.ndarray) -> float:
    """Give the surprise of how many values have a partner, from a binomial tail."""
    # A value that recurs within a sample, such as a ceiling, will recur in the other.
    if not (single := np.maximum(few, many) == 1).any():
        return 0.0
    chance = -np.expm1(-expected[single]).mean()
    return float(-stats.binom.logsf(many[single].sum() - 1, single.sum(), chance))


def _contained(few: np.ndarray, many: np.ndarray, expected: np.ndarray, size: int) -> float:
    """Give the surprise of one sample lying within the other, by a multinomial and union bound."""
    if (few > many).any():
        return 0.0
    shares = np.minimum(np.maximum(expected, many - 1) / size, 1)
    ways = special.gammaln(size + 1) - special.gammaln([size - few.sum() + 1, *few + 1]).sum()
    return float(-ways - few @ np.log(shares))


def _same_unit(
    levels: np.ndarray, ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]
) -> bool:
    """Tell whether two units have the same values in any order, and not by chance."""
    earlier, pairs = {np.sort(x).tobytes() for x in theirs}, len(ours) * len(theirs)
    for unit in (x for x in ours if pairs > 1 and np.sort(x).tobytes() in earlier):
        codes, counts = np.unique_counts(unit)
        if _tally_surprise(levels[codes], np.array([counts, counts])) > SURPRISE + np.log(pairs):
            return True
    return False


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


def own_information(units: Sequence[np.ndarray]) -> np.ndarray:
    """Bound each unit's nats by where it departs from the commonest answers of its study.

    Under one list of trials, every study has subjects who make hardly an error, and those agree.
    """
    sizes, nats = np.array(list(map(len, units))), np.full(len(units), np.inf)
    for size in np.unique(sizes[sizes > 0]):
        if len(peers := np.flatnonzero(sizes == size)) >= _PEERS:
            table = np.stack([units[i] for i in peers.tolist()])
            usual, votes = stats.mode(table)
            errors = ((table != usual) | (votes < 2)).sum(1)
            places = -special.betaln(errors + 1, size - errors + 1) - np.log(size + 1)
            nats[peers] = places + errors * np.log(max(len(np.unique(table)) - 1, 1))
    return nats


def _same_order(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray], most: float) -> bool:
    """Tell whether a unit or a run of trials recurs, or one study is the other less some rows."""

    def is_telling(codes: np.ndarray, log_places: float) -> bool:
        return min(information(codes), most * len(codes)) > SURPRISE + log_places

    def text(codes: np.ndarray) -> str:
        return "".join(map(chr, codes % 0x110000))

    new, old = np.concatenate(ours), np.concatenate(theirs)
    written, earlier = text(new), text(old)
    runs = {earlier[i : i + _RUN] for i in range(len(old) - _RUN + 1)}
    # Runs of few distinct values can tell nothing, and are many.
    if any(
        len(set(run := written[i : i + _RUN])) > _RUN / 2
        and run in runs
        and is_telling(new[i : i + _RUN], np.log(len(new) * len(old)))
        for i in range(len(new) - _RUN + 1)
    ):
        return True
    for units, others in ((ours, theirs), (theirs, ours)):
        own, whole = np.concatenate(units), np.concatenate(others)
        written = text(whole)
        for unit, nats in zip(units, own_information(units), strict=True):
            if 1 < len(unit) <= len(whole) and text(unit) in written:
                places = np.log(len(units) * (len(whole) - len(unit) + 1))
                if nats > SURPRISE + places and is_telling(unit, places):
                    return True
        if 1 < len(own) <= len(whole):
            ways = -special.betaln(len(own) + 1, len(whole) - len(own) + 1) - np.log(len(whole) + 1)
            rest = iter(written)
            if all(x in rest for x in text(own)) and is_telling(own, ways):
                return True
    return False
