"""The methods paragraph of a report, which names only what was used, and its references."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

REFERENCES = {
    "Abril-Pla et al. 2023": "PyMC: a modern, and comprehensive probabilistic programming "
    "framework in Python. PeerJ Computer Science 9, e1516.",
    "Akaike 1974": "A new look at the statistical model identification. IEEE Transactions on "
    "Automatic Control 19, 716–723.",
    "Bartoš et al. 2023": "Robust Bayesian meta-analysis: model-averaging across complementary "
    "publication bias adjustment methods. Research Synthesis Methods 14.",
    "Corcoran, Hohwy & Friston 2023": "Accelerating scientific progress through Bayesian "
    "adversarial collaboration. Neuron 111, 3505–3516.",
    "Del Moral, Doucet & Jasra 2006": "Sequential Monte Carlo samplers. Journal of the Royal "
    "Statistical Society B 68, 411–436.",
    "Friston et al. 2016": "Bayesian model reduction and empirical Bayes for group (DCM) studies. "
    "NeuroImage 128, 413–431.",
    "Kass & Raftery 1995": "Bayes factors. Journal of the American Statistical Association 90, "
    "773–795.",
    "Kucukelbir et al. 2017": "Automatic differentiation variational inference. Journal of Machine "
    "Learning Research 18(14), 1–45.",
    "Lindley 1956": "On a measure of the information provided by an experiment. Annals of "
    "Mathematical Statistics 27, 986–1005.",
    "Meng & Wong 1996": "Simulating ratios of normalizing constants via a simple identity: a "
    "theoretical exploration. Statistica Sinica 6, 831–860.",
    "Palminteri, Wyart & Koechlin 2017": "The importance of falsification in computational "
    "cognitive modeling. Trends in Cognitive Sciences 21, 425–433.",
    "Ratcliff 2001": "Putting noise into neurophysiological models of simple decision making. "
    "Nature Neuroscience 4, 336.",
    "Rigoux et al. 2014": "Bayesian model selection for group studies – revisited. NeuroImage 84, "
    "971–985.",
    "Rouder et al. 2012": "Default Bayes factors for ANOVA designs. Journal of Mathematical "
    "Psychology 56, 356–374.",
    "Schönbrodt & Wagenmakers 2018": "Bayes factor design analysis: planning for compelling "
    "evidence. Psychonomic Bulletin & Review 25, 128–142.",
    "Schwarz 1978": "Estimating the dimension of a model. Annals of Statistics 6, 461–464.",
    "Stephan et al. 2009": "Bayesian model selection for group studies. NeuroImage 46, 1004–1017.",
    "Tierney & Kadane 1986": "Accurate approximations for posterior moments and marginal "
    "densities. Journal of the American Statistical Association 81, 82–86.",
    "Tran et al. 2013": "Importance sampling squared for Bayesian inference in latent variable "
    "models. arXiv:1309.3339.",
    "Vehtari, Gelman & Gabry 2017": "Practical Bayesian model evaluation using leave-one-out "
    "cross-validation and WAIC. Statistics and Computing 27, 1413–1432.",
    "Vehtari et al. 2024": "Pareto smoothed importance sampling. Journal of Machine Learning "
    "Research 25(72), 1–58.",
    "Wilson & Collins 2019": "Ten simple rules for the computational modeling of behavioral data. "
    "eLife 8, e49547.",
}
_ESTIMATORS = {
    "exact": "evaluating or summing the likelihood exactly",
    "quadrature": "integrating a linear model's coefficients in closed form, and their variance by "
    "quadrature (Rouder et al. 2012)",
    "importance": "adaptive importance sampling at scrambled Sobol points, after a search for the "
    "posterior's modes by optimisation or by tempering (Del Moral, Doucet & Jasra 2006), with the "
    "weights checked by their Pareto shape (Vehtari et al. 2024)",
    "nested": "nested importance sampling over the parameters that units share (Tran et al. 2013)",
    "smc": "sequential Monte Carlo (Del Moral, Doucet & Jasra 2006)",
    "bridge": "bridge sampling (Meng & Wong 1996)",
    "laplace": "Laplace's approximation (Tierney & Kadane 1986)",
    "advi": "a mean-field variational lower bound (Kucukelbir et al. 2017)",
    "fullrank_advi": "a full-rank variational lower bound (Kucukelbir et al. 2017)",
}
FRAMEWORK = (
    "Each theory was stated as priors over a PyMC model (Abril-Pla et al. 2023), to be scored by "
    "its log evidence (Corcoran, Hohwy & Friston 2023)."
)


def fitting_text(fits: pd.DataFrame, attrs: Mapping[Any, Any], is_weighted: bool) -> str:
    """Say how a comparison's evidence was computed, from its diagnostics and its settings."""
    counts = fits["method"].value_counts()
    routes = [
        f"{_ESTIMATORS.get(str(method), method)}, in {count:,} fit{'s' * (count > 1)}"
        for method, count in counts.items()
    ]
    priors = (
        "A nuisance prior was improper and the same under every theory, so it cancels from the "
        "Bayes factors."
        if attrs["improper"]
        else "Every prior was normalised."
    )
    start = "the theories' stated weights" if is_weighted else "equal prior probabilities"
    return (
        f"{priors} The evidence was computed with pymc_theories "
        f"{attrs['pymc_theories_version']} by "
        f"{'; and by '.join(routes)}. The target for the numerical standard error of each theory's "
        f"total was {attrs['tolerance']:.3g} nats. Posterior probabilities start from {start}, and "
        "Bayes factors are graded on the usual scale (Kass & Raftery 1995)."
    )


def references(paragraph: str) -> Iterable[str]:
    """List the works that a paragraph cites."""
    return [f"{key}. {work}" for key, work in REFERENCES.items() if key in paragraph]
