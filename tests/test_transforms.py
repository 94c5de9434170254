"""``[transforms]``: supplying or accepting a scan's registration, and the page of a refused one."""

import json
import re
import shutil
from base64 import b64decode
from html import unescape
from io import BytesIO

import nibabel as nib
import numpy as np
import PIL.Image
import pytest
from alterations import split_in_two
from numpy.testing import assert_allclose
from pet_phantom import rigid_matrix
from studies import summary

from prepsig.errors import InputError
from prepsig.imaging.itk import read_affines, write_affines
from prepsig.plan.identity import study_fingerprint
from prepsig.plan.planner import make_plan
from prepsig.plan.transforms import load_rigid_transform
from prepsig.simulate.bold import simulate_bold

RUN = "sub-01_task-blocks_run-1"
BOLD = """
modality = "bold"
[steps]
motion = "none"
space = "anat"
[inference]
permutations = 9
"""
PET = """
modality = "pet"
[steps]
motion = "none"
coregistration = "nmi-weighted"
delineation = { method = "labels", desc = "truth" }
pvc = "none"
kinetic = "suvr"
"""
ROTATION = (
    "0.9564250858492325 -0.28962947762551555 -0.03695701352462508 0.2750958473182437 "
    "0.9362933635841992 -0.21835066314633444 0.09784339500725571 0.19866933079506122 "
    "0.975170327201816"
)


def format_itk(kind, parameters, fixed="10 -20 5"):
    return (
        f"#Insight Transform File V1.0\n#Transform 0\nTransform: {kind}_double_3_3\n"
        f"Parameters: {parameters} 4 -6 2.5\nFixedParameters: {fixed}\n"
    )


def add_entry(study, scan, value):
    return f'{study}[transforms]\n"{scan}" = "{value}"\n'


def plan_study(root, directory, text, **options):
    (path := directory / "study.toml").write_text(text)
    return make_plan(root, path, **options)


