"""The parts of a report that show a comparison's evidence, with their captions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import xarray as xr

from pymc_theories.analysis.overviews import study_totals
from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.errors import UnreliableEvidenceError
from pymc_theories.plots.claims_plot import plot_claims
from pymc_theories.plots.complexity_plot import plot_complexity
from pymc_theories.plots.evidence_plot import plot_evidence
from pymc_theories.plots.predictive_plot import plot_predictive
from pymc_theories.plots.priors_plot import plot_priors
from pymc_theories.plots.style import MOST_PANELS, Colors, caveats
from pymc_theories.plots.trajectory_plot import plot_trajectory
from pymc_theories.plots.units_plot import plot_units
from pymc_theories.report.blocks import (
    Block,
    Figure,
    Folded,
    Paragraph,
    Section,
    Table,
    figure,
    result_blocks,
)

MOST_STUDIES = 8


@dataclass(frozen=True)
class Findings:
    """Turns a comparison into blocks."""

    result: ComparisonSummary
    colors: Colors

    def verdict(self) -> Iterator[Block]:
        """Show the ranking, and how it came about."""
        yield from result_blocks(self.result)
        if len(self.result.table) > MOST_PANELS:
            yield Paragraph("The theories are many, so some plots show only the best of them.")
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
        if self.result.trajectory().sizes["step"] > 1:
            yield self._figure(
                "How the evidence accumulated. The order of the steps does not change the total.",
                plot_trajectory,
            )

    def bets(self) -> Iterator[Block]:
        """Show what the predictions claimed, and where they were tested."""
        if len(predictions := self.result.predictions):
            yield self._figure(
                "What each bet claimed. A claim is the theory's log evidence minus that of the "
                "same theory with this one bet reversed; a bet that lost is grey. Differences "
                "between claims are not Bayes factors.",
                _plot_marked_claims,
            )
            yield Folded("Where each prediction was tested", [Table(predictions)])

    def studies(self, tree: xr.DataTree) -> Iterator[Section]:
        """Give each study a section, after a table of them all."""
        names = self.result.studies
        if len(names) > 1:
            marks = {k: f"{k} ({note})" for k, note in caveats(self.result.table).items() if note}
            table = study_totals(self.result).rename(columns=marks)
            note = "Each study's log evidence, given the earlier studies where they are tied."
            note += f" The first {MOST_STUDIES} have plots below." * (len(names) > MOST_STUDIES)
            yield Section("Evidence by study", [Paragraph(note), Table(table)])
        for i, study in enumerate(names[:MOST_STUDIES]):
            pooling = tree[f"studies/{i}"].attrs["pooling"]
            yield Section(f"Study: {study}", self._study(study, pooling))

    def _study(self, study: str, pooling: str) -> Iterator[Block]:
        sizes = self.result.units(study).sizes
        if sizes["unit"] > 1:
            yield Paragraph(f"{sizes['unit']:,} units. Pooling: {pooling}.")
        if sizes["unit"] > 1 and sizes["theory"] > 1:
            yield self._figure(
                "Each unit's evidence. A bar has the colour of the theory that the unit favours. A "
                "cross marks a doubtful fit, and a triangle data that one theory rules out. Units "
                "that are tied are each scored given those before.",
                plot_units,
                study=study,
            )
        if any(study in tested for tested in self.result.predictions["tested_in"]):
            yield self._figure(
                "What each theory believed about the effects, before the data and after. A stem "
                "is a single value, and its height is that value's probability.",
                plot_priors,
                study=study,
            )
        yield self._figure(
            "The data (black) against each theory's predictions. Evidence rewards predictions "
            "made before the data, on the left. Bands hold 50% and 95% of the predictions.",
            plot_predictive,
            study=study,
        )

    def _figure(self, caption: str, plot: Callable[..., Any], **options: Any) -> Figure:
        return figure(caption, plot, self.result, colors=self.colors, **options)


def _plot_marked_claims(result: ComparisonSummary, **options: Any) -> Any:
    """Show doubtful claims with their mark, where the result itself would raise."""
    try:
        return plot_claims(result, **options)
    except UnreliableEvidenceError as error:
        return plot_claims(error.result, **options)
