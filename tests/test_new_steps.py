"""Steps that a study file adds: each place, against the same change made to the input."""

import nibabel as nib
import pytest
from numpy.testing import assert_allclose
from pet_studies import binding
from studies import PET_STUDY, summary, table

import prepsig
from prepsig.imaging.image import Image
from prepsig.plan.planner import make_plan

HERE = __name__


@prepsig.option("reversal", methods="Time was reversed.")
def backwards(series, slices):
    return Image(series.data[..., ::-1], series.affine)


@prepsig.option("gain", methods="Cortical curves were scaled by {by}.")
def cortex(table, *, by: float = 2):
    return {name: own * (by if "ctx" in name else 1) for name, own in table.curves.items()}


@prepsig.option("flatten", methods="Each frame took its mean.")
def flat(series, frames):
    return Image(series.data * 0.01 + series.data.mean(axis=(0, 1, 2)), series.affine)


def bold_study(before, options=("none", f"{HERE}:backwards")):
    return {
        "modality": "bold",
        "new_steps": {"reversal": {"before": before}},
        "steps": {"reversal": list(options)},
    }


def bold_text(*new):
    steps = "".join(f'{name} = ["none", "{HERE}:backwards"]\n' for name in new)
    places = "".join(f'{name} = {{ before = "smoothing" }}\n' for name in new)
    return f'modality = "bold"\n[new_steps]\n{places}[steps]\n{steps}[inference]\npermutations = 19'


@pytest.mark.slow
@pytest.mark.usefixtures("omit_figures")
def test_a_step_on_bold_equals_the_change_made_to_the_files(command, bold, tmp_path):
    one = "--participant-label", "01"
    added = table(command(bold, tmp_path / "added", bold_text("reversal"), *one))
    for path in bold.glob("sub-01/func/*_bold.nii*"):
        image = nib.load(path)
        nib.Nifti1Image(image.get_fdata()[..., ::-1], image.affine, image.header).to_filename(path)
    edited = table(command(bold, tmp_path / "edited", bold_text(), *one))
    assert added.reversal.tolist() == ["none", "backwards"]
    assert added.pipeline[0] == edited.pipeline[0]
    assert added.reproducibility[1] == pytest.approx(edited.reproducibility[0], abs=0.02)
    assert added.accuracy[1] == pytest.approx(edited.accuracy[0], abs=0.03)
    assert abs(added.accuracy[0] - added.accuracy[1]) > 0.05
    assert "Time was reversed." in (tmp_path / "added/report.html").read_text()


@pytest.mark.usefixtures("omit_figures")
def test_a_step_on_curves_scales_the_binding(command, clean_pet, pet_result, tmp_path):
    new = f'[new_steps]\ngain.before = "reference"\n[steps]\ngain = ["none", "{HERE}:cortex"]'
    output = command(clean_pet, tmp_path / "out", PET_STUDY.replace("[steps]", new))
    features = table(output, "features").query("kinetic == 'srtm'").set_index("gain")
    plain, scaled = (
        features.loc[name].filter(like="ctx").to_numpy() for name in ("none", "cortex")
    )
    assert_allclose(scaled + 1, 2 * (plain + 1), rtol=1e-5)
    same = table(output).query("gain == 'none'")
    assert same.pipeline.tolist() == table(pet_result).pipeline.tolist()
    assert summary(output)["study"]["new_steps"] == {"gain": {"before": "reference"}}


@pytest.mark.slow
def test_a_step_on_pet_frames_reaches_the_curves(command, clean_raw_pet, tmp_path):
    study = f"""modality = "pet"
        new_steps.flatten.before = "coregistration"
        [steps]
        flatten = ["none", "{HERE}:flat"]
        delineation = {{ method = "labels", desc = "truth" }}
        kinetic = "mrtm"
        """
    one = "--participant-label", "01"
    output = command(clean_raw_pet, tmp_path / "out", study, *one, level="participant")
    found = binding(clean_raw_pet, output).groupby("flatten").found.median()
    assert found["none"] > 0.2
    assert abs(found["flat"]) < 0.1 * found["none"]


def test_the_place_is_in_the_key_and_none_is_not(clean_bold):
    plain = make_plan(clean_bold, {"modality": "bold"}).cohort.pipelines[0]
    early, late = (
        make_plan(clean_bold, bold_study(before)).cohort.pipelines
        for before in ("slice_timing", "smoothing")
    )
    assert plain.key == early[0].key == late[0].key
    assert len({plain.key, early[1].key, late[1].key}) == 3
    assert [*early[1].labels][:2] == ["reversal", "motion"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"new_steps": {"reversal": {"before": "smooth"}}}, "Did you mean 'smoothing'"),
        ({"new_steps": {"score": {"before": "space"}}}, "a column of that name"),
        ({"new_steps": {"../x": {"before": "space"}}}, "small letters"),
        ({"steps": {}}, "list its options"),
        ({"steps": {"reversal": f"{HERE}:cortex"}}, "not declared"),
    ],
)
def test_a_wrong_step_is_refused(clean_bold, change, message):
    with pytest.raises(prepsig.InputError, match=message):
        make_plan(clean_bold, bold_study("space") | change)


@pytest.mark.parametrize(
    ("before", "kinetic", "message"),
    [
        ("coregistration", "srtm", "starts later"),
        ("reference", {"method": "mrtm2", "voxels": True}, "fitted to voxels"),
    ],
)
def test_a_step_that_would_have_no_effect_is_refused(clean_pet, before, kinetic, message):
    steps = {"tacs": "desc-seg", "gain": f"{HERE}:cortex", "kinetic": kinetic}
    study = {"modality": "pet", "new_steps": {"gain": {"before": before}}, "steps": steps}
    with pytest.raises(prepsig.InputError, match=message):
        make_plan(clean_pet, study)
