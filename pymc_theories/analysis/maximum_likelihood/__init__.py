"""Maximise likelihoods with their random effects integrated out, for AIC and BIC."""
