"""Ready-made models from the field. Each turns one unit's table into a plain PyMC model."""

from pymc_theories.paradigms.accumulation import Accumulation
from pymc_theories.paradigms.contingency import Contingency
from pymc_theories.paradigms.correlation import Correlation, ReportedR
from pymc_theories.paradigms.cue_combination import CueCombination
from pymc_theories.paradigms.dcm import DCM
from pymc_theories.paradigms.delta_rule import DeltaRule
from pymc_theories.paradigms.diffusion import Diffusion
from pymc_theories.paradigms.effect_sizes import EffectSize, ReportedMeans, ReportedT, TTest
from pymc_theories.paradigms.estimation import Estimation
from pymc_theories.paradigms.kalman_bandit import KalmanBandit
from pymc_theories.paradigms.linear import Linear
from pymc_theories.paradigms.proportion import Proportion
from pymc_theories.paradigms.psychometric import Psychometric
from pymc_theories.paradigms.publication_bias import PublicationBias
from pymc_theories.paradigms.threshold import Threshold
from pymc_theories.paradigms.wiener import Wiener

__all__ = [
    "DCM",
    "Accumulation",
    "Contingency",
    "Correlation",
    "CueCombination",
    "DeltaRule",
    "Diffusion",
    "EffectSize",
    "Estimation",
    "KalmanBandit",
    "Linear",
    "Proportion",
    "Psychometric",
    "PublicationBias",
    "ReportedMeans",
    "ReportedR",
    "ReportedT",
    "TTest",
    "Threshold",
    "Wiener",
]
