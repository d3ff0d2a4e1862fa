"""ANOVA, regression and their mixtures, from a formula."""

from pymc_theories.paradigms.linear.linear import Linear

__all__ = ["Linear"]
