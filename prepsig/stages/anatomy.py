"""A participant's T1w: the head, its warp to MNI space, and the labels of each delineation."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from prepsig import fingerprint
from prepsig.anatomy.head import prepare_head
from prepsig.anatomy.mni import template
from prepsig.anatomy.sampling import points_of, regrid, regrid_nearest, sample
from prepsig.anatomy.space import SPACE, grid_at
from prepsig.anatomy.types import Head, Labels
from prepsig.anatomy.warp import Anatomy, normalise
from prepsig.arrays import Floats
from prepsig.bids.anat import T1w
from prepsig.bids.labels import Given, LabelFiles
from prepsig.errors import InputError, how_to_exclude, prefixed
from prepsig.imaging.image import Image, load_image, save_image, save_labels
from prepsig.imaging.itk import write_field
from prepsig.imaging.spline import grid_points
from prepsig.pet.fractions import label_volumes
from prepsig.results.files import write_json
from prepsig.results.tsv import write_table
from prepsig.stages.files import DERIVATIVES, derivative, fetch, store, store_image
from prepsig.stages.variants import Variant
from prepsig.study.choices import Choice
from prepsig.study.choosing import choose
from prepsig.study.steps import PET_IMAGE_STEPS


def t1w_name(anatomy: Variant) -> str:
    return next(name for role, name in anatomy.files if role == "head")


def head_of(anatomy: Variant) -> Head:
    return fetch(anatomy.files["head", t1w_name(anatomy)])


def without_participant(name: str, reason: str) -> str:
    """Advice for an error in one of their files."""
    return how_to_exclude(name.partition("_")[0], reason)


def make_head(t1w: T1w, folder: Path) -> Variant:
    with prefixed(t1w.path, without_participant(t1w.name, "unusable T1w")):
        head = prepare_head(load_image(t1w.path))
    if head.problem:
        head = replace(head, problem=f"{t1w.path.name}: {head.problem}")
    path = derivative(folder, t1w.name, "anat", "desc-preproc_T1w.json")
    save_image(head.t1w, path.with_suffix(".nii.gz"), np.int16)
    write_json(path, {"SkullStripped": False, "Description": "Corrected for its bias field."})
    key = fingerprint.of_values(fingerprint.of_package(), t1w.name, t1w.content)
    files = {("head", t1w.name): store(head, folder / "head.pickle")}
    return Variant(key, (), files, (folder / DERIVATIVES,))


def open_head(choice: Choice, anatomy: Variant, participant: None, folder: Path) -> Head:
    return head_of(anatomy)


def make_warp(before: Variant, folder: Path) -> Variant:
    name = t1w_name(before)
    with prefixed(f"{name}_T1w, warp to MNI space", without_participant(name, "the warp failed")):
        anatomy = normalise(head_of(before))
    _publish(anatomy, partial(derivative, folder, name, "anat"))
    # The head is stored already.
    files = {("warp", name): store(vars(anatomy) | {"head": None}, folder / "warp.pickle")}
    key = fingerprint.of_values(before.key, "warp")
    return Variant(key, (), before.files | files, (*before.derivatives, folder / DERIVATIVES))


def with_warp(head: Head, anatomy: Variant) -> Anatomy:
    return Anatomy(**fetch(anatomy.files["warp", t1w_name(anatomy)]) | {"head": head})


def add_atlas(anatomy: Variant, folder: Path) -> Variant:
    """With the labels that PET's ``delineation = "atlas"`` gives."""
    step = next(step for step in PET_IMAGE_STEPS if step.signature == "labels")
    labels, _ = make_labels(choose(step, "atlas")[0], anatomy, None, folder)
    files = anatomy.files | {("labels", ""): store(labels, folder / "labels.pickle")}
    key = fingerprint.of_values(anatomy.key, "atlas")
    return Variant(key, (), files, (*anatomy.derivatives, folder / DERIVATIVES))


def grey_points(
    choice: Choice, anatomy: Variant, participant: object, folder: Path
) -> tuple[Path, Floats]:
    """A mask of the template's grey matter, and where its voxels lie in the T1w's world."""
    grid = grid_at(dict(choice.extras)["resolution"])
    inside = regrid(template("gm"), grid.affine, grid.data.shape) > 0.5
    warp = with_warp(head_of(anatomy), anatomy)
    path = store_image(Image(inside * 1.0, grid.affine), folder / "mask.npy")
    return path, warp.from_mni(points_of(inside, grid.affine))


def _publish(anatomy: Anatomy, named: partial[Path]) -> None:
    brain = anatomy.brain
    save_labels(brain.data, brain.affine, named("desc-brain_mask.nii.gz"))
    write_json(named("desc-brain_mask.json"), {"Type": "Brain"})
    for tissue, share in anatomy.tissues.items():
        save_image(share, named(f"label-{tissue}_probseg.nii.gz"), np.uint8)
    grid = grid_at(2)
    shape, affine = grid.data.shape, grid.affine
    points = (affine @ grid_points(shape))[:3]
    own = anatomy.from_mni(points)
    path = named(f"from-T1w_to-{SPACE}_mode-image_xfm.json")
    write_field(
        path.with_suffix(".nii.gz"), (own - points).T.reshape((*shape, 3), order="F"), affine
    )
    write_json(path, {"Quality": anatomy.quality})
    warped = Image(sample(anatomy.head.t1w, own).reshape(shape, order="F"), affine)
    path = named(f"space-{SPACE}_desc-preproc_T1w.json")
    save_image(warped, path.with_suffix(".nii.gz"), np.int16)
    write_json(path, {"SkullStripped": False})


def make_labels(
    choice: Choice, anatomy: Variant, files: LabelFiles | None, folder: Path
) -> tuple[Labels, Floats]:
    """``f(anatomy)`` → labels in the T1w's world. Also returns their volumes."""
    name = t1w_name(anatomy)
    head = head_of(anatomy)
    given: Given | Anatomy = (
        Given(head, files) if files and choice.is_built_in("labels") else with_warp(head, anatomy)
    )
    with prefixed(
        f"{name}, delineation {choice.label}", without_participant(name, "delineation failed")
    ):
        labels = choice.function(given)
        # The inner loops index by these numbers, unchecked.
        if not (
            isinstance(labels, Labels)
            and (labels.data.ndim, labels.data.dtype) == (3, np.uint16)
            and labels.data.max() < len(labels.names) == len(set(labels.names))
        ):
            raise InputError("it should return Labels: uint16 indices into distinct names.")
    path = derivative(folder, name, "anat", f"seg-{choice.slug}_dseg.tsv")
    resampled = regrid_nearest(labels.data, labels.affine, head.t1w.affine, head.t1w.data.shape)
    save_labels(resampled, head.t1w.affine, path.with_suffix(".nii.gz"))
    write_table(path, {"index": range(1, len(labels.names)), "name": labels.names[1:]})
    write_json(path.with_suffix(".json"), {"Description": choice.methods})
    return labels, label_volumes(labels)
