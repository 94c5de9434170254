"""``group/maps/`` of voxel-wise t-tests."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from prepsig.anatomy.sampling import scatter
from prepsig.arrays import Bools
from prepsig.imaging.image import Image, save_image
from prepsig.plan.types import Cohort
from prepsig.results.features import Voxels
from prepsig.results.maps import grid_entity
from prepsig.stats.corrections import ALPHA
from prepsig.stats.feature_tests import FeatureTests


def write_tmaps(
    folder: Path,
    cohort: Cohort,
    voxels: Sequence[Voxels],
    tests: FeatureTests,
    masks: Iterable[Bools],
    best: int,
) -> None:
    """The t and p of the best pipeline and of those asked for, and the share that survive.

    An untested voxel has t = 0 and p = 1. All p-values of a suspect pipeline are NaN.
    """
    folder.mkdir(parents=True)
    grids = [grid_entity(pipeline) for pipeline in cohort.pipelines]
    shares: dict[str, Image] = {}
    sizes = Counter(grids)
    for j, (pipeline, grid, inside) in enumerate(zip(cohort.pipelines, grids, masks, strict=True)):
        affine, p = voxels[j].common.affine, tests.p_corrected[j]
        if j == best or pipeline.id in cohort.study.evaluation.maps:
            log_p = -np.log10(p if tests.suspect[j] else np.nan_to_num(p, nan=1))
            for stat, values in (("t", np.nan_to_num(tests.t[j])), ("logp", log_p)):
                path = folder / f"{grid}_desc-{pipeline.id}_stat-{stat}_statmap.nii.gz"
                save_image(Image(scatter(values, inside), affine), path)
        share = shares.setdefault(grid, Image(np.zeros(inside.shape), affine))
        share.data[...] += scatter((p <= ALPHA) / sizes[grid], inside)
    for grid, share in shares.items():
        save_image(share, folder / f"{grid}_desc-active_stat-share_statmap.nii.gz")
