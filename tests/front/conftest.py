import pytest

from pymc_theories.comparison import alternative_fits


@pytest.fixture(autouse=True)
def _no_alternatives(monkeypatch):
    """Spare each added study its refits under other priors, which test_robustness.py covers."""
    monkeypatch.setattr(alternative_fits, "MOST_WORK", 0.0)
