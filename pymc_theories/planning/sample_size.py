"""How large a study must be, and when a sequential one would stop."""

import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, override

import numpy as np
import pandas as pd
import pymc as pm

from pymc_theories.checkpoint import Seed
from pymc_theories.comparison.study import Study, as_study
from pymc_theories.errors import Unreliable, check_count, quoted
from pymc_theories.files import PathLike
from pymc_theories.planning import design_priors, size_verdicts, trade
from pymc_theories.planning import sizes as layouts
from pymc_theories.planning.batches import Controls
from pymc_theories.planning.beliefs import PlanningSetup
from pymc_theories.planning.columns import incidental
from pymc_theories.planning.growth import Subjects, has_units
from pymc_theories.planning.held_priors import held_text
from pymc_theories.planning.rates import Outcomes
from pymc_theories.planning.read_design_priors import DesignPriors
from pymc_theories.planning.sizes import Layout
from pymc_theories.planning.trials import check_doubts, doubt, doubtful_share, doubts_text
from pymc_theories.results import Result
from pymc_theories.theory.theory import Theory

_ROWS_PER_FIT = 1000
"""At least so many rows take as long as the quickest fit does."""
_APART = "There is no sequential design, since the smaller studies are not parts of the larger."


@dataclass(frozen=True, eq=False, repr=False)
class SampleSize(Result):
    """The chances of each outcome at each size, with each theory as the truth.

    Attributes
    ----------
    table : DataFrame
        By truth and size, or by truth, subjects and trials. Evidence is ``strong`` if the truth
        beats every rival by the threshold, ``misleading`` if a rival beats it so, and else
        ``inconclusive``. Each has its error.
    smallest : int or None
        The least size at which strong evidence has the goal's chance under every theory. That is
        the fewest subjects, or the fewest trials if only those were asked for.
    stopping : DataFrame or None
        Indexed like `table`, for a study that looks at each size and stops once one theory beats
        all the others by the threshold: the chance to stop there and be ``right`` or ``wrong``, and
        to be ``continuing``. It adds subjects, unless only the trials vary. None if the sizes are
        not parts of one another.
    sequential : DataFrame or None
        How that study ends: ``right``, ``wrong`` or ``undecided``, and at what ``mean_size``.
    designs : DataFrame
        The smallest designs that reach the goal, with their chances under the ``hardest`` truth.
    trade : DataFrame or None
        If both subjects and trials vary: what ``doubling_subjects`` and ``doubling_trials`` add to
        the chance of strong evidence, between each design and its smaller neighbours. ``worth`` is
        how many more trials in all, shared among the subjects, do as much as one more subject. It
        is NaN where more trials make no clear difference.
    threshold, goal : float
    verdict : str
    """

    table: pd.DataFrame
    smallest: int | None
    stopping: pd.DataFrame | None
    threshold: float
    goal: float
    verdict: str
    sequential: pd.DataFrame | None = None
    designs: pd.DataFrame | None = None
    trade: pd.DataFrame | None = None
    doubt: str | None = None

    _plot = "plot_sample_size"

    @override
    def _shown(self) -> dict[str, pd.DataFrame | None]:
        return {
            "": self.table,
            "The smallest designs that reach the goal:": self.designs,
            "What doubling the subjects or the trials adds to the chance:": self.trade,
            "How a sequential study ends:": self.sequential,
        }


