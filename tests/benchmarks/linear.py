"""Time all the models of some ANOVAs and of a regression, with their inclusion factors.

python -m tests.benchmarks.linear
"""

import itertools
import time

import numpy as np
import pandas as pd

import pymc_theories as pmt
from pymc_theories import paradigms
from tests.comparison.normal import QUIET
from tests.paradigms.dense_linear import design


def cases(rng):
    yield "two factors, 60 rows", "y ~ a * b", design(0, subjects=10)
    yield "the same within 10 subjects", "y ~ a * b + (a + b | ID)", design(0, subjects=10)
    x = rng.normal(size=(200, 12)) + rng.normal(size=(200, 1))
    data = pd.DataFrame(x).add_prefix("x")
    formula = "y ~ " + " + ".join(data)
    yield "12 predictors", formula, data.assign(y=x[:, :3] @ [0.4, 0.2, 0.1] + rng.normal(size=200))
    cells = itertools.product(range(40), "ab", "cde", "fg", range(3))
    data = pd.DataFrame(cells, columns=["ID", "a", "b", "c", "repeat"])
    own = rng.normal([0, 0.3], [1, 0.3], (40, 2))[data["ID"]]
    data["y"] = own[:, 0] + own[:, 1] * (data["a"] == "a") + rng.normal(size=len(data))
    formula = "y ~ a * b * c + (a * b + a * c + b * c | ID)"
    yield "three factors within 40 subjects", formula, data[data["repeat"] == 0]
    yield "the same with 1,152 unbalanced rows", formula, data.sample(frac=0.8, random_state=1)


def main():
    for name, formula, data in cases(np.random.default_rng(0)):
        start, linear = time.process_time(), paradigms.Linear(formula)
        result = pmt.compare(linear.theories(), pmt.Study("s", linear, data), **QUIET)
        result.inclusion(matched=True)
        seconds, errors = time.process_time() - start, result.table["se"]
        print(f"{name}: {len(errors)} models in {seconds:.2f} CPU seconds, se {errors.max():.1g}.")


if __name__ == "__main__":
    main()
