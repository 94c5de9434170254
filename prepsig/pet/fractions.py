"""Regions on the PET grid: the share of each voxel that each region fills."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from nibabel.affines import from_matvec, voxel_sizes
from scipy.sparse import csr_array

from prepsig.anatomy.names import is_brain
from prepsig.anatomy.types import Labels
from prepsig.arrays import Bools, Floats, Ints
from prepsig.imaging.image import Image
from prepsig.imaging.separable import NEGLIGIBLE, SeparableFilter
from prepsig.imaging.smoothing import gaussian_kernels
from prepsig.pet.sparse_loops import Spread, add_overlaps, add_up, add_up_box, blur_region, count

# A voxel's points are this far apart at most, and 6³ of them can still be counted in a byte.
_SPACING_MM, _MOST_POINTS = 1.05, 6
# A blur needs to know where in a voxel larger than this its regions lie.
_COARSE_MM = 2.6
# Where the brain continues beyond the grid, this much of it is modeled as a source of spill-in.
_PADDING_MM = 12
MIN_MEASURED_FRACTION = 0.1
"""A region of which less was measured in every frame has no curve."""


@dataclass(frozen=True, eq=False)
class Shares:
    """A sparse voxels × regions matrix whose rows sum to 1, packed to be stored.

    Voxel v, in Fortran order, has ``counts[v]`` entries: a region, and how many of the voxel's
    ``points`` lie in it. ``boxes`` is regions × (first, last + 1) × axes.
    """

    shape: tuple[int, ...]
    voxel_mm: Floats
    counts: Ints
    regions: Ints
    parts: Ints
    points: int
    boxes: Ints

    def __reduce__(self) -> tuple[type, tuple]:
        """Without the cached forms, which are three times as large."""
        return Shares, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def entries(self) -> tuple[Ints, Ints, Floats]:
        starts = np.zeros(len(self.counts) + 1, np.int32)
        np.cumsum(self.counts, out=starts[1:], dtype=np.int32)
        return starts, self.regions, self.parts * np.float32(1 / self.points)

    @cached_property
    def matrix(self) -> csr_array:
        return csr_array(self.entries[::-1], shape=(len(self.counts), len(self.boxes)))

    def paint(self, values: Floats) -> Floats:
        """The volume that a scanner without blur would see, for one value a region."""
        return (self.matrix @ values.astype(np.float32)).reshape(self.shape, order="F")


@dataclass(frozen=True, eq=False)
class Fractions:
    """``shares`` are of the PET voxels, and ``fine`` of their parts if they are large.

    Only ``seen`` voxels count as measured, but all spill into the others. ``volumes`` are the
    regions' own, in mm³, and ``seen_voxels`` the sums of their shares of the seen voxels.
    ``fine`` extends beyond the grid by ``padding``, (before, after) × axes, in PET voxels.
    """

    names: tuple[str, ...]
    volumes: Floats
    seen: Bools
    shares: Shares
    fine: Shares
    seen_voxels: Floats
    padding: Ints

    @property
    def seen_volumes(self) -> Floats:
        return self.seen_voxels * self.shares.voxel_mm.prod()

    def get_measured_fraction(self, names: Sequence[str]) -> float:
        """Return the fraction of these regions' volume that is seen; 1 if they have no volume."""
        indices = [self.names.index(name) for name in names]
        volume = self.volumes[indices].sum()
        return float(min(self.seen_volumes[indices].sum() / volume, 1)) if volume else 1.0

    def means(self, series: Image, where: Bools | None = None) -> Floats:
        """Regions × frames, over the seen voxels ``where`` given; NaN for a region with none."""
        used = self.seen if where is None else self.seen & where
        sums = _sums(self.shares, used, np.asarray(series.data).T.reshape(-1, used.size))
        with np.errstate(invalid="ignore"):
            return sums[:, :-1] / sums[:, -1:]

    def scanner(self, fwhm: float | tuple[float, ...]) -> Callable[[Floats], Floats]:
        """From one value a region to the volume that a scanner with this blur would see."""
        blur = SeparableFilter(self._kernels(fwhm))
        return lambda values: blur(self.fine.paint(values))

    def project_footprint(
        self, region: int, fwhm: float | tuple[float, ...], series: Image
    ) -> tuple[Floats, Floats]:
        """Average over the seen voxels, each weighted by the spill-in that it gets from a region.

        Parameters
        ----------
        region : int
            The index of a region that spills into some seen voxel.
        fwhm : float or tuple of 3 float
            The scanner's point spread, in mm.
        series : Image of shape (x, y, z, n_frames)

        Returns
        -------
        transfer : ndarray of shape (n_regions,)
            That average of unit activity in each region, as the scanner sees it.
        means : ndarray of shape (n_frames,)
            That average of each frame.
        """
        weights = self.scanner(fwhm)(np.arange(len(self.names)) == region) * self.seen
        weights = np.asfortranarray(weights / weights.sum())
        sources = SeparableFilter(kernel.T for kernel in self._kernels(fwhm))(weights)
        transfer = self.fine.matrix.T @ sources.ravel("F").astype(float)
        used = np.flatnonzero(weights.ravel("F"))
        frames = np.asarray(series.data).T.reshape(-1, weights.size)
        return transfer, frames[:, used] @ weights.ravel("F")[used].astype(float)

    def transfer(self, fwhm: float | tuple[float, ...]) -> Floats:
        """Regions × regions: the mean over each of unit activity in each, as a scanner sees it."""
        sums = np.zeros((len(self.names), len(self.names)))
        if self.fine is self.shares and not np.any(fwhm):
            add_overlaps(*self.shares.entries, self.seen.ravel("F"), sums)
        else:
            spreads = tuple(map(_spread, self._kernels(fwhm)))
            sizes = np.diff(self.fine.boxes, axis=1)[:, 0].clip(0)
            *others, largest = np.argsort(sizes.prod(axis=1), kind="stable")
            for region in (own for own in others if sizes[own].all()):
                self._add_spill(region, spreads, sums[region])
            # All regions together are 1 everywhere, blurred or not, so one needs no blurring.
            sums[largest] = self.seen_voxels - sums.sum(axis=0)
        with np.errstate(invalid="ignore"):
            return (sums / sums.sum(axis=0)).T

    def _add_spill(self, region: int, spreads: tuple[Spread, ...], sums: Floats) -> None:
        """Blur one region within its own box, and add up what each region gets of it."""
        box, seen = self.fine.boxes[region], self.seen.ravel("F")
        reached = [own.rows[a:b] for own, a, b in zip(spreads, *box, strict=True)]
        corner, stop = np.transpose([(rows.min(), rows.max()) for rows in reached]).copy()
        blurred = np.zeros((stop - corner)[::-1], np.float32)
        blur_region(*self.fine.entries, self.fine.shape, box, region, *spreads, corner, blurred)
        add_up_box(*self.shares.entries, self.seen.shape, corner, seen, blurred, sums)

    def _kernels(self, fwhm: float | tuple[float, ...]) -> list[Floats]:
        """For each axis, voxels × their parts: a Gaussian, then the mean over each voxel.

        It is whole to single precision, as a hot region's far tail counts in a cold one.
        """
        kernels = gaussian_kernels(self.fine.shape, self.fine.voxel_mm, fwhm, reach=6)
        axes = zip(kernels, self.shares.shape, *self.padding, strict=True)
        return [
            kernel.reshape(before + size + after, -1, len(kernel)).mean(axis=1)[before:][:size]
            for kernel, size, before, after in axes
        ]


