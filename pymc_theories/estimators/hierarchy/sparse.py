"""Cholesky factors of many sparse Hessians that have one pattern.

The coordinates are ordered so that the matrix is a band with a dense border. Group effects give a
diagonal or small blocks, a random walk a narrow band, and a crossed factor the border.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import csgraph, csr_array

from pymc_theories.estimators.base import gaussian_log_volume
from pymc_theories.estimators.hierarchy import block_diagonal

_BORDERS = 12
"""How many of the widest borders are tried, beside a few narrower ones."""
_DAMPING = (1e-8, 1e-4, 1e-2, 0.3, 3.0, 100.0)
"""The multiples of its diagonal that are added in turn to a matrix that is not positive."""

type Entries = list[np.ndarray]
"""The band, the cross and the corner of some symmetric matrices, laid out as their factors are."""


def diagonal(parts: Entries) -> np.ndarray:
    """Give each matrix's diagonal."""
    return np.hstack([parts[0][..., 0], parts[2].diagonal(0, 1, 2)])


@dataclass(frozen=True)
class Factors:
    """Lower triangular factors ``[[band, 0], [cross, inverse(corner)]]``, on a first axis.

    Entry ``[m, j, k]`` of the band is row ``j + k`` of column ``j``, as LAPACK has it.
    """

    band: np.ndarray
    cross: np.ndarray
    corner: np.ndarray
    in_blocks: bool = False

    def __getitem__(self, rows: Any) -> Factors:
        return Factors(self.band[rows], self.cross[rows], self.corner[rows], self.in_blocks)

    def __setitem__(self, rows: Any, other: Factors) -> None:
        self.band[rows], self.cross[rows], self.corner[rows] = other.band, other.cross, other.corner

    @property
    def log_volume(self) -> np.ndarray:
        """The log of the integral of each Gaussian that has this precision and a peak of one."""
        widths = np.hstack([1 / self.band[..., 0], self.corner.diagonal(0, 1, 2)])
        return gaussian_log_volume(widths)

    def whiten(self, slopes: np.ndarray) -> np.ndarray:
        """Solve with each factor, for vectors shaped ``(matrices, vectors, size)``."""
        first, last = np.split(slopes, [self.band.shape[1]], -1)
        first = _solve(self.band, first, "N", self.in_blocks)
        if not last.size:
            return first
        return np.concatenate([first, (last - first @ self.cross.mT) @ self.corner.mT], -1)

    def colour(self, noise: np.ndarray) -> np.ndarray:
        """Solve with each factor's transpose, which turns standard noise into Gaussian draws."""
        first, last = np.split(noise, [self.band.shape[1]], -1)
        if not last.size:
            return _solve(self.band, first, "T", self.in_blocks)
        last = last @ self.corner
        return np.concatenate(
            [_solve(self.band, first - last @ self.cross, "T", self.in_blocks), last], -1
        )


@dataclass(frozen=True)
class Pattern:
    """How to find a sparse Hessian from few gradients (Powell & Toint 1979), and factor it.

    Attributes
    ----------
    order
        The coordinates, band first. All else is in this order.
    probes
        For each gradient, the coordinates that it moves. No two of them change the same slope,
        apart from those slopes that an earlier probe has dealt with.
    sources
        For each of the factors' arrays, where its entries lie among the changes of the slopes, and
        which coordinate's step caused them. -1 stands for an entry that is zero.
    in_blocks
        Whether the band is factored block by block.
    """

    order: np.ndarray
    probes: np.ndarray
    sources: tuple[np.ndarray, ...]
    in_blocks: bool = False

    @classmethod
    def of(cls, links: np.ndarray) -> Pattern:
        """Plan for a symmetric matrix that is zero where `links` is False."""
        colours = _colours(links)
        count = colours.max() + 1
        cuts = {*range(max(count - _BORDERS, 0), count), *np.geomspace(1, count, 8).astype(int) - 1}
        graph = csr_array(links)
        _, order, border, width = min(
            (_arranged(graph, colours >= cut) for cut in sorted(cuts)), key=lambda x: x[0]
        )
        links, colours, size = links[order][:, order], colours[order], len(order)

        def locate(rows: np.ndarray, columns: np.ndarray, end: int) -> np.ndarray:
            inside, rows = rows < end, np.minimum(rows, size - 1)
            moved = np.where(colours[rows] < colours[columns], rows, columns)
            places = colours[moved] * size + rows + columns - moved
            return np.stack([np.where(inside & links[rows, columns], places, -1), moved])

        first, last = np.split(np.arange(size), [size - border])
        sources = (
            locate(first[:, None] + np.arange(width + 1), first[:, None], len(first)),
            locate(last[:, None], first, size),
            locate(last[:, None], last, size),
        )
        return cls(order, colours == np.arange(count)[:, None], sources)

    def for_many(self) -> Pattern:
        """Choose the factoring that is quickest for hundreds of matrices at a time."""
        return replace(self, in_blocks=block_diagonal.has_blocks(self.sources[0][0] >= 0))

    @property
    def entries(self) -> int:
        """The numbers that a factor holds."""
        return sum(x[0].size for x in self.sources)

    def identity(self, count: int) -> Factors:
        """Make the factors of some unit matrices."""
        band, cross, corner = (np.zeros((count, *x.shape[1:])) for x in self.sources)
        band[..., 0] = 1.0
        return Factors(band, cross, corner + np.eye(corner.shape[-1]))

    def entries_of(self, falls: np.ndarray, steps: np.ndarray) -> Entries:
        """Read negative Hessians from how much each probe lowered each slope.

        `falls` is shaped ``(matrices, probes, size)``, and `steps` ``(matrices, size)``.
        """
        falls = np.pad(falls.reshape(len(falls), -1), [(0, 0), (0, 1)])
        return [falls.take(places, 1) / steps.take(moved, 1) for places, moved in self.sources]

    def rescaled(self, parts: Entries, scales: np.ndarray) -> Entries:
        """Give ``I + S (H - I) S`` for one matrix H, and each row of `scales` as the diagonal S."""
        found = []
        for part, (places, moved) in zip(parts, self.sources, strict=True):
            rows = places % len(self.order)
            unit = (rows == moved) & (places >= 0)
            found.append((part - unit) * scales.take(rows, 1) * scales.take(moved, 1) + unit)
        return found

    def factors(self, parts: Entries, ridge: np.ndarray | None = None) -> tuple[Factors, Any]:
        """Add a ridge in place, factor, and tell which were positive. The others are damped."""
        if ridge is not None and ridge.any():
            parts[0][..., 0] += ridge[:, : parts[0].shape[1]]
            np.einsum("mii->mi", parts[2])[...] += ridge[:, parts[0].shape[1] :]
        factors, sound = _cholesky(*(x.copy() for x in parts), in_blocks=self.in_blocks)
        left = np.flatnonzero(~sound)
        for damping in _DAMPING:
            if not len(left):
                break
            band, cross, corner = (np.nan_to_num(x[left], posinf=0, neginf=0) for x in parts)
            for view in (band[..., 0], np.einsum("mii->mi", corner)):
                view[...] = np.where(view != 0, abs(view) * (1 + damping), 1.0)
            factors[left], done = _cholesky(band, cross, corner, in_blocks=self.in_blocks)
            left = left[~done]
        factors[left] = self.identity(len(left))
        return factors, sound


