"""Transforms in ITK's formats, which ANTs, nitransforms and the NiPreps read.

A file takes points of the space named by ``to-`` to that named by ``from-``, in LPS millimetres.
"""

from pathlib import Path

import nibabel as nib
import numpy as np
from scipy.spatial.transform import Rotation

from prepsig.arrays import Floats

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
_AFFINE_TYPES = ("AffineTransform", "MatrixOffsetTransformBase", "Rigid3DTransform")


def from_lps(rows: Floats) -> Floats:
    """n × 4 × 4 matrices in RAS, from their first three rows in LPS."""
    matrices = np.tile(np.eye(4), (len(rows), 1, 1))
    matrices[:, :3] = rows
    return _RAS_TO_LPS @ matrices @ _RAS_TO_LPS


def read_affines(path: Path) -> Floats:
    """Read the affine, Euler or versor transforms of a file.

    Parameters
    ----------
    path : Path
        As for ITK, a ``.mat`` is binary and any other file is text.

    Returns
    -------
    ndarray of shape (n_transforms, 4, 4)
        In RAS mm, from the fixed image's world to the moving image's.

    Raises
    ------
    ValueError
        If the file has no such transform, or one of another type.
    """
    entries = _read_binary(path) if path.suffix == ".mat" else _read_text(path)
    if not entries or len(entries) % 2:
        raise ValueError("expected ITK's 'Parameters:' and 'FixedParameters:' of a 3D transform")
    rows = []
    for (kind, parameters), (_, fixed) in zip(entries[::2], entries[1::2], strict=True):
        matrix, center = _decode_matrix(kind.partition("_")[0], parameters, fixed), fixed[:3]
        rows.append(np.column_stack([matrix, parameters[-3:] + center - matrix @ center]))
    return from_lps(np.array(rows))


def _read_binary(path: Path) -> list[tuple[str, Floats]]:
    from scipy.io import loadmat

    try:
        return [(name, values.ravel().astype(float)) for name, values in loadmat(path).items()]
    except Exception as error:  # SciPy raises many types for a file of another format.
        raise ValueError("expected ITK's binary format in a .mat file") from error


def _read_text(path: Path) -> list[tuple[str, Floats]]:
    """Each list of parameters, with the type of its transform."""
    entries, kind = [], _AFFINE_TYPES[0]
    for line in path.read_text("utf-8-sig").splitlines():
        key, _, value = (part.strip() for part in line.partition(":"))
        if key == "Transform":
            kind = value
        elif key in ("Parameters", "FixedParameters"):
            entries.append((kind, np.array(value.split(), float)))
    return entries


def _decode_matrix(kind: str, parameters: Floats, fixed: Floats) -> Floats:
    """The 3 × 3 linear part. The last three ``parameters`` are always the translation."""
    sizes = len(parameters), len(fixed)
    if kind in _AFFINE_TYPES and sizes == (12, 3):
        return parameters[:9].reshape(3, 3)
    if kind == "Euler3DTransform" and sizes in ((6, 3), (6, 4)):
        # A fourth fixed parameter of 1 selects the order Z Y X in place of Z X Y.
        axes = "ZYX" if fixed[3:].any() else "ZXY"
        angles = [parameters["XYZ".index(axis)] for axis in axes]
        return np.asarray(Rotation.from_euler(axes, angles).as_matrix())
    if kind == "VersorRigid3DTransform" and sizes == (6, 3):
        scalar = np.sqrt(max(1 - float(parameters[:3] @ parameters[:3]), 0))
        return np.asarray(Rotation.from_quat([*parameters[:3], scalar]).as_matrix())
    raise ValueError(
        f"found {kind} with {sizes[0]} parameters and {sizes[1]} fixed parameters; expected "
        "AffineTransform with 12 and 3, or Euler3DTransform or VersorRigid3DTransform with 6 and 3"
    )


def write_affines(path: Path, transforms: Floats) -> None:
    """From n × 4 × 4 matrices in RAS."""
    lines = ["#Insight Transform File V1.0"]
    for number, matrix in enumerate(_RAS_TO_LPS @ transforms @ _RAS_TO_LPS):
        parameters = " ".join(f"{v + 0.0:.10g}" for v in (*matrix[:3, :3].flat, *matrix[:3, 3]))
        lines += [
            f"#Transform {number}",
            "Transform: AffineTransform_double_3_3",
            f"Parameters: {parameters}",
            "FixedParameters: 0 0 0",
        ]
    path.write_text("\n".join(lines) + "\n", "ascii")


def write_field(path: Path, shifts: Floats, affine: Floats) -> None:
    """From (x, y, z, 3) displacements in RAS, on the grid of ``affine``."""
    vectors = (shifts * _RAS_TO_LPS.diagonal()[:3]).astype(np.float32)
    image = nib.Nifti1Image(vectors[:, :, :, None], affine)
    image.header.set_intent("vector")
    image.header.set_xyzt_units("mm")
    image.to_filename(path)
