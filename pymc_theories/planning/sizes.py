"""Arrange the simulations of one study at several sizes, sharing them where sizes are nested."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd

from pymc_theories.comparison.study import WHOLE, Study
from pymc_theories.density.expressions import shape_of
from pymc_theories.density.graph import ModelGraph
from pymc_theories.density.group_effects import FEWEST_LEVELS, group_effects
from pymc_theories.errors import quoted
from pymc_theories.planning import growth
from pymc_theories.planning.batches import Arrays, Request
from pymc_theories.planning.columns import mechanisms_of
from pymc_theories.planning.experiment import Experiment
from pymc_theories.planning.growth import Rows, Subjects
from pymc_theories.planning.nesting import is_marginal
from pymc_theories.planning.trials import Looks, Trial
from pymc_theories.theory.theory import Theory

type Prepare = Callable[[Sequence[Study]], list[Experiment]]
type Cell = tuple[int, int | None]
"""A number of subjects, and of trials unless each subject keeps its own."""


@dataclass(frozen=True)
class Layout:
    """The jobs that simulate some sizes, whose results lie side by side in the sizes' order."""

    jobs: dict[Hashable, Trial | Looks]
    experiments: Sequence[Experiment]
    is_sequential: bool
    """Whether each simulation's smaller studies are parts of its larger ones."""

    def requests(self, simulations: int) -> list[Request]:
        """Ask for simulations under every theory."""
        return [job.request(name, simulations) for name, job in self.jobs.items()]

    @staticmethod
    def gathered(results: Sequence[Sequence[Arrays]]) -> list[Arrays]:
        """Give each theory's log evidence, shaped simulations by sizes by theories."""
        return [
            {
                "log_evidence": np.hstack([x["log_evidence"] for x in own]),
                "doubtful": np.any([x["doubtful"] for x in own], 0),
            }
            for own in zip(*results, strict=True)
        ]


def apart(names: Sequence[Hashable], experiments: Sequence[Experiment]) -> Layout:
    """Simulate each size by itself."""
    return Layout(dict(zip(names, map(Trial, experiments), strict=True)), experiments, False)


def by_units(design: Subjects, sizes: Sequence[int], prepare: Prepare) -> Layout:
    """Use a study's units in turn."""
    growth.check_units(sizes[-1])
    [largest] = prepare([design.grown(sizes[-1], None)])
    if not largest.is_coupled:
        return Layout({"sizes": Trial(largest, looks=[x - 1 for x in sizes])}, [largest], True)
    experiments = [*prepare([design.grown(size, None) for size in sizes[:-1]]), largest]
    return _shared(sizes, experiments, [{}] * len(sizes))


def _shared(
    sizes: Sequence[int], experiments: Sequence[Experiment], rows: Sequence[Rows]
) -> Layout:
    """Cut the smaller sizes from the last if they are parts of it, or else simulate them apart."""
    *smaller, largest = experiments
    if all(is_marginal(x, largest, own) for x, own in zip(smaller, rows, strict=False)):
        return Layout({"sizes": Looks(experiments, rows)}, experiments, True)
    return apart(sizes, experiments)


def by_rows(study: Study, sizes: Sequence[int], prepare: Prepare) -> Layout:
    """Use the rows of a study's one table in turn."""
    experiments = prepare([growth.with_rows(study, size) for size in sizes])
    for experiment, size in zip(experiments, sizes, strict=True):
        for sources in experiment.sources.values() if not experiment.is_closed else ():
            if any(x.shape[:1] != (size,) for x in sources[0].observed(WHOLE).values()):
                # A paradigm that observes a statistic, such as t, can draw the rows behind it.
                if study.simulate is None and hasattr(study.model, "simulate"):
                    return by_rows(replace(study, simulate=study.model.simulate), sizes, prepare)  # type: ignore[union-attr]
                raise ValueError(
                    "The model does not observe one value for each row, so a smaller study is not "
                    "a part of a larger. Pass a function from the size to a model."
                )
    rows: list[Rows] = [{WHOLE: np.arange(size)} for size in sizes]
    return _shared(sizes, experiments, rows)


