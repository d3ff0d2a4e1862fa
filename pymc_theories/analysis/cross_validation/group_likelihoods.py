"""Each group's likelihood at the posterior draws, with the group's own effects integrated out.

Weights that plug a subject's effects in have a tail too heavy to use. So each draw gets an
importance estimate of p(y_g | the other parameters), among whose particles is the draw's own value
of those effects. The inverse of that estimate then has exactly the mean 1 / p(y_g | y_-g), however
few the particles are, as in conditional importance sampling.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, stats

from pymc_theories.analysis.maximum_likelihood.dependence import moved_terms
from pymc_theories.analysis.unit_effects import restricted
from pymc_theories.comparison.run_draws import posterior_coordinates
from pymc_theories.density.atoms import is_discrete
from pymc_theories.density.forward import Values
from pymc_theories.density.target import Density
from pymc_theories.estimators.base import log_mean_exp, quartile_spread, usable
from pymc_theories.estimators.search import differences

_PARTICLES = 16
"""With so many, the estimates add little to the variance of the weights."""
_NEWTON_STEPS, _NEAR = 4, 0.1
"""A proposal need only be near its peak: within this squared distance, in deviations."""
_DEGREES = 6
"""Those of the Student proposal, whose tails must outlast the integrand's."""
_HELD = 2**21
"""The terms that are in memory at once."""


@dataclass(frozen=True)
class _Groups:
    """A unit's density, as a sum over groups that each have some coordinates to themselves.

    Attributes
    ----------
    columns
        Each group's own coordinates, padded by -1.
    members
        Which terms belong to each group: its observations, and the priors of its own coordinates.
    """

    density: Density
    columns: np.ndarray
    members: sparse.csr_array

    def heights(self, x: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Evaluate each group at several values of its own, ``(draws, groups, values, dim)``."""
        is_real, count = self.columns >= 0, own.shape[2]
        points, values = np.repeat(x[:, None], count, 1), own.swapaxes(1, 2)
        points[..., self.columns[is_real]] = values[..., is_real]
        terms = np.hstack(_terms(self.density, points.reshape(-1, x.shape[1])))
        found = (self.members @ terms.T).T.reshape(len(x), count, -1)
        # The padding is standard normal, so it integrates to one.
        found -= (~is_real * (values**2 + np.log(2 * np.pi))).sum(-1) / 2
        return usable(found).swapaxes(1, 2)


def _terms(density: Density, x: np.ndarray) -> list[np.ndarray]:
    """Evaluate the log density element by element: the observations, and then each site."""
    names = [*density.audit.graph.observed, *(site.name for site in density.audit.sites)]
    found = density.run("elements", lambda: [density.terms.factors[n] for n in names], x[None])
    return [y.reshape(len(x), -1) for y in found]


def _grouped(density: Density, x: np.ndarray, codes: np.ndarray) -> _Groups | None:
    """Find the coordinates that belong to one group, with a prior that integrates to one."""
    shaped, sites = restricted(density.audit), density.audit.sites
    steps, start = quartile_spread(x)[1], x[0]
    links = moved_terms(lambda marks: np.hstack(_terms(density, start + marks * steps)), len(start))
    sizes = [y.shape[1] for y in _terms(density, x[:1])][-len(sites) :]
    site_of_term = np.r_[np.full(len(codes), -1), np.repeat(range(len(sites)), sizes)]
    site_of, owner = np.empty(len(start), int), np.full(len(start), -1)
    for i, site in enumerate(sites):
        site_of[density.layout[site.name]] = i
        is_eligible = site.shape and site.name not in shaped and not is_discrete(site.rv)
        for column in np.r_[density.layout[site.name]] if is_eligible else ():
            # One element of a multivariate draw goes with the others, even if no row reads it.
            together = links[:, links[column] & (site_of_term == i)].any(1)
            touched = np.unique(codes[links[together][:, : len(codes)].any(0)])
            owner[column] = touched[0] if len(touched) == 1 else -1
    owner[density.given] = -1
    is_drawn = links & (site_of[:, None] == site_of_term)

    def members() -> np.ndarray:
        return np.stack([links[owner == g].any(0) for g in range(codes.max() + 1)])

    while (owner >= 0).any():
        terms = members()
        # A prior's term must be that of coordinates of its group alone, or it is not normalised.
        is_foreign = np.stack([is_drawn[owner != g].any(0) for g in range(len(terms))])
        is_bad = (terms & is_foreign).any(0) | (terms.sum(0) > 1)
        dropped = (owner >= 0) & links[:, is_bad].any(1)
        if not dropped.any() and np.bincount(owner + 1)[1:].max() > differences.MOST_DIMENSIONS:
            dropped = (owner >= 0) & (site_of == np.bincount(site_of[owner >= 0]).argmax())
        if not dropped.any():
            break
        owner[dropped] = -1
    else:
        return None
    terms[:, : len(codes)] = np.arange(len(terms))[:, None] == codes
    columns = np.full((len(terms), np.bincount(owner + 1)[1:].max()), -1)
    for g, row in enumerate(columns):
        row[: (owner == g).sum()] = np.flatnonzero(owner == g)
    return _Groups(density, columns, sparse.csr_array(terms, dtype=float))


def group_likelihoods(
    density: Density, draws: Values, size: int, codes: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """Give two estimates of each group's log likelihood, shaped ``(2, draws, groups)``.

    The first is for its inverse to be averaged, and the second is for itself to be. There are none
    if no group has effects of its own.
    """
    if density.audit.expanded or not density.width:
        return None
    density = density.non_centred()
    x = posterior_coordinates(density, draws, size)[0]
    if (groups := _grouped(density, x, codes)) is None:
        return None
    own = np.where(groups.columns >= 0, x[:, groups.columns], 0.0)
    own += (groups.columns < 0) * rng.standard_normal(own.shape)
    # The search must not start at a draw's own value, or the proposal would depend on that.
    centre, widths = (y[:, 0] for y in quartile_spread(own.swapaxes(0, 1)))
    points = max(_PARTICLES, len(differences.stencil(own.shape[-1])))
    parts = min(size * points * groups.members.shape[1] // _HELD + 1, size)
    return np.hstack(
        [
            _estimates(groups, x[some], own[some], centre, widths, rng)
            for some in np.array_split(np.arange(size), parts)
        ]
    )


def _estimates(
    groups: _Groups,
    x: np.ndarray,
    own: np.ndarray,
    centre: np.ndarray,
    widths: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    start, dim = np.broadcast_to(centre, own.shape), own.shape[-1]
    peak = differences.peaks(
        lambda rows, y: groups.heights(x[rows], y), start, widths, _NEWTON_STEPS, _NEAR
    )
    shape = *own.shape[:2], _PARTICLES
    z = rng.standard_normal((*shape, dim)) / np.sqrt(
        rng.chisquare(_DEGREES, (*shape, 1)) / _DEGREES
    )
    z[:, :, 0] = np.linalg.solve(peak.factor, (own - peak.x)[..., None])[..., 0]
    proposal = stats.multivariate_t(np.zeros(dim), df=_DEGREES).logpdf(z.reshape(-1, dim))
    log_weights = groups.heights(x, peak.x[:, :, None] + z @ peak.factor.mT)
    log_weights += peak.log_volume[..., None] - proposal.reshape(shape)
    return np.stack([log_mean_exp(log_weights), log_mean_exp(log_weights[..., 1:])])
