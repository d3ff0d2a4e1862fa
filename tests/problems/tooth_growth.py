"""Tooth growth in 60 guinea pigs (Crampton 1947), and closed forms for linear models of it."""

import numpy as np
import pandas as pd
from scipy import special, stats

LENGTHS = """
4.2 11.5 7.3 5.8 6.4 10 11.2 11.2 5.2 7 16.5 16.5 15.2 17.3 22.5 17.3 13.6 14.5 18.8 15.5
23.6 18.5 33.9 25.5 26.4 32.5 26.7 21.5 23.3 29.5 15.2 21.5 17.6 9.7 14.5 10 8.2 9.4 16.5 9.7
19.7 23.3 23.6 26.4 20 25.2 25.8 21.2 14.5 27.3 25.5 26.4 22.4 24.5 24.8 30.9 26.4 27.3 29.4 23
"""
TEETH = pd.DataFrame(
    {
        "len": np.array(LENGTHS.split(), float),
        "supp": pd.Categorical(np.repeat(["VC", "OJ"], 30)),
        "dose": pd.Categorical(np.tile(np.repeat(["low", "mid", "high"], 10), 2)),
        "mg": np.tile(np.repeat([0.5, 1, 2], 10), 2),
        "cage": pd.Categorical(list("abcde") * 12),
    }
)


def automatic_log_evidence(columns, whole):
    """Integrate a centred regression under Bambi's priors for a model with the `whole` columns."""
    y, spread = TEETH["len"].to_numpy(), TEETH["len"].std(ddof=0)
    scaled = 2.5 * spread * (columns - columns.mean(0)) / columns.std(0)
    intercept = (2.5 * spread) ** 2 * (1 + ((whole.mean(0) / whole.std(0)) ** 2).sum())
    values, vectors = np.linalg.eigh(intercept + scaled @ scaled.T)
    sigma = np.linspace(1, 20, 2000)
    scales = np.sqrt(values.clip(0) + sigma[:, None] ** 2)
    terms = stats.norm.logpdf((y - y.mean()) @ vectors, 0, scales).sum(1)
    prior = np.log(2) + stats.t.logpdf(sigma, 4, 0, spread)
    return special.logsumexp(terms + prior, b=sigma[1] - sigma[0])
