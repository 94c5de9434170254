"""The participants' stored features, joined into a row for each of the cohort's samples."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import compress
from pathlib import Path

import numpy as np

from prepsig.arrays import Bools, Floats, Ints
from prepsig.errors import InputError
from prepsig.imaging.image import Image
from prepsig.pet.names import fold
from prepsig.plan.types import Cohort, Sample
from prepsig.results.fit_counts import get_fit_counts
from prepsig.results.manifest import Stored, load_results, maps_files
from prepsig.results.maps import grid_name

_MIN_VOXEL_COVERAGE = 0.9
_folded = cache(fold)


@dataclass(frozen=True)
class Regional:
    """For each pipeline its ``regions``, its samples × regions, and the share ``implausible``.

    ``fit_counts`` is pipelines × ``FitStatus``.
    """

    regions: list[list[str]]
    values: list[Floats]
    implausible: Floats
    fit_counts: Ints = field(default_factory=lambda: np.empty(0, int))


def rows_of(samples: Sequence[Sample], scans: Sequence[str]) -> list[list[int]]:
    row = {scan: number for number, scan in enumerate(scans)}
    return [[row[scan] for scan in sample.scans] for sample in samples]


def pooled(values: Floats, rows: Sequence[Sequence[int]]) -> Floats:
    """From scans × features, each sample's mean over those of its scans that are finite."""
    found = values[[own[0] for own in rows]]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for number, own in enumerate(rows):
            if len(own) > 1:
                found[number] = np.mean(values[own], axis=0, where=np.isfinite(values[own]))
    return found


_Layouts = dict[tuple[str, ...], list[tuple[int, Floats]]]
"""Of one pipeline, by the names of their columns: participants' first rows, and their features."""


def _align(layouts: _Layouts, scans: int) -> tuple[list[str], Floats]:
    """One pipeline's regions, and the participants' rows under them. Regions join by name.

    A name that files spell in several ways takes the commonest. A region that a scan lacks is NaN.
    """
    counts: Counter[str] = Counter()
    for names, parts in layouts.items():
        counts.update(dict.fromkeys(names, len(parts)))
    spelling = {_folded(name): name for name, _ in reversed(counts.most_common())}
    position = {name: number for number, name in enumerate(sorted(spelling.values()))}
    table = np.full((scans, len(position)), np.nan)
    for names, parts in layouts.items():
        rows = [first + row for first, own in parts for row in range(len(own))]
        columns = [position[spelling[_folded(name)]] for name in names]
        np.fmax.at(table, np.ix_(rows, columns), np.vstack([own for _, own in parts]))
    return list(position), table


def _scans(result: Stored) -> list[str]:
    return [sample["scan"] for sample in result.about["samples"]]


def load_regional(cohort: Cohort, output_dir: Path) -> Regional:
    layouts: list[_Layouts] = [{} for _ in cohort.pipelines]
    scans: list[str] = []
    implausible, fit_counts = np.zeros(len(layouts)), np.zeros((1, 1), int)
    for label, key in cohort.keys.items():
        stored = load_results(output_dir, label, key, cohort.pipelines)
        for own, result in zip(layouts, stored, strict=True):
            present = result.arrays["present"]
            names = tuple(compress(result.about["regions"], present.tolist()))
            features = result.arrays["features"].compress(present, axis=1)
            own.setdefault(names, []).append((len(scans), features))
        implausible += [result.arrays["implausible"] for result in stored]
        fit_counts = fit_counts + get_fit_counts(stored)
        scans += _scans(stored[0])
    rows, regions, values = rows_of(cohort.samples, scans), [], []
    for own in layouts:
        aligned, table = _align(own, len(scans))
        own.clear()
        regions.append(aligned)
        values.append(pooled(table, rows))
    implausible /= [len(scans) * len(own) for own in regions]
    return Regional(regions, values, implausible, fit_counts)


@dataclass(frozen=True)
class Voxels:
    """One pipeline's voxel features, which stay in the participants' ``files`` until read.

    ``common`` has the voxels that every participant has. ``fit_counts`` is by ``FitStatus``.
    """

    files: tuple[Path, ...]
    key: str
    grid: str
    rows: list[list[int]]
    common: Image
    fit_counts: Ints

    def read(self) -> tuple[Floats, Image]:
        """Samples × voxels, and their mask: those in ``common`` that nearly all samples have."""
        common, parts = self.common.data.T > 0, []
        for path in self.files:
            with np.load(path) as stored:
                parts.append(stored[self.key][:, common[stored[f"mask-{self.grid}"].T]])
        values = np.vstack(parts)
        parts.clear()
        values = pooled(values, self.rows)
        # Those that most samples lack are outside what the pipeline measures, not its failures.
        known = np.isfinite(values).mean(axis=0)
        kept = known >= min(_MIN_VOXEL_COVERAGE, known.max(initial=0))
        mask = np.zeros(self.common.data.shape)
        mask.T[common] = kept
        return values.compress(kept, axis=1), Image(mask, self.common.affine)


def _common(files: Sequence[Path], grid: str) -> Image:
    common: Bools = np.ones(1, bool)
    for path in files:
        with np.load(path) as stored:
            common, affine = common & stored[f"mask-{grid}"], stored[f"affine-{grid}"]
    if not common.any():
        raise InputError("no voxel is in the brain mask of every participant.")
    return Image(common.astype(np.float16), affine)


def find_voxels(cohort: Cohort, output_dir: Path) -> list[Voxels]:
    scans, fit_counts = [], np.zeros((1, 1), int)
    for label, key in cohort.keys.items():
        stored = load_results(output_dir, label, key, cohort.pipelines)
        scans += _scans(stored[0])
        fit_counts = fit_counts + get_fit_counts(stored)
    rows = rows_of(cohort.samples, scans)
    files, common = [maps_files(output_dir, *own) for own in cohort.keys.items()], cache(_common)
    found = []
    for pipeline, counts in zip(cohort.pipelines, fit_counts, strict=True):
        paths, grid = tuple(own[pipeline.key] for own in files), grid_name(pipeline)
        found.append(Voxels(paths, pipeline.features_key, grid, rows, common(paths, grid), counts))
    return found
