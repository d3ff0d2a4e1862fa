"""A file that tracks a collaboration over years."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from pymc_theories.checkpoint import Seed
from pymc_theories.comparison import checks, storage
from pymc_theories.comparison.ledger import rules
from pymc_theories.comparison.ledger.book import Book, Identity
from pymc_theories.comparison.options import Options
from pymc_theories.comparison.plan import Plan
from pymc_theories.comparison.pooling import Pooling
from pymc_theories.comparison.study import Study
from pymc_theories.comparison.totals import choose
from pymc_theories.display import result_html
from pymc_theories.engine.methods import Method
from pymc_theories.errors import Unreliable, composed, quoted
from pymc_theories.files import PathLike, located, stored_kind
from pymc_theories.front.compare import compare_plan
from pymc_theories.front.comparison import Comparison
from pymc_theories.report.ledger_pages import write_ledger
from pymc_theories.theory.theory import Mechanism, Theory


class Ledger:
    """A file of registered theories, and of the studies that have tested them.

    The file holds fingerprints, results and observed values, never code or raw tables. Entries are
    only ever added, each write is whole or absent, and several processes may write at once.

    Parameters
    ----------
    path : str or Path
        The file is made by the first `register` or `add`.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = located(path)
        self._theories: dict[str, Theory] = {}
        self._studies: dict[str, Study] = {}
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
    ) -> None:
        """Record theories and analysis models, with the date and a fingerprint of each.

        Registering the same again changes nothing. A theory that differs from every earlier one of
        its name is a new version, post hoc for the studies that the ledger holds.

        Parameters
        ----------
        theories : Theory or list of Theory
        models : mapping, optional
            From the name of a study to come to the function that will build its model.
        """
        listed = checks.as_list(theories, Theory, "theories") if theories or not models else []
        if not isinstance(models or {}, Mapping):
            raise TypeError("models maps each study's name to the function that builds its model.")
        with self._lock():
            before = book = self._read()
            for theory in listed:
                book = book.with_theory(Identity.of(theory))
            for study, model in (models or {}).items():
                book = book.with_model(composed(study), model)
            if book is not before:
                storage.write(book.to_tree(), "ledger", self.path)
        self._theories |= {theory.name: theory for theory in listed}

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
            How studies are tied, as for `compare`. Once stated, it holds for the whole ledger.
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
        theories = (
            self._read().whole_theories()
            | self._theories
            | {x.name: x for x in (checks.as_list(given, Theory, "theories") if given else ())}
        )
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
                    study, ordered, pooling, options.same_data
                )
                entry = described, trace
                studies[study.name] = study
            with self._lock():
                book = self._read()
                ordered = rules.in_order(book, theories)
                stated = [identities[theory.name] for theory in ordered]
                for identity in stated:
                    book = book.with_theory(identity, [study.name] if study else [])
                book = book if entry is None else rules.with_study(book, *entry, distinct)
                book = rules.with_reviews(book, studies, ordered, study)
                across = rules.agreed(book, pooling)
                book, missing = rules.tallied(book, stated, across, fitted)
                if not missing:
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
        return pd.DataFrame(
            self._read().entries("model"), columns=["study", "date", "fingerprint"]
        ).set_index("study")

    @property
    def studies(self) -> pd.DataFrame:
        """Each study, and whether its ``model`` was "registered", "changed" or "unregistered"."""
        book = self._read()
        rows = [
            (x["name"], x["date"], x["units"], x["pooling"], book.model_status(x))
            for x in book.entries("study")
        ]
        return pd.DataFrame(rows, columns=["study", "date", "units", "pooling", "model"]).set_index(
            "study"
        )

    @property
    def untested(self) -> pd.DataFrame:
        """The predictions of each theory's latest version that no study has tested yet."""
        book = self._read()
        rows = [
            (name, effect, prediction)
            for name in book.names("theory")
            for latest in book.entries("theory", name=name)[-1:]
            for effect, prediction in latest["predictions"].items()
            if not any(
                tally["versions"].get(name) == latest["version"]
                and [name, effect] in tally["tested"]
                for tally in book.entries("tally")
            )
        ]
        return pd.DataFrame(rows, columns=["theory", "effect", "prediction"]).set_index(
            ["theory", "effect"]
        )

    def report(self, path: PathLike, *, include: Any = ()) -> None:
        """Write the page of `Comparison.report`, with the dates and fingerprints of all entries.

        Before any study is added, the page is the registration of the theories.
        """
        entries = {x: getattr(self, x) for x in ("theories", "models", "studies", "untested")}
        if entries["theories"].empty and entries["models"].empty:
            raise ValueError("The ledger is empty. Register the theories first.")
        result = self.comparison() if len(entries["studies"]) else None
        write_ledger(path, self.path.stem, entries, result, include)

    def _repr_html_(self) -> str:
        tables = (self.theories[["date", "post_hoc"]], self.studies)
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
