"""PET from raw images through the command: what is written, what is reused, and what is refused."""

import json
import shutil
import tomllib

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pet_studies import binding
from studies import read_tsv, stamps, summary, table, write_tsv

from prepsig.plan.planner import make_plan
from prepsig.stages.variants import branches
from prepsig.study.steps import steps_of

SCAN = "sub-01/ses-baseline/pet/sub-01_ses-baseline"
T1W = "sub-01/ses-baseline/anat/sub-01_ses-baseline_T1w.nii.gz"
DSEG = "derivatives/truth/sub-01/anat/sub-01_desc-truth_dseg.nii.gz"
STUDY = """
modality = "pet"
[steps]
motion = "rigid"
delineation = { method = "labels", desc = "truth" }
pvc = ["none", { method = "gtm", fwhm = [[6, 6, 6]] }]
kinetic = "mrtm2"
[evaluation]
folds = 3
"""
ONE = ("--participant-label", "01")


@pytest.fixture(scope="module")
def result(command, clean_raw_pet):
    return command(clean_raw_pet, clean_raw_pet.with_name("out"), STUDY)


def edit_sidecar(root, **changes):
    path = root / f"{SCAN}_pet.json"
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: v for key, v in content.items() if v is not None}))


def edit_image(path, change):
    image = nib.load(path)
    data, affine = change(image.get_fdata(dtype=np.float32), image.affine)
    nib.Nifti1Image(data.astype(np.float32), affine).to_filename(path)


def test_the_effect_is_found_at_its_size(result, clean_raw_pet):
    assert table(result).pvc.tolist() == ["none", "gtm fwhm=6x6x6"]
    assert (table(result).p_corrected < 0.05).all()
    corrected = table(result, "features").query("pvc != 'none'").groupby("class")
    means = corrected.mean(numeric_only=True)
    assert means.shape == (2, 34)
    assert (means.iloc[1] / means.iloc[0]).median() == pytest.approx(0.5, abs=0.04)


def test_derivatives_have_petpreps_names(result):
    names = {path.name.removeprefix("sub-01_ses-baseline_") for path in result.glob(f"{SCAN}_*")}
    assert {
        "desc-confounds_timeseries.tsv",
        "desc-hmc_petref.nii.gz",
        "from-orig_to-petref_mode-image_desc-rigid_xfm.txt",
        "from-petref_to-T1w_mode-image_desc-rigid+nmiweighted_xfm.txt",
    } < names
    for pattern, count in (
        ("seg-*_morph", 1),
        ("*seg-*_desc-*_tacs", 2),
        ("pvc-*_model-mrtm2_kinpar", 1),
    ):
        assert len(list(result.glob(f"{SCAN}_{pattern}.tsv"))) == count
    assert not list(result.glob("work/**/warp"))


def test_the_written_curves_can_start_a_study(command, clean_raw_pet, result, tmp_path):
    study = 'preset = "norgaard2019"\n[steps]\nkinetic = "mrtm2"\n[evaluation]\nfolds = 3'
    again = table(command(clean_raw_pet, tmp_path, study, "-d", result), "features")
    again = again.sort_values("tacs", ascending=False, kind="stable")
    assert_allclose(
        again.filter(like="ctx"), table(result, "features").filter(like="ctx"), rtol=1e-7
    )


def test_maps_weights_and_references_reuse_the_images(command, clean_raw_pet, result, tmp_path):
    study = STUDY.replace('"gtm"', '"rbv"').replace(
        'kinetic = "mrtm2"',
        'reference = ["*Cerebellum-Cortex", '
        '{ method = "pooled", regions = [["*Putamen", "*Caudate"]] }]\n'
        'kinetic = { method = "mrtm2", k2_prime = 0.06, weights = "counts", '
        "voxels = [false, true] }",
    )
    cache = result / "work/multiverse_wf/participant_wf"
    before = [
        stamps(cache / f"{step}_wf")
        for step in ("motion", "coregistration", "anatomy", "delineation")
    ]
    output = command(
        clean_raw_pet, tmp_path, study, *ONE, "-w", result / "work", level="participant"
    )
    for own in before:
        heavy = [path for path in own if path.suffix in (".npy", ".pickle")]
        assert heavy and all(path.stat().st_mtime_ns == own[path] for path in heavy)

    found = binding(clean_raw_pet, output).query("pvc != 'none'")
    cerebellar = found[found.reference == "*Cerebellum-Cortex"]
    regional, voxelwise = (own for _, own in cerebellar.groupby("kinetic"))
    assert (regional.found / regional.true).median() == pytest.approx(1, abs=0.1)
    assert voxelwise.found.corr(voxelwise.true) > 0.8
    assert found.drop(cerebellar.index).found.median() < 0

    # Looked up through its header, the map is high where the true labels have the putamen.
    image = nib.load(next(output.glob(f"{SCAN}_space-T1w_pvc-*_ref-Cereb*_meas-BPND_mimap.nii.gz")))
    labels = nib.load(clean_raw_pet / DSEG)
    for numbers, low, high in (((12, 51), 1.3, 3), ((8, 47), -0.15, 0.15)):
        inside = np.argwhere(np.isin(labels.dataobj, numbers))
        voxels = nib.affines.apply_affine(np.linalg.inv(image.affine) @ labels.affine, inside)
        assert low < np.nanmedian(image.get_fdata()[tuple(voxels.round().astype(int).T)]) < high


