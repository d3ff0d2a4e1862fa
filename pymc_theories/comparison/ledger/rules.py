"""What a ledger accepts, and which studies must be fitted for its next tally."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pymc_theories.checkpoint import digest
from pymc_theories.comparison import hashing, outlines
from pymc_theories.comparison.ledger import choices, meanings, repeats
from pymc_theories.comparison.ledger.book import FORMS, Book, Identity
from pymc_theories.comparison.ledger.traces import Trace, UnitTrace
from pymc_theories.comparison.plan import Plan, require_pooling
from pymc_theories.comparison.pooling import Pooling, pooling_text, ties_of
from pymc_theories.comparison.study import Study
from pymc_theories.comparison.totals import Totals
from pymc_theories.density.graph import ModelGraph
from pymc_theories.errors import composed, fold, quoted
from pymc_theories.theory.theory import Mechanism, Theory


def in_order(book: Book, theories: Mapping[str, Theory]) -> list[Theory]:
    """List the theories in the ledger's order. All that it has registered must be there."""
    if (absent := [name for name in book.names("theory") if name not in theories]) or not theories:
        raise ValueError(
            f"A ledger holds no code, so give it the theories{' ' * bool(absent)}{quoted(absent)} "
            "in this process, through register() or theories=."
        )
    return [theories[name] for name in dict.fromkeys([*book.names("theory"), *theories])]


def _tracing(study: Study, theories: Sequence[Theory]) -> Mechanism:
    """Choose the model to read a study's data through: its own, or else a theory's."""
    own = (theory.mechanism(study.name) for theory in theories)
    mechanism = next((x for x in (study.model, *own) if x is not None), None)
    if mechanism is None:
        raise ValueError(f"Study {study.name!r} has no model, and no theory brings one.")
    return mechanism


def _analysis(study: Study, form: str) -> str:
    """Hash a study's analysis as format 1 did."""
    stated = [pooling_text(study.pooling), study.null, study.potentials, study.method]
    return outlines.of_object([study.model, *composed(stated, form)])


def study_entry(
    study: Study, theories: Sequence[Theory], pooling: Pooling, same_data: bool, method: str
) -> tuple[dict[str, Any], Trace, Plan]:
    """Check a study against the theories, and describe it and its data. Keep its models too."""
    # This comes first, since a builder may keep count of its calls.
    chosen = choices.of_study(study, method)
    tracing, seen = _tracing(study, theories), {}

    def watch(mechanism: Mechanism, label: Hashable, graph: ModelGraph) -> None:
        if mechanism is tracing:
            seen[label] = UnitTrace.of(study, mechanism, label, graph)

    plan = Plan(theories, [study], pooling, same_data, partial=True, watch=watch)
    groups = [group for theory in theories for group in plan.groups(theory, [study])]
    trace = Trace.of(study, tracing, seen)
    return (
        {
            "name": study.name,
            "units": len(study.units),
            "pooling": pooling_text(study.pooling),
            "choices": chosen,
            "data": hashing.of_object(study.data),
            "marks": {trace.outlines[0]: trace.place(None)},
            "variables": sorted({name for group in groups for name in group.effects}),
            "predicted": sorted(
                {k for t in theories for k, x in plan.tested[t].items() if x and isinstance(k, str)}
            ),
        },
        trace,
        plan,
    )


def with_study(book: Book, entry: Mapping[str, Any], trace: Trace, distinct: bool) -> Book:
    """Append a study, unless its data or its name are there already."""
    earlier = book.entries("study")
    for study in () if distinct else earlier:
        repeats.check_new(trace, book.trace(study["name"]), study["marks"])
    if any(fold(study["name"]) == fold(entry["name"]) for study in earlier):
        raise ValueError(
            f"The ledger has a study {entry['name']!r} already. Give this one a name of its own."
        )
    book.with_plan(entry["name"], {})  # It refuses another spelling of a registered name.
    return replace(book.with_entry("study", **entry), traces=(*book.traces, trace))


