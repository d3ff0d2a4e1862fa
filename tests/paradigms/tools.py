"""Shortcuts that the paradigms' tests share."""

import numpy as np
import pymc as pm
from pytensor.compile import Mode

import pymc_theories as pmt


def log_likelihood(model: pm.Model, values: dict) -> float:
    """Evaluate the likelihood with PyMC alone."""
    fixed = pm.do(model, {name: np.asarray(x, float) for name, x in values.items()})
    return float(fixed.observedlogp.eval(mode=Mode(linker="py", optimizer="fast_compile")))


def log_evidence(model: pm.Model, predictions: dict | None = None, **options) -> float:
    model = pmt.Theory("theory", predictions or {}).apply(model)
    return pmt.evidence(model, random_seed=1, progressbar=False, **options).log_evidence


def winner(model: pm.Model, effects: list[str]) -> str:
    """Find which one of some effects explains the data best, with the others absent."""
    scores = {
        kept: log_evidence(model, {name: pmt.Absent() for name in effects if name != kept})
        for kept in effects
    }
    return max(scores, key=scores.get)


def compared(paradigm, data, theories=None) -> pmt.Comparison:
    """Compare some theories, by default the paradigm's own, on one table."""
    study = pmt.Study("study", paradigm, data)
    return pmt.compare(theories or paradigm.theories(), study, random_seed=1, progressbar=False)


def assert_log_bf(paradigm, data, predictions: dict, expected: float) -> None:
    """Hold the log Bayes factor of some effects, against their absence, to its error bar."""
    absent = dict.fromkeys(predictions, pmt.Absent())
    rivals = [pmt.Theory("effect", predictions), pmt.Theory("null", absent)]
    table = compared(paradigm, data, rivals).table
    found = table.log_evidence["effect"] - table.log_evidence["null"]
    assert abs(found - expected) < 4 * np.hypot(*table.se) + 1e-6 < 0.05
