"""What a report says of each study: its size, its models, its plots and its data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from pymc_theories.analysis.summary import ComparisonSummary
from pymc_theories.comparison.specification import Specification
from pymc_theories.plots.predictive_plot import plot_predictive
from pymc_theories.plots.priors_plot import plot_priors
from pymc_theories.plots.style import Colors
from pymc_theories.plots.units_plot import plot_units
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

MOST_STUDIES = 8
"""So many studies have plots."""
_NO_TABLE = (
    "There is no table: the data are either written in the model above, or too many to show."
)
_AXES = "A table's rows run along each array's first axis, and a heading gives the other positions."
_UNRECORDED = "The release that stored this study did not record"


def model_blocks(stated: Specification) -> Iterator[Block]:
    """Show a study's likelihood and priors, and what it means for an effect to be absent."""
    yield Paragraph("The likelihood and the priors, and what each theory makes of them:")
    yield Verbatim(stated.text)
    if stated.nulls:
        nulls = pd.Series(dict(stated.nulls), name='"absent" means').rename_axis("effect")
        yield Table(nulls.to_frame())


@dataclass(frozen=True)
class Studies:
    """Turns a comparison's studies into blocks."""

    result: ComparisonSummary
    colors: Colors

    @cached_property
    def _stated(self) -> dict[str, Specification | None]:
        return {study: self.result.specification(study) for study in self.result.studies}

    def sections(self) -> Iterator[Section]:
        """Give each study a section, after a table of them all."""
        yield Section("The samples", self._samples())
        for i, study in enumerate(self._stated):
            plots = self._plots(i, study) if i < MOST_STUDIES else ()
            yield Section(f"Study: {study}", [*self._models(study), *plots])

    def data(self) -> Iterator[Section]:
        """Give each study's data with all their digits, so that they can be copied."""
        for study, stated in self._stated.items():
            blocks: list[Block] = [
                Folded(caption, [Verbatim(_csv(table))])
                for caption, table in (stated.data if stated else {}).items()
            ]
            if any("[:, " in str(x) for y in (stated.data if stated else {}).values() for x in y):
                blocks.insert(0, Paragraph(_AXES))
            why = _NO_TABLE if stated else f"{_UNRECORDED} them."
            yield Section(f"Data of {study}", blocks or [Paragraph(why)])

    def _samples(self) -> Iterator[Block]:
        totals = self.result._totals
        rows = [
            (
                len(totals.labels[i]),
                (stated.observations or "not counted") if stated else "not recorded",
                totals.record[f"studies/{i}"].attrs["pooling"] or "one unit",
            )
            for i, stated in enumerate(self._stated.values())
        ]
        yield Paragraph(
            "A unit is a part of a study that has a model of its own, such as a subject or a site. "
            "Pooling says whether the units share an effect. An observation is a row of a "
            "paradigm's table, which may sum up many trials, or one observed value of any other "
            "model."
        )
        yield Table(pd.DataFrame(rows, totals.studies, ["units", "observations", "pooling"]))
        if len(rows) > MOST_STUDIES:
            yield Paragraph(f"The first {MOST_STUDIES} studies have plots below.")

    def _models(self, study: str) -> Iterator[Block]:
        if stated := self._stated[study]:
            yield from model_blocks(stated)
        else:
            yield Paragraph(
                f'{_UNRECORDED} its likelihood, its priors or what "absent" means, so it cannot be '
                "rebuilt from this page."
            )

    def _plots(self, i: int, study: str) -> Iterator[Figure]:
        totals = self.result._totals
        if len(totals.labels[i]) > 1 and len(totals.theories) > 1:
            yield self._figure(
                "Each unit's evidence. A bar has the colour of the theory that the unit favours. A "
                "cross marks a doubtful fit, and a triangle data that one theory rules out. Units "
                "that are tied are each scored given those before.",
                plot_units,
                study,
            )
        if totals.stated["tested"][..., i].any():
            yield self._figure(
                "What each theory believed about the effects, before the data and after. A stem "
                "is a single value, and its height is that value's probability.",
                plot_priors,
                study,
            )
        yield self._figure(
            "The data (black) against each theory's predictions. Evidence rewards predictions "
            "made before the data, on the left. Bands hold 50% and 95% of the predictions.",
            plot_predictive,
            study,
        )

    def _figure(self, caption: str, plot: Callable[..., Any], study: str) -> Figure:
        return figure(caption, plot, self.result, study=study, colors=self.colors)


def _csv(table: pd.DataFrame) -> str:
    is_labelled = any(table.index.names) or not table.index.equals(pd.RangeIndex(len(table)))
    return table.to_csv(index=is_labelled, lineterminator="\n").removesuffix("\n")
