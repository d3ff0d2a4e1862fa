"""What a report is made of. A block holds plain text, which each format's writer escapes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from pymc_theories.results import Result

ALL_ROWS = 2000
"""Where a report cuts a table short."""

type Block = Section | Paragraph | Table | Verbatim | Listing | Folded | Figure


@dataclass(frozen=True)
class Section:
    """A heading over blocks, which may be sections. Without any, it is left out."""

    title: str
    blocks: Iterable[Block]


@dataclass(frozen=True)
class Paragraph:
    """Running text, in which each line is a paragraph. A strong one stands out."""

    text: str
    is_strong: bool = False

    @property
    def lines(self) -> list[str]:
        """The lines that are not blank."""
        return [line.strip() for line in self.text.splitlines() if line.strip()]


@dataclass(frozen=True, eq=False)
class Table:
    """A table with its index. It is rounded, and a column ``x_se`` stands beside ``x``."""

    frame: pd.DataFrame


@dataclass(frozen=True)
class Verbatim:
    """Lines as they are, beside a stripe of colour."""

    text: str
    color: str | None = None


@dataclass(frozen=True)
class Listing:
    """A list."""

    items: Iterable[str]


@dataclass(frozen=True)
class Folded:
    """Blocks that a screen hides behind a line that opens them, and that paper shows."""

    summary: str
    blocks: Iterable[Block]


@dataclass(frozen=True)
class Figure:
    """A plot that is yet to be drawn. The caption's first sentence names it."""

    caption: str
    plot: Callable[..., Any]

    @property
    def name(self) -> str:
        """The caption's first sentence."""
        return self.caption.partition(". ")[0].removesuffix(".")


def figure(caption: str, plot: Callable[..., Any], *arguments: Any, **options: Any) -> Figure:
    """Show a plot. If it raises a ValueError, the report gives that reason in its place."""
    return Figure(caption, partial(plot, *arguments, **options))


def result_blocks(result: Result) -> Iterator[Block]:
    """Show a result as it prints: its verdict, and its tables under their captions."""
    for part in [result.verdict, *result._captioned()]:
        yield Paragraph(part) if isinstance(part, str) else Table(part)


def settled(blocks: Iterable[Block]) -> list[Block]:
    """Run every generator among some blocks, and leave out whatever is empty."""
    found: list[Block] = []
    for block in blocks:
        match block:
            case Section() | Folded():
                found += [replace(block, blocks=own)] if (own := settled(block.blocks)) else []
            case Listing():
                found += [Listing(items)] if (items := list(block.items)) else []
            case Paragraph():
                found += [block] * bool(block.lines)
            case _:
                found.append(block)
    return found
