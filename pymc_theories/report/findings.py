"""The parts of a report that show a comparison's evidence, with their captions."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pymc_theories.analysis import contrasts
from pymc_theories.analysis.effect_estimates import effect_estimates
from pymc_theories.analysis.ranking import factor_text, factor_words
from pymc_theories.analysis.robustness import Robustness
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.analysis.trajectories import DECIDES
from pymc_theories.analysis.verdict import qualifications
from pymc_theories.display import caveat_text
from pymc_theories.errors import UnreliableEvidenceError, quoted
from pymc_theories.plots.claims_plot import plot_claims
from pymc_theories.plots.complexity_plot import plot_complexity
from pymc_theories.plots.evidence_plot import plot_evidence
from pymc_theories.plots.style import MOST_PANELS, Colors
from pymc_theories.plots.trajectory_plot import plot_trajectory
from pymc_theories.report import plain_verdict
from pymc_theories.report.blocks import (
    Block,
    Figure,
    Folded,
    Paragraph,
    Section,
    Table,
    Verbatim,
    figure,
)

MOST_EFFECTS = 40
"""Of each study, so many effects have estimates in a report."""


@dataclass(frozen=True)
class Findings:
    """Turns a comparison into blocks."""

    result: ComparisonSummary
    colors: Colors

    @property
    def _leading(self) -> pd.Index:
        return self.result.table.index[:MOST_PANELS]

    def verdict(
        self, question: str | None, survival: str, lead: Iterable[Block]
    ) -> Iterator[Block]:
        """Give the question, the answer and how far it survives in lay words, then the rest."""
        totals, table = self.result._totals, self.result.table
        yield Paragraph(question or plain_verdict.default_question(totals.theories))
        yield Paragraph(plain_verdict.answer(table), is_strong=True)
        yield Paragraph(plain_verdict.reading(table, self.result.theories["weight"]))
        yield Paragraph(survival)
        notes = qualifications(totals, table, lambda x: f"a factor of {factor_words(x)}")
        yield from (Paragraph(x) for x in notes if x.startswith(DECIDES))
        yield from lead
        yield Section("Technical notes", [Paragraph(x) for x in notes if not x.startswith(DECIDES)])

    def theories(self) -> Iterator[Block]:
        """State each theory, with its authors and their rationale."""
        colors = dict(self.colors or {})
        for name, row in self.result.theories.iterrows():
            yield Verbatim(row["statement"], colors.get(name))
            if row["authors"]:
                yield Paragraph(f"Authors of {name!r}: {row['authors']}")
            if row["rationale"]:
                yield Paragraph(f"Rationale for {name!r}:\n{row['rationale']}")

    def evidence(self, reference: str | None) -> Iterator[Block]:
        """Show the ranking, and how it came about."""
        result = self.result
        yield Paragraph(result.verdict.partition("\n")[0])
        yield Paragraph(
            "A theory's evidence is the probability that it gave to the data, and a Bayes factor "
            "is the ratio of two theories' evidence. Logs are natural, so their unit is the nat, "
            "and log_bf is the log Bayes factor against the best. A figure after ± is the standard "
            "error of the computation, and not the uncertainty that the data leave."
        )
        yield from (Table(x) for x in result._shown().values() if x is not None)
        if len(result.table) > MOST_PANELS:
            yield Paragraph(
                "The theories are many, so some plots show only the best of them, and the tables "
                f"of pairs, studies and estimates show the best {MOST_PANELS}."
            )
        yield self._figure(
            "The evidence against each theory. It is the log Bayes factor against the best, with "
            "two numerical standard errors either way; one nat multiplies the odds by 2.7.",
            plot_evidence,
        )
        yield self._figure(
            "Accuracy and complexity. Accuracy is how well a theory fits once it has seen the "
            "data, and complexity is how far the data moved it from its prior.",
            plot_complexity,
        )
        if result._totals.edges[-1] > 1:
            yield self._figure(
                "How the evidence accumulated. The order of the steps does not change the total.",
                plot_trajectory,
            )
        if len(result.table) > 1:
            yield Section("Every pair of theories", self._pairs())
            if len(result.studies) > 1:
                yield Section("Evidence by study", self._by_study(reference))
        yield Section("What each bet claimed", self._bets())

    def _pairs(self) -> Iterator[Block]:
        pairs = contrasts.bayes_factors(self.result, self._leading)
        yield Paragraph(
            "The Bayes factor says how many times as probable the data are under the first theory "
            "as under the second. An error of 0.01 in its log is one of 1% in the factor. The "
            "strength is on Kass and Raftery's scale."
        )
        yield Table(_without_blanks(_with_factors(pairs)))

    def _by_study(self, reference: str | None) -> Iterator[Block]:
        found = contrasts.by_study(self.result, reference, self._leading)
        yield Paragraph(
            f"Each study's log Bayes factor against {found['against'].iloc[0]!r}. Above 0, the "
            "study favours the theory named. Where an effect or an Agnostic bet ties the studies, "
            "each is scored given those before it. So a theory's rows add up to its log Bayes "
            "factor over all the studies."
        )
        yield Table(_without_blanks(found.drop(columns="against")))

    def _bets(self) -> Iterator[Block]:
        if len(predictions := self.result.predictions):
            yield self._figure(
                "What each bet claimed. A claim is the theory's log evidence minus that of the "
                "same theory with this one bet reversed. Differences between claims are not Bayes "
                "factors.",
                _plot_marked_claims,
            )
            yield Folded("Where each prediction was tested", [Table(predictions)])

    def estimates(self) -> Iterator[Block]:
        """Estimate each study's effects."""
        yield Paragraph(
            "Each effect's posterior mean, and the lower and upper ends of an equal-tailed "
            "interval that holds the effect with 95% probability. "
            "The averaged row weighs each theory by its probability after "
            "the data. Studies that share an effect all inform it. A figure after ± is the Monte "
            "Carlo error. A theory has no row if it lacks the effect or posterior draws, and "
            "the average needs them all."
        )
        for study in self.result.studies:
            yield Section(f"Estimates in {study}", self._estimates(study))

    def _estimates(self, study: str) -> Iterator[Block]:
        found = effect_estimates(self.result, study, theories=self._leading, most=MOST_EFFECTS)
        if found.empty:
            yield Paragraph("No theory that has a posterior names an effect in this study.")
            return
        if means := [*found.index[found["over_units"]].unique("effect")]:
            yield Paragraph(
                f"Each unit has its own value of {quoted(means, MOST_EFFECTS)}. Shown is the mean "
                "over these units, which says nothing of units that were not studied."
            )
        shown = found.drop(columns="over_units").rename(columns={"se": "mean_se"})
        yield Table(_without_blanks(shown))
        if count := found.attrs["left_out"]:
            yield Paragraph(f"{count:,} more effects are left out. .estimates() gives them all.")

    def _figure(self, caption: str, plot: Callable[..., Any]) -> Figure:
        return figure(caption, plot, self.result, colors=self.colors)


