"""A study's models, written out so that a reader can rebuild them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from pymc_theories.comparison.plan import Plan
from pymc_theories.comparison.study import Study

ATTRIBUTE = "specification"
"""Where a study's node of the record holds it."""


@dataclass(frozen=True, eq=False)
class Specification:
    """A study's likelihood, priors and data, as text and tables."""

    text: str
    nulls: Mapping[str, str]
    units: int
    observations: int
    data: Mapping[str, pd.DataFrame] = field(default_factory=dict)

    def to_json(self) -> str:
        """Write it as JSON."""
        return json.dumps(vars(self))

    @classmethod
    def from_json(cls, text: str) -> Specification:
        """Read what `to_json` wrote."""
        return cls(**json.loads(text))


def of(plan: Plan, study: Study) -> Specification:
    """Write out one of a plan's studies."""
    graph = plan.groups(plan.theories[0], [study])[0].template.graph
    lines = [f"{name} ~ {rv.owner.op.name}" for name, rv in (graph.latent | graph.observed).items()]
    nulls = {str(key): "0" for key in plan.tested[plan.theories[0]]}
    return Specification("\n".join(lines), nulls, len(study.units), len(study.units))