@pytest.mark.slow
def test_the_same_scan_stored_another_way_gives_the_same_result(command, raw_pet, result, tmp_path):
    """Other axes and units, no decay correction, a later TimeZero, and FreeSurfer's folder."""
    about = json.loads((raw_pet / f"{SCAN}_pet.json").read_text())
    start, duration = np.array(about["FrameTimesStart"]), np.array(about["FrameDuration"])
    seconds = start[:, None] + duration[:, None] * (np.arange(500) + 0.5) / 500
    left = (0.5 ** (seconds / 1221.8)).mean(axis=1)
    edit_image(raw_pet / f"{SCAN}_pet.nii.gz", lambda data, affine: (data * left / 37, affine))
    edit_sidecar(
        raw_pet,
        ImageDecayCorrected=False,
        TracerRadionuclide="11C",
        InjectionStart=40,
        FrameTimesStart=(start + 40).tolist(),
    )
    for name in (f"{SCAN.replace('baseline', 'intervention')}_pet.nii.gz", T1W):
        image = nib.load(raw_pet / name)
        turned = nib.Nifti1Image(image.get_fdata(dtype=np.float32), image.affine)
        turned.as_reoriented([[2, -1], [0, 1], [1, -1]]).to_filename(raw_pet / name)
    labels = nib.load(raw_pet / DSEG).as_reoriented([[0, -1], [2, 1], [1, -1]])
    (folder := tmp_path / "freesurfer/sub-01/mri").mkdir(parents=True)
    nib.MGHImage(np.asarray(labels.dataobj, np.int32), labels.affine).to_filename(
        folder / "gtmseg.mgz"
    )
    study = STUDY.replace('"truth"', '"gtmseg"')
    output = command(
        raw_pet, tmp_path / "out", study, *ONE, "-d", folder.parents[1], level="participant"
    )
    expected = binding(raw_pet, result).query("scan.str.startswith('sub-01')")
    differences = (binding(raw_pet, output).found - expected.found).abs().groupby(expected.scan)
    assert differences.max()["sub-01_ses-intervention"] < 1e-4
    # Rescaled voxels round differently, which moves a registration within its tolerance.
    assert differences.median()["sub-01_ses-baseline"] < 0.003


@pytest.mark.slow
def test_a_stock_plugin_gives_the_same_features(command, clean_raw_pet, result, tmp_path):
    command(clean_raw_pet, tmp_path, STUDY, *ONE, "--plugin", "Linear", level="participant")
    expected = binding(clean_raw_pet, result).query("scan.str.startswith('sub-01')")
    assert binding(clean_raw_pet, tmp_path).equals(expected)


def test_a_failed_registration_names_the_scan_and_the_way_out(command, raw_pet, tmp_path, capsys):
    def noise(data, affine):
        return np.random.default_rng(0).gamma(5, size=data.shape), affine

    edit_image(raw_pet / f"{SCAN}_pet.nii.gz", noise)
    study = STUDY.replace('"rigid"', '"none"')
    output = command(raw_pet, tmp_path / "out", study, *ONE, level="participant", status=2)
    message = capsys.readouterr().err
    assert "sub-01_ses-baseline, coregistration nmi-weighted" in message
    assert "intervention" not in message and not list(output.glob("sub-*/*_manifest.json"))
    rule = tomllib.loads(message.rpartition("under [data]: ")[2].splitlines()[0])
    plan = make_plan(raw_pet, tomllib.loads(study) | {"data": rule})
    assert "01" not in plan.cohort.keys and len(plan.participants) == 7


def test_labels_of_another_pose_are_refused(command, raw_pet, tmp_path, capsys):
    shift = nib.affines.from_matvec(np.eye(3), [0, 6, 3])
    edit_image(raw_pet / DSEG, lambda data, affine: (data, shift @ affine))
    command(
        raw_pet,
        tmp_path / "out",
        STUDY.replace('"rigid"', '"none"'),
        *ONE,
        level="participant",
        status=2,
    )
    assert "sub-01_desc-truth_dseg.nii.gz" in capsys.readouterr().err


