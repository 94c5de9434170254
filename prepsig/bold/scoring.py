"""The scores of one participant's time series, for every filter, model and relabelling."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import compress as where

import numpy as np

from prepsig.arrays import Bools, Floats, Labels
from prepsig.bold.blocks import Sampling, Segment
from prepsig.bold.filters import Filter
from prepsig.bold.relabelling import Draw
from prepsig.bold.samples import design, take_samples
from prepsig.bold.widening import apply_input_filter, dilution, noise_gain, scale_deviations, widen
from prepsig.errors import InputError
from prepsig.stats.npairs import Half, compress, split_half, standardised, with_distance
from prepsig.stats.permutations import distinct
from prepsig.stats.protocol import Course, Model
from prepsig.stats.run_folds import across_runs, inner_of


@dataclass(frozen=True)
class Reader:
    """A model, the volumes that it reads, and whether compressed features will do.

    Of several ``models``, each labelling takes the one with the least distance or, under
    cross-validation, with the best prediction.
    """

    models: tuple[Model, ...]
    sampling: Sampling
    rotation_invariant: bool


@dataclass(frozen=True)
class Series:
    """Volumes × voxels for each segment, with each voxel's mean removed."""

    voxels: Sequence[Floats]

    @cached_property
    def compressed(self) -> list[Floats]:
        ends = np.cumsum([len(values) for values in self.voxels])
        return np.split(compress(np.vstack(self.voxels)), ends[:-1])

    def expand(self, compressed: Floats) -> Floats:
        """The voxels of a map that is a combination of compressed volumes."""
        ends = np.cumsum([len(values) for values in self.voxels])
        parts = zip(
            np.split(compressed @ self._inverse, ends[:-1], axis=-1), self.voxels, strict=True
        )
        return np.sum([own.astype(values.dtype) @ values for own, values in parts], axis=0)

    @cached_property
    def _inverse(self) -> Floats:
        # What is smaller is rounding, left where each voxel's mean was removed.
        return np.linalg.pinv(np.vstack(self.compressed), rcond=1e-5)


@dataclass(frozen=True)
class Scored:
    """One reader's ``METRICS`` × (1 + K), from the medians over the splits; and its rSPM{Z}.

    ``apart`` is 2 × 2: the distance within each of two sets of runs, with the reader's model
    chosen on that set and then on the other. It is NaN if runs are too few.

    Cross-validation gives accuracy and prediction, and all else is NaN.
    """

    metrics: Floats
    z_map: Floats
    apart: Floats


def score(
    series: Series,
    segments: Sequence[Segment],
    filters: Sequence[Filter],
    readers: Sequence[Reader],
    draw: Draw,
) -> list[Scored]:
    # Renaming the classes changes no metric. Scoring such twins once makes them tie exactly.
    labels, twin = distinct(np.hstack(draw.labels))
    ends = np.cumsum([len(segment.blocks) for segment in segments])
    per_block = np.split(labels, ends[:-1], axis=1)

    alike: dict[tuple[Sampling, bool], list[Reader]] = {}
    for reader in readers:
        alike.setdefault((reader.sampling, reader.rotation_invariant), []).append(reader)
    scored = {}
    for (sampling, invariant), own in alike.items():
        sampled = _Sampled(series, segments, filters, sampling, invariant, per_block)
        models = list(dict.fromkeys(model for reader in own for model in reader.models))
        if draw.cross_validated:
            metrics, maps = sampled.cross_validated(models, draw.halves), None
        else:
            metrics, maps = sampled.scores(models, draw.halves)
        loss = -metrics[:, 1] if draw.cross_validated else metrics[:, -1]
        apart = sampled.distances(models, draw.quarters)
        for reader in own:
            numbers = [models.index(model) for model in reader.models]
            best = np.take(numbers, loss[numbers].argmin(axis=0))
            z_map = np.full(series.voxels[0].shape[1], np.nan)
            if maps is not None:
                z_map = series.expand(maps[best[0]]) if invariant else maps[best[0]]
            chosen = metrics[best, :, np.arange(len(best))].T[:, twin]
            scored[reader] = Scored(chosen, standardised(z_map), _across(apart[:, numbers]))
    return [scored[reader] for reader in readers]


