"""Quality control: what is drawn and flagged, and that it is this study's."""

import json
import shutil
from dataclasses import replace
from functools import partial
from io import BytesIO
from xml.etree import ElementTree

import numpy as np
import pytest
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image as Picture
from studies import DURATIONS, PET_STUDY, STARTS, read_tsv, summary, tissue_curves, write_tsv

from prepsig.anatomy.sampling import sample
from prepsig.imaging.image import Image
from prepsig.pet import kinetics
from prepsig.pet.curves import Curves
from prepsig.pet.fitted import compute_fit_plot
from prepsig.pet.frames import Frames
from prepsig.plan.planner import make_plan
from prepsig.report.outliers import MEASURES, judge
from prepsig.report.quality import MOST_SHOWN, quality_control
from prepsig.report.slices import overlay, slice_points
from prepsig.report.traces import Panel, Trace, chart
from prepsig.results.checks import provenance
from prepsig.stages.check_images import agreement
from prepsig.stages.check_motion import steadiness


def section(quality):
    loader = PackageLoader("prepsig.data")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return environment.get_template("quality.html").render(quality=quality)


def copied(result, folder):
    return shutil.copytree(result, folder / "out", ignore=shutil.ignore_patterns("work"))


def about(result, dataset, study, folder):
    """The result's summary, as if it were of this study of this dataset."""
    (path := folder / "study.toml").write_text(study)
    return summary(result) | provenance(make_plan(dataset, path).cohort)


def test_a_planted_outlier_comes_first_and_only_in_its_own_study(
    command, pet, clean_pet, pet_result, tmp_path
):
    path = next(pet.rglob("sub-05_ses-drug_desc-seg_tacs.tsv"))
    curves = read_tsv(path)
    cortex = curves.filter(like="cuneus")
    curves[cortex.columns] = cortex.mul(1 + 0.2 * (-1) ** np.arange(len(curves)), axis=0)
    curves[["ctx-lh-insula", "ctx-rh-insula"]] = np.nan
    write_tsv(path, curves)
    output = copied(pet_result, tmp_path)
    command(pet, output, PET_STUDY, "--participant-label", "05", "--nprocs", 1, level="participant")

    quality = quality_control(output, about(output, pet, PET_STUDY, tmp_path))
    assert [*quality.flagged] == [quality.rows[0].name] == ["sub-05"] and len(quality.rows) == 8
    assert "fit residual" in quality.flagged["sub-05"]
    assert quality.rows[0].numbers["faults"] == pytest.approx(100 / 6, abs=0.01)
    assert "Missing TAC: ctx-insula." in section(quality) and "kinetic srtm" in section(quality)

    before = about(output, clean_pet, PET_STUDY, tmp_path)
    assert section(quality_control(output, before)) == section(quality_control(pet_result, before))
    unsure = {key: value for key, value in before.items() if key != "inputs"}
    assert quality_control(output, unsure) is None


def test_other_studies_checks_are_not_shown(pet_result, clean_pet, tmp_path):
    fewer = summary(pet_result) | {"participants": ["sub-02", "sub-07"]}
    assert {row.name for row in quality_control(pet_result, fewer).rows} == {"sub-02", "sub-07"}
    both = PET_STUDY.replace('["desc-seg"]', '["desc-seg", "pvc-gtm_desc-seg"]')
    skipping = 'skip = [{ tacs = "desc-seg", kinetic = "srtm" }]' + both
    for study in (PET_STUDY.replace('"srtm", ', ""), skipping):
        assert quality_control(pet_result, about(pet_result, clean_pet, study, tmp_path)) is None


def test_bold_has_its_motion_and_mask(bold_result):
    quality = quality_control(bold_result, summary(bold_result))
    row = next(row for row in quality.rows if row.name == "sub-01")
    tables = [read_tsv(path) for path in bold_result.glob("sub-01/func/*rigid_timeseries.tsv")]
    worst = max(own.framewise_displacement.mean() for own in tables)
    assert row.numbers["mean_fd"] == pytest.approx(worst, rel=1e-3)
    assert [check.kind for check, _ in row.figures] == ["motion"] * len(tables) + ["mask"]


def test_a_large_cohort_embeds_the_worst_and_names_the_rest(pet_result, tmp_path):
    manifest = json.loads((pet_result / "sub-01/sub-01_manifest.json").read_text())
    names, bundle = [f"sub-{n}" for n in range(MOST_SHOWN + 5)], manifest["bundles"][0]
    for number, name in enumerate(names):
        shutil.copytree(pet_result / "sub-01/figures", tmp_path / name / "figures")
        bundle["checks"][0] |= {"numbers": {"misfit": number + 1}, "scan": "<script>"}
        (tmp_path / name / f"{name}_manifest.json").write_text(json.dumps(manifest))
    inputs = {name[4:]: bundle["inputs"] for name in names}
    quality = quality_control(
        tmp_path, summary(pet_result) | {"participants": names, "inputs": inputs}
    )
    assert [row.name for row in quality.rows if row.figures] == names[:4:-1]
    (pattern,), page = quality.rows[-1].files, section(quality)
    assert pattern in page and len(list(tmp_path.glob(pattern))) == 2 and "<script" not in page


