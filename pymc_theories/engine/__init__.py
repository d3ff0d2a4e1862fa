"""Choose, run and cross-check the estimators.

`problem` sets a model up, `structure` reads its graph, `methods` lists the estimators, and
`schedule` runs them. A result passes through four types:

- `Estimate`: an algorithm's log integral and weighted points, as arrays.
- `Attempt`: one of an estimator's estimates, with the density in whose coordinates it lies.
- `Fit`: the attempt that was kept, divided by the prior's mass, with draws of named variables.
- `Evidence`: a fit in its public form, with a DataTree.
"""