def test_a_table_that_counts_from_zero_is_refused(command, raw_pet, tmp_path, capsys):
    names = read_tsv(path := raw_pet / "derivatives/truth/desc-truth_dseg.tsv")
    write_tsv(path, names.assign(index=range(len(names))))
    study = STUDY.replace('"rigid"', '"none"')
    command(raw_pet, tmp_path / "out", study, *ONE, level="participant", status=2)
    assert "its table does not name" in capsys.readouterr().err


def test_labels_on_the_anatomy_go_before_a_scans_copy(raw_pet):
    shutil.copy(raw_pet / DSEG, raw_pet / f"derivatives/truth/{SCAN}_desc-truth_dseg.nii.gz")
    chosen = make_plan(raw_pet, tomllib.loads(STUDY)).participants[0].label_files.files[0]
    assert chosen.path == raw_pet / DSEG


def test_the_preset_has_384_pipelines_and_each_prefix_once(clean_raw_pet):
    pipelines = make_plan(clean_raw_pet, "norgaard2019").cohort.pipelines
    steps = branches(steps_of("pet", pipelines[0].labels), pipelines)
    assert [sum(len(option.after) for option in step) for step in steps] == [2, 8, 24, 96, 384]


def test_what_a_study_starts_from(raw_pet, result):
    def first_step(study, **more):
        return make_plan(raw_pet, study, group=False, **more).cohort.pipelines[0].steps[0].step

    plain, preset = {"modality": "pet"}, "norgaard2019"
    shutil.copytree(result, raw_pet / "derivatives/prepsig", ignore=shutil.ignore_patterns("work"))
    assert [first_step(study) for study in (None, plain, preset)] == ["motion"] * 3
    (raw_pet / "derivatives/prepsig/.bidsignore").unlink()  # now it is any other tool's
    assert [first_step(study) for study in (None, preset)] == ["tacs", "motion"]
    assert first_step(preset, derivatives=[result]) == "tacs"
    named = {"preset": preset, "steps": {"motion": ["none", "rigid"]}}
    assert first_step(named, derivatives=[result]) == "motion"


def second_t1w(root):
    (folder := root / "sub-01/ses-intervention/anat").mkdir()
    shutil.copy(root / T1W, folder / "sub-01_ses-intervention_T1w.nii.gz")


def test_one_of_several_t1w_images_is_used_and_named(raw_pet):
    second_t1w(raw_pet)
    for data, session in (({}, "baseline"), ({"t1w": "ses-intervention"}, "intervention")):
        plan = make_plan(raw_pet, tomllib.loads(STUDY) | {"data": data})
        assert plan.participants[0].t1w.name == f"sub-01_ses-{session}"
        assert f"sub-01_ses-{session}." in plan.cohort.notes[0]


@pytest.mark.parametrize("path", [T1W, DSEG, f"{SCAN}_pet.nii.gz"])
def test_an_edited_image_is_not_taken_for_the_old_one(raw_pet, path):
    before = make_plan(raw_pet, tomllib.loads(STUDY)).cohort.keys
    edit_image(raw_pet / path, lambda data, affine: (np.roll(data, 1, axis=0), affine))
    after = make_plan(raw_pet, tomllib.loads(STUDY)).cohort.keys
    assert [label for label in before if before[label] != after[label]] == ["01"]


def test_another_atlas_is_found_beside_the_study_and_keyed_by_content(raw_pet, tmp_path):
    (study := tmp_path / "study.toml").write_text(
        'modality = "pet"\n[steps]\n'
        'delineation = { method = "atlas", image = "mine.nii.gz", table = "mine.tsv" }'
    )
    shutil.copy(raw_pet / DSEG, tmp_path / "mine.nii.gz")
    names = read_tsv(raw_pet / "derivatives/truth/desc-truth_dseg.tsv")
    found = []
    for rows in (names, names[1:]):
        write_tsv(tmp_path / "mine.tsv", rows)
        found.append(make_plan(raw_pet, study).cohort.pipelines[0])
    assert found[0].labels["delineation"] == "atlas image=mine.nii.gz table=mine.tsv"
    assert found[0].id == found[1].id and found[0].key != found[1].key


def truncate(path):
    return lambda root: (root / path).write_bytes((root / path).read_bytes()[:9000])


