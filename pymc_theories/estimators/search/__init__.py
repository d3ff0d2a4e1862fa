"""Optimisers, and the searches for modes that use them."""
