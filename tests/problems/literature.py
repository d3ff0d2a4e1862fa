"""Models from the statistical and cognitive literature, with the priors usual there.

Most of the truths are importance samples of a hand-marginalised density, good to
``SAMPLED_ERROR`` nats.
"""

import warnings
from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import optimize, special, stats

from tests.problems.truth import (
    Problem,
    converged,
    integrate,
    log_binomial,
    log_choose,
    log_normal,
    midpoints,
)

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from pymc_extras.distributions import GenExtreme

SAMPLED_ERROR = 0.01
SAMPLER_SEED = 0


def sobol(rng: np.random.Generator, dimensions: int, power: int) -> np.ndarray:
    """``2**power`` scrambled points, strictly inside the unit cube."""
    return stats.qmc.Sobol(dimensions, rng=rng).random_base2(power) + 2.0**-31


def agreed(estimates: list[float]) -> float:
    """Pool independent log estimates, provided that they agree."""
    error = np.std(estimates, ddof=1) / np.sqrt(len(estimates))
    if not error < SAMPLED_ERROR / 3:
        raise ArithmeticError(f"The importance samples disagree: {estimates}.")
    return float(special.logsumexp(estimates) - np.log(len(estimates)))


def sampled(log_density: Callable[..., np.ndarray], start: list[float], power: int = 13) -> float:
    """The log integral over the real line, by a Student proposal fitted to weighted draws."""
    rng = np.random.default_rng(SAMPLER_SEED)

    def weigh(mean, cov, power):
        u = sobol(rng, len(start) + 1, power)
        z = special.ndtri(u[:, 1:]) / np.sqrt(special.chdtri(4, u[:, :1]) / 4)
        x = mean + z @ np.linalg.cholesky(cov).T
        with np.errstate(all="ignore"):  # The proposal's farthest draws overflow.
            values = log_density(*x.T)
        values = np.where(np.isnan(values), -np.inf, values)
        return x, values - stats.multivariate_t(mean, cov, df=4).logpdf(x)

    with np.errstate(all="ignore"):
        peak = optimize.minimize(lambda x: -log_density(*x[:, None])[0], start)
    mean, cov = peak.x, 2 * peak.hess_inv
    for _ in range(4):
        x, log_weights = weigh(mean, cov, power - 1)
        weights = special.softmax(log_weights)
        mean, cov = weights @ x, 1.3 * np.cov(x.T, aweights=weights)
    totals = [special.logsumexp(weigh(mean, cov, power)[1]) for _ in range(6)]
    return agreed([total - power * np.log(2) for total in totals])


def log_gamma_of_log(log_x: np.ndarray, shape: float, rate: float) -> np.ndarray:
    """The log density of the logarithm of a gamma variable."""
    return shape * (log_x + np.log(rate)) - rate * np.exp(log_x) - special.gammaln(shape)


def log_uniform_of_logit(logit: np.ndarray) -> np.ndarray:
    """The log density of the logit of a uniform variable."""
    return special.log_expit(logit) + special.log_expit(-logit)


def logit_mixed(k, n, fixed, random, log_prior, upper: float) -> float:
    """Binomial logits with N(0, 100) fixed effects, and random ones whose sd is below ``upper``."""
    rng = np.random.default_rng(SAMPLER_SEED)
    sds, step = midpoints(0, upper, 40)
    slices = []
    for sd in sds:
        design = np.hstack([100 * fixed, sd * random])
        mode = np.zeros(design.shape[1])
        for _ in range(15):
            p = special.expit(design @ mode)
            curvature = design.T * (n * p * (1 - p)) @ design + np.eye(len(mode))
            mode += np.linalg.solve(curvature, design.T @ (k - n * p) - mode)
        root = 1.04 * np.linalg.cholesky(np.linalg.inv(curvature))
        z = special.ndtri([sobol(rng, len(mode), 8) for _ in range(12)])
        z = np.concatenate([z, -z], axis=1)
        x = mode + z @ root.T
        logits = x @ design.T
        fit = logits @ k - np.logaddexp(0, logits) @ n + log_choose(n, k).sum()
        log_weights = fit + (z**2 - x**2).sum(-1) / 2 + np.log(root.diagonal()).sum()
        slices.append(special.logsumexp(log_weights, 1) + np.log(step / 512) + log_prior(sd))
    totals = special.logsumexp(slices, 0)
    if (slices[-1] - totals).max() > np.log(1e-5):
        raise ArithmeticError("The grid stops at too small an sd.")
    return agreed(list(totals))


