"""The base of every result, which decides how it prints, displays and plots."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from pymc_theories.display import MOST_ROWS, Backend, caveat, result_html, table_text
from pymc_theories.errors import Unreliable, UnreliableEvidenceError

HOW_TO_GO_ON = (
    "Raise the budget or the tolerance; or pass unreliable='mark' to carry on, with the doubt "
    "marked. This error's .result holds all that was computed."
)


class Result:
    """What every result offers. It prints, and shows in a notebook, as its tables and its verdict.

    Attributes
    ----------
    table : DataFrame
        The main figures.
    verdict : str
        What they show, in plain sentences.
    doubt : str or None
        Why some figure failed its checks, if any did.
    is_approximate : bool
        Whether some figure rests on Laplace's method or an ELBO, whose distance from the evidence
        is not in the error bars.
    """

    __slots__ = ()
    _plot: ClassVar[str] = "plot_estimates"
    """The public function that draws the main plot."""
    _most_rows: ClassVar[int] = MOST_ROWS

    if TYPE_CHECKING:  # A subclass gives each as a field or as a property.

        @property
        def table(self) -> pd.DataFrame: ...  # noqa: D102
        @property
        def verdict(self) -> str: ...  # noqa: D102

    @property
    def doubt(self) -> str | None:
        """Why some figure failed its checks, if any did."""
        return None

    @property
    def is_approximate(self) -> bool:
        """Whether some figure rests on Laplace's method or an ELBO."""
        return False

    @property
    def caveat(self) -> str:
        """The label that plots put beside it: "approximate", "doubtful", both or neither."""
        return caveat(self.is_approximate, self.doubt is not None)

    def plot(self, *, backend: Backend = None) -> Any:
        """Draw the main plot. The ``plot_*`` functions offer the others, and more options.

        Parameters
        ----------
        backend : {"matplotlib", "plotly"}, optional
            By default ArviZ's ``rcParams["plot.backend"]``.

        Returns
        -------
        arviz_plots.PlotCollection
        """
        # Plots lie above results, so each is found by its public name, as a user would find it.
        return resolve_name(f"pymc_theories:{self._plot}")(self, backend=backend)

    def _shown(self) -> dict[str, pd.DataFrame | None]:
        """Choose the tables to print, by their captions."""
        return {"": self.table}

    def _captioned(self) -> list[str | pd.DataFrame]:
        shown = ((key, x) for key, x in self._shown().items() if x is not None and len(x))
        return [part for caption, table in shown for part in (*[caption] * bool(caption), table)]

    def __repr__(self) -> str:
        parts = [*self._captioned(), self.verdict]
        return "\n".join(x if isinstance(x, str) else table_text(x, self._most_rows) for x in parts)

    def _repr_html_(self) -> str:
        return result_html([self.verdict, *self._captioned()], self._most_rows)


def checked[T: Result](result: T, unreliable: Unreliable) -> T:
    """Raise a result that is in doubt, unless the user asked to have it marked."""
    if result.doubt is not None and unreliable == "raise":
        raise UnreliableEvidenceError(f"{result.doubt} {HOW_TO_GO_ON}", result)
    return result
