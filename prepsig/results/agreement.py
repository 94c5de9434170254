"""Whether pipelines see the same thing: ``similarity.tsv``."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from prepsig.anatomy.sampling import scatter
from prepsig.arrays import Bools, Floats, Ints
from prepsig.imaging.image import Image, save_image
from prepsig.models.ttest import ttest
from prepsig.plan.types import Cohort
from prepsig.results import long_tables
from prepsig.results.features import Regional, Voxels
from prepsig.results.maps import StoredMaps, grid_entity
from prepsig.results.spill import Spilled, spilling
from prepsig.stats.design import ScanDesign
from prepsig.study.pipelines import Pipeline
from prepsig.study.spaces import space_of

MOST_PIPELINES, _MOST_FEATURES, _MOST_PARTICIPANTS = 400, 1000, 10
_SCANS_AT_ONCE = 16


def _spread(items: Any, most: int) -> Any:
    """At most so many, evenly spaced."""
    return np.asarray(items)[np.unique(np.linspace(0, len(items) - 1, most).round().astype(int))]


def _unit(values: Floats) -> Floats:
    """Columns about their means and of unit length, with 0 where a value is missing."""
    known = np.isfinite(values)
    filled = np.where(known, values, 0)
    centred = known * (filled - filled.sum(axis=0) / np.maximum(known.sum(axis=0), 1))
    size = np.linalg.norm(centred, axis=0)
    return np.asarray(centred / np.where(size > 0, size, np.inf), np.float32)


def _write_similarity(folder: Path, cohort: Cohort, numbers: Sequence[int], r: Floats) -> None:
    ids = [cohort.pipelines[j].id for j in numbers]
    lines = zip(ids, long_tables.numbers(r.astype(float).round(3)), strict=True)
    long_tables.write_lines(folder / "similarity.tsv", ["pipeline", *ids], lines)


def _placed(
    features: Regional | Sequence[Voxels], numbers: Sequence[int], names: Sequence[str]
) -> Iterator[tuple[Floats, Ints]]:
    """Each pipeline's samples × features, and their places among all regions or voxels."""
    for j in numbers:
        if isinstance(features, Regional):
            yield features.values[j], np.searchsorted(names, features.regions[j])
        else:
            values, mask = features[j].read()
            yield values, np.flatnonzero(mask.data.T)


def _write_t(folder: Path, pipeline: Pipeline, t: Floats, mask: Image) -> None:
    folder.mkdir()
    path = folder / f"{grid_entity(pipeline)}_desc-{pipeline.id}_stat-t_statmap.nii.gz"
    save_image(Image(scatter(t, mask.data > 0), mask.affine), path)


def _products(parts: Spilled, pipelines: int) -> Floats:
    """Pipelines × pipelines, from each one's values in turn, which come in as many parts."""
    each, total = len(parts) // pipelines, np.zeros((pipelines, pipelines))
    for first in range(each):
        flat = np.array([parts[number].ravel() for number in range(first, len(parts), each)])
        total += flat @ flat.T
    return total


def compare_scans(
    folder: Path,
    cohort: Cohort,
    features: Regional | Sequence[Voxels],
    design: ScanDesign,
    suspect: Bools,
    best: int,
) -> None:
    """Among the distinct sets of features on the ``best`` pipeline's grid.

    Two are as similar as their features' mean correlation over the scans. Of voxels, the best
    pipeline's t is also written as a map, unless the test has written it.
    """
    pipelines, names, mask = cohort.pipelines, [], None
    alike = [j for j in range(len(pipelines)) if not suspect[j]]
    if isinstance(features, Regional):
        names = sorted({name for own in features.regions for name in own})
    else:
        alike = [j for j in alike if features[j].grid == features[best].grid]
        values, mask = features[best].read()
        if cohort.study.inference.score != "t":
            t = ttest([values], design, cohort.study.inference.seed).statistics[0][0]
            _write_t(folder / "maps", pipelines[best], np.nan_to_num(t), mask)
        del values
    if len(numbers := [*{pipelines[j].features_key: j for j in alike}.values()]) < 2:
        return
    numbers = _spread(numbers, MOST_PIPELINES)
    chosen = _spread(np.flatnonzero(mask.data.T) if mask else range(len(names)), _MOST_FEATURES)
    present = np.zeros((len(numbers), len(chosen)))
    with spilling(folder) as profiles:
        for has, (values, places) in zip(present, _placed(features, numbers, names), strict=True):
            profile = np.zeros((len(values), len(chosen)), np.float32)
            profile[:, np.isin(chosen, places)] = _unit(values[:, np.isin(places, chosen)])
            has[:] = profile.any(axis=0)
            for start in range(0, len(profile), _SCANS_AT_ONCE):
                profiles.append(profile[start : start + _SCANS_AT_ONCE])
        products = _products(profiles, len(numbers))
    with np.errstate(invalid="ignore"):
        _write_similarity(folder, cohort, numbers, products / (present @ present.T))


def compare_maps(folder: Path, cohort: Cohort, maps: StoredMaps, suspect: Bools, best: int) -> None:
    """The same from the rSPM{Z} of a few participants, in the ``best`` pipeline's space."""
    space = space_of(cohort.pipelines[best])
    alike = [j for j, p in enumerate(cohort.pipelines) if space_of(p) == space and not suspect[j]]
    if len(alike) < 2:
        return
    numbers, r = _spread(alike, MOST_PIPELINES), []
    for participant in _spread(range(len(cohort.keys)), _MOST_PARTICIPANTS):
        z = np.array([own[:: 1 + len(own) // 20_000] for own in maps.read(participant, numbers)])
        unit = _unit(z.T)
        r.append(unit.T @ unit)
    _write_similarity(folder, cohort, numbers, np.mean(r, axis=0))