def _spread(kernel: Floats) -> Spread:
    matters = kernel.T > NEGLIGIBLE
    rows = np.column_stack([matters.argmax(axis=1), len(kernel) - matters[:, ::-1].argmax(axis=1)])
    return Spread(np.ascontiguousarray(kernel.T, np.float32), rows)


def to_fractions(labels: Labels, transform: Floats, seen: Image, volumes: Floats) -> Fractions:
    """On the grid of the mask ``seen``. ``transform`` takes the labels' world to its world."""
    affine, shape = np.linalg.inv(transform) @ seen.affine, np.array(seen.data.shape)
    shares = fine = _shares(labels, affine, shape)
    # Labels that are no finer than the voxels have nothing to say of their parts.
    cuts = np.ceil(seen.voxel_mm / max(_COARSE_MM, 1.3 * voxel_sizes(labels.affine).max()))
    boxes = shares.boxes[[is_brain(name) for name in labels.names]]
    truncated = np.array([boxes[:, 0] == 0, boxes[:, 1] == shape]).any(axis=1)
    padding = truncated * np.ceil(np.round(_PADDING_MM / seen.voxel_mm, 3)).astype(int)
    if cuts.max() > 1 or padding.any():
        to_whole = from_matvec(np.diag(1 / cuts), (1 / cuts - 1) / 2 - padding[0])
        fine = _shares(labels, affine @ to_whole, (shape + padding.sum(axis=0)) * cuts.astype(int))
    measured = seen.data > 0.5
    voxels = _sums(shares, measured, np.empty((0, measured.size), np.float32))[:, 0]
    return Fractions(labels.names, volumes, measured, shares, fine, voxels, padding)


def _sums(shares: Shares, used: Bools, frames: Floats) -> Floats:
    """Regions × (frames + 1): each one's sum over the voxels used, and last its share of them."""
    sums = np.zeros((len(shares.boxes), len(frames) + 1))
    add_up(*shares.entries, used.ravel("F"), frames, sums)
    return sums


def _shares(labels: Labels, affine: Floats, sizes: Ints) -> Shares:
    """By looking up a lattice of points in each voxel. ``affine`` leads to the labels' world."""
    spacing = min(_SPACING_MM, 1.05 * voxel_sizes(labels.affine).min())
    along = np.minimum(np.ceil(voxel_sizes(affine) / spacing), _MOST_POINTS).astype(int)
    matrix, shape = np.linalg.inv(labels.affine) @ affine, tuple(sizes.tolist())
    offsets = ((np.indices(along.tolist()).reshape(3, -1).T + 0.5) / along - 0.5) @ matrix[:3, :3].T
    boxes = np.zeros((len(labels.names), 2, 3), int)
    boxes[:, 0] = shape
    data = np.require(labels.data, np.uint16, "F")
    counts, regions, parts = count(data, matrix, offsets, shape, boxes)
    regions = regions.astype(np.min_scalar_type(len(boxes) - 1))
    return Shares(shape, voxel_sizes(affine), counts, regions, parts, len(offsets), boxes)


def label_volumes(labels: Labels) -> Floats:
    """In mm³."""
    counts = np.bincount(labels.data.ravel("K"), minlength=len(labels.names))
    return counts * abs(np.linalg.det(labels.affine))
