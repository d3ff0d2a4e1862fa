"""The one progress bar that long work shows."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich import progress
from rich.console import Console

_STEP = ContextVar[Callable[[str], None] | None]("step", default=None)


def show_step(name: str, error: float) -> None:
    """Name, on the bar if there is one, the step that is running and the error that it reached."""
    if (show := _STEP.get()) is not None:
        show(name if math.isnan(error) else f"{name}, se {error:.2g}")


@contextmanager
def progress_bar(label: str, total: int | None, show: bool) -> Iterator[Callable[[int], None]]:
    """Show a bar, with the time left if `total` is known. Yield the function that advances it."""
    if not show:
        yield lambda steps: None
        return
    columns = [progress.TextColumn(label), progress.BarColumn(), progress.TimeElapsedColumn()]
    if total is not None:
        columns[2:] = (
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left"),
        )
    columns.append(progress.TextColumn("{task.description}"))
    console = Console(stderr=True)
    # A log file gets the finished bar, and a screen is left clean.
    transient = total is None or console.is_terminal or console.is_jupyter
    if total is None and not (console.is_terminal or console.is_jupyter):
        yield lambda steps: None
        return
    with progress.Progress(
        *columns, console=console, transient=transient, speed_estimate_period=600
    ) as bar:
        task = bar.add_task("", total=total)
        token = _STEP.set(lambda text: bar.update(task, description=text))
        try:
            yield lambda steps: bar.advance(task, steps)
        finally:
            _STEP.reset(token)