def _colours(links: np.ndarray) -> np.ndarray:
    """Colour the columns greedily, the fullest first, so that none of one colour share a row."""
    colours, colour = np.full(len(links), -1), 0
    while len(left := np.flatnonzero(colours < 0)):
        part, taken = links[left][:, left], np.zeros(len(left), bool)
        for i in np.argsort(-part.sum(1), kind="stable"):
            if not (taken & part[i]).any():
                taken |= part[i]
                colours[left[i]] = colour
                if taken.all():
                    break
        colour += 1
    return colours


def _arranged(graph: csr_array, in_band: np.ndarray) -> tuple[float, np.ndarray, int, int]:
    """Give the work of a factor, the order, the border's size and the band's width."""
    kept = np.flatnonzero(in_band)
    part = graph[kept][:, kept]
    order = csgraph.reverse_cuthill_mckee(part, symmetric_mode=True)
    rows, columns = np.argsort(order)[np.array(part.nonzero())]
    width, border = int(abs(rows - columns).max()), len(in_band) - len(kept)
    work = len(kept) * (width + border + 1) ** 2 + border**3 / 3
    return work, np.r_[kept[order], np.flatnonzero(~in_band)], border, width


def _cholesky(
    band: np.ndarray, cross: np.ndarray, corner: np.ndarray, *, in_blocks: bool
) -> tuple[Factors, Any]:
    sound = np.isfinite(band).all((1, 2)) & (band[..., 0] > 0).all(1)
    unit = np.arange(band.shape[2]) == 0
    band, start = np.ascontiguousarray(np.where(sound[:, None, None], band, unit)), 0
    if band.shape[2] == 1:
        band, start = np.sqrt(band), len(band)
    elif in_blocks:
        sound, start = sound & block_diagonal.factor(band), len(band)
    # The bands lie end to end, so that LAPACK takes them at once, up to the first that fails.
    while start < len(band) and (
        failed := lapack.dpbtrf(_joined(band[start:]), lower=1, overwrite_ab=1)[1]
    ):
        start += (failed - 1) // band.shape[1] + 1
        sound[start - 1], band[start - 1] = False, unit
    if corner.size:
        cross = _solve(band, cross, "N", in_blocks)
        corner = corner - cross @ cross.mT
        sound &= np.isfinite(corner).all((1, 2))
        if in_blocks and corner.shape[1] == 1:
            sound &= corner[:, 0, 0] > 0
            return Factors(band, cross, corner**-0.5, in_blocks), sound
        for i in np.flatnonzero(sound):
            factor, failed = lapack.dpotrf(corner[i], lower=1)
            corner[i], sound[i] = lapack.dtrtri(factor, lower=1)[0], not failed
    return Factors(band, cross, corner, in_blocks), sound


def _solve(band: np.ndarray, right: np.ndarray, trans: str, in_blocks: bool = False) -> np.ndarray:
    if in_blocks:
        return block_diagonal.solve(band, right, trans == "T")
    if band.shape[2] == 1:
        return right / band[:, None, :, 0]
    columns = right.swapaxes(0, 1).reshape(right.shape[1], -1).T
    found = lapack.dtbtrs(_joined(band), columns, uplo="L", trans=trans)[0]
    if len(band) > 1 and not np.isfinite(found).all():
        # One matrix's overflow runs on into its neighbour, through the zeros between them.
        halves = zip(np.array_split(band, 2), np.array_split(right, 2), strict=True)
        return np.concatenate([_solve(*half, trans) for half in halves])
    return found.T.reshape(right.shape[1], len(band), -1).swapaxes(0, 1)


def _joined(band: np.ndarray) -> np.ndarray:
    return band.reshape(-1, band.shape[2]).T
