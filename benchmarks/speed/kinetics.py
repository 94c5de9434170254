"""Kinetic models and the GTM beside PETPAL and NiftyPAD, on the same curves and images."""

import nibabel as nib
import numpy as np
from scipy.integrate import odeint
from scipy.ndimage import gaussian_filter

from prepsig.anatomy.types import Labels
from prepsig.imaging.image import Image, load_image
from prepsig.pet import kinetics
from prepsig.pet.curves import Curves
from prepsig.pet.fractions import label_volumes, to_fractions
from prepsig.pet.frames import Frames
from prepsig.pet.pvc import Delineated, gtm
from prepsig.simulate.pet import simulate_pet
from speed.clock import timed
from speed.kinetic_setup import DURATIONS, K2_PRIME, MINUTES, STARTS, T_STAR_MINUTES, measured
from speed.tables import Result, span, times

COLUMNS = "Work", "Fastest peer", "Peer, ms", "prepsig, ms", "Ratio", "Peer's error", "prepsig's"
KINDS = {"regions": "Kinetic models on regions", "voxels": "On voxels", "labels": "The GTM"}


def write_curves(folder, rng, voxels):
    for case, count, noise in ("100 regions", 100, 0.02), (f"{voxels:,} voxels", voxels, 0.15):
        r1, bp = np.r_[1, rng.uniform(0.7, 1.2, 100)], np.r_[0, rng.uniform(0.3, 1.5, 100)]

        def slope(tissue, t, r1=r1, bp=bp):
            plasma = 100 * t * np.exp(-t) + 8 * (np.exp(-0.02 * t) - np.exp(-t))
            return r1 * (plasma - K2_PRIME * tissue / (1 + bp))

        clean = odeint(slope, np.zeros(101), np.r_[0, MINUTES])[1:].T
        tacs = np.resize(clean[1:], (count, len(MINUTES))) * rng.normal(1, noise, (count, 36))
        np.savez(folder / f"{case}.npz", reference=clean[0], tacs=tacs, bp=np.resize(bp[1:], count))


def fit_bp(model, curves):
    """The time includes the status. The error includes failed fits, as the peers report none."""
    result = model(curves)
    return np.where(result.status, result.estimates["bp_nd"], result["bp_nd"])


def our_models(reference, tacs):
    frames = Frames(STARTS, DURATIONS)
    # In the batches that a parametric map uses.
    parts = [
        Curves(frames, ("",) * len(own), own, reference)
        for own in np.split(tacs, range(1024, len(tacs), 1024))
    ]
    models = {
        "MRTM": kinetics.mrtm,
        "MRTM2": lambda curves: kinetics.mrtm2(curves, k2_prime=K2_PRIME),
        "Logan": lambda curves: kinetics.logan(
            curves, t_star=60 * T_STAR_MINUTES, k2_prime=K2_PRIME
        ),
        "SRTM": kinetics.srtm,
    }
    for name, model in models.items():
        found, seconds = timed(lambda model=model: [fit_bp(model, part) for part in parts], 2, 1)
        yield name, "prepsig", np.concatenate(found), seconds


def write_images(folder, rng, shape):
    """A participant's true labels on a 2 mm grid, and their blurred image."""
    seed = int(rng.integers(1000))
    simulate_pet(folder / "phantom", participants=1, shape=(16, 16, 16), t1w_voxel=4, seed=seed)
    fine = np.asarray(nib.load(next(folder.glob("phantom/**/sub-*_dseg.nii.gz"))).dataobj)
    labels = np.pad(fine[::2, ::2, ::2], 40)
    middle = np.argwhere(labels > 1000).mean(axis=0).astype(int)
    labels = labels[
        tuple(slice(m - n // 2, m + n // 2) for m, n in zip(middle, shape, strict=True))
    ]
    labels = np.unique(labels, return_inverse=True)[1].astype(np.int16)
    truth = rng.uniform(10, 100, (labels.max() + 1, 36)).astype(np.float32)
    truth[0] = 0
    series = gaussian_filter(truth[labels], [6 / 2.35482 / 2] * 3 + [0])
    for name, data in (("labels", labels), ("series", series)):
        nib.Nifti1Image(data, np.diag([2, 2, 2, 1])).to_filename(folder / f"{name}.nii")
    np.save(folder / "truth.npy", truth[1:])


def our_gtm(folder):
    series, image = load_image(folder / "series.nii"), load_image(folder / "labels.nii")
    labels = Labels(image.data.astype(np.uint16), image.affine, ("",) * int(image.data.max() + 1))
    seen = Image(np.ones_like(image.data), image.affine)

    def work():
        fractions = to_fractions(labels, np.eye(4), seen, label_volumes(labels))
        return gtm(Delineated(series, fractions, fractions.means(series)), fwhm=6).curves[1:]

    return "prepsig", *timed(work, 2, 1)


def measure(bench, folder):
    bench.require_peers()
    rng = np.random.default_rng([52, bench.seed])
    write_curves(folder, rng, bench.size(80_000, 1000))
    write_images(folder, rng, bench.size((120, 128, 96), (24, 24, 24)))
    peers, result, ratios = bench.ask_peers("kinetics", folder), Result(COLUMNS), {}
    for work, _, ours, error in measured(folder, our_models, our_gtm):
        _, tool, theirs, other = min((row for row in peers if row[0] == work), key=lambda r: r[2])
        ratios.setdefault(work.split()[-1], []).append(ratio := theirs / ours)
        spent = (f"{ms:,.0f}" if ms >= 100 else f"{ms:.3g}" for ms in (1000 * theirs, 1000 * ours))
        result.detail(
            work, tool, *spent, times(ratio), *(f"{100 * e:.2g}%" for e in (other, error))
        )
    for kind, work in KINDS.items():
        result.target(work, "10× the fastest peer", span(ratios[kind]), min(ratios[kind]) >= 10)
    return result
