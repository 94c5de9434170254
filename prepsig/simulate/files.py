"""Writing a phantom's files, the same bytes every time."""

import json
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from prepsig.arrays import Floats
from prepsig.errors import InputError

BIDS_VERSION = "1.9.0"


def start_dataset(root: Path, name: str, readme: str, participants: list[str]) -> Path:
    """Write what every phantom has, into a new or empty folder. Returns the folder of its truth."""
    try:
        root.mkdir(parents=True, exist_ok=True)
        if any(root.iterdir()):
            raise InputError(f"{root} is not empty. Choose a new or empty folder.")
        (root / "README").write_text(readme, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{root} cannot be used as a folder: {error.strerror}.") from None
    truth = root / "derivatives" / "truth"
    common = {"BIDSVersion": BIDS_VERSION, "GeneratedBy": [{"Name": "prepsig simulate"}]}
    for folder, title, kind in (root, name, "raw"), (truth, f"{name}: truth", "derivative"):
        description = {"Name": title, "DatasetType": kind, **common}
        write_json(folder / "dataset_description.json", description)
    write_table(root / "participants.tsv", {"participant_id": participants})
    return truth


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    _write_text(path, json.dumps(content, indent=2))


def write_table(path: Path, columns: Mapping[str, Iterable[float | str]]) -> None:
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    _write_text(path, "\n".join("\t".join(map(_cell, row)) for row in rows))


def write_image(path: Path, values: np.ndarray, affine: Floats) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    _image(values, affine).to_filename(path)


def write_int16(
    path: Path,
    volumes: Iterable[np.ndarray],
    shape: tuple[int, ...],
    affine: Floats,
    step: float,
    tr: float | None = None,
) -> None:
    """Write a .nii.gz one volume at a time, with its values rounded to multiples of ``step``."""
    header = _image(np.broadcast_to(np.int16(0), shape), affine).header
    if tr is not None:
        header.set_zooms((*header.get_zooms()[:3], tr))
    header.set_slope_inter(step, 0)
    header.set_data_offset(352)
    # Noise has no repeats to search for, so coding only runs is as small, and much faster.
    gzip = zlib.compressobj(1, wbits=31, strategy=zlib.Z_RLE)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(gzip.compress(header.binaryblock + bytes(4)))
        for volume in volumes:
            stored = np.rint(volume / np.float32(step)).clip(-32768, 32767).astype(np.int16)
            file.write(gzip.compress(stored.tobytes(order="F")))
        file.write(gzip.flush())


def _image(values: np.ndarray, affine: Floats) -> nib.Nifti1Image:
    image = nib.Nifti1Image(values, affine)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm", "sec")
    return image


def _cell(value: float | str) -> str:
    # Adding zero turns −0 into 0.
    return value if isinstance(value, str) else f"{value + 0.0:.10g}"


def _write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n", encoding="utf-8", newline="\n")
