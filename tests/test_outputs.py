"""What a run writes, checked against the phantoms' truth and against its own other tables."""

import re
import shutil

import nibabel as nib
import numpy as np
import pytest
from studies import BINDING, PET_STUDY, read_tsv, summary, table, write_tsv

from prepsig import multiverse_test
from prepsig.cli import tools


@pytest.mark.parametrize("result", ["pet_result", "bold_result"])
def test_p_values_follow_from_the_null_table(result, request):
    output = request.getfixturevalue(result)
    pipelines, null, about = table(output), table(output, "null"), summary(output)
    assert list(null.columns) == list(pipelines.pipeline) and len(null) == about["permutations"]
    for row in pipelines.itertuples():
        for p, values in (
            (row.p_uncorrected, null[row.pipeline]),
            (row.p_max, null.max(axis=1)),
        ):
            assert p == pytest.approx((1 + sum(values >= row.score - 1e-9)) / (1 + len(null)))
    assert about["significant_max"] == sum(pipelines.score > about["critical_score"]) > 0
    assert about["significant_corrected"] == sum(pipelines.score > pipelines.critical_score) > 0
    assert pipelines.p_corrected.equals(pipelines.p_stepdown)
    assert about["smallest_p"] <= pipelines.p_uncorrected.min() + 1e-12


def test_pet_features_and_effects_are_the_phantoms(pet_result):
    features = table(pet_result, "features")
    assert list(features.columns[:5]) == ["tacs", "kinetic", "participant_id", "session", "class"]
    means = features[features.kinetic == "srtm"].groupby("session").mean(numeric_only=True)
    effects = table(pet_result, "effects").query("kinetic == 'srtm'").set_index("region")
    for region, truth in BINDING.items():
        assert means[f"ctx-{region}"].tolist() == pytest.approx([truth, 0.7 * truth], rel=0.03)
        assert effects["mean"][f"ctx-{region}"] == pytest.approx(-0.3 * truth, rel=0.05)
    assert (table(pet_result, "predictions").groupby("class").votes.mean() == [0, 1]).all()
    assert (
        len(
            list(pet_result.glob("sub-01/ses-drug/pet/sub-01_ses-drug_desc-seg_model-*_kinpar.tsv"))
        )
        == 3
    )


def test_the_command_and_the_function_agree(command, clean_pet, tmp_path):
    study = PET_STUDY.replace('"session"', '"group"').replace("repeats = 2", "")
    study = study.replace('["baseline", "drug"]', '["control", "patient"]')
    output = command(clean_pet, tmp_path, study, "--session-label", "drug", "--random-seed", 3)
    rows = dict(list(table(output, "features").groupby("kinetic", sort=False)))
    scans = rows["srtm"]
    features = {name: own.filter(like="ctx-") for name, own in rows.items()}
    result = multiverse_test(features, scans["class"], scans.participant_id, random_state=3)
    np.testing.assert_allclose(table(output).score, result.scores)
    np.testing.assert_allclose(table(output, "null"), result.null)
    assert summary(output)["permuted"] == "between participants" and len(result.null) == 69


def test_the_group_is_the_mean_of_its_participants(bold_result):
    own, pipelines = table(bold_result, "participants"), table(bold_result).set_index("pipeline")
    metrics = ["accuracy", "prediction", "reproducibility", "distance"]
    means = own.groupby("pipeline")[metrics].mean().loc[pipelines.index]
    np.testing.assert_allclose(pipelines[metrics], means)
    np.testing.assert_allclose(own.distance, np.hypot(1 - own.prediction, 1 - own.reproducibility))
    np.testing.assert_allclose(pipelines.score, pipelines.accuracy)


def test_impact_is_the_mean_fall_in_distance(bold_result):
    distance = table(bold_result).groupby("detrending").distance.mean()
    row = table(bold_result, "impact").set_index("step").loc["detrending"]
    assert row.delta_m == pytest.approx(distance["0"] - distance["1.5"]) and row.pairs == 8


def test_motion_and_mask_are_written_and_follow_the_truth(bold_result, clean_bold):
    stem, truth = "sub-01/func/sub-01_task-blocks_run-2", clean_bold / "derivatives/truth"
    found = read_tsv(bold_result / f"{stem}_desc-rigid_timeseries.tsv")
    true = read_tsv(truth / f"{stem}_desc-truth_timeseries.tsv")
    assert np.corrcoef(found.rot_z, true.matrix_10)[0, 1] > 0.8
    masks = [
        next(root.glob("sub-01/func/*desc-brain_mask.nii.gz")) for root in (bold_result, truth)
    ]
    a, b = (nib.as_closest_canonical(nib.load(path)).get_fdata() > 0 for path in masks)
    assert (a & b).sum() / b.sum() > 0.9 and a.mean() < 0.6


