"""Compile a likelihood's sum over its rows, where the rows are many and each is costly."""

from pymc_theories.density.fused.fusion import fused_sum

__all__ = ["fused_sum"]
