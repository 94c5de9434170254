"""BOLD runs and the T1w: registering them, and carrying regions from it to their voxels."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from prepsig import fingerprint
from prepsig.anatomy.types import Head
from prepsig.arrays import Floats
from prepsig.bold.regions import Regions, carry
from prepsig.bold.space import Aligned
from prepsig.errors import InputError, Problems, how_to_exclude, prefixed
from prepsig.imaging.boundary import BBR, refine_on_boundary
from prepsig.imaging.cross_contrast import estimate_registration
from prepsig.imaging.image import Image
from prepsig.stages.anatomy import head_of, t1w_name, with_warp, without_participant
from prepsig.stages.coregistration import resolve_transform
from prepsig.stages.files import DERIVATIVES, derivative, fetch, open_image, store
from prepsig.stages.variants import Variant
from prepsig.study.choices import Choice
from prepsig.study.transforms import TransformOverrides


def _estimate_transform(reference: Image, head: Head) -> tuple[Floats, str]:
    registration = estimate_registration(reference, head.t1w)
    transform, method = registration.transform, registration.method
    # An EPI may show too little contrast at the white surface, and the first fit is checked itself.
    with suppress(InputError):
        head.require_brain()
        transform, method = refine_on_boundary(reference, head.t1w, head.white, transform), BBR
    return transform, f"Rigid registration by {method}."


def _align(
    head: Head,
    name: str,
    reference: Image,
    run: str,
    folder: Path,
    overrides: TransformOverrides | None,
) -> Floats:
    path = derivative(folder, run, "func", "from-boldref_to-T1w_mode-image_desc-coreg_xfm.txt")
    with prefixed(f"{run}, alignment to {name}_T1w", without_participant(run, "alignment failed")):
        return resolve_transform(
            lambda: _estimate_transform(reference, head),
            lambda: reference,
            head,
            scan=run,
            overrides=overrides,
            path=path,
            node_directory=folder,
        )


def align_runs(
    anatomy: Variant, runs: Variant, folder: Path, overrides: TransformOverrides | None = None
) -> Variant:
    """With the matrix from the T1w's world to that of each run's reference volume."""
    name, files = t1w_name(anatomy), dict(anatomy.files)
    head = head_of(anatomy)
    aligned: dict[Path, Path] = {}
    problems = Problems()
    for run in (run for role, run in runs.files if role == "raw"):
        if ("to_bold", run) in runs.files:
            aligned[runs.file("reference", run)] = runs.files["to_bold", run]
        if (reference := runs.file("reference", run)) not in aligned:
            aligned[reference] = folder / f"{run}.pickle"
            with problems.collect():
                transform = _align(head, name, open_image(reference), run, folder, overrides)
                store(transform, aligned[reference])
        files["to_bold", run] = aligned[reference]
    problems.raise_any()
    key = fingerprint.of_values(anatomy.key, runs.key, overrides)
    return Variant(key, (), files, (*anatomy.derivatives, folder / DERIVATIVES))


def open_aligned(
    choice: Choice, anatomy: Variant, participant: object, folder: Path
) -> dict[str, Aligned] | None:
    """By run."""
    if not choice.anatomy:
        return None
    head = head_of(anatomy)
    warp = with_warp(head, anatomy) if choice.anatomy == "warp" else None
    matrices = {run: path for (role, run), path in anatomy.files.items() if role == "to_bold"}
    return {run: Aligned(fetch(path), head, warp) for run, path in matrices.items()}


def regions_in(
    anatomy: Variant | None, names: Sequence[str], variant: Variant, run: str
) -> Regions:
    """In the space of a variant of one run. Without an ``anatomy``, the run came with labels."""
    labels, to_bold = (fetch((anatomy or variant).file(own, run)) for own in ("labels", "to_bold"))
    reference, mask = (open_image(variant.file(role, run)) for role in ("reference", "mask"))
    regions = carry(labels, names, to_bold, reference, fetch(variant.file("space", run)), mask)
    if not regions.shares.nnz:
        advice = how_to_exclude(run, "no region in view")
        raise InputError(f"{run}: none of [bold] regions lies in its field of view.", advice)
    return regions
