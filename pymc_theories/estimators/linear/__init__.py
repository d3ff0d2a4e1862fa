"""Linear models under g-priors, whose coefficients and noise integrate out in closed form."""
