"""How a Bayes factor depends on the priors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pymc_theories.analysis.sweep import curve as sweeps
from pymc_theories.checkpoint import Seed
from pymc_theories.comparison.options import Options, started
from pymc_theories.comparison.plan import Plan
from pymc_theories.comparison.pooling import Pooling, pooling_text
from pymc_theories.comparison.study import Study
from pymc_theories.comparison.workers import Workers
from pymc_theories.engine.methods import Method
from pymc_theories.errors import Unreliable
from pymc_theories.files import PathLike
from pymc_theories.progress import progress_bar
from pymc_theories.results import Result, checked
from pymc_theories.theory.theory import Theory

MOST_SETTINGS = 2500
_COLUMNS = ("log_bf", "se", "refitted", "doubtful", "along")


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Result):
    """A log Bayes factor over a grid of priors.

    Attributes
    ----------
    table : DataFrame
        By setting: the ``log_bf`` of the first theory over the second, its ``se``, whether the
        setting was ``refitted`` rather than reweighted, and whether it is ``doubtful``. Settings
        that share a fit share much of their error.
    flips : DataFrame
        Where the sign changes, by interpolation ``along`` one setting, with that place's ``se``,
        which includes the error of interpolating.
    theories : (str, str)
    verdict : str
    """

    table: pd.DataFrame
    flips: pd.DataFrame
    theories: tuple[str, str]
    verdict: str
    doubt: str | None = None
    is_approximate: bool = False

    _plot = "plot_sensitivity"

    @override
    def _shown(self) -> dict[str, pd.DataFrame | None]:
        # A few evenly spaced rows show the course of a long grid.
        return {"": self.table.iloc[:: -(-len(self.table) // 12)]}


def sensitivity(
    theories: Sequence[Theory | Callable[..., Theory]],
    studies: Study | Iterable[Study],
    settings: Mapping[str, ArrayLike],
    *,
    pooling: Pooling = None,
    tolerance: float = 0.1,
    method: Method = "auto",
    budget: float | None = None,
    unreliable: Unreliable = "raise",
    same_data: bool = False,
    executor: Any = None,
    checkpoint: PathLike | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Sensitivity:
    """Trace the log Bayes factor of two theories over a prior's width or location, or over both.

    Where only ``pm.X.dist(...)`` predictions change, the widest prior is fitted, and importance
    sampling moves that fit to the other settings, with a further fit as a check. Any setting whose
    weights cannot reach the tolerance is fitted.

    Parameters
    ----------
    theories : pair
        Each a `Theory`, or a function that takes the settings as keywords and returns one.
    studies : Study or list of Study
    settings : mapping
        From one or two names to the numbers to try. Two make a grid.
    pooling : optional
        As for `compare`.
    tolerance : float
        The standard error to reach for each log Bayes factor, in nats.
    method, budget, unreliable, same_data, executor, checkpoint, random_seed, progressbar
        As for `compare`.

    Returns
    -------
    Sensitivity

    Examples
    --------
    >>> import pymc as pm, pymc_theories as pmt
    >>> with pm.Model() as model:
    ...     _ = pm.Normal("y", pm.Normal("d"), 0.2, observed=0.5)
    >>> effect = lambda width: pmt.Theory("effect", {"d": pm.Normal.dist(0, width)})
    >>> null = pmt.Theory("null", {"d": pmt.Absent()})
    >>> curve = pmt.sensitivity(
    ...     [effect, null], pmt.Study("one", model), {"width": [0.5, 2, 8]}, progressbar=False
    ... )
    >>> (curve.table["log_bf"] > 0).tolist()
    [True, True, False]
    """
    chosen = Options(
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
    grid = _grid(settings)
    if not isinstance(theories, Sequence) or len(theories) != 2 or not any(map(callable, theories)):
        raise TypeError(
            "Give two theories, at least one as a function from the settings to a Theory."
        )
    points = grid.to_frame().to_dict("records")
    stated = [[x(**point) for point in points] if callable(x) else [x] for x in theories]  # type: ignore[misc]
    for theory in (x for side in stated for x in side if not isinstance(x, Theory)):
        raise TypeError(
            f"Each theory must be a pmt.Theory or return one, not a {type(theory).__name__}."
        )
    names = stated[0][0].name, stated[1][0].name
    sides = [
        [replace(x, name=f"{x.name} ({i + 1}, setting {j + 1})") for j, x in enumerate(side)]
        for i, side in enumerate(stated)
    ]
    plan = Plan([*sides[0], *sides[1]], studies, pooling, chosen.same_data)
    fitter, kept = started(plan, replace(chosen, tolerance=tolerance / 3))
    workers = Workers(chosen.executor, kept)

    def fit(theory: Theory) -> None:
        fitter.prepare_theories([theory])
        fitter.execute("", workers, False)

    # Both ends of the grid are checked before any sampling.
    fitter.check_theories([side[i] for side in sides for i in (0, -1)])
    fixed = sum(len(side) == 1 for side in sides)
    share = tolerance * np.sqrt((1 - fixed / 9) / max(2 - fixed, 1))
    with progress_bar("Sensitivity", len(plan.theories), chosen.progressbar) as advance:
        first, second = (
            sweeps.sweep(fitter, side, share, fit, advance)
            .iloc[np.arange(len(grid)) % len(side)]
            .set_index(grid)
            for side in sides
        )
    varied = [x for x, side in zip((first, second), sides, strict=True) if len(side) == len(grid)]
    table = pd.DataFrame(
        {
            "log_bf": first["log_evidence"] - second["log_evidence"],
            "se": np.hypot(first["se"], second["se"]),
            "refitted": np.any([x["refitted"] for x in varied], 0),
            "doubtful": first["doubtful"] | second["doubtful"],
        }
    )
    found = sweeps.flips(table)
    lines = _findings(table, found, names, [first["width"], second["width"]])
    if stated_pooling := dict.fromkeys(
        filter(None, map(pooling_text, [*(s.pooling for s in plan.studies), pooling]))
    ):
        lines.append(f"Pooling: {'; '.join(stated_pooling)}.")
    if is_approximate := any(
        x.kind not in ("exact", "estimate")
        for scores in fitter.results.values()
        for x in scores.fits.values()
    ):
        lines.append("The values are approximate, since they rest on Laplace's method or an ELBO.")
    lines += dict.fromkeys(note for study in plan.studies for note in plan.notes(study))
    doubt = None
    if count := table["doubtful"].sum():
        fits = (x for scores in fitter.results.values() for x in scores.fits.values())
        cause = next(x.doubt for x in fits if x.doubt)
        doubt = f"The values at {count} of the {len(table)} settings are doubtful: {cause}."
        lines.append(doubt)
    return checked(
        Sensitivity(table, found, names, "\n".join(lines), doubt, is_approximate), unreliable
    )


def _grid(settings: Mapping[str, Any]) -> pd.Index:
    if not isinstance(settings, Mapping) or len(settings) not in (1, 2):
        raise ValueError(
            "settings maps one or two names to numbers, such as {'width': [0.1, 0.3, 1]}."
        )
    axes = [np.unique(pd.to_numeric(np.ravel(x), errors="coerce")) for x in settings.values()]
    for name, axis in zip(settings, axes, strict=True):
        if not len(axis) or not np.isfinite(axis).all():
            raise ValueError(f"The setting {name!r} needs one or more finite numbers.")
        if name in _COLUMNS:
            raise ValueError(f"The result has its own column {name!r}. Rename that setting.")
    if (count := np.prod([len(axis) for axis in axes])) > MOST_SETTINGS:
        raise ValueError(
            f"The grid has {count:,} settings, and the limit is {MOST_SETTINGS:,}. Make it coarser."
        )
    grid = pd.MultiIndex.from_product(axes, names=list(settings))
    return grid if len(axes) == 2 else grid.get_level_values(0)


def _findings(
    table: pd.DataFrame, flips: pd.DataFrame, names: tuple[str, str], widths: Sequence[pd.Series]
) -> list[str]:
    log_bf, (name, *others) = table["log_bf"], table.index.names
    lines = [
        (
            f"The log Bayes factor of {names[0]!r} over {names[1]!r} runs from {log_bf.min():.2f} "
            f"to {log_bf.max():.2f}."
        )
    ]
    if flips.empty:
        lines.append(f"The data favour {names[int(log_bf.max() <= 0)]!r} at every setting.")
    elif others:
        lines.append(
            f"The verdict flips: the data favour {names[0]!r} at {(log_bf > 0).sum()} of the "
            f"{len(table)} settings."
        )
    else:
        places = (f"{x:.3g} ± {se:.2g}" for x, se in zip(flips[name], flips["se"], strict=True))
        lines.append(f"The verdict flips at {name} = {' and '.join(places)}.")
    for theory, own, width in zip(names, (log_bf, -log_bf), widths, strict=True):
        if (loss := own.max() - own[width > width.max() - sweeps.ALIKE].max()) > 0.5:
            lines.append(
                f"Its widest prior costs {theory!r} {loss:.2f} nats against its best (Lindley's "
                "paradox)."
            )
    return lines
