"""The fixed alternatives to a comparison's priors and poolings, and their evidence as stored."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Literal

ATTRIBUTE = "robustness"
"""The attribute, on the node of the first study that was fitted with them, that holds `Checks`."""
TOO_COSTLY = "it would take too much computing"

type Way = Literal["independent", "shared", "varying"]


@dataclass(frozen=True)
class Alternative:
    """One change to an analysis: a `factor` on the priors' widths, or another `way` to pool."""

    name: str
    condition: str
    """What it assumes, in lay words that can follow "if"."""
    factor: float = 1.0
    way: Way | None = None
    across_studies: bool = False


ALTERNATIVES = (
    Alternative("priors half as wide", "the ranges of plausible effects are half as wide", 0.5),
    Alternative("priors twice as wide", "the ranges of plausible effects are twice as wide", 2.0),
    Alternative(
        "units independent",
        "the subjects or sites of a study have unrelated effects",
        way="independent",
    ),
    Alternative("units shared", "the subjects or sites of a study share one effect", way="shared"),
    Alternative(
        "units varying",
        "the subjects or sites of a study have effects that scatter around an average",
        way="varying",
    ),
    Alternative(
        "studies independent",
        "the studies have unrelated effects",
        way="independent",
        across_studies=True,
    ),
    Alternative(
        "studies shared", "the studies share one effect", way="shared", across_studies=True
    ),
    Alternative(
        "studies varying",
        "the studies have effects that scatter around an average",
        way="varying",
        across_studies=True,
    ),
)


@dataclass(frozen=True)
class Refit:
    """The evidence of the studies that one alternative changes, or the `reason` that it has none.

    It is kept by branch, since a hedge is one bet for all the studies of a ledger.
    """

    studies: Sequence[str]
    change: str = ""
    """What was changed, exactly enough to repeat it."""
    reason: str = ""
    runs: Sequence[Sequence[float]] = ()
    """Each run's log evidence and its error."""
    uses: Sequence[Sequence[int]] = ()
    """The runs that add up to each branch of the theories as they are stated."""


@dataclass(frozen=True)
class Checks:
    """What was found for some studies that were fitted together."""

    disputed: Mapping[str, Sequence[str]]
    """The variables that the theories dispute, for every one of those studies."""
    refits: Mapping[str, Refit] = field(default_factory=dict)
    """By the name of each alternative that changes any of them."""

    def to_json(self) -> str:
        """Write the text that a record stores."""
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Checks:
        """Read that text."""
        found = json.loads(text)
        return cls(found["disputed"], {name: Refit(**x) for name, x in found["refits"].items()})
