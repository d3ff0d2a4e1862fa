"""The one way that tests hold an evidence to a known answer."""

import pymc_theories as pmt


def evidence_of(model, method="auto", seed=0, **options):
    return pmt.evidence(model, method, random_seed=seed, progressbar=False, **options)


def check_evidence(model, truth, method="auto", slack=1e-4, **options):
    """The estimate must lie within four of its own errors of `truth`, itself good to `slack`."""
    result = evidence_of(model, method, **options)
    assert abs(result.log_evidence - truth) <= min(4 * result.se + slack, 0.1), (result, truth)
    return result