def test_the_report_is_self_contained_and_can_be_rebuilt(
    command, bold_result, clean_bold, tmp_path
):
    page = (bold_result / "report.html").read_text()
    assert all(
        link[0] == "#" or link[:5] == "data:" for link in re.findall(r'(?:src|href)="([^"]+)', page)
    )
    left_out = shutil.ignore_patterns("work", "report.html", "CITATION.md", "specification.*")
    output = shutil.copytree(bold_result, tmp_path / "out", ignore=left_out)
    assert (command(clean_bold, output, None, "--reports-only") / "report.html").read_text() == page


def test_users_text_stays_text(command, pet, tmp_path):
    groups = ["<b>x</b>", "=1+1"]
    labels = [f"sub-{n:02}" for n in range(1, 9)]
    write_tsv(pet / "participants.tsv", {"participant_id": labels, "group": groups * 4})
    study = PET_STUDY.replace('"session"', '"group"').replace('["baseline", "drug"]', str(groups))
    output = command(pet, tmp_path / "out", study + '[data]\nsession = "drug"')
    page = (output / "report.html").read_text()
    assert "<b>x" not in page and "&lt;b&gt;x" in page
    assert set(table(output, "features")["class"]) == {"<b>x</b>", "'=1+1"}


def test_region_missing_in_one_class_is_omitted(command, pet, tmp_path, capsys):
    for path in pet.rglob("*drug_desc-seg_tacs.tsv"):
        write_tsv(path, read_tsv(path).assign(**{f"ctx-{s}h-insula": np.nan for s in "lr"}))
    output = command(pet, tmp_path / "out", PET_STUDY)
    assert table(output).imputed.tolist() == pytest.approx([1 / 6] * 3)
    assert table(output).omitted_fraction.tolist() == pytest.approx([1 / 3] * 3)
    assert summary(output)["significant_corrected"] == 3
    assert "up to 33% of the features are omitted" in capsys.readouterr().out
    assert "Gaussian copula" in (output / "report.html").read_text()


def test_fits_beyond_bound_are_missing_and_counted(command, pet, tmp_path):
    path = next(pet.rglob("sub-01_ses-drug_desc-seg_tacs.tsv"))
    curves = read_tsv(path)
    write_tsv(
        path, curves.assign(**{name: 50 * curves[name] for name in curves.filter(like="insula")})
    )
    output = command(pet, tmp_path / "out", PET_STUDY.replace('"srtm", ', ""))
    assert table(output).implausible.tolist() == pytest.approx([1 / 48] * 2)
    assert table(output).imputed.tolist() == pytest.approx([1 / 48] * 2)
    assert table(output, "features")["ctx-insula"].max() < 2
    counts = summary(output)["fit_counts"]["logan t_star=1200"]
    assert (counts["ok"], counts["beyond_bound"], sum(counts.values())) == (47, 1, 48)
    assert "Failed kinetic fits</h2>" in (output / "report.html").read_text("utf-8")
    for path in output.glob("sub-01/ses-drug/pet/*_kinpar.tsv"):
        fits = read_tsv(path).set_index("name")
        insula = fits.loc["ctx-insula"]
        assert insula.status == "beyond_bound" and np.isnan(insula.bp_nd)
        assert insula.raw_estimate > 50
        assert (fits.drop("ctx-insula").status == "ok").all()
        assert (fits[["standard_error", "residual"]] > 0).all(axis=None)


def test_simulate_then_run_without_a_study(command, tmp_path):
    options = [
        "--participants=1",
        "--runs=1",
        "--volumes=200",
        "--effect=3",
        "--shape",
        *["16"] * 3,
    ]
    assert tools.main(["simulate", "bold", str(tmp_path / "raw"), *options]) == 0
    output = command(tmp_path / "raw", tmp_path / "raw/derivatives/prepsig", None)
    assert summary(output)["classes"] == ["baseline", "task"]
    assert table(output).accuracy.max() > 0.8 and summary(output)["significant_corrected"] > 0


def test_the_demo_finds_its_effect_and_preprocessing_helps(tmp_path, capsys):
    assert tools.main(["demo", str(tmp_path / "demo")]) == 0
    assert str(tmp_path / "demo/report.html") in capsys.readouterr().out
    assert summary(tmp_path / "demo")["significant_corrected"] > 10
    assert (table(tmp_path / "demo", "impact").query("step != 'model'").delta_m > 0).all()
    assert tools.main(["demo", str(tmp_path)]) == 2
