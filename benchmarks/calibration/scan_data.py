"""Simulated studies whose samples are scans, as keyword arguments of ``multiverse_test``."""

from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.special import expit

from prepsig.arrays import Floats, Ints

Study: TypeAlias = dict[str, Any]


def simulate_features(
    rng: Generator, groups: Ints, pipeline_count: int = 3, feature_count: int = 8
) -> Floats:
    """Return pipelines × scans × features of correlated, heavy-tailed noise.

    Each participant of ``groups`` has a global level (SD 1) and regional levels (0.7), and each
    scan has global (0.3) and regional noise (0.4). Each pipeline adds 0.3 t₅.
    """

    def draw_levels(count: int, global_sd: float, regional_sd: float) -> Floats:
        regional = rng.normal(0, regional_sd, (count, feature_count))
        return rng.normal(0, global_sd, (count, 1)) + regional

    common = draw_levels(groups.max() + 1, 1, 0.7)[groups] + draw_levels(len(groups), 0.3, 0.4)
    return common + 0.3 * rng.standard_t(5, (pipeline_count, *common.shape))


def simulate_between(
    rng: Generator, sizes: tuple[int, ...] = (20, 20), scan_count: int = 1, **shape: int
) -> Study:
    """Simulate classes of ``sizes`` participants, each with ``scan_count`` scans."""
    groups = np.arange(sum(sizes)).repeat(scan_count)
    y = np.repeat(np.arange(len(sizes)), sizes)[groups]
    return {"features": simulate_features(rng, groups, **shape), "y": y, "groups": groups}


def simulate_within(
    rng: Generator, participant_count: int = 16, class_count: int = 2, **shape: int
) -> Study:
    """Simulate one scan of each class for each participant."""
    groups = np.arange(participant_count).repeat(class_count)
    y = np.tile(np.arange(class_count), participant_count)
    return {"features": simulate_features(rng, groups, **shape), "y": y, "groups": groups}


def simulate_continuous(rng: Generator, visit_count: int = 1) -> Study:
    """Simulate 36 scans with a skewed target, which grows slightly from visit to visit."""
    groups = np.arange(36) // visit_count
    y = rng.gamma(2, size=36)[groups] + 0.1 * (np.arange(36) % visit_count)
    return {"features": simulate_features(rng, groups), "y": y, "groups": groups}


