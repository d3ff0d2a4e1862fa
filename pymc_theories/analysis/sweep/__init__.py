"""Move one fit of a theory to other priors, for `sensitivity`."""