def robustness_blocks(found: Robustness) -> Iterator[Block]:
    """Show the comparison under each other prior and pooling, if any applies."""
    if len(table := found.table) > 1:
        yield Paragraph(
            f"Each row repeats the comparison with one assumption changed, and sets "
            f"{found.winner!r} against its best rival there. A Bayes factor below 1 means that the "
            "rival leads. A prior is made wider or narrower about its own centre, and a value that "
            "a theory fixes stays."
            f"{caveat_text(found.caveat)}"
        )
        yield Table(_without_blanks(_with_factors(table).rename(columns={"se": "log_bf_se"})))


def _with_factors(table: pd.DataFrame) -> pd.DataFrame:
    """Write Bayes factors from their logs, which neither overflow nor have idle digits."""
    return table.assign(bayes_factor=[*map(factor_text, table["log_bf"])])


def _without_blanks(table: pd.DataFrame) -> pd.DataFrame:
    """Leave out the columns of remarks in which there is none."""
    return table.loc[:, (table != "").any()]


def _plot_marked_claims(result: ComparisonSummary, **options: Any) -> Any:
    """Show doubtful claims with their mark, where the result itself would raise."""
    try:
        return plot_claims(result, **options)
    except UnreliableEvidenceError as error:
        return plot_claims(error.result, **options)
