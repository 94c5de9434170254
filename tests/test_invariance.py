"""Whole runs: how the images are stored, and which other pipelines run, changes no result."""

import json
import shutil
from itertools import cycle

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from studies import PET_STUDY, read_tsv, write_tsv
from test_properties import by_pipeline

from prepsig.bids.bold import read_run
from prepsig.bids.dataset import Dataset
from prepsig.bold.slice_timing import sinc
from prepsig.imaging.image import load_image
from prepsig.simulate.bold import simulate_bold

# For each stored axis, where it goes and whether it is flipped.
AS_IT_IS = [[0, 1], [1, 1], [2, 1]]
ORIENTATIONS = [
    [[2, -1], [0, 1], [1, -1]],
    [[0, -1], [1, -1], [2, -1]],
    [[1, 1], [2, -1], [0, 1]],
    [[1, -1], [0, 1], [2, 1]],
]


def reorient(path, orientation):
    image = nib.load(path)
    exact = np.asarray(image.dataobj) if "dseg" in path.name else image.get_fdata(dtype=np.float32)
    # A header has single precision, in which a flipped origin would otherwise be rounded.
    affine = np.round(image.affine * 1024) / 1024
    nib.Nifti1Image(exact, affine).as_reoriented(orientation).to_filename(path)
    if "_bold" in path.name:
        axis, sign = orientation[2]
        direction = {"SliceEncodingDirection": "ijk"[axis] + "-" * (sign < 0)}
        path.with_name(path.name.replace(".nii.gz", ".json")).write_text(json.dumps(direction))


def reoriented(root, copy, orientations):
    """With the first participant's images in these orientations, in turn."""
    paths = sorted(shutil.copytree(root, copy).rglob("sub-01_*.nii.gz"))
    for path, orientation in zip(paths, cycle(orientations)):
        reorient(path, orientation)
    return copy


def stored(output):
    """Every array of numbers that the participants stored, by participant, pipeline and name."""
    found = {}
    for path in output.glob("sub-*/sub-*_manifest.json"):
        for bundle in json.loads(path.read_text())["bundles"]:
            arrays = np.load(path.with_name(bundle["file"]))
            for number, result in enumerate(bundle["results"]):
                for name in {"features", "metrics"} & {*arrays}:
                    found[path.name, str(result["options"]), name] = arrays[name][number]
    assert found
    return found


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_a_run_is_read_and_its_slices_are_timed_alike(bold, orientation):
    def corrected():
        dataset = Dataset(bold)
        run = read_run(dataset, dataset.scans("bold")[0], timed=True)[0]
        return run, sinc(load_image(run.path), run.slices)

    reorient(min(bold.rglob("sub-01_*_bold.nii.gz")), AS_IT_IS)
    run, before = corrected()
    reorient(run.path, orientation)
    turned, after = corrected()
    assert_allclose(turned.voxel_mm, run.voxel_mm)
    assert_allclose(after.affine, before.affine)
    assert_allclose(after.data, before.data)


SERIES = """
modality = "bold"
[steps]
slice_timing = "sinc"
motion = "rigid"
space = ["native", "anat"]
smoothing = [12, { method = "inplane", fwhm_pixels = 1.5 }]
confounds = "motion6"
[evaluation]
models = ["glm", { method = "cva", components = 4 }]
[inference]
permutations = 19
"""
PET = """
modality = "pet"
[steps]
motion = "rigid"
coregistration = ["nmi-weighted", "bbr-mean"]
delineation = [{ method = "labels", desc = "truth" }, "atlas"]
pvc = ["none", { method = "gtm", fwhm = [[5, 6, 8]] }]
kinetic = "mrtm2"
"""


@pytest.fixture(scope="module")
def raw_bold(tmp_path_factory):
    root = tmp_path_factory.mktemp("series") / "raw"
    simulate_bold(root, participants=1, shape=(20, 24, 14), effect=2)
    return root


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dataset", "study"), [("raw_bold", SERIES), ("clean_raw_pet", PET)], ids=["bold", "pet"]
)
def test_scans_t1w_and_labels_in_other_orientations(command, request, tmp_path, dataset, study):
    def results(name, orientations):
        raw = reoriented(request.getfixturevalue(dataset), tmp_path / f"raw-{name}", orientations)
        one = "--participant-label", "01", "--nprocs", 1
        return stored(command(raw, tmp_path / name, study, *one, level="participant"))

    before, after = results("before", [AS_IT_IS]), results("after", ORIENTATIONS)
    for key, values in before.items():
        assert np.isfinite(values).mean() > 0.9
        assert_allclose(after[key], values, atol=1e-9, err_msg=str(key))


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["npairs", "cv"])
@pytest.mark.usefixtures("omit_figures")
def test_fewer_options_in_another_order_on_swapped_runs(command, bold, tmp_path, scheme):
    def study(smoothing, detrending, models):
        return (
            f'modality = "bold"\nsteps = {{ smoothing = {smoothing}, detrending = {detrending} }}\n'
            f'evaluation = {{ scheme = "{scheme}", models = {models} }}\n'
            "inference.permutations = 19"
        )

    models = ["glm", "feat", "cva", "lda", "svm", "logistic"]
    whole = command(bold, tmp_path / "whole", study([0, 12], [0, 1.5, 3], models))
    for path in list(bold.glob("sub-*/func/*run-1*")):
        path.rename(path.with_name(path.name.replace("run-1", "run-3")))
    fewer = command(bold, tmp_path / "fewer", study([12], [3, 1.5], models[:0:-1]))
    assert_unchanged(fewer, whole)


@pytest.mark.slow
@pytest.mark.usefixtures("omit_figures")
def test_fewer_options_in_another_order_on_shuffled_curves(command, pet, pet_result, tmp_path):
    for path in [pet / "participants.tsv", *pet.glob("derivatives/**/*.tsv")]:
        write_tsv(path, read_tsv(path).sample(frac=1, random_state=0).iloc[:, ::-1])
    study = PET_STUDY.replace('"srtm", ', "").replace("1200, 2400", "2400, 1200")
    assert_unchanged(command(pet, tmp_path / "out", study), pet_result)


def assert_unchanged(fewer, whole):
    found, expected = by_pipeline(fewer), by_pipeline(whole)
    assert found.shape[1] < expected.shape[1]
    assert_allclose(found, expected[found.columns], atol=1e-6)
