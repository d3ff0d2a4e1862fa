"""Ask whether a published effect survives an allowance for publication bias.

    python examples/published_literature.py CSV [--report HTML]

The CSV has a row for each study, with the columns d (Cohen's d) and se, and perhaps study. The nine
precognition experiments of Bem (2011) are published in that form as Bem2011, in the R package
RoBMA. The 36 models and their priors are those of RoBMA-PSMA (Bartoš et al. 2023).
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import pymc_theories as pmt
from pymc_theories import paradigms

PARTS = {"d": "effect", "tau": "heterogeneity", "bias": "bias"}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("csv", type=Path)
    parser.add_argument("--report", type=Path, help="where to write a page with the plots")
    arguments = parser.parse_args()

    meta = paradigms.PublicationBias(estimate="d", se="se")
    study = pmt.Study("literature", meta, pd.read_csv(arguments.csv))
    result = pmt.compare(meta.theories(), study, random_seed=1)
    found = pmt.meta_analysis(result)
    print(found.verdict)
    inclusion = found.inclusion.rename(index=PARTS).rename_axis(None)
    table = pd.DataFrame({"BF10": np.exp(inclusion["log_bf"]), "error": inclusion["se"]})
    print(table.to_string(formatters={"BF10": "{:.4g}".format, "error": "±{:.2%}".format}))
    if arguments.report:
        result.report(arguments.report)


if __name__ == "__main__":
    main()
