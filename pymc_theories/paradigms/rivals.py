"""Sets of theories that many fields compare by convention."""

from collections.abc import Sequence
from itertools import combinations

from pymc_theories.theory.predictions import Absent, Present
from pymc_theories.theory.theory import Theory


def null_and_effect(effect: str) -> list[Theory]:
    """Give the two sides of a two-sided test."""
    return [Theory("null", {effect: Absent()}), Theory("effect", {effect: Present()})]


def keeping(name: str, kept: Sequence[str], effects: Sequence[str]) -> Theory:
    """Give the theory that some effects are present, and the others absent."""
    return Theory(name, {x: Present() if x in kept else Absent() for x in effects})


def subsets(effects: Sequence[str], least: int = 0) -> list[Theory]:
    """Give a theory for each subset of some effects, named as ``"a + b"`` or ``"null"``."""
    sizes = range(least, len(effects) + 1)
    chosen = (kept for size in sizes for kept in combinations(effects, size))
    return [keeping(" + ".join(kept) or "null", kept, effects) for kept in chosen]
