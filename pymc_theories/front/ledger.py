"""A file that tracks a collaboration over years."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from pymc_theories.analysis import ledger_tables
from pymc_theories.checkpoint import Seed
from pymc_theories.comparison import checks, storage
from pymc_theories.comparison.ledger import audit_trail, choices, rules
from pymc_theories.comparison.ledger.book import Book, Identity
from pymc_theories.comparison.options import Options
from pymc_theories.comparison.plan import Plan
from pymc_theories.comparison.pooling import Pooling
from pymc_theories.comparison.study import Study
from pymc_theories.comparison.totals import choose
from pymc_theories.display import result_html
from pymc_theories.engine.methods import Method
from pymc_theories.errors import Unreliable, check_count, quoted
from pymc_theories.files import PathLike, destination, located, stored_kind
from pymc_theories.front import registering
from pymc_theories.front.compare import compare_plan
from pymc_theories.front.comparison import Comparison
from pymc_theories.front.registering import Stopping
from pymc_theories.planning import previews
from pymc_theories.report import ledger_pages
from pymc_theories.theory.theory import Mechanism, Theory


class Ledger:
    """A file of registered theories, and of the studies that have tested them.

    The file holds fingerprints, results, and the models as text, but nothing that can be run.
    Entries are only ever added, each write is whole or absent, and several processes may write at
    once.

    Parameters
    ----------
    path : str or Path
        The file is made by the first `register` or `add`.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = located(path)
        self._theories: dict[str, Theory] = {}
        self._studies: dict[str, Study] = {}
        self._planned: dict[str, Study] = {}
        self._across: Pooling = None
        self._cached: tuple[Any, Book] = None, Book()
        self._read()

    def _read(self) -> Book:
        if not self.path.exists() and self._cached[0] is None:
            return Book()
        status = self.path.stat()
        if (stamp := (status.st_ino, status.st_mtime_ns, status.st_size)) != self._cached[0]:
            kind, tree = storage.read(self.path)
            if kind != "ledger":
                raise ValueError(
                    f"{str(self.path)!r} holds a {kind}, not a ledger. Open it with pmt.load."
                )
            self._cached = stamp, Book.of(tree)
        return self._cached[1]

    def _lock(self) -> Any:
        from filelock import FileLock  # Slow to import.

        return FileLock(self.path.with_name(f".{self.path.name}.lock"))

    def register(
        self,
        theories: Theory | Iterable[Theory] = (),
        models: Mapping[str, Mechanism] | None = None,
        *,
        studies: Study | Iterable[Study] = (),
        pooling: Pooling = None,
        stopping: Stopping | Mapping[str, Stopping] | None = None,
        question: str | None = None,
    ) -> None:
        """Record theories and planned analyses, with the date and a fingerprint of each.

        Registering the same again changes nothing. A theory that differs from every earlier one of
        its name is a new version, post hoc for the studies that the ledger holds. Registering an
        earlier version again makes it the one that stands. A plan can be amended until its study is
        added, and the verdict then says so.

        Parameters
        ----------
        theories : Theory or list of Theory
            Their weights, authors and rationales are recorded too.
        models : mapping, optional
            From the name of a study to come to the function that will build its model. This
            registers the model alone.
        studies : Study or list of Study
            Each one's builder, pooling, null values and method are registered. It needs no data.
            If it has some, they are read as its design, and their outcomes as placeholders.
        pooling : "independent", Shared, Varying or a list of them
            How the studies will be tied, as for `compare`.
        stopping : StoppingRule, str or mapping, optional
            The rule of all these `studies`, or a mapping from their names to rules. A
            `StoppingRule` is checked when its study is added, and text is only recorded.
        question : str, optional
            What the collaboration asks. Reports begin with it.
        """
        others = models or studies or pooling or stopping or question
        listed = checks.as_list(theories, Theory, "theories") if theories or not others else []
        planned = checks.as_list(studies, Study, "studies") if studies else []
        if not isinstance(question, str | None):
            raise TypeError(f"question takes text, not a {type(question).__name__}.")
        across = None if pooling is None else choices.of_pooling(pooling)
        known, ties = self._known(listed), self._across if pooling is None else pooling
        plans = registering.plans(models, planned, stopping)
        with self._lock():
            before = book = self._read()
            for theory in listed:
                book = book.with_bet(Identity.of(theory)).with_rationale(theory)
            book = book.with_latest("across", pooling_across=across) if across else book
            book = book.with_latest("question", text=question) if question else book
            for name, plan in plans.items():
                book = book.with_plan(name, plan)
            for study in planned if known else ():
                if study.name not in book.names("study"):
                    design = registering.design(study, list(known.values()), ties)
                    book = book.with_plan(study.name, design)
            if book is not before:
                storage.write(book.to_tree(), "ledger", self.path)
        self._theories |= {theory.name: theory for theory in listed}
        self._planned |= {study.name: study for study in planned}
        self._across = ties

    def _known(self, given: Iterable[Theory] = ()) -> dict[str, Theory]:
        return self._read().whole_theories() | self._theories | {x.name: x for x in given}

    def add(
        self,
        study: Study,
        theories: Iterable[Theory] = (),
        *,
        pooling: Pooling = None,
        earlier: Iterable[Study] = (),
        distinct: bool = False,
        method: Method = "auto",
        tolerance: float = 0.02,
        budget: float | None = None,
        unreliable: Unreliable = "raise",
        same_data: bool = False,
        executor: Any = None,
        checkpoint: PathLike | None = None,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> Comparison:
        """Score every theory on one more study. Independent studies are not fitted again.

        Parameters
        ----------
        study : Study
        theories : list of Theory, optional
            Needed unless this object has seen them in `register`, or they are stored whole, as a
            hypothesis in text is. One that was not registered as it stands becomes a new version,
            post hoc for this study too.
        pooling : "independent", Shared, Varying or a list of them
            How studies are tied, as for `compare`. Once stated, it holds for the whole ledger. By
            default it is the one that was registered.
        earlier : list of Study, optional
            Studies in the ledger that must be fitted again, because pooling ties them to this one
            or a theory has changed. Those that this object has seen need not be given.
        distinct : bool
            Vouches that data which match earlier ones are new all the same.
        method, tolerance, budget, unreliable, same_data
            As for `compare`. ``tolerance`` applies to what is fitted now.
        executor, checkpoint, random_seed, progressbar
            As for `compare`.

        Returns
        -------
        Comparison
            Over all the studies so far.
        """
        if not isinstance(study, Study):
            raise TypeError(f"add takes one pmt.Study, not a {type(study).__name__}.")
        options = Options(
            method,
            tolerance,
            budget,
            unreliable,
            same_data,
            executor,
            checkpoint,
            random_seed,
            progressbar,
        )
        return self._score(study, theories, pooling, earlier, distinct, options)

    def rescore(
        self,
        studies: Iterable[Study] = (),
        theories: Iterable[Theory] = (),
        *,
        pooling: Pooling = None,
        method: Method = "auto",
        tolerance: float = 0.02,
        budget: float | None = None,
        unreliable: Unreliable = "raise",
        same_data: bool = False,
        executor: Any = None,
        checkpoint: PathLike | None = None,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> Comparison:
        """Score new or changed theories on the studies that the ledger holds.

        The arguments are those of `add`, with `studies` for its ``earlier``.
        """
        if not self._read().names("study"):
            raise ValueError("The ledger has no study yet. Add one.")
        options = Options(
            method,
            tolerance,
            budget,
            unreliable,
            same_data,
            executor,
            checkpoint,
            random_seed,
            progressbar,
        )
        return self._score(None, theories, pooling, studies, False, options)

    def _score(
        self,
        study: Study | None,
        given: Any,
        pooling: Pooling,
        earlier: Any,
        distinct: bool,
        options: Options,
    ) -> Comparison:
        theories = self._known(checks.as_list(given, Theory, "theories") if given else ())
        pooling = self._across if pooling is None else pooling
        studies = self._studies | {
            x.name: x for x in (checks.as_list(earlier, Study, "studies") if earlier else ())
        }
        # A mechanism may change its own state as it runs, so each theory is read once.
        identities = {name: Identity.of(theory) for name, theory in theories.items()}
        entry, built, fitted = None, None, dict[str, xr.DataTree]()
        # Fits run outside the lock. The next pass builds on any writer that came first.
        while True:
            book = self._read()
            ordered = rules.in_order(book, theories)
            if study is not None and entry is None:
                described, trace, built = rules.study_entry(
                    study, ordered, pooling, options.same_data, options.method
                )
                entry = described, trace
                studies[study.name] = study
            with self._lock():
                book = self._read()
                ordered = rules.in_order(book, theories)
                stated = [identities[theory.name] for theory in ordered]
                for identity in stated:
                    book = book.with_theory(identity, [study.name] if study else [])
                    book = book.with_rationale(identity.theory, [study.name] if study else [])
                book = book if entry is None else rules.with_study(book, *entry, distinct)
                book = rules.with_reviews(book, studies, ordered, study)
                across = rules.agreed(book, pooling)
                methods = {name: x.method or options.method for name, x in studies.items()}
                book, missing = rules.tallied(book, stated, across, fitted, methods)
                if not missing:
                    book = book if study is None else registering.with_stop(book, study)
                    storage.write(book.to_tree(), "ledger", self.path)
                    break
            scopes = {basis: rules.at_hand(scope, studies) for basis, scope in missing.items()}
            for old in (x for scope in scopes.values() for x in scope if x is not study):
                rules.check_unchanged(book, old, ordered)
            plans = {
                basis: Plan(ordered, scope, across, options.same_data, partial=True, earlier=built)
                for basis, scope in scopes.items()
            }
            fitted |= {
                basis: compare_plan(plan, options)._completed() for basis, plan in plans.items()
            }
        self._theories, self._studies = theories, studies
        return Comparison(book.record(book.entries("tally")[-1]))

    def comparison(self, after: str | None = None) -> Comparison:
        """Give the comparison as it now stands, or as it stood when the study `after` was added."""
        book = self._read()
        if not (tallies := book.entries("tally")):
            raise ValueError(f"The ledger {str(self.path)!r} has no study yet. Add one.")
        if after is not None:
            studies = book.names("study")
            tallies = book.entries("tally", studies=studies[: choose("study", after, studies) + 1])[
                :1
            ]
        return Comparison(book.record(tallies[-1]))

    @property
    def theories(self) -> pd.DataFrame:
        """Each version of each theory, with its date and the studies it is ``post_hoc`` for."""
        columns = ["name", "version", "date", "fingerprint", "statement", "post_hoc"]
        table = pd.DataFrame(self._read().entries("theory"), columns=columns).rename(
            columns={"name": "theory"}
        )
        return table.assign(post_hoc=table["post_hoc"].map(tuple)).set_index(["theory", "version"])

    @property
    def models(self) -> pd.DataFrame:
        """Each registered analysis model, by study."""
        plans = (x for x in self._read().entries("plan") if "model" in x)
        rows = [(x["study"], x["date"], x["model"]["fingerprint"]) for x in plans]
        return pd.DataFrame(rows, columns=["study", "date", "fingerprint"]).set_index("study")

    @property
    def studies(self) -> pd.DataFrame:
        """Each study, and whether each part of its analysis is as it was registered.

        ``model``, ``pooling_within``, ``pooling_across``, ``null`` and the other parts are each
        "registered", "changed" or "unregistered". ``analysis`` sums them up, and may also be
        "partly registered". ``departures`` has what was registered beside what was run.
        """
        return ledger_tables.studies(self._read())

    @property
    def audit(self) -> pd.DataFrame:
        """Each part of each study's analysis: its ``status``, as ``registered`` and as ``run``."""
        return ledger_tables.audit(self._read())

    @property
    def digest(self) -> str:
        """The SHA-256 of all that has been registered, which every later report lists too."""
        if not (digests := audit_trail.digests(self._read().log)):
            raise ValueError("The ledger is empty. Register the theories first.")
        return digests[-1][1]

    @property
    def untested(self) -> pd.DataFrame:
        """The predictions of each theory's latest version that no study has tested yet."""
        return ledger_tables.untested(self._read())

    def registration(
        self,
        path: PathLike,
        *,
        include: Any = (),
        simulations: int = 200,
        random_seed: Seed = 0,
        progressbar: bool = True,
    ) -> None:
        """Write the page to lodge with a registry: the bets, the planned analyses and their digest.

        For each study to come it shows what the theories predict, and the chances that its design
        gives strong evidence. Those need the theories and studies that this object has seen in
        `register`.

        Parameters
        ----------
        path, include
            As for `Comparison.report`.
        simulations : int
            How many studies to simulate under each theory.
        random_seed, progressbar
            As for `compare`.
        """
        book, _ = self._read(), self.digest
        check_count("simulations", simulations, 2)
        destination(path)
        theories = registering.current(book, self._known())
        found = {
            name: previews.of(study, theories, rule, simulations, random_seed, progressbar)
            for name, study in self._planned.items()
            if name not in book.names("study") and registering.is_planned(book, study)
            for rule in [registering.rule_of(book, name)]
        }
        ledger_pages.write_registration(path, self.path.stem, book, found, include)

    def report(
        self,
        path: PathLike,
        *,
        include: Any = (),
        question: str | None = None,
        reference: str | None = None,
    ) -> None:
        """Write `Comparison.report`, with what was registered beside what was run.

        Before any study is added, it writes the `registration`. By default the `question` is the
        registered one.
        """
        if not (book := self._read()).entries("tally"):
            self.registration(path, include=include)
            return
        ledger_pages.write_report(
            path, self.path.stem, book, self.comparison(), include, question, reference
        )

    def _repr_html_(self) -> str:
        shown = ["date", "units", "pooling", "analysis"]
        tables = (self.theories[["date", "post_hoc"]], self.studies[shown])
        head = result_html([f"Ledger {self.path.name!r}", *(x for x in tables if len(x))])
        return head + self.comparison()._repr_html_() if len(self.studies) else head

    def __repr__(self) -> str:
        book = self._read()
        theories, studies = (quoted(book.names(kind)) or "none" for kind in ("theory", "study"))
        head = f"Ledger {self.path.name!r}\nTheories: {theories}\nStudies: {studies}"
        return f"{head}\n{self.comparison()!r}" if book.entries("tally") else head


def load(path: PathLike) -> Comparison | Ledger:
    """Open a saved comparison, or a ledger. No code in the file is ever run.

    Raises
    ------
    DamagedFileError
        If the file is damaged, is of another kind, or comes from a newer release.
    """
    is_ledger = stored_kind(Path(path).expanduser()) == "ledger"
    return Ledger(path) if is_ledger else Comparison(storage.read(path)[1])
