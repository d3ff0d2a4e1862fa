"""PyMC models whose log evidence is known without PyMC.

``PROBLEMS[name](seed)`` simulates data and returns ``(model, log_evidence)``. The evidence is that
under the *normalised* prior, which is not always what ``model.logp()`` integrates to. It is a
closed form or a quadrature in NumPy and SciPy, good to ``TRUTH_ERROR`` nats. Every Potential in
these models is part of the likelihood. The problems in ``literature`` stand apart, since their
truths are less precise.
"""

from tests.problems import discrete, features, geometry, hierarchies, large, modes, priors, regular
from tests.problems.truth import TRUTH_ERROR, Problem

__all__ = ["PROBLEMS", "TRUTH_ERROR", "Problem"]

PROBLEMS = {
    build.__name__: build
    for kind in (regular, geometry, modes, hierarchies, discrete, priors, features, large)
    for build in kind.PROBLEMS
}