def _across(distances: Floats) -> Floats:
    """From sets × models."""
    if not len(distances):
        return np.full((2, 2), np.nan)
    best = distances.argmin(axis=1)
    return np.column_stack([distances[[0, 1], best], distances[[0, 1], best[::-1]]])


class _Sampled:
    """The segments, as the models of one kind of reader see them."""

    def __init__(
        self,
        series: Series,
        segments: Sequence[Segment],
        filters: Sequence[Filter],
        sampling: Sampling,
        invariant: bool,
        labels: Sequence[Labels],
    ) -> None:
        self._series, self._invariant, self._classes = series, invariant, segments[0].classes
        self._samples = [
            take_samples(*own, sampling) for own in zip(segments, filters, strict=True)
        ]
        self._labels = [own[:, s.blocks] for own, s in zip(labels, self._samples, strict=True)]
        source = series.compressed if invariant else series.voxels
        self._values = [s.of(values) for s, values in zip(self._samples, source, strict=True)]
        self._courses = [
            Course(values, f.matrix, f.kept, *design(segment), s.rows[s.trained], own)
            for values, f, segment, s, own in zip(
                source, filters, segments, self._samples, labels, strict=True
            )
        ]
        trs = [segment.tr for segment in segments]
        rows = list(map(apply_input_filter, (s.rows for s in self._samples), source, trs))
        self._gain = noise_gain(self._labels, rows, trs)

    def scores(self, models: Sequence[Model], splits: Bools) -> tuple[Floats, Floats]:
        """Models × ``METRICS`` × labellings, and the truth's maps, averaged over the splits."""
        # Dilution needs inner products only, and many labellings repay the Gram matrix.
        volumes, small = sum(map(len, self._series.voxels)), self._values
        if not self._invariant and volumes < 2 * len(self._gain) * len(splits):
            small = [s.of(v) for s, v in zip(self._samples, self._series.compressed, strict=True)]
        metrics, maps = [], []
        for second in splits:
            halves = self._half(~second), self._half(second)
            raw, pooled = split_half(halves, models, min_scales=self._gain)
            values = _join(small, ~second), _join(small, second)
            diluted = dilution(values, [half.labels for half in halves])
            metrics.append(widen(raw, self._gain, diluted, 1 / self._classes))
            maps.append(pooled)
        return with_distance(np.median(metrics, axis=0)), np.mean(maps, axis=0)

    def cross_validated(self, models: Sequence[Model], folds: Bools) -> Floats:
        """Models × ``METRICS`` × labellings."""
        raw = across_runs(self._half, self._labels, folds, models, self._classes, self._gain)
        widened = scale_deviations(raw, self._gain, 1 / self._classes)
        return np.concatenate([widened, np.full_like(widened, np.nan)], axis=1)

    def distances(self, models: Sequence[Model], quarters: Bools) -> Floats:
        """Sets of runs × models, with the true labels; infinite where a set is too small."""
        distances = np.full((len(quarters), len(models)), np.inf)
        for row, (first, second) in zip(distances, quarters, strict=True):
            halves = self._half(first, 1), self._half(second, 1)
            for number, model in enumerate(models):
                with suppress(InputError):
                    row[number] = with_distance(split_half(halves, [model])[0])[0, -1, 0]
        return distances

    def _half(self, inside: Bools, labellings: int | None = None) -> Half:
        return Half(
            _join(self._values, inside),
            _join(self._labels, inside, axis=1)[:labellings],
            _join([samples.trained for samples in self._samples], inside),
            tuple(where(self._courses, inside)),
            inner_of([samples.blocks for samples in where(self._samples, inside)]),
        )


def _join(parts: Sequence[np.ndarray], inside: Bools, axis: int = 0) -> np.ndarray:
    own = list(where(parts, inside))
    return own[0] if len(own) == 1 else np.concatenate(own, axis)
