"""What changes over a BOLD run, and the volumes that result."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from prepsig.arrays import Floats
from prepsig.simulate.bold_settings import Settings
from prepsig.simulate.design import Trials
from prepsig.simulate.epi import GREY_MATTER, Epi, slice_times
from prepsig.simulate.motion import draw_motion, world_matrices
from prepsig.simulate.patterns import Patterns
from prepsig.simulate.sampling import mixed
from prepsig.simulate.spikes import Spikes
from prepsig.simulate.waves import draw_waves, waves_on

DRIFT_WAVES = 3
# Standard deviations: in percent of the local signal, but of grey matter's for thermal noise.
NETWORK_PERCENT, AR_PERCENT, THERMAL_PERCENT = 0.4, 0.8, 1.0
# The times over which the autocorrelation falls to 1/e.
NETWORK_MEMORY_S, PHYSIOLOGY_MEMORY_S, AR_MEMORY_S = 4.0, 3.0, 2.0


@dataclass(frozen=True, eq=False)
class Source:
    """A percent signal change (volumes × slices), and its weight in each voxel at rest."""

    course: Floats
    pattern: Floats


@dataclass(frozen=True, eq=False)
class Run:
    """The truth of a run. ``gain`` is in percent, and ``loss`` is as in Spikes."""

    tr: float
    motion: Floats
    gain: Floats
    loss: Floats
    trials: Trials
    sources: dict[str, Source]

    @classmethod
    def draw(
        cls, rng: np.random.Generator, epi: Epi, patterns: Patterns, settings: Settings, first: bool
    ) -> "Run":
        volumes, slices, tr = settings.volumes, settings.shape[2], settings.tr
        start_mm = 0 if first else settings.motion
        motion = draw_motion(rng, volumes, rms_mm=settings.motion, start_mm=start_mm)
        spikes = Spikes.draw(rng, volumes, slices, settings.spikes)
        gain = settings.gain * rng.normal(size=volumes)
        trials = _draw_trials(rng, settings)
        seconds = tr * np.arange(volumes)[:, None] + slice_times(slices, tr)
        sources = {
            name: Source(settings.effect * trials.response(name, seconds), pattern)
            for name, pattern in patterns.trials.items()
        }
        for name, weights, percent, memory_s in (
            ("network", patterns.networks, NETWORK_PERCENT, NETWORK_MEMORY_S),
            ("physiology", patterns.physiology, settings.physiology, PHYSIOLOGY_MEMORY_S),
        ):
            for n, pattern in enumerate(weights, start=1):
                course = percent * _fluctuation(rng, seconds, memory_s)
                sources[f"{name}_{n}"] = Source(course, pattern)
        sources |= _draw_drifts(rng, epi, seconds, settings.drift)
        return cls(tr, motion + spikes.jerks, gain, spikes.loss, trials, sources)

    def scan(self, rng: np.random.Generator, epi: Epi, signal: Floats) -> Iterator[Floats]:
        """Each volume, from the head's ``signal``. The head is still within a volume."""
        sources, shape, affine = self.sources.values(), epi.grid.shape, epi.grid.affine
        patterns = np.array([source.pattern for source in sources], np.float32)
        patterns = np.ascontiguousarray(np.moveaxis(patterns, 3, 0))
        courses = np.stack([source.course for source in sources], -1, dtype=np.float32)
        kept = ((1 + self.gain[:, None] / 100) * (1 - self.loss)).astype(np.float32)
        local = _autoregressive(rng, shape, self.tr / AR_MEMORY_S)
        for motion, weights, share in zip(world_matrices(self.motion), courses, kept, strict=True):
            head = epi.seen(signal, motion)
            to_rest = np.linalg.inv(motion @ affine) @ affine
            percent = mixed(patterns, weights, to_rest) + AR_PERCENT * next(local)
            thermal = GREY_MATTER * THERMAL_PERCENT / 100 * rng.standard_normal(shape, np.float32)
            yield np.abs(head * share * (1 + percent / 100) + thermal)


def _draw_trials(rng: np.random.Generator, settings: Settings) -> Trials:
    if settings.design == "events":
        return Trials.events(rng, settings.run_s)
    return Trials.blocks(rng, settings.run_s, settings.block_s, settings.trial_types)


def _fluctuation(rng: np.random.Generator, seconds: Floats, memory_s: float) -> Floats:
    """Stationary noise of unit variance, smooth enough to be interpolated between volumes."""
    sigma_steps = 10
    steps = seconds / (memory_s / 2 / sigma_steps) + 4 * sigma_steps
    white = rng.normal(size=int(steps.max()) + 4 * sigma_steps + 2)
    smooth = gaussian_filter1d(white, sigma_steps) * np.sqrt(2 * np.sqrt(np.pi) * sigma_steps)
    return np.interp(steps, np.arange(len(smooth)), smooth)


def _autoregressive(
    rng: np.random.Generator, shape: tuple[int, ...], decay: float
) -> Iterator[Floats]:
    """Stationary AR(1) noise of unit variance, whose coefficient is exp(−decay)."""
    rho = float(np.exp(-decay))
    state: Floats = rng.standard_normal(shape, dtype=np.float32)
    while True:
        yield state
        state = rho * state + (1 - rho**2) ** 0.5 * rng.standard_normal(shape, dtype=np.float32)


def _draw_drifts(
    rng: np.random.Generator, epi: Epi, seconds: Floats, percent: float
) -> dict[str, Source]:
    """Random cubics that start at 0 and span ``percent``: one everywhere, the others in waves."""
    waves = waves_on(epi.grid, draw_waves(rng, DRIFT_WAVES, (60, 150)))
    patterns = {"drift": np.ones_like(waves[0])}
    patterns |= {f"regional_drift_{n}": wave for n, wave in enumerate(waves, start=1)}
    drifts = {}
    for name, pattern in patterns.items():
        coefficients = rng.normal(size=4) * [0, 1, 0.5, 0.25]
        trend = np.polynomial.legendre.legval(2 * seconds / seconds[-1, 0] - 1, coefficients)
        drifts[name] = Source(percent * (trend - trend[0, 0]) / np.ptp(trend[:, 0]), pattern)
    return drifts
