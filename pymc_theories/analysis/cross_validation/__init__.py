"""Score observations that a fit has not seen: those left out, and new ones."""