def labels_of_the_other_t1w(root):
    second_t1w(root)
    (root / DSEG).rename((root / DSEG).with_name("sub-01_ses-intervention_desc-truth_dseg.nii.gz"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda root: (root / T1W).unlink(), 'exclude = { "sub-01" = "no T1w" }'),
        (lambda root: (root / f"{SCAN}_pet.nii.gz").unlink(), "has no image beside it"),
        (lambda root: (root / DSEG).unlink(), "sub-01 has no *_desc-truth_dseg"),
        (lambda root: next(root.rglob("desc-truth_dseg.tsv")).unlink(), "no _dseg.tsv"),
        (labels_of_the_other_t1w, "does not belong to sub-01_ses-baseline_T1w"),
        (truncate(T1W), "truncated"),
        (truncate(f"{SCAN}_pet.nii.gz"), "truncated"),
        (lambda root: shutil.copy(root / f"{SCAN}_pet.nii.gz", root / T1W), "one volume"),
        (lambda root: edit_sidecar(root, FrameDuration=None), "needs FrameTimesStart"),
        (
            lambda root: edit_sidecar(root, FrameTimesStart=[0, 300], FrameDuration=[300, 300]),
            "has 36 frame(s)",
        ),
        (
            lambda root: edit_sidecar(root, ImageDecayCorrected=False, TracerRadionuclide=None),
            "not corrected for decay",
        ),
    ],
)
def test_a_wrong_dataset_is_refused_before_any_work(
    command, raw_pet, tmp_path, capsys, change, message
):
    change(raw_pet)
    assert not command(raw_pet, tmp_path / "out", STUDY, status=2).exists()
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"truth"', '"trut"', "Did you mean 'truth'"),
        ('motion = "rigid"', 'coregistration = "nmi"', "nmi-mean"),
        ('motion = "rigid"', 'tacs = "desc-a"', "not both"),
        ('motion = "rigid"', 'reference = "*Pons"', "'*Pons' matches no region"),
        ("[[6, 6, 6]]", "[[6, 6]]", "fwhm"),
        (", fwhm = [[6, 6, 6]]", "", "'fwhm' is missing"),
        ('"mrtm2"', '{ method = "mrtm2", voxels = true }', "corrects regions, not voxels"),
        ('"mrtm2"', '{ method = "mrtm2", smoothing = 6 }', "needs voxels = true"),
        ('"mrtm2"', '{ method = "logan", t_star = 5000 }', "too few frames"),
        ("[evaluation]", '[pet]\nregions = "cortex*"\n[evaluation]', "'cortex*' matches no region"),
    ],
)
def test_a_wrong_study_is_refused_before_any_work(
    command, clean_raw_pet, tmp_path, capsys, old, new, message
):
    assert not command(clean_raw_pet, tmp_path / "out", STUDY.replace(old, new), status=2).exists()
    assert message in capsys.readouterr().err


def test_the_skip_that_the_refusal_suggests_works(clean_raw_pet):
    study = STUDY.replace('"mrtm2"', '{ method = "mrtm2", voxels = [false, true] }')
    rule = 'skip = [{ pvc = "gtm", kinetic = { voxels = true } }]'
    assert len(make_plan(clean_raw_pet, tomllib.loads(rule + study)).cohort.pipelines) == 3


def test_the_methods_name_every_step(result):
    methods = summary(result)["methods"]
    assert list(methods) == ["motion", "coregistration", "delineation", "pvc", "kinetic", "model"]
    assert "6x6x6 mm FWHM" in methods["pvc"][1] and "uniform weights" in methods["kinetic"][0]


@pytest.fixture(scope="module")
def voxelwise(command, result, clean_raw_pet):
    study = STUDY.replace('["none", { method = "gtm", fwhm = [[6, 6, 6]] }]', '"none"').replace(
        "folds = 3", 'features = "voxel"\nresolution = 5\nmodels = "ttest"'
    )
    arguments = ("-w", result / "work", "--participant-label", *(f"0{n}" for n in range(1, 4)))
    # With an empty numba cache, a second worker would compile the warp's kernels again.
    arguments += ("--nprocs", 1)
    return command(clean_raw_pet, clean_raw_pet.with_name("voxels"), study, *arguments)


def test_voxel_features_show_the_fall_in_the_cortex(voxelwise):
    t, p = (nib.load(next(voxelwise.glob(f"group/maps/*stat-{s}_*"))) for s in ("t", "logp"))
    values = t.get_fdata()
    places = nib.affines.apply_affine(t.affine, np.argwhere(values))
    values, (_, y, z) = values[values != 0], places.T
    assert np.median(values[z > 30]) < -4
    assert abs(np.median(values[(z < -35) & (y < -50)])) < 1.5  # the reference region
    assert 10 ** -p.get_fdata().max() == pytest.approx(table(voxelwise).p_corrected[0], rel=1e-5)