# The files and the images of the LPS point (30, 40, -50) are SimpleITK's.
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (format_itk("AffineTransform", ROTATION), (17.783369, 47.688805, -32.257340)),
        (format_itk("MatrixOffsetTransformBase", ROTATION), (17.783369, 47.688805, -32.257340)),
        (
            format_itk("Euler3DTransform", "0.2 -0.1 0.3", "10 -20 5 0"),
            (17.783369, 47.688805, -32.257340),
        ),
        (
            format_itk("Euler3DTransform", "0.2 -0.1 0.3", "10 -20 5 1"),
            (16.408569, 47.735892, -32.277091),
        ),
        (
            format_itk("VersorRigid3DTransform", "0.06622311027 0.1324462205 -0.1324462205"),
            (35.912031, 35.596252, -44.947733),
        ),
    ],
)
def test_load_rigid_transform_equals_itk(tmp_path, text, expected):
    (path := tmp_path / "xfm.txt").write_text(text, "utf-8-sig", newline="\r\n")
    mapped = load_rigid_transform(path) @ [-30, -40, -50, 1]
    assert_allclose(mapped[:3] * [-1, -1, 1], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("flirt.mat", "1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n", "ITK's binary format"),
        ("matrix.txt", "1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n", "expected ITK's 'Parameters:'"),
        ("two.txt", 2 * format_itk("AffineTransform", ROTATION), "has 2 transforms"),
        ("short.txt", format_itk("AffineTransform", "1 0 0"), "with 6 parameters"),
        ("type.txt", format_itk("ScaleSkewVersor3DTransform", ROTATION), "found ScaleSkew"),
        ("scale.txt", format_itk("AffineTransform", "1.1 0 0 0 1 0 0 0 1"), "scales by 1 to 1.1"),
        ("mirror.txt", format_itk("AffineTransform", "-1 0 0 0 1 0 0 0 1"), "reflection"),
        ("nan.txt", format_itk("AffineTransform", ROTATION, "nan 0 0"), "not finite"),
    ],
)
def test_load_rigid_transform_invalid_file(tmp_path, name, text, cause):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        load_rigid_transform(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (add_entry(BOLD, RUN + "1", "accept"), "no scan has this name. Did you mean"),
        (add_entry(BOLD, "sub-01", "accept"), "no scan has this name"),
        (add_entry(BOLD, RUN, "absent.txt"), "absent.txt is not a file"),
        (add_entry(BOLD, RUN[:-1] + "2", "accept"), f"is aligned to {RUN}"),
        (add_entry(BOLD, RUN, "accept") + f'"{RUN[:-1]}01" = "accept"', "the same scan"),
        (add_entry(BOLD.replace('"anat"', '"native"'), RUN, "accept"), "no pipeline registers"),
        (f'{BOLD}[transforms]\n"{RUN}" = true', "valid string"),
    ],
)
def test_plan_invalid_entry(clean_bold, tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        plan_study(clean_bold, tmp_path, text)


def test_plan_keys_follow_file_content(clean_bold, tmp_path):
    def get_keys(text):
        cohort = plan_study(clean_bold, tmp_path, text).cohort
        return study_fingerprint(cohort), cohort.keys["01"], cohort.keys["02"]

    for name, shift_mm in ("a.txt", 1), ("copy.txt", 1), ("b.txt", 2):
        write_affines(tmp_path / name, rigid_matrix((shift_mm, 0, 0))[None])
    values = "a.txt", "copy.txt", "b.txt", "accept"
    first, copy, *others = (get_keys(add_entry(BOLD, RUN, value)) for value in values)
    assert first == copy
    columns = zip(first, *others, get_keys(BOLD), strict=True)
    assert [len(set(column)) for column in columns] == [4, 4, 1]
    assert get_keys(BOLD + "[transforms]\n") == get_keys(BOLD)


def reverse_header(path):
    """Rotate the header by 180° about the vertical axis. Returns that rotation."""
    image, rotation = nib.load(path), rigid_matrix(degrees=(0, 0, 180))
    data = image.get_fdata(dtype=np.float32)
    nib.Nifti1Image(data, rotation @ image.affine, image.header).to_filename(path)
    return rotation


def read_refusal(output):
    """The transform that the failure page names, and the page's two additions to the study."""
    page = (output / "failure.html").read_text("utf-8")
    (encoded,) = re.findall(r'src="data:image/webp;base64,([^"]+)"', page)
    pixels = np.array(PIL.Image.open(BytesIO(b64decode(unescape(encoded)))), int)
    is_outline = pixels[..., 0] - pixels[..., 2] > 100
    assert is_outline.mean() > 0.01 and pixels[~is_outline].std() > 30
    (path,) = output.glob("refused/*/*/*_xfm.txt")
    assert nib.load(path.with_name("moving.nii.gz")).ndim == 3
    return path, *map(unescape, re.findall(r"<pre>(\[transforms\]\n.*)</pre>", page))


def read_result(output, pattern):
    (path,) = output.glob(f"sub-01/**/{pattern}*_xfm.txt")
    sidecar = json.loads(path.with_suffix(".json").read_text("utf-8"))
    return read_affines(path)[0], sidecar["TransformSource"]


@pytest.mark.usefixtures("omit_figures")
def test_bold_refused_then_accepted_then_corrected(command, tmp_path, capsys):
    root, output = tmp_path / "raw", tmp_path / "out"
    simulate_bold(root, participants=1, shape=(24, 28, 20), volumes=64, effect=3.0)
    (rotation, _) = map(reverse_header, sorted(root.glob("sub-01/func/*_bold.nii.gz")))
    command(root, output, BOLD, "--nprocs", 1, status=2)
    assert f'[transforms]: "{RUN}" = "accept"' in capsys.readouterr().err
    path, accept_entry, supply_entry = read_refusal(output)
    refused = read_affines(path)[0]
    (truth,) = root.glob("derivatives/truth/**/*to-boldref_xfm.tsv")
    expected = rotation[:3, :3] @ np.loadtxt(truth, skiprows=1).reshape(-1, 4)[:3]
    assert_allclose(refused[:3, :3], expected[:, :3], atol=0.02)

    command(root, output, BOLD + accept_entry, "--nprocs", 1)
    transform, source = read_result(output, "*from-boldref_to-T1w")
    assert source == "accepted"
    assert_allclose(transform, refused, atol=1e-6)
    assert any(f"For {RUN}, the study accepted" in note for note in summary(output)["notes"])

    write_affines(path, (corrected := refused @ rigid_matrix((1, 0, -1)))[None])
    command(root, output, BOLD + supply_entry, "--nprocs", 1)
    transform, source = read_result(output, "*from-boldref_to-T1w")
    assert source == "supplied" and not (output / "failure.html").exists()
    assert_allclose(transform, corrected, atol=1e-6)
    assert "a rigid transform supplied with the study" in (output / "group/CITATION.md").read_text()


def test_pet_refused_then_accepted_then_supplied(command, clean_raw_pet, tmp_path):
    root, output = tmp_path / "raw", tmp_path / "out"
    shutil.copytree(clean_raw_pet, root, ignore=shutil.ignore_patterns("sub-0[2-9]"))
    reverse_header(root / "sub-01/ses-baseline/pet/sub-01_ses-baseline_pet.nii.gz")
    arguments = "--nprocs", 1, "--session-label", "baseline"
    command(root, output, PET, *arguments, level="participant", status=2)
    path, accept_entry, supply_entry = read_refusal(output)

    command(root, output, PET + accept_entry, *arguments, level="participant")
    transform, source = read_result(output, "*from-petref_to-T1w")
    assert source == "accepted"
    assert_allclose(transform, read_affines(path)[0], atol=1e-6)
    (tacs,) = output.glob("sub-01/**/*_tacs.tsv")
    accepted_tacs = np.loadtxt(tacs, skiprows=1)

    write_affines(path, (transform @ rigid_matrix((3, 0, 0)))[None])
    command(root, output, PET + supply_entry, *arguments, level="participant")
    assert read_result(output, "*from-petref_to-T1w")[1] == "supplied"
    assert not np.allclose(np.loadtxt(tacs, skiprows=1), accepted_tacs, rtol=0.02)


def test_plan_names_joined_pet_runs_as_one_scan(raw_pet, tmp_path):
    scan = "sub-01_ses-baseline"
    split_in_two(raw_pet, f"sub-01/ses-baseline/pet/{scan}", 15)
    plan = plan_study(raw_pet, tmp_path, add_entry(PET, scan, "accept"))
    assert plan.participants[0].transforms.accepted == (scan,)
    with pytest.raises(InputError, match=f"Did you mean '{scan}'"):
        plan_study(raw_pet, tmp_path, add_entry(PET, f"{scan}_run-1", "accept"))
