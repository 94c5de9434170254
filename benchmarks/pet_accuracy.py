"""Cortical BP from raw images against the truth, on both PET phantoms.

    python benchmarks/pet_accuracy.py ../shared/data

Each has 6 mm of blur and several millimetres of motion. The kinetic model is SRTM.
"""

import contextlib
import io
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from prepsig.cli.bids import main
from prepsig.simulate.pet import simulate_pet

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from pet_studies import errors, pose_errors, write_real_anatomy

COREGISTRATIONS = ["nmi-weighted", "nmi-mean", "bbr-weighted", "bbr-mean"]
STUDY = f"""
modality = "pet"
skip = [{{ coregistration = {COREGISTRATIONS[1:]}, pvc = "gtm" }}]
[steps]
motion = ["none", "rigid"]
coregistration = {COREGISTRATIONS}
delineation = ["labels", "atlas", "atlas-strict", "atlas-template"]
pvc = ["none", {{ method = "gtm", fwhm = 6 }}]
kinetic = "srtm"
"""
CELLS = [("rigid", "gtm fwhm=6"), ("none", "gtm fwhm=6"), ("rigid", "none")]


def measure(name, raw):
    output, study = raw.with_name("out"), raw.with_name("study.toml")
    study.write_text(STUDY)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert main([str(raw), str(output), "participant", "--study", str(study)]) == 0
    table = errors(raw, output, ["coregistration", "delineation", "motion", "pvc"])
    for delineation in ("labels", "atlas", "atlas-strict", "atlas-template"):
        own = table.loc[COREGISTRATIONS[0], delineation]
        cells = " | ".join(f"{own.error[cell]:.1%}" for cell in CELLS)
        print(f"| {name} | `{delineation}` | {cells} | {own['rank'][CELLS[0]]:.2f} |", flush=True)
    scans = [path.name.partition("_pet")[0] for path in raw.glob("sub-*/*/pet/*_pet.json")]
    return {
        own: np.max([pose_errors(raw, output, scan, own)[9:].mean() for scan in scans])
        for own in COREGISTRATIONS
    }


if __name__ == "__main__":
    print("| Phantom | Regions | Error | Without motion correction | Without PVC | Lowest rank |")
    print("|---|---|--:|--:|--:|--:|")
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        simulate_pet(Path(first, "raw"), participants=2, shape=(96, 96, 75), motion=5, seed=11)
        real = write_real_anatomy(Path(second, "raw"), Path(sys.argv[1]), largest=8, seed=11)
        poses = {
            "simulated": measure("simulated", Path(first, "raw")),
            "real anatomy": measure("real anatomy", real),
        }
    for phantom, own in poses.items():
        print(f"Pose in the worst scan, {phantom}:", *(f"{k} {v:.2f} mm" for k, v in own.items()))