def agreed(book: Book, pooling: Pooling) -> Pooling:
    """Hold a call to the pooling across studies that the ledger has, if it has one."""
    [first] = [x for x in book.entries("tally") if x["pooling"]][:1] or [{"pooling": ""}]
    stated = first["pooling"]
    registered = [{"text": ""}, *(x["pooling_across"] for x in book.entries("across"))][-1]["text"]
    if pooling is None and (stated or registered) == "independent":
        pooling = "independent"
    is_other = "across" in first and not choices.agree(first["across"], choices.of_pooling(pooling))
    if (stated and pooling_text(pooling) != stated) or is_other or (registered and pooling is None):
        raise ValueError(
            f"This ledger's pooling across studies is {stated or registered}. Pass that as "
            "pooling=, or start another ledger for another analysis."
        )
    studies = book.entries("study")
    for name in {name for study in studies for name in study["predicted"]}:
        require_pooling(name, [x["name"] for x in studies if name in x["predicted"]], pooling)
    return pooling


def tallied(
    book: Book,
    stated: Sequence[Identity],
    across: Pooling,
    fitted: Mapping[str, xr.DataTree],
    methods: Mapping[str, str],
) -> tuple[Book, dict[str, tuple[str, ...]]]:
    """Append a tally over all the studies, or else list the scopes that are still to be fitted."""
    theories = [identity.theory for identity in stated]
    versions = {x.theory.name: entry["version"] for x in stated if (entry := book.version_of(x))}
    ties, numbers, missing, unreviewed = ties_of(across), [], {}, []
    for scope in book.scopes(ties):
        variables = {x for name in scope for x in book.entries("study", name=name)[0]["variables"]}
        parts = versions, scope, sorted(str(ties[x]) for x in variables & ties.keys())
        basis, *_ = bases = [digest(*composed(parts, form)) for form in FORMS]
        found = [
            (entry["number"], doubts)
            for entry in book.entries("record")
            if entry["basis"] in bases
            for doubts in [meanings.doubts(book, entry, scope, theories)]
            if not any(is_sure for *_, is_sure in doubts)
        ]
        if found:
            numbers.append(found[-1][0])
            unreviewed += [[name, effect] for name, effect, _ in found[-1][1]]
        elif basis in fitted:
            numbers.append(len(book.records))
            used = {name: methods[name] for name in scope}
            book = book.with_record(fitted[basis], basis, revision=meanings.REVISION, methods=used)
        else:
            missing[basis] = scope
    if missing:
        return book, missing
    tested = {
        (part.theories[i], part.effects[j])
        for part in (Totals(book.records[number]) for number in numbers)
        for i, j in np.argwhere(part.stated["tested"].any(-1))
    }
    tally: dict[str, Any] = {
        "studies": book.names("study"),
        "versions": versions,
        "pooling": pooling_text(across),
    }
    tally |= {} if across is None else {"across": choices.of_pooling(across)}
    tally |= {"unreviewed": unreviewed} if unreviewed else {}
    return book.with_entry("tally", **tally, records=numbers, tested=sorted(map(list, tested))), {}


def at_hand(scope: Sequence[str], studies: Mapping[str, Study]) -> list[Study]:
    """Find the studies to be fitted."""
    if absent := [name for name in scope if name not in studies]:
        raise ValueError(
            f"{quoted(absent)} must be fitted again, and a ledger holds no models. A theory is "
            "new, or pooling ties the studies, or release 0.1.0 fitted a bounded Varying effect or "
            "an ordered Bambi factor with another meaning. Pass the Study objects in earlier=, or "
            "to rescore()."
        )
    return [studies[name] for name in scope]


def check_unchanged(book: Book, study: Study, theories: Sequence[Theory]) -> None:
    """Refuse a study that is not as it was when it was added."""
    [entry] = book.entries("study", name=study.name)
    old, new = entry["choices"], choices.of_study(study)
    if "essence" in old["model"]:
        # The audit shows the method of each fit, and the data show the split.
        is_same = all(choices.agree(old[x], new[x]) for x in new.keys() - {"method", "split"})
    else:
        is_outlined = any(_analysis(study, form) == entry["analysis"] for form in FORMS)
        is_same = is_outlined and choices.agree(old["model"], new["model"])
    if not (
        is_same
        and repeats.is_same(
            Trace.of(study, _tracing(study, theories)), book.trace(study.name), entry["marks"]
        )
    ):
        raise ValueError(
            f"The study {study.name!r} has other data or another analysis than when it was "
            "added. Pass it as it was."
        )


def with_reviews(
    book: Book, studies: Mapping[str, Study], theories: Sequence[Theory], new: Study | None
) -> Book:
    """Log what the models at hand say about the records of release 0.1.0."""
    for study in (studies[name] for name in book.names("study") if name in studies):
        if (reviewed := meanings.reviewed(book, study, theories)) is not book and study is not new:
            check_unchanged(book, study, theories)
        book = reviewed
    return book
