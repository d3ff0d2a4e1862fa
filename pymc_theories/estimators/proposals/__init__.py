"""Distributions to propose from, and the transforms that shape them."""