def test_flags_are_robust_one_sided_and_limited():
    def flagged(key, values):
        judged = judge(MEASURES[key], dict(enumerate(values)))
        return [number for number, own in judged.items() if own.reason]

    assert flagged("mean_fd", [0.1, 0.11, 0.09, 0.1, 0.12, 0.4, 0.45]) == [5, 6]
    assert flagged("mean_fd", [0.1, 0.1, 0.1, 0.1, 0.11]) == []
    assert flagged("mean_fd", [0.1, 0.1, 0.4, 0.6]) == [3]
    assert flagged("tsnr", [60, 61, 59, 60, 120, 30]) == [5]
    assert flagged("mask_ml", [1400, 1450, 1350, 1400, 2400, 500]) == [4, 5]


def compute_plot_residual(plot):
    used = np.isfinite(plot.model)
    error, data = (np.sum(v**2, 1, where=used) for v in (plot.measured - plot.model, plot.measured))
    return 100 * np.sqrt(error / data)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        *((name, {}) for name in ("srtm", "srtm2", "mrtm", "mrtm2")),
        ("mrtm2", {"t_star": 1200}),
        ("logan", {"t_star": 1800, "k2_prime": None, "weights": "uniform"}),
        ("suvr", {"start": None, "end": None}),
    ],
)
def test_a_drawn_fit_is_the_models(name, parameters):
    """It follows clean curves, and no nearby parameters fit noisy ones better."""
    reference, high, *clean = tissue_curves([0, 2, 0.5, 1]).T
    curves = Curves(Frames(STARTS, DURATIONS), ("a", "b"), np.array(clean), reference, high)
    model = partial(getattr(kinetics, name), **parameters)
    plot = compute_fit_plot(name, curves, model(curves), parameters)
    assert compute_plot_residual(plot).max() < (12 if name == "suvr" else 1)
    noisy = replace(curves, values=clean * np.random.default_rng(0).normal(1, 0.03, (2, 16)))
    result = model(noisy)
    plot = compute_fit_plot(name, noisy, result.estimates, parameters)
    assert compute_plot_residual(plot) == pytest.approx(result.residual)
    if name == "suvr":
        assert plot.model[:, -3:].sum(axis=1) == pytest.approx(noisy.values[:, -3:].sum(axis=1))
        return
    for factor in (0.999, 1.001):
        estimates = {**result.estimates, "bp_nd": factor * result.estimates["bp_nd"]}
        other = compute_fit_plot(name, noisy, estimates, parameters)
        assert (compute_plot_residual(other) > result.residual).all()


def test_a_chart_keeps_a_spike_and_its_text():
    y = np.zeros(5000)
    y[[0, 1234]] = np.nan, 3
    name = "<b>$x$ & \x00y"
    drawn = chart([Panel("", [Trace(np.arange(5000), y, "red", name)], height=50)], "")
    tree = ElementTree.fromstring(drawn)
    assert "<b>$x$ & y" in list(tree.itertext()) and len(drawn) < 6000
    path = next(own.get("d") for own in tree if own.get("transform"))
    assert np.ptp(np.array(path[1:].split(), int)[1::2].cumsum()) == 4 * 50


def test_slices_have_the_right_on_the_right():
    x, y, z = np.indices((40, 40, 40)) - 20
    ball = x**2 + y**2 + z**2 < 15**2
    affine = np.diag([-4, 4, 4, 1])
    points = slice_points(Image(ball, affine))
    values = sample(Image(ball * (x < 0) * (y > 0), affine), points)
    pixels = np.array(Picture.open(BytesIO(overlay(values, values < 0, ["red"], fill=False))))
    half = len(pixels) // 4
    axial = pixels[: 2 * half, 2 * half : 4 * half, 0].reshape(2, half, 2, half).mean(axis=(1, 3))
    assert (axial > 50).tolist() == [[False, True], [False, False]]


def test_agreement_and_steadiness():
    rng = np.random.default_rng(0)
    t1w = rng.uniform(1, 2, 20000)
    assert agreement((t1w - 1.5) ** 2 + 1, t1w) > 0.95 and agreement(t1w[::-1], t1w) < 0.1
    series = rng.normal(100, 2, (6, 6, 6, 200))
    series[:3] = 0
    dvars, tsnr = steadiness(Image(series, np.eye(4)), Image(series[..., 0] > 0, np.eye(4)))
    assert (np.nanmean(dvars), tsnr) == pytest.approx((2 * 2**0.5, 50), rel=0.03)