def by_subjects(
    design: Subjects, subjects: Sequence[int], trials: Sequence[int | None], prepare: Prepare
) -> Layout:
    """Cross numbers of trials with numbers of subjects, which vary fastest."""
    growth.check_units(subjects[-1])
    cells: list[Cell] = [(s, t) for t, s in product(trials, subjects)]
    if design.by is None and len(subjects) > 1:
        # Independent units need one fit each, however many sizes they are part of.
        [largest] = prepare([design.grown(*cells[-1])])
        if not largest.is_coupled:
            others = [*prepare([design.grown(subjects[-1], t) for t in trials[:-1]]), largest]
            jobs: dict[Hashable, Trial | Looks] = {
                ("trials", t): Trial(x, looks=[s - 1 for s in subjects])
                for t, x in zip(trials, others, strict=True)
            }
            return Layout(jobs, others, True)
        experiments = [*prepare([design.grown(*cell) for cell in cells[:-1]]), largest]
    else:
        experiments = prepare([design.grown(*cell) for cell in cells])
    made = dict(zip(cells, experiments, strict=True))
    if whole := _nested(design, made, cells):
        return Layout({"subjects": whole}, experiments, True)
    each = {("trials", t): _nested(design, made, [(s, t) for s in subjects]) for t in trials}
    if len(subjects) > 1 and all(each.values()):
        return Layout({name: x for name, x in each.items() if x}, experiments, True)
    return apart(cells, experiments)


def _nested(design: Subjects, made: dict[Cell, Experiment], cells: Sequence[Cell]) -> Looks | None:
    """Share the last design's simulations with the others, if they are parts of it."""
    rows = [design.within(cell, cells[-1]) for cell in cells]
    found = [
        own
        for cell, own in zip(cells, rows, strict=True)
        if own is not None and _is_part(made[cell], made[cells[-1]], own)
    ]
    return Looks([made[x] for x in cells], found) if len(found) == len(cells) else None


def _is_part(small: Experiment, large: Experiment, rows: Rows) -> bool:
    """Tell whether the models observe one value for each row, in order, and predict it alike."""
    for theory in () if small.is_closed else small.theories:
        for label, own in rows.items():
            part, whole = (x.sources[theory][0].observed(label) for x in (small, large))
            for name, values in whole.items():
                if values.shape[:1] != (len(large.study.units[label]),):
                    return False
                # Placeholders that are all alike would hide a builder that sorts its rows.
                is_telling = np.ptp(values * 1.0) > 0 or name in large.loops.wiring(theory).columns
                if not (is_telling and np.array_equal(part.get(name, ()), values[own])):
                    return False
    return small is large or is_marginal(small, large, rows)


def effects_of(study: Study, theories: Sequence[Theory]) -> dict[str, int]:
    """Give the size of each group effect in the models of a study that has one unit."""
    graphs = _graphs(study, theories)
    return {x: int(np.prod(shape_of(g.latent[x]))) for g in graphs for x in group_effects(g)}


def _graphs(study: Study, theories: Sequence[Theory]) -> list[ModelGraph]:
    return [study.build(x, WHOLE) for x in mechanisms_of(study, theories)]


def with_new_effects(design: Subjects, theories: Sequence[Theory]) -> tuple[Subjects, list[str]]:
    """Renew the nested columns that index only random effects, and say what new subjects share.

    Raises
    ------
    ValueError
        If none of the model's group effects follows the column that labels the subjects.
    """
    count = max(len(design.patterns), FEWEST_LEVELS)
    plain = _graphs(design.grown(2 * count, None), theories)
    renewed, kept = list[Hashable](), list[Hashable]()
    for name in design.nested:
        study = replace(design, renewed=[name]).grown(2 * count, None)
        try:
            graphs = _graphs(study, theories)
        except Exception:  # A builder may refuse invented labels, with an error of any type.
            continue
        are_random = {
            x in group_effects(new)
            for old, new in zip(plain, graphs, strict=True)
            for x, rv in new.latent.items()
            if x not in old.latent or shape_of(rv) != shape_of(old.latent[x])
        }
        if are_random:
            (renewed if all(are_random) else kept).append(name)
    design = replace(design, renewed=renewed)
    before, after = (effects_of(design.grown(n, None), theories) for n in (count, 2 * count))
    if before and before == after:
        raise ValueError(
            f"A new label in the column {design.by!r} gets no effect of its own in "
            f"{quoted(before)}, so new subjects would share old ones' effects. Give by= the column "
            "that the model indexes them with, and let the builder count its labels."
        )
    notes: dict[str, Sequence[Hashable]] = {
        "New subjects also get new labels in {}, with effects of their own.": renewed,
        "New subjects repeat the given labels in {}, since new ones would add fixed effects.": kept,
        "The random effects in {} do not grow in number: new subjects share them.": [
            name for name, size in before.items() if after.get(name) == size
        ],
    }
    return design, [text.format(quoted(names)) for text, names in notes.items() if names]


def grouping_hint(study: Study, effects: dict[str, int]) -> str:
    """Suggest the column that has as many labels as some group effect has elements."""
    table = study.units[WHOLE]
    counts = table.astype(str).nunique() if isinstance(table, pd.DataFrame) else {}
    names = [name for name, count in counts.items() if count in effects.values()]
    return f"by={names[0]!r}" if len(names) == 1 else "by= the column that labels them"
