"""Estimators of a normalising constant. They see arrays and a log density, never a model.

The terms that they share:

- A *unit* is one data set's density. Arrays hold many units, along their first axis.
- The *base* is a normalised distribution that can be drawn from: the prior, or one near it.
- `logp` is a log density, and a *slope* is its gradient. A *peak* is a local maximum.
- A *deviation* is a standard deviation. To *colour* noise is the inverse of whitening it.
- A *net* is a set of Sobol points, and a *replicate* one independent randomisation of a net.
- The *efficiency* of importance weights is their effective sample size over their number.
- *Nominal seconds* measure work. They are counted from the graph, so that a seed fixes the plan.
- A *doubt* says which check an estimate has failed. An estimate without one is *sound*.
"""
