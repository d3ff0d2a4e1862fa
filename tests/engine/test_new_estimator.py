"""An estimator is added by one class and one entry in the registry."""

from dataclasses import dataclass
from typing import get_args

import pytest

from pymc_theories.engine import methods
from pymc_theories.engine.attempts import Attempt, Estimator
from pymc_theories.estimators import importance
from tests.engine.checks import evidence_of
from tests.problems import PROBLEMS


@dataclass(frozen=True)
class PriorSampling(Estimator):
    name: str = "prior sampling"

    def attempts(self, structure, rng, tolerance):
        density = structure.density
        points = density.evaluate(density.draw([rng], 2**16))[0]
        sample = importance.Sample(points, points.density - points.base)
        yield Attempt(density, importance.judged(sample, least=100, batches=1))


def test_a_registered_estimator_runs_under_its_own_method(monkeypatch):
    monkeypatch.setitem(methods.REGISTRY, "prior", methods.Recipe(lambda _: [PriorSampling()]))
    model, truth = PROBLEMS["beta_binomial"](0)
    result = evidence_of(model, "prior")
    assert result.attempts["outcome"].to_dict() == {"prior sampling": "accepted"}
    assert result.log_evidence == pytest.approx(truth, abs=4 * result.se)


def test_the_annotation_lists_the_registered_methods():
    assert get_args(methods.Method) == tuple(methods.REGISTRY)