def n_mixture(seed: int) -> Problem:
    """Four imperfect counts at each of fifty sites, whose abundances are latent (Royle, 2004)."""
    rng = np.random.default_rng(seed)
    cover = rng.uniform(-1, 1, 50)
    y = rng.binomial(rng.poisson(np.exp(1.3 + 0.6 * cover)), 0.6, (4, 50))
    with pm.Model() as model:
        mean = pm.math.exp(pm.Normal("a", 0, 10) + pm.Normal("b", 0, 10) * cover)
        abundance = pm.Poisson("N", mean, initval=y.max(0) + 1)
        pm.Binomial("y", abundance, pm.Uniform("p"), observed=y)
    sizes = y.max(0)[:, None] + np.arange(40)
    ways = log_choose(sizes, y[..., None]).sum(0) - special.gammaln(sizes + 1)

    def joint(a, b, logit):
        log_mean = a[:, None] + b[:, None] * cover
        unseen = log_mean + 4 * special.log_expit(-logit)[:, None]
        series = np.polynomial.polynomial.polyval(np.exp(unseen), np.exp(ways.T), tensor=False)
        fit = (np.log(series) + y.max(0) * unseen - np.exp(log_mean)).sum(1) + y.sum() * logit
        fit = np.where(np.isfinite(fit), fit, -np.inf)
        return fit + log_normal(a, 0, 10) + log_normal(b, 0, 10) + log_uniform_of_logit(logit)

    return model, sampled(joint, [1.3, 0.6, 0.4], 12)


def capture_recapture(seed: int) -> Problem:
    """Uneven catchability, with the data padded to 150 rows (Royle, Dorazio and Link, 2007)."""
    rng = np.random.default_rng(seed)
    y = np.zeros(150, int)
    y[:80] = rng.binomial(6, special.expit(rng.normal(-1, 0.8, 80)))
    with pm.Model() as model:
        real = pm.Bernoulli("real", pm.Uniform("psi"), shape=150, initval=np.ones(150, int))
        centre = pm.math.logit(pm.Uniform("mean_p"))
        logits = pm.Normal("logit", centre, pm.Uniform("sd", 0, 5), shape=150)
        pm.Binomial("y", 6, real * pm.math.sigmoid(logits), observed=y)
    counts, (z, step) = np.bincount(y, minlength=7), midpoints(-7, 7, 100)
    missed = np.arange(counts[0] + 1)
    psi = log_choose(counts[0], missed)
    psi += special.betaln(151 - counts[0] + missed, counts[0] - missed + 1)
    centres, centre_step = midpoints(-12, 2, 280)
    sds, sd_step = midpoints(0, 5, 100)
    logit = centres[:, None, None] + sds[:, None] * z
    cells = [np.exp(log_binomial(k, 6, logit)) @ stats.norm.pdf(z) * step for k in range(7)]
    cells = np.log(np.stack(cells, -1))
    fit = cells[..., 1:] @ counts[1:] + special.logsumexp(psi + cells[..., :1] * missed, -1)
    total = special.logsumexp(fit + log_uniform_of_logit(centres)[:, None])
    return model, float(total + np.log(centre_step * sd_step / 5))


def paired_comparisons(seed: int) -> Problem:
    """Thirty-two players, each of whom meets every other once (Bradley and Terry, 1952)."""
    rng = np.random.default_rng(seed)
    first, second = np.triu_indices(32, 1)
    design = np.eye(32)[first] - np.eye(32)[second]
    won = rng.binomial(1, special.expit(design @ rng.normal(0, 0.8, 32)))
    with pm.Model() as model:
        ability = pm.Normal("ability", 0, pm.LogNormal("sd", 0, 0.5), shape=32)
        pm.Bernoulli("won", logit_p=ability[first] - ability[second], observed=won)
    prior = stats.lognorm(0.5).logpdf
    return model, logit_mixed(won, np.ones_like(won), design[:, :0], design, prior, 2.6)


