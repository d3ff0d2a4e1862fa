"""What a ledger file holds: a log that only grows, and the records that it refers to."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import xarray as xr

from pymc_theories.comparison import fingerprints
from pymc_theories.comparison.ledger import audit_trail, choices, recipes
from pymc_theories.comparison.ledger.merging import merge
from pymc_theories.comparison.ledger.migration import migrated
from pymc_theories.comparison.ledger.traces import Trace
from pymc_theories.comparison.posteriors import texts
from pymc_theories.errors import composed, fold, quoted
from pymc_theories.theory.authorship import authors_text
from pymc_theories.theory.theory import Theory, key_text

type Entry = Mapping[str, Any]

FORMS = "NFC", "NFD"
"""A stored hash may be of labels in either Unicode form."""


@dataclass(frozen=True)
class Identity:
    """A theory as it stood at one time."""

    theory: Theory
    outlines: Sequence[str]
    settings: str
    statement: str
    essence: str

    @classmethod
    def of(cls, theory: Theory) -> Identity:
        """Read a theory now."""
        outlined = [fingerprints.of_theory(theory, form) for form in FORMS]
        settings, essence = fingerprints.of_settings(theory), fingerprints.of_essence(theory)
        return cls(theory, outlined, settings, composed(repr(theory)), essence)

    def is_in(self, entry: Entry) -> bool:
        """Tell whether an entry holds this very theory."""
        if _condition(entry["statement"]) != _condition(self.statement):
            return False
        if "essence" in entry:
            return bool(entry["essence"] == self.essence)
        has_settings = entry.get("settings", self.settings) == self.settings
        return has_settings and entry["fingerprint"] in self.outlines


@dataclass(frozen=True)
class Book:
    """A ledger's contents. docs/storage.md lists the kinds of entry."""

    log: tuple[Entry, ...] = ()
    records: tuple[xr.DataTree, ...] = ()
    traces: tuple[Trace, ...] = ()

    @classmethod
    def of(cls, tree: xr.DataTree) -> Book:
        """Read what `to_tree` wrote."""
        kept = tree.children.get("records", xr.DataTree()).children
        records = (_in_one_form(kept[str(i)].copy()) for i in range(len(kept)))
        traces = tree.children.get("traces", xr.DataTree()).children.values()
        return cls(
            tuple(migrated(composed(json.loads(x))) for x in tree["log"].dataset["entry"].values),
            tuple(records),
            tuple(Trace.of_dataset(x.to_dataset()) for x in traces),
        )

    def to_tree(self) -> xr.DataTree:
        """Lay the contents out for a file."""
        log = xr.Dataset({"entry": ("line", texts(json.dumps(entry) for entry in self.log))})
        records = {f"records/{i}": record for i, record in enumerate(self.records)}
        traces = {f"traces/{i}": trace.to_dataset() for i, trace in enumerate(self.traces)}
        return xr.DataTree.from_dict({"log": log, **records, **traces})

    def entries(self, kind: str, **fields: Any) -> list[Entry]:
        """List the entries of one kind that have some values."""
        wanted = {"kind": kind, **fields}
        return [x for x in self.log if all(x.get(key) == value for key, value in wanted.items())]

    def with_entry(self, kind: str, **fields: Any) -> Book:
        """Append a dated entry."""
        date = datetime.now(UTC).isoformat(timespec="seconds")
        # An entry is just as it will be read back, so that its digest is too.
        entry = composed(json.loads(json.dumps({"kind": kind, "date": date, **fields})))
        return replace(self, log=(*self.log, entry))

    def with_record(self, record: xr.DataTree, basis: str, **fields: Any) -> Book:
        """Append a record. Its `basis` says what was fitted."""
        book = self.with_entry("record", basis=basis, number=len(self.records), **fields)
        return replace(book, records=(*self.records, record))

    def trace(self, study: str) -> Trace:
        """Give what is known of a study's data."""
        for trace in (x for x in self.traces if x.name == study):
            return trace
        record = next(
            record
            for record in self.records
            if any(x.attrs["name"] == study for x in record["studies"].children.values())
        )
        return Trace.of_record(study, record)

    def names(self, kind: str) -> list[str]:
        """List the names of the theories or the studies, in the order in which they came."""
        return list(dict.fromkeys(entry["name"] for entry in self.entries(kind)))

    def whole_theories(self) -> dict[str, Theory]:
        """Make again each theory whose latest version is stored whole."""
        latest = audit_trail.standing(self.log)
        return {name: recipes.theory(x) for name, x in latest.items() if "whole" in x}

    def version_of(self, identity: Identity) -> Entry | None:
        """Find the registered version that says just what a theory says."""
        return next(filter(identity.is_in, self.entries("theory", name=identity.theory.name)), None)

    def with_bet(self, identity: Identity) -> Book:
        """Make a theory the one that stands, be it new or a return to an earlier version."""
        if (entry := self.version_of(identity)) is None:
            return self.with_theory(identity)
        if audit_trail.standing(self.log)[entry["name"]] is entry:
            return self
        return self.with_entry("return", name=entry["name"], version=entry["version"])

    def with_theory(self, identity: Identity, at_hand: Sequence[str] = ()) -> Book:
        """Register a new theory. It could have seen all earlier studies, and those `at_hand`."""
        if self.version_of(identity) is not None:
            return self
        theory = identity.theory
        for name in self.names("theory"):
            if name != theory.name and fold(name) == fold(theory.name):
                raise ValueError(
                    f"The ledger spells the theory {theory.name!r} as {name!r}. Spell it so."
                )
        return self.with_entry(
            "theory",
            name=theory.name,
            version=len(self.entries("theory", name=theory.name)) + 1,
            fingerprint=identity.outlines[0],
            settings=identity.settings,
            essence=identity.essence,
            statement=identity.statement,
            weight=theory.weight,
            predictions={key_text(key): x for key, x in theory.statements().items()},
            **({"whole": whole} if (whole := recipes.of(theory)) else {}),
            post_hoc=[*self.names("study"), *at_hand],
        )

    def with_rationale(self, theory: Theory, at_hand: Sequence[str] = ()) -> Book:
        """Log a theory's authors and rationale, if they are new. Silence erases nothing."""
        old = self.rationale(theory.name)
        new = {"authors": authors_text(theory.authors), "rationale": theory.rationale}
        new = composed({key: text or old[key] for key, text in new.items()})
        if new == old:
            return self
        after = [*self.names("study"), *at_hand]
        return self.with_entry("rationale", name=theory.name, **new, after=after)

    def rationale(self, name: str) -> dict[str, str]:
        """Give a theory's latest authors and rationale."""
        latest = [{}, *self.entries("rationale", name=name)][-1]
        return {key: latest.get(key, "") for key in ("authors", "rationale")}

    def with_plan(self, study: str, plan: Mapping[str, Any]) -> Book:
        """Register those parts of a study's analysis that are new."""
        known = audit_trail.planned(self.log, study)
        new = {k: x for k, x in plan.items() if k not in known or not choices.agree(known[k], x)}
        for name in {*self.names("study"), *(x["study"] for x in self.entries("plan"))}:
            if name != study and fold(name) == fold(study):
                raise ValueError(f"The ledger spells the study {study!r} as {name!r}. Spell it so.")
        if study not in self.names("study"):
            # A model that was registered alone said nothing of its Potentials.
            if "potentials" in plan.get("model", {}).keys() - known.get("model", {}).keys():
                new["model"] = plan["model"]
            return self.with_entry("plan", study=study, **new) if new else self
        if late := [audit_trail.ASPECTS[x] for x in new if x in audit_trail.ASPECTS]:
            raise ValueError(
                f"The study {study!r} is in the ledger already, so it is too late to register its "
                f"{late[0]}."
            )
        return self

    def with_latest(self, kind: str, **fields: Any) -> Book:
        """Append an entry, unless the last of its kind says the same."""
        book = self.with_entry(kind, **fields)
        *_, old, new = [{}, *({**x, "date": ""} for x in book.entries(kind))]
        return self if old == new else book

    def scopes(self, tied: Collection[str]) -> list[tuple[str, ...]]:
        """Gather the studies that hold a tied variable. Each of the others stands alone."""
        studies = self.entries("study")
        joined = tuple(x["name"] for x in studies if not set(tied).isdisjoint(x["variables"]))
        return [joined] * bool(joined) + [(x["name"],) for x in studies if x["name"] not in joined]

    def record(self, tally: Entry) -> xr.DataTree:
        """Join the records that one tally rests on, and note what a reader should know."""
        studies, notes = tally["studies"], []
        for name, version in tally["versions"].items():
            versions = self.entries("theory", name=name)
            if seen := [study for study in versions[version - 1]["post_hoc"] if study in studies]:
                notes.append(f"Version {version} of {name!r} is post hoc for {quoted(seen)}.")
            if len(versions) > version:
                notes.append(
                    f"{name!r} is scored in version {version}; its latest is {len(versions)}."
                )
        for name in (x for x in self.names("theory") if x not in tally["versions"]):
            notes.append(f"{name!r} was registered later, and is not scored here.")
        for entry in self.entries("rationale"):
            if entry["name"] in tally["versions"] and (
                seen := sorted({*entry["after"]} & {*studies})
            ):
                notes.append(
                    f"The rationale or the authors of {entry['name']!r} were written or edited "
                    f"after {quoted(seen)}."
                )
        notes += audit_trail.notes(self.log, tally)
        for name, effect in tally.get("unreviewed", ()):
            notes.append(
                f"{name!r} was fitted by release 0.1.0, whose evidence is wrong if {effect!r} is a "
                "bounded Varying effect or an ordered Bambi factor. Pass that study to rescore()."
            )
        attrs = {"pooling": tally["pooling"], "notes": json.dumps([*dict.fromkeys(notes)])}
        tree = merge([self.records[i] for i in tally["records"]], studies, attrs)
        stated = tree["theories"].to_dataset()
        words = [self.rationale(name) for name in stated["theory"].values]
        tree["theories"].dataset = stated.assign(
            {key: ("theory", texts(x[key] for x in words)) for key in ("authors", "rationale")}
        )
        return tree


def _condition(statement: str) -> list[str]:
    """Find a theory's `where` as it was traced, with the values that it read at the time."""
    return [line for line in statement.splitlines() if line.startswith("  where ")]


def _in_one_form(record: xr.DataTree) -> xr.DataTree:
    """Write the names of a record's theories, effects and studies as new ones are written."""
    stated = record["theories"].to_dataset()
    record["theories"].dataset = stated.assign_coords(
        {name: texts(composed(x.values.tolist())) for name, x in stated.coords.items()}
    )
    for study in record["studies"].children.values():
        study.attrs = composed(study.attrs)
    return record
