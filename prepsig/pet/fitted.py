"""What a built-in kinetic model predicts from its parameters, to be drawn beside the data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from prepsig.arrays import Floats
from prepsig.pet.curves import Curves
from prepsig.pet.kinetics import compute_logan_plot, resolve_logan_k2_prime
from prepsig.pet.srtm import predict_srtm
from prepsig.pet.time_window import compute_window_overlap

TAC_MODELS = ("srtm", "srtm2", "mrtm", "mrtm2")
"""The models that predict the TAC itself."""


@dataclass(frozen=True)
class FitPlot:
    """Each array is regions × frames after the injection. ``model`` is NaN where none is fitted."""

    x: Floats
    measured: Floats
    model: Floats
    axes: tuple[str, str] = ("Minutes", "Activity")


@np.errstate(all="ignore")
def compute_fit_plot(
    name: str, curves: Curves, estimates: Mapping[str, Floats], settings: Mapping[str, Any]
) -> FitPlot:
    """Return the data with the prediction of the model ``name``, if that is a built-in one."""
    frames, after = curves.frames, slice(curves.frames.first, None)
    minutes, c, r = frames.mid[after] / 60, curves.values[:, after], curves.reference[after]
    plot = FitPlot(np.broadcast_to(minutes, c.shape), c, np.full(c.shape, np.nan))
    parameters = {parameter: values[:, None] for parameter, values in estimates.items()}
    if name == "suvr":
        used = compute_window_overlap(frames, settings["start"], settings["end"])[after] > 0
        return replace(plot, model=np.where(used, parameters["suvr"] * r, np.nan))
    if name not in (*TAC_MODELS, "logan"):
        return plot
    dvr, t_star = 1 + parameters["bp_nd"], settings.get("t_star") or 0
    model: Floats
    if name == "logan":
        k2_prime = resolve_logan_k2_prime(curves, settings["k2_prime"], settings["weights"])
        x, y = compute_logan_plot(curves, after, k2_prime)
        # Early frames hold little activity, and their points can lie anywhere.
        x = np.where(frames.mid[after] >= t_star / 4, x, np.nan)
        axes = "∫ reference / region (min)", "Logan plot: ∫ region / region (min)"
        plot = FitPlot(x, np.where(np.isfinite(x), y, np.nan), plot.model, axes)
        model = dvr * x + parameters["intercept"]
    elif name in ("srtm", "srtm2"):
        model = predict_srtm(minutes, r, parameters["r1"], dvr, parameters["k2"] / dvr)
    else:
        int_c, int_r = (frames.integral(t)[..., after] for t in (curves.values, curves.reference))
        model = parameters["r1"] * r + parameters["k2"] * (int_r - int_c / dvr) / 60
    return replace(plot, model=np.where(frames.mid[after] >= t_star, model, np.nan))