def annual_maxima(seed: int) -> Problem:
    """Sixty-five extreme sea levels, under a law whose support moves with its parameters."""
    y = stats.genextreme.rvs(0.1, 3.9, 0.2, size=65, random_state=np.random.default_rng(seed))
    with pm.Model() as model:
        location, scale = pm.Normal("mu", 0, 100), pm.HalfNormal("sigma", 10)
        shape = pm.TruncatedNormal("xi", 0, 0.2, lower=-0.6, upper=0.6)
        GenExtreme("y", mu=location, sigma=scale, xi=shape, observed=y)

    def joint(mu, log_sigma, logit):
        sigma, xi = np.exp(log_sigma), 1.2 * special.expit(logit) - 0.6
        fit = stats.genextreme.logpdf(y[:, None], -xi, mu, sigma).sum(0)
        prior = log_normal(mu, 0, 100) + stats.halfnorm.logpdf(sigma, 0, 10)
        prior += stats.truncnorm.logpdf(xi, -3, 3, 0, 0.2)
        return fit + prior + log_sigma + np.log(1.2) + log_uniform_of_logit(logit)

    return model, sampled(joint, [3.9, -1.5, -0.1], 12)


def shared_frailty(seed: int) -> Problem:
    """Forty pairs of censored Weibull times, each pair sharing a gamma frailty (Clayton, 1978)."""
    rng = np.random.default_rng(seed)
    treated = rng.integers(2, size=40)
    rate = rng.gamma(2, 0.5, 40) * np.exp(-5 - treated)
    failure = (rng.exponential(size=(2, 40)) / rate) ** (1 / 1.2)
    end = rng.uniform(100, 600, (2, 40))
    time, failed = np.minimum(failure, end), failure < end
    with pm.Model() as model:
        precision = pm.Gamma("precision", 0.01, 0.01)
        shape = pm.Gamma("shape", 1, 0.001, initval=1)
        frailty = pm.Gamma("frailty", precision, precision, shape=40)
        risk = frailty * pm.math.exp(pm.Normal("a", 0, 100) + pm.Normal("b", 0, 100) * treated)
        log_hazard = pm.math.log(risk * shape) + (shape - 1) * np.log(time)
        pm.Potential("times", failed * log_hazard - risk * time**shape)
    events = failed.sum(0)

    def joint(a, b, log_shape, log_precision):
        shape, k = np.exp(log_shape), np.exp(log_precision)[:, None]
        log_risk = a[:, None] + b[:, None] * treated
        exposure = np.exp(log_risk) * (time ** shape[:, None, None]).sum(1)
        pairs = events * log_risk - (k + events) * np.log1p(exposure / k)
        pairs += (events == 2) * np.log1p(1 / k)
        fit = pairs.sum(1) + events.sum() * log_shape + (shape - 1) * np.log(time[failed]).sum()
        prior = log_gamma_of_log(log_shape, 1, 0.001) + log_gamma_of_log(log_precision, 0.01, 0.01)
        return fit + prior + log_normal(a, 0, 100) + log_normal(b, 0, 100)

    return model, sampled(joint, [-5, -1, 0.2, 0.7], 17)


