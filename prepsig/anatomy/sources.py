"""Atlases in MNI space: the packaged Desikan-Killiany, or a user's."""

from functools import cache
from importlib.resources import as_file, files
from pathlib import Path

import numpy as np

from prepsig.anatomy.field import Field
from prepsig.anatomy.mni import atlas_file
from prepsig.anatomy.names import BACKGROUND, freesurfer_names, read_names
from prepsig.anatomy.types import Labels
from prepsig.errors import InputError
from prepsig.imaging.image import load_image, zero_filled

# By FreeSurfer's numbers. The rest are specks, or lie between the hemispheres: see ``_merged``.
_LEFT = (2, 4, 7, 8, 10, 11, 12, 13, 17, 18, 26, 28)
_RIGHT = (41, 43, 46, 47, 49, 50, 51, 52, 53, 54, 58, 60)
_MIDDLE = (14, 15, 16)
_CORTEX = tuple(side + n for side in (1000, 2000) for n in range(1, 36) if n != 4)
_MERGED = {5: 4, 31: 4, 44: 43, 63: 43, 30: 12, 62: 51}
_WHITE_OF_EITHER_SIDE = (77, 251, 252, 253, 254, 255)


def atlas_names(image: Path | None, table: Path | None) -> dict[int, str]:
    if image is None and table is None:
        names = freesurfer_names()
        return {number: names[number] for number in sorted(_LEFT + _RIGHT + _MIDDLE + _CORTEX)}
    if image is None or table is None:
        raise InputError(
            "Another atlas needs both 'image', its labels in MNI space, and 'table', a TSV file "
            "with the columns index and name."
        )
    return read_names(table)


def load_atlas(image: Path | None, table: Path | None) -> Labels:
    names = atlas_names(image, table)
    if image is None:
        return desikan_killiany()
    numbers, affine, present = load_numbers(image)
    require_names(image, present, names)
    return indexed(numbers, affine, names)


@cache
def desikan_killiany() -> Labels:
    stored = load_image(atlas_file("atlas_desikan_killiany.nii.gz"))
    return indexed(_merged(stored.data, stored.affine), stored.affine, atlas_names(None, None))


@cache
def load_atlas_field() -> Field:
    """Load the displacements from the template to the same anatomy in ``desikan_killiany``."""
    with as_file(files("prepsig.data.fields") / "template_to_atlas.nii.gz") as path:
        stored = load_image(path)
    return Field(stored.data, stored.affine)


def _merged(data: np.ndarray, affine: np.ndarray) -> np.ndarray:
    lookup = np.zeros(int(data.max()) + 1, np.uint16)
    kept = list(_LEFT + _RIGHT + _MIDDLE + _CORTEX)
    lookup[kept] = kept
    lookup[list(_MERGED)] = list(_MERGED.values())
    left, right = lookup.copy(), lookup.copy()
    left[list(_WHITE_OF_EITHER_SIDE)], right[list(_WHITE_OF_EITHER_SIDE)] = _LEFT[0], _RIGHT[0]
    x_mm = affine[0, 0] * np.arange(len(data)) + affine[0, 3]
    numbers = data.astype(np.uint16).T
    return np.where(x_mm < 0, left[numbers], right[numbers]).T


def indexed(numbers: np.ndarray, affine: np.ndarray, names: dict[int, str]) -> Labels:
    """From an image whose every number but 0 has a name."""
    known = sorted(names)
    distinct = tuple(dict.fromkeys([BACKGROUND, *(names[number] for number in known)]))
    index = np.array([distinct.index(names[number]) for number in known], np.uint16)
    data, labelled = np.zeros(numbers.shape, np.uint16, order="F"), numbers.T != 0
    data.T[labelled] = index[np.searchsorted(known, numbers.T[labelled])]
    return Labels(data, affine, distinct)


def require_names(image: Path, present: list[int], names: dict[int, str]) -> None:
    """A number without a name may mean that the table is another image's, or counts from 0."""
    if unnamed := [number for number in present if number not in names]:
        listed = ", ".join(map(str, unnamed[:8])) + (", …" if unnamed[8:] else "")
        raise InputError(
            f"{image} holds labels that its table does not name: {listed}. Check that the table is "
            "this image's, and that its index is the number in the image, with 0 the background."
        )


def load_numbers(path: Path) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """A label image's voxels, its affine, and the numbers in it other than 0."""
    stored = load_image(path)
    numbers = np.round(values := zero_filled(stored.data))
    present = list(map(int, np.unique(numbers[numbers != 0])))
    if numbers.ndim != 3 or np.abs(values - numbers).max() > 0.01 or not present:
        raise InputError(f"{path} is not one volume of whole numbers, as labels must be.")
    return numbers, stored.affine, present
