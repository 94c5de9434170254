import gc
import multiprocessing
import os
import shutil
from functools import partial
from multiprocessing import forkserver
from pathlib import Path

import pytest
from studies import BOLD_STUDY, PET_STUDY, write_pet
from threadpoolctl import threadpool_limits

from prepsig import interfaces
from prepsig.cli.bids import main
from prepsig.simulate.bold import simulate_bold
from prepsig.simulate.pet import simulate_pet

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def _start_fork_server():
    """The commands use the server that is running, so its preloaded modules save seconds a run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
        multiprocessing.set_forkserver_preload(["worker_preload"])
        forkserver.ensure_running()


@pytest.fixture(scope="session", autouse=True)
def _limit_blas_threads():
    """One BLAS thread, as in a node: more threads spin on the cores of the other xdist workers.

    Child processes keep the default, so the tests still cover the limit that each node sets.
    """
    with threadpool_limits(1):
        yield


def pytest_collection_finish():
    """Exclude the imported modules and the collected tests from every garbage collection."""
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and other tools' results, which is not part of the project."""
    if not SHARED.is_dir():
        pytest.skip("the reference data in ../shared/data is absent")
    return SHARED


@pytest.fixture(scope="session")
def command(tmp_path_factory):
    """Runs prepsig-bids with a study given as text, and checks its exit status."""

    def run(dataset, output, study, *more, level="group", status=0):
        if study is not None and "\n" in study:
            (path := tmp_path_factory.mktemp("study") / "study.toml").write_text(study)
            study = path
        arguments = [dataset, output, level, *(["--study", study] if study else []), *more]
        assert main(list(map(str, arguments))) == status
        return output

    return run


@pytest.fixture
def omit_figures(monkeypatch, tmp_path):
    """Omit the figures of reports in ``tmp_path``. They take 1 to 3 s, and have their own tests."""
    from no_figures import create_figures_outside, start_worker  # imports Nipype and Matplotlib

    monkeypatch.setattr("prepsig.report.page.figures", partial(create_figures_outside, tmp_path))
    monkeypatch.setattr("prepsig.workflows.pool._start_worker", partial(start_worker, tmp_path))


@pytest.fixture(scope="session")
def clean_pet(tmp_path_factory):
    return write_pet(tmp_path_factory.mktemp("pet") / "raw")


@pytest.fixture(scope="session")
def clean_bold(tmp_path_factory):
    root = tmp_path_factory.mktemp("bold") / "raw"
    simulate_bold(root, participants=3, shape=(16, 16, 10), effect=3.0)
    return root


@pytest.fixture
def pet(clean_pet, tmp_path):
    """A copy that a test may alter."""
    return shutil.copytree(clean_pet, tmp_path / "raw")


@pytest.fixture
def bold(clean_bold, tmp_path):
    """A copy that a test may alter."""
    return shutil.copytree(clean_bold, tmp_path / "raw")


@pytest.fixture(scope="session")
def pet_result(command, clean_pet):
    return command(clean_pet, clean_pet.with_name("out"), PET_STUDY)


@pytest.fixture(scope="session")
def bold_result(command, clean_bold):
    return command(clean_bold, clean_bold.with_name("out"), BOLD_STUDY, "--nprocs", 2)


@pytest.fixture(scope="session")
def clean_raw_pet(tmp_path_factory):
    root = tmp_path_factory.mktemp("raw_pet") / "raw"
    simulate_pet(root, participants=8, shape=(48, 48, 40), t1w_voxel=2, effect=50)
    return root


@pytest.fixture
def raw_pet(clean_raw_pet, tmp_path):
    """A copy that a test may alter."""
    return shutil.copytree(clean_raw_pet, tmp_path / "raw")


@pytest.fixture
def alone(tmp_path_factory):
    """Runs an interface by its name, with no graph and in a new folder."""
    return lambda name, **inputs: (
        getattr(interfaces, name)(**inputs).run(cwd=str(tmp_path_factory.mktemp(name))).outputs
    )