def network_meta_analysis(seed: int) -> Problem:
    """Twenty-four two-arm trials of four treatments, with vague priors (Lu and Ades, 2004)."""
    rng = np.random.default_rng(seed)
    control, active = np.tile(np.triu_indices(4, 1), 4)
    contrast = (np.eye(4)[active] - np.eye(4)[control])[:, 1:]
    effects = rng.normal(contrast @ [0.4, 0.7, 1.0], 0.25)
    n = np.tile(rng.integers(60, 400, 24), (2, 1))
    k = rng.binomial(n, special.expit(rng.normal(-1.5, 0.5, 24) + np.outer([0, 1], effects)))
    with pm.Model() as model:
        baseline, d = pm.Normal("baseline", 0, 100, shape=24), pm.Normal("d", 0, 100, shape=3)
        delta = pm.Normal("delta", contrast @ d, pm.Uniform("tau", 0, 5))
        pm.Binomial("k", n, logit_p=pt.stack([baseline, baseline + delta]), observed=k)
    fixed = np.block([[np.eye(24), 0 * contrast], [np.eye(24), contrast]])
    random = np.eye(48)[:, 24:]
    return model, logit_mixed(k.ravel(), n.ravel(), fixed, random, lambda sd: -np.log(5), 1.3)


def local_linear_trend(seed: int) -> Problem:
    """Eighty noisy readings of a level and a slope that both drift (Harvey, 1989)."""
    rng = np.random.default_rng(seed)
    y = rng.normal(np.cumsum(rng.normal(np.cumsum(rng.normal(0, 0.1, 80)), 0.5)), 1)
    with pm.Model() as model:
        sd = pm.HalfCauchy("sd", 2.5, shape=3)
        slope = pm.GaussianRandomWalk("slope", sigma=sd[0], init_dist=pm.Normal.dist(), shape=80)
        start = pm.Normal.dist(0, 10)
        drift = pm.GaussianRandomWalk("drift", sigma=sd[1], init_dist=start, shape=80)
        pm.Normal("y", drift + slope.cumsum(), sd[2], observed=y)

    def joint(*log_sds):
        sds = np.exp(log_sds)
        total = (stats.halfcauchy.logpdf(sds, 0, 2.5) + log_sds).sum(0)
        slope_noise, level_noise, noise = sds**2
        level, slope, level_var, cov, slope_var = 0.0, 0.0, 101.0, 1.0, 1.0
        for value in y:
            error, var = value - level, level_var + noise
            total -= (np.log(2 * np.pi * var) + error**2 / var) / 2
            slope = slope + cov / var * error
            level = level + level_var / var * error + slope
            slope_var = slope_var - cov**2 / var + slope_noise
            level_var = (level_var + 2 * cov) * noise / var + slope_var + level_noise
            cov = cov * noise / var + slope_var
        return total

    return model, sampled(joint, [-2.3, -0.7, 0], 16)


def pair_clustering(seed: int) -> Problem:
    """A processing tree for recall whose three rates vary by person (Smith, Batchelder, 2010)."""
    rng = np.random.default_rng(seed)

    def tree(c, r, u):
        alone = [(1 - c) * u**2, 2 * (1 - c) * u * (1 - u)]
        return [c * r, *alone, c * (1 - r) + (1 - c) * (1 - u) ** 2]

    y = rng.multinomial(20, np.transpose(tree(*rng.beta([5, 6, 4], [5, 4, 6], (21, 3)).T)))
    with pm.Model() as model:
        a, b = pm.Gamma("a", 1, 0.1, shape=(3, 1)), pm.Gamma("b", 1, 0.1, shape=(3, 1))
        rates = pm.Beta("rates", a, b, shape=(3, 21))
        pm.Multinomial("y", 20, pt.stack(tree(rates[0], rates[1], rates[2]), 1), observed=y)
    orders = 21 * special.gammaln(21) - special.gammaln(y + 1).sum() + y[:, 2].sum() * np.log(2)

    def joint(*coordinates):
        # The sinh draws in a long tail, where everything clustered is retrieved.
        logit, log_sum = np.sinh(coordinates[:3]), np.array(coordinates[3:])
        logs = np.concatenate([log_sum + special.log_expit(sign * logit) for sign in (1, -1)])
        a, b = np.exp(logs[:3]), np.exp(logs[3:])
        steps = np.arange(-1, 40)[:, None, None]
        rising = [np.where(steps < 0, 1, x + steps).cumprod(0) for x in (a, b, a + b)]

        def moment(rate, hits, misses):
            return rising[0][hits, rate] / rising[2][hits + misses, rate] * rising[1][misses, rate]

        total = orders + log_gamma_of_log(logs, 1, 0.1).sum(0) + np.log1p(logit**2).sum(0) / 2
        for together, apart, one, neither in y:
            lost = np.arange(neither + 1)  # Pairs that were clustered, but not retrieved.
            terms = moment(0, together + lost, 20 - together - lost) * moment(1, together, lost)
            terms *= moment(2, 2 * apart + one, one + 2 * (neither - lost))
            total += np.log(special.comb(neither, lost) @ terms)
        return total

    return model, sampled(joint, [0, 0, 0, 2.5, 2.5, 2.5], 15)