def sample_size(
    theories: Iterable[Theory],
    design: Study | Callable[[int], Study | pm.Model],
    sizes: Iterable[int] | None = None,
    *,
    subjects: Iterable[int] | None = None,
    trials: Iterable[int] | None = None,
    by: Hashable | None = None,
    design_prior: DesignPriors = None,
    threshold: float = 20.0,
    goal: float = 0.8,
    simulations: int = 500,
    tolerance: float = 0.1,
    budget: float | None = None,
    unreliable: Unreliable = "raise",
    same_data: bool = False,
    max_hours: float = 4.0,
    executor: Any = None,
    checkpoint: PathLike | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> SampleSize:
    """Find the chances of strong, inconclusive and misleading evidence at each size of a study.

    Parameters
    ----------
    theories : list of Theory
    design : Study or callable
        A function from the size to a model or a study can make any design, but gives no stopping
        distribution.
    sizes : list of int, optional
        For a `Study` with units, these count units; for one with a single table, rows. Those given
        are used in turn, as often as needed; units in an order that balances their conditions.
    subjects, trials : list of int, optional
        In place of `sizes`: the numbers of subjects, and of rows for each. Every pair is tried, and
        one that is left out stays as the design has it. New subjects repeat the given ones' designs
        and have effects of their own.
    by : str, optional
        The column that labels the subjects, where they share one table and one model.
    design_prior : mapping, Theory, list of Theory or Comparison, optional
        What to simulate from, in place of the theories' priors, which still analyse the data. A
        mapping takes the name of the theory that counts as right to values or distributions of its
        effects, as in ``{"helps": {"slope": 0.3, "sigma": 1}}``; a `Theory` of that name says the
        same. What is not mentioned keeps the theory's prior. With a pilot's `Comparison`, each
        theory is simulated from its own posterior, and new subjects from that of the group.
    threshold : float
        The Bayes factor that counts as strong. The default is Kass & Raftery's.
    goal : float
        The chance of strong evidence that `smallest` must reach.
    simulations : int
        How many studies to simulate under each theory.
    tolerance, budget, unreliable, same_data, max_hours
        As for `information_gain`.
    executor, checkpoint, random_seed, progressbar
        As for `compare`.

    Returns
    -------
    SampleSize

    References
    ----------
    Schönbrodt & Wagenmakers (2018). Bayes factor design analysis: planning for compelling evidence.
    """
    controls = Controls(
        "auto",
        tolerance,
        budget,
        unreliable,
        same_data,
        executor,
        checkpoint,
        random_seed,
        progressbar,
        max_hours,
    )
    setup = PlanningSetup.read(theories, None, None, simulations, controls)
    if not (
        isinstance(threshold, Real) and threshold > 1 and isinstance(goal, Real) and 0 < goal < 1
    ):
        raise ValueError(
            "threshold is a Bayes factor above 1, and goal a probability between 0 and 1."
        )
    if len(setup.theories) < 2:
        raise ValueError("Give two or more theories to tell apart.")
    setup = setup.simulating(design_prior, design)
    if (sizes is None) == (subjects is None and trials is None):
        raise TypeError("Give either sizes, or else subjects=, trials= or both.")
    if sizes is None:
        grid = _crossed(setup, design, subjects, trials, by, simulations)
    elif by is not None:
        raise TypeError(f"With by={by!r}, give subjects=, trials= or both in place of sizes.")
    else:
        grid = _sized(setup, design, _counts("sizes", sizes), simulations)
    layout = grid.layout
    batches = setup.batches("Sample size", layout.experiments, *grid.axes.values())
    results = layout.gathered(batches.run(layout.requests(simulations)))
    share = doubtful_share(results)
    outcomes = {
        theory.name: Outcomes.of(
            result["log_evidence"].reshape(
                simulations, -1, len(grid.axes[grid.along]), len(results)
            ),
            truth,
            threshold,
            share,
            design_priors.inflation(setup.design_priors.get(theory.name), simulations),
        )
        for truth, (theory, result) in enumerate(zip(setup.theories, results, strict=True))
    }
    found = _tabulated(outcomes, grid, threshold, goal)
    priors = design_priors.priors_text(setup.design_priors, list(outcomes))
    held = held_text(x.plan for x in layout.experiments)
    lines = [found.verdict, *priors, *grid.notes, *held, *doubts_text(share)]
    found = replace(found, verdict="\n".join(lines), doubt=doubt(share))
    return check_doubts(found, share, setup.controls)


@dataclass(frozen=True)
class _Grid:
    """The sizes that are tried, and how they are simulated."""

    axes: dict[str, list[int]]
    along: str
    """The axis that a sequential study grows along, and that varies fastest in the results."""
    layout: Layout
    notes: Sequence[str] = ()


def _counts(what: str, given: Iterable[int]) -> list[int]:
    listed = list(given) if isinstance(given, Iterable) else [given]
    if not listed:
        raise ValueError(f"{what} is empty. List the numbers to try, as in {what}=[10, 20].")
    for count in listed:
        check_count("Each size" if what == "sizes" else f"Each of {what}", count)
    return sorted(set(map(int, listed)))


def _sized(setup: PlanningSetup, design: Any, sizes: list[int], simulations: int) -> _Grid:
    prepare, notes = partial(setup.experiments, simulations=simulations), []
    fits = simulations * len(setup.theories) ** 2 * sizes[-1]
    if not isinstance(design, Study):
        if not callable(design) or isinstance(design, pm.Model):
            raise TypeError(
                "design takes a Study with data, or a function from the size to a model."
            )
        layout = layouts.apart(sizes, prepare([as_study(design(x), "design") for x in sizes]))
    elif has_units(design):
        setup.controls.check_count(fits)
        own = Subjects.of(design, None, incidental(design, setup.theories))
        layout = layouts.by_units(own, sizes, prepare)
    else:
        setup.controls.check_count(fits / _ROWS_PER_FIT)
        layout = layouts.by_rows(design, sizes, prepare)
        if effects := layouts.effects_of(design, setup.theories):
            notes.append(
                f"The sizes count rows, which repeat those given: no size has new subjects, with "
                f"effects of their own in {quoted(effects)}. To add subjects, pass subjects= and "
                f"{layouts.grouping_hint(design, effects)}."
            )
            warnings.warn(notes[0], UserWarning, stacklevel=3)
    notes += [_APART] * (isinstance(design, Study) and not layout.is_sequential)
    return _Grid({"size": sizes}, "size", layout, notes)


def _crossed(
    setup: PlanningSetup,
    design: Any,
    subjects: Any,
    trials: Any,
    by: Hashable | None,
    simulations: int,
) -> _Grid:
    if not isinstance(design, Study) or design.data is None:
        raise TypeError(
            "subjects= and trials= grow the data of a Study(name, build, data). For a function "
            "from the size to a model, give sizes."
        )
    if by is None and not has_units(design):
        hint = layouts.grouping_hint(design, layouts.effects_of(design, setup.theories))
        raise ValueError(
            f"Study {design.name!r} has one table, so say who its subjects are: pass {hint}. If it "
            "has none, give sizes, which count rows."
        )
    own = Subjects.of(design, by, incidental(design, setup.theories))
    people = [len(own.patterns)] if subjects is None else _counts("subjects", subjects)
    rows: Any = [None] if trials is None else _counts("trials", trials)
    axes = {"subjects": people, "trials": [own.trials] if trials is None else rows}
    units = max(people[-1] * (by is None), people[-1] * axes["trials"][-1] / _ROWS_PER_FIT)
    setup.controls.check_count(simulations * len(setup.theories) ** 2 * units)
    notes: list[str] = []
    if by is not None and subjects is not None:
        own, notes = layouts.with_new_effects(own, setup.theories)
    prepare = partial(setup.experiments, simulations=simulations)
    layout = layouts.by_subjects(own, people, rows, prepare)
    along = "trials" if len(people) == 1 and (subjects is None or len(rows) > 1) else "subjects"
    return _Grid(axes, along, layout, notes + [_APART] * (not layout.is_sequential))


def _tabulated(
    outcomes: dict[str, Outcomes], grid: _Grid, threshold: float, goal: float
) -> SampleSize:
    axes, along = grid.axes, grid.along
    across = {name: values for name, values in axes.items() if name != along}
    looks = pd.MultiIndex.from_product([*across.values(), axes[along]], names=[*across, along])

    def by_truth(tabulate: Callable[[Outcomes], pd.DataFrame]) -> pd.DataFrame:
        return pd.concat({name: tabulate(x) for name, x in outcomes.items()}, names=["truth"])

    def ordered(table: pd.DataFrame) -> pd.DataFrame:
        return table.reorder_levels(list(axes)).sort_index()

    table = by_truth(lambda x: ordered(x.fixed(looks)))
    designs, stopping, sequential, traded = trade.smallest_designs(table, goal), None, None, None
    if grid.layout.is_sequential:
        stopping = by_truth(lambda x: ordered(x.stopping(looks)))
        series = looks.droplevel(along).unique() if across else pd.RangeIndex(1)
        sequential = by_truth(lambda x: x.endings(np.array(axes[along]), series))
        sequential = sequential if across else sequential.droplevel(1)
    if across and min(map(len, axes.values())) > 1:
        traded = by_truth(lambda x: trade.trade(x, axes["subjects"], axes["trials"]))
    smallest = int(designs.index.get_level_values(along).min()) if len(designs) else None
    lines = size_verdicts.lines(table, designs, sequential, traded, along, threshold, goal)
    return SampleSize(
        table,
        smallest,
        stopping,
        threshold,
        goal,
        "\n".join(lines),
        sequential,
        designs,
        traded,
    )
