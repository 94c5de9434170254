"""What earlier releases wrote still opens. ``stored/`` has a sample of each format."""

import json
import shutil
from pathlib import Path

import pytest
from studies import PET_STUDY, table, tables

from prepsig.results.manifest import load_results

STORED = sorted(Path(__file__).with_name("stored").iterdir())


@pytest.fixture(params=STORED, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "out")


def test_the_report_is_rebuilt(command, clean_pet, stored, capsys):
    command(clean_pet, stored, None, "--reports-only")
    assert "2 of 2 pipelines tell baseline from drug" in capsys.readouterr().out
    assert "logan t_star=1200" in (stored / "report.html").read_text("utf-8")


def test_a_participants_results_load(stored):
    bundle = json.loads((stored / "sub-01/sub-01_manifest.json").read_text())["bundles"][0]
    pipelines = [type("Pipeline", (), result) for result in bundle["results"]]
    found = load_results(stored, "01", bundle["inputs"], pipelines)[0].arrays["features"]
    expected = table(stored, "features").query("participant_id == 'sub-01' and kinetic == 'srtm'")
    assert found == pytest.approx(expected.filter(like="ctx").to_numpy())


def test_a_new_run_keeps_the_old_result_and_its_ids(command, clean_pet, stored):
    before, ids = tables(stored), set(table(stored).pipeline)
    command(clean_pet, stored, PET_STUDY)
    assert tables(next((stored / "earlier").iterdir())) == before
    assert ids < set(table(stored).pipeline)
    assert len(list(stored.glob("sub-01/*_results.npz"))) == 2