def count_autoregression(seed: int) -> Problem:
    """A scan over 200 counts whose mean feeds back on itself (Ferland, Latour, Oraichi, 2006)."""
    rng = np.random.default_rng(seed)
    y, mean = np.zeros(200, int), 5.0
    for t in range(200):
        y[t] = rng.poisson(mean)
        mean = 1 + 0.3 * y[t] + 0.5 * mean
    with pm.Model() as model:
        base, w = pm.Exponential("base", 0.1), pm.Dirichlet("w", np.ones(3))
        means = pytensor.scan(
            lambda count, mean, base, w: base + w[0] * count + w[1] * mean,
            sequences=pt.as_tensor(y[:-1].astype(float)),
            outputs_info=pt.constant(5.0, dtype="float64"),
            non_sequences=[base, w],
            return_updates=False,
        )
        pm.Poisson("y", means, observed=y[1:])

    def rule(fraction):
        nodes, weights = special.roots_sh_legendre(round(90 * fraction))
        old, share, height = np.meshgrid(nodes, nodes, nodes, indexing="ij", sparse=True)
        highest = 8 * (1 - old) + 0.05
        base, new, mean = highest * height, (1 - old) * share, 5.0
        total = np.log(2 * (1 - old) * highest) + stats.expon.logpdf(base, scale=10)
        for t in range(1, 200):
            mean = base + new * y[t - 1] + old * mean
            total = total + y[t] * np.log(mean) - mean
        volumes = np.einsum("i,j,k", weights, weights, weights)
        return special.logsumexp(total, b=volumes) - special.gammaln(y[1:] + 1).sum()

    return model, converged(rule)


def aliased_sinusoid(seed: int) -> Problem:
    """A star seen on 25 nights at about the same hour, so that its frequency has daily aliases."""
    rng = np.random.default_rng(seed)
    time = rng.choice(60, 25, replace=False) - 30 + rng.normal(0, 0.02, 25)
    y = rng.normal(1 + 4 * np.sin(2 * np.pi * 0.23 * time + 1), 2)
    with pm.Model() as model:
        phase = 2 * np.pi * pm.Uniform("frequency", 0, 2) * time
        b = pm.Normal("b", 0, 10, shape=3)
        mean = b[0] + b[1] * pm.math.sin(phase) + b[2] * pm.math.cos(phase)
        pm.Normal("y", mean, pm.LogNormal("sigma", 0, 1), observed=y)

    def joint(frequency, log_sigma):
        phase = 2 * np.pi * frequency * time
        design = np.stack([np.ones_like(phase), np.sin(phase), np.cos(phase)], -1)
        u, singular, _ = np.linalg.svd(design, full_matrices=False)
        along, noise = (y @ u)[:, None] ** 2, np.exp(2 * log_sigma)
        var = noise[..., None] + 100 * singular[:, None] ** 2
        deviance = (np.log(var) + along / var).sum(-1) + (y @ y - along.sum(-1)) / noise
        deviance += 44 * log_sigma + 25 * np.log(2 * np.pi)
        return log_normal(log_sigma) - np.log(2) - deviance / 2

    return model, integrate(joint, (0, 2, 12_000), (-1, 3, 60), bounded=True)


PROBLEMS = [
    n_mixture,
    capture_recapture,
    paired_comparisons,
    annual_maxima,
    shared_frailty,
    network_meta_analysis,
    local_linear_trend,
    pair_clustering,
    count_autoregression,
    aliased_sinusoid,
]