def simulate_repeated_runs(rng: Generator) -> Study:
    """Simulate 12 participants with two sessions, whose three runs share noise."""
    study = simulate_between(rng, (12,), scan_count=6)
    study["features"] += rng.normal(size=(24, 8)).repeat(3, axis=0)
    return study | {"y": np.arange(72) // 3 % 2}


def simulate_noisy_group(
    rng: Generator, sizes: tuple[int, int], sd_ratio: float = 2, is_skewed: bool = False
) -> Study:
    """Simulate equal means of 20 features, with ``sd_ratio`` times the SD in the second class."""
    study = simulate_between(rng, sizes, feature_count=20)
    if is_skewed:
        study["features"] += rng.exponential(1.5, study["features"].shape[1:]) - 1.5
    study["features"] *= np.where(study["y"], sd_ratio, 1)[:, None]
    return study


def simulate_noisy_voxels(rng: Generator) -> Study:
    """Simulate 1,000 independent features, in 30 participants and in 10 with twice the SD."""
    y = np.repeat([0, 1], [30, 10])
    features = rng.normal(size=(1, 40, 1000)) * (1 + y[:, None])
    return {"features": features, "y": y, "groups": np.arange(40)}


def simulate_crossover(rng: Generator, drug_second_count: int, **shape: int) -> Study:
    """Simulate 16 participants with a session effect and no effect of the drug."""
    study = simulate_within(rng, **shape)
    sessions = np.where(study["groups"] < drug_second_count, study["y"], 1 - study["y"])
    study["features"] += np.outer(sessions, rng.normal(0, 0.6, study["features"].shape[2]))
    return study | {"sessions": sessions + 1}


def simulate_twins(rng: Generator, is_concordant: bool = True) -> Study:
    """Simulate 20 pairs of twins. Unless ``is_concordant``, 8 pairs differ in the target."""
    families = np.arange(40) // 2
    y = families % 2
    if not is_concordant:
        y[:16] = rng.permuted(np.tile([0, 1], (8, 1)), axis=1).ravel()
    features = simulate_features(rng, families)
    return {"features": features, "y": y, "groups": np.arange(40), "unit": families}


def simulate_sites(rng: Generator, site_count: int, site_size: int, role: str = "factor") -> Study:
    """Simulate sites with integer codes, on which both the features and the target depend."""
    sites = np.arange(site_count).repeat(site_size)
    study = simulate_between(rng, (len(sites),))
    study["y"] = rng.random(len(sites)) < np.where(sites % 2, 0.75, 0.25)
    study["features"] += rng.normal(size=(site_count, 8))[sites]
    if role == "blocks":
        return study | {"blocks": sites}
    return study | {"covariates": {"site": sites + 1}, "covariate_types": {"site": "factor"}}


def simulate_confound(
    rng: Generator, relation: str = "linear", scan_count: int = 40, **shape: int
) -> Study:
    """Simulate features and a target that depend on a covariate, and not on each other."""
    groups, z = np.arange(scan_count), rng.normal(size=scan_count)
    uniform, noise = rng.random(scan_count), rng.normal(size=scan_count)
    y, covariates, signal = uniform < expit(1.5 * z), z, z
    match relation:
        case "linear":
            pass
        case "strong":
            y = uniform < expit(4 * z)
        case "quadratic":
            y, signal = uniform < expit(1.2 * (z**2 - 1) + z), z**2 + z
        case "threshold":
            signal = 2.0 * (z > 0.3)
        case "three classes":
            y = np.digitize(z + noise, [-0.6, 0.6])
        case "continuous":
            y = z + noise
        case "interaction":
            sex = rng.choice([-1, 1], scan_count)
            y, covariates, signal = z * sex + noise, np.column_stack([z, sex]), z * sex
        case "skewed":
            y, covariates = z + noise, np.exp(z)
        case "paired":
            groups, y = groups // 2, groups % 2
            covariates = signal = z + y
        case _:
            raise ValueError(f"Unknown relation {relation!r}.")
    if y.dtype.kind != "f" and np.unique_counts(y).counts.max() > scan_count - 4:
        return simulate_confound(rng, relation, scan_count, **shape)
    features = simulate_features(rng, groups, **shape)
    features += np.outer(signal, rng.normal(0, 1.5, features.shape[2]))
    return {"features": features, "y": y, "groups": groups, "covariates": covariates}


def add_effect(
    study: Study, effect: float, feature_count: int | None = None, pipeline_count: int | None = None
) -> Study:
    """Add ``effect`` × the target to the first features of the first pipelines; None is all."""
    features = study["features"].copy()
    features[:pipeline_count, :, :feature_count] += effect * study["y"][:, None]
    return study | {"features": features}


def add_failed_fits(
    rng: Generator, study: Study, rates: ArrayLike, feature_count: int | None = None
) -> Study:
    """Make the features log-normal, then set the last ones to NaN in every pipeline.

    ``rates`` is one probability, or one for each scan.
    """
    features = np.exp(study["features"] / 2)
    failing = features[..., -(feature_count or features.shape[2]) :]
    failing[:, rng.random(failing.shape[1:]) < np.reshape(rates, (-1, 1))] = np.nan
    return study | {"features": features}


def simulate_missing_values(
    rng: Generator, design: str, rates: tuple[float, ...], feature_count: int = 12
) -> Study:
    """Simulate 12 features, of which ``feature_count`` are missing at each class's rate.

    For a continuous target or a covariate, the rate rises from ``rates[0]`` to ``rates[-1]``.
    """
    shape = {"pipeline_count": 2, "feature_count": 12}
    sizes = {"45 against 15": (45, 15), "three classes": (20, 20, 20)}.get(design, (30, 30))
    if design == "paired":
        study = simulate_within(rng, 20, **shape)
    elif design == "by covariate":
        study = simulate_confound(rng, "linear", 60, **shape)
    else:
        study = simulate_between(rng, sizes, **shape)
    if design == "independent features":
        study["features"] = rng.normal(0, 2, study["features"].shape)
    if design == "continuous target":
        study["y"] = rng.normal(size=60)
    cause = study.get("covariates", study["y"])
    scan_rates = np.interp(cause, np.linspace(cause.min(), cause.max(), len(rates)), rates)
    if design == "whole scans":
        scan_rates = rng.random(len(cause)) < scan_rates
    return add_failed_fits(rng, study, scan_rates, feature_count)
