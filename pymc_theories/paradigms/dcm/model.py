"""The dynamic causal model's data, priors and likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import linalg

from pymc_theories.paradigms import distributions
from pymc_theories.paradigms.arguments import check_labels, check_positive
from pymc_theories.paradigms.dcm import dynamics
from pymc_theories.paradigms.dcm.network import Connection, network
from pymc_theories.paradigms.paradigm import Paradigm, Parameter, Values, constants, draw
from pymc_theories.paradigms.table import Table

_LARGEST_RANGE = 4.0


@dataclass(frozen=True, kw_only=True)
class DCM(Paradigm):
    """The bilinear dynamic causal model for fMRI (Friston et al. 2003), with SPM's priors.

    The table has one row for each scan, in order, and a column for each region, input and
    confound. Inputs are constant within a scan. Each connection is an effect of the same name:

    ======================= ===================== ==============================================
    ``"V1->V5"``            Normal(1/128, 1/8)    a fixed connection, in Hz
    ``"V1->V1"``            Normal(1/128, 1/8)    log self-inhibition; every region has one
    ``"attention:V5->V1"``  Normal(0, 1)          an input's modulation of a connection
    ``"photic->V1"``        Normal(0, 1)          an input's drive, in 1/16 Hz
    ``transit``             Normal(0, 1/16)       log scaling of each region's transit time
    ``decay``, ``epsilon``  Normal(0, 1/16)       log scalings of signal decay and signal ratio
    ``log_precision``       Normal(6, 128**-0.5)  of each region's white noise
    ======================= ===================== ==============================================

    The model observes ``bold``: the series with a constant and the confounds regressed out. That is
    the same as integrating out their weights under SPM's nearly flat prior, up to a constant in the
    log evidence. The simulator adds no confounds.

    Parameters
    ----------
    regions, inputs : sequence of str
        Their columns.
    connections : sequence of str
        Named as above. ``"V1<->V5"`` stands for both directions.
    tr : float
        The seconds between scans.
    confounds : sequence of str, optional
        Columns such as drifts and head movements.
    delays : float or sequence of float, optional
        How many seconds into a scan each region is read; by default `tr` / 2.
    te : float
        The echo time in seconds.
    rescale : bool
        Whether to shrink the centred series to a range of 4 if it is larger, as SPM does.
    priors : mapping, optional
        From a variable's name to a ``pm.X.dist(...)`` that replaces its default prior.

    Examples
    --------
    >>> import pandas as pd
    >>> dcm = DCM(regions=["V1", "V5"], inputs=["light"], connections=["light->V1", "V1->V5"], tr=2)
    >>> dcm(pd.DataFrame({"light": [0, 1, 1], "V1": [0, 0.1, 0.9], "V5": [0, 0, 0.3]})).free_RVs
    [V1->V1, V5->V5, light->V1, V1->V5, transit, decay, epsilon, log_precision]
    """

    regions: Sequence[str]
    inputs: Sequence[str]
    connections: Sequence[str]
    tr: float
    confounds: Sequence[str] = ()
    delays: float | Sequence[float] | None = None
    te: float = 0.04
    rescale: bool = True

    def __post_init__(self) -> None:
        check_positive(tr=self.tr, te=self.te)
        if self.tr > 30 or self.te > 0.5:
            raise ValueError(f"tr and te are in seconds, but they are {self.tr} and {self.te}.")
        check_labels("confounds", self.confounds, 0)
        self._network()
        self._delays()

    def _network(self) -> list[Connection]:
        return network(self.regions, self.inputs, self.connections)

    def _delays(self) -> np.ndarray:
        delays = np.asarray(self.tr / 2 if self.delays is None else self.delays, float)
        in_scan = ((delays >= 0) & (delays <= self.tr)).all()
        if delays.shape not in ((), (len(self.regions),)) or not in_scan:
            raise ValueError(
                f"delays takes seconds from 0 to tr, for all or each region, not {self.delays!r}."
            )
        return np.broadcast_to(delays, len(self.regions))

    @property
    def _outcome(self) -> str:
        return "bold"

    def _parameters(self, table: Table) -> dict[str, Parameter]:
        parameters = {
            x.name: Parameter(
                pm.Normal.dist(1 / 128, 1 / 8) if x.input is None else pm.Normal.dist(0, 1)
            )
            for x in self._network()
        }
        haemodynamic = pm.Normal.dist(0, 1 / 16)
        return parameters | {
            "transit": Parameter(haemodynamic, "region", self.regions),
            "decay": Parameter(haemodynamic),
            "epsilon": Parameter(haemodynamic),
            "log_precision": Parameter(pm.Normal.dist(6, 128**-0.5), "region", self.regions),
        }

    def _observed(self, table: Table) -> np.ndarray:
        series = np.array([table.numbers(name) for name in self.regions])
        if self.rescale:
            series -= series.mean(1, keepdims=True)
            series *= _LARGEST_RANGE / max(np.ptp(series), _LARGEST_RANGE)
        return distributions.residuals(series, self._confound_basis(table))

    def _confound_basis(self, table: Table) -> np.ndarray:
        columns = np.column_stack([np.ones(len(table)), *map(table.numbers, self.confounds)])
        sizes = np.abs(columns).max(0)
        basis = linalg.orth(columns[:, sizes > 0] / sizes[sizes > 0])
        if basis.shape[1] == len(table):
            raise ValueError(
                f"A constant and the confounds explain all {len(table)} scans. Use more scans, or "
                "fewer confounds."
            )
        return basis

    def _bold(self, table: Table, values: Values) -> TensorVariable:
        inputs = np.column_stack([table.numbers(name) for name in self.inputs])
        return dynamics.bold(self._network(), values, inputs, self.tr, self._delays(), self.te).T

    def _distribution(self, table: Table, values: Values) -> TensorVariable:
        signal, variance = self._bold(table, values), pt.exp(-values["log_precision"])
        return distributions.residual_normal(signal, variance, self._confound_basis(table))

    def _redraw(
        self, table: Table, values: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> Mapping[Any, Any]:
        with np.errstate(all="ignore"):
            signal = draw(self._bold(table, constants(values)))
        if not np.isfinite(signal).all():
            raise ValueError(
                "These connection strengths make the network unstable, and its signal overflows. "
                "Weaken them, or narrow their priors."
            )
        noisy = rng.normal(signal, np.exp(-values["log_precision"] / 2)[:, None])
        return dict(zip(self.regions, noisy, strict=True))

    def bold(self, data: pd.DataFrame, parameters: Mapping[str, Any]) -> pd.DataFrame:
        """Predict the signal without noise or confounds, in percent.

        Parameters
        ----------
        data : DataFrame
            The inputs, with one row for each scan.
        parameters : mapping
            A value for each connection, and for ``transit``, ``decay`` and ``epsilon``.

        Returns
        -------
        DataFrame
            A column for each region.
        """
        table = Table(data)
        values = self._values(table, {**parameters, "log_precision": 0})
        signal = draw(self._bold(table, constants(values)))
        return pd.DataFrame(signal.T, table.frame.index, list(self.regions))
