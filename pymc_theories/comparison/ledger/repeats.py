"""Recognise data that have been counted before, however they were stored, cut or reordered."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import product

import numpy as np

from pymc_theories.comparison.ledger import overlap
from pymc_theories.comparison.ledger.overlap import SURPRISE, Match
from pymc_theories.comparison.ledger.traces import Trace

_FINE = 1 / 300
"""A value tells a unit from others of its label if its resolution is below this share of it."""


def check_new(new: Trace, old: Trace, marks: Collection[str]) -> None:
    """Refuse data that repeat an earlier study's, whose log entry has some `marks`."""
    for match in filter(None, _matches(new, old, marks)):
        raise ValueError(
            f"The data of {new.place(match.new)} are the same as those of {old.place(match.old)}, "
            "in whole or in part, and the ledger has already counted those. Leave them out; or, "
            "if the match is a coincidence, pass distinct=True."
        )


def is_same(new: Trace, old: Trace, marks: Collection[str]) -> bool:
    """Tell whether two studies have just the same data."""
    if old.contents:
        return new.contents == old.contents
    # An outline is blind to some containers, so the values that were kept must agree too.
    ours, theirs = (np.concatenate(x.observed) for x in (new, old))
    is_kept = np.isin(overlap.significant(theirs), overlap.significant(ours))
    return new.outlines[0] in marks and bool(is_kept.all())


def _matches(new: Trace, old: Trace, marks: Collection[str]) -> Iterator[Match | None]:
    if is_same(new, old, marks):
        yield Match()
    for ours, theirs in product((new.observed, new.recorded), (old.observed, old.recorded)):
        yield overlap.find(ours, theirs)
    most = min(overlap.most_information(x.observed) for x in (new, old))
    needed = SURPRISE + np.log(len(new.labels) * len(old.labels))
    earlier = {x: j for j, orders in enumerate(old.orders) for x in orders.tolist()}
    nats = overlap.own_information(new.observed)
    for i, values in enumerate(new.observed):
        if min(overlap.entropy(values), most * len(values), nats[i]) > needed:
            yield from (Match(i, earlier[x]) for x in new.orders[i].tolist() if x in earlier)
            if new.outlines[1 + i] in marks and _distinct_rows(new.rows[i]) > len(values) / 2:
                yield Match(i)
    if old.rows:
        yield from (Match(new=i) for i in _contained(new, old, most, needed))
        yield from (Match(old=j) for j in _contained(old, new, most, needed))


def _distinct_rows(rows: np.ndarray) -> int:
    return int((np.unique_counts(rows).counts == 1).sum())


def _contained(part: Trace, whole: Trace, most: float, needed: float) -> Iterator[int]:
    """Yield the units whose rows all lie in one unit of another study, and not by chance."""
    tallies, holders = [Counter(rows.tolist()) for rows in whole.rows], defaultdict(set)
    for j, tally in enumerate(tallies):
        for row in tally:
            holders[row].add(j)
    nats = overlap.own_information(part.observed)
    for i, (rows, values) in enumerate(zip(part.rows, part.observed, strict=True)):
        own = Counter(rows.tolist())
        rate = min(min(overlap.entropy(values), nats[i]) / max(len(values), 1), most)
        fractions = values[values % 1 != 0]
        is_fine = len(fractions) and (overlap.resolution(fractions) < _FINE * abs(fractions)).any()
        if not own or not (is_fine or _distinct_rows(rows) * rate > needed):
            continue
        for j in (j for j in set.intersection(*(holders[row] for row in own)) if own <= tallies[j]):
            # A row that recurs belongs to a repeated condition, which gives every outcome in time.
            single = sum(tallies[j][row] == 1 for row in own)
            is_namesake = part.labels[i] == whole.labels[j] and own == tallies[j]
            if single * rate > needed or (is_namesake and is_fine):
                yield i
