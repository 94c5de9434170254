"""The limits within which a warp and its tissue classes are believed.

A lesion or an asymmetry may be the participant's anatomy, so the report flags it instead.
"""

from prepsig.errors import InputError

# Each measure's description, and its lowest and highest value.
LIMITS = {
    "correlation": ("its correlation with the template", 0.7, 1.0),
    "displacement_mm": ("the warp's mean displacement in mm", 0.0, 7.5),
    "folded_share": ("the share of the brain in which the warp folds", 0.0, 0.005),
    "brain_ml": ("the brain's volume in mL", 700.0, 2400.0),
    "gm_share": ("the share of grey matter", 0.25, 0.7),
    "wm_share": ("the share of white matter", 0.18, 0.6),
    "csf_share": ("the share of fluid", 0.0, 0.45),
    "lesion_ml": ("the volume of lesions in mL", 0.0, 600.0),
    "cerebellum_share": ("the cerebellum's share of brain tissue", 0.04, 0.22),
    "cerebellum_omitted_share": ("the share of the cerebellum outside the brain mask", 0.0, 0.2),
    "bias_gain": ("the gain of the bias correction", 0.0, 4.0),
}


def check_quality(quality: dict[str, float]) -> None:
    faults = [
        f"{what} is {quality[name]:.4g}, outside {low:g} to {high:g}"
        for name, (what, low, high) in LIMITS.items()
        if not low <= quality[name] <= high
    ]
    if faults:
        raise InputError(
            f"The T1w image could not be matched to the template: {'; '.join(faults)}. Check that "
            "it is T1-weighted, shows the whole brain, and has the right orientation in its header."
        )


def summarize_quality(quality: dict[str, float]) -> dict[str, float]:
    """Select the values that the report shows and flags.

    Parameters
    ----------
    quality : dict
        ``Anatomy.quality``.

    Returns
    -------
    dict
        By the keys of ``prepsig.report.outliers.MEASURES``, with fractions in percent.
    """
    return {
        "template": quality["correlation"],
        "asymmetry": 100 * max(quality["cerebrum_asymmetry"], quality["cerebellum_asymmetry"]),
        "cerebellum_omitted": 100 * quality["cerebellum_omitted_share"],
        **{key: quality[key] for key in ("brain_ml", "lesion_ml", "cerebellum_ml", "bias_gain")},
    }
