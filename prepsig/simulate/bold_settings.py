"""The BOLD phantom's arguments: their limits, their presets, and what follows from them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from prepsig.errors import InputError
from prepsig.simulate.design import EVENT_TYPES, SHORTEST_EVENT_RUN_S, block_count, usual_block_s
from prepsig.simulate.settings import Voxels, checked
from prepsig.simulate.zones import MOST_PARTS

USUAL: dict[str, Any] = {
    "participants": 4,
    "runs": 2,
    "volumes": 100,
    "shape": (40, 48, 32),
    "field_of_view_mm": (180, 216, 160),
    "tr": 2.0,
    "block": None,
}
PRESETS: dict[str, dict[str, Any]] = {
    # Zhang et al. (2008), "fMRI and MRI Data". The last baseline lasts until the run ends.
    "zhang2008": {
        "participants": 16,
        "runs": 2,
        "volumes": 135,
        "shape": (64, 64, 30),
        "field_of_view_mm": (220.16, 220.16, 150),
        "tr": 3.986,
        "block": 45.0,
    },
}

_Voxels = Annotated[Voxels, Field(le=256)]
_Size = Annotated[float, Field(ge=0, le=20)]


class Settings(BaseModel, frozen=True, allow_inf_nan=False):
    preset: str | None
    participants: PositiveInt
    runs: PositiveInt
    volumes: int = Field(ge=8)
    shape: tuple[_Voxels, _Voxels, _Voxels]
    field_of_view_mm: tuple[float, float, float]
    tr: float = Field(ge=0.05, le=30)
    design: Literal["blocks", "events"]
    block: float | None = Field(ge=1)
    conditions: int = Field(ge=1, le=MOST_PARTS)
    effect: float = Field(ge=-50, le=50)
    motion: _Size
    drift: _Size
    gain: _Size
    physiology: _Size
    spikes: float = Field(ge=0, le=0.5)
    t1w_voxel: float = Field(ge=0.8, le=8)
    seed: NonNegativeInt

    @property
    def run_s(self) -> float:
        return self.volumes * self.tr

    @property
    def block_s(self) -> float:
        return self.block or usual_block_s(self.volumes, self.tr, self.conditions)

    @property
    def trial_types(self) -> tuple[str, ...]:
        if self.design == "events":
            return EVENT_TYPES
        if self.conditions == 1:
            return ("task",)
        return tuple(f"task{n + 1}" for n in range(self.conditions))


def resolved(preset: str | None, **arguments: object) -> Settings:
    """Arguments that are None take the preset's value, or else the usual one."""
    if preset is not None and preset not in PRESETS:
        raise InputError(f"preset = {preset!r}: Choose from {', '.join(PRESETS)}.")
    defaults = USUAL if preset is None else PRESETS[preset]
    unset = {name: value for name, value in defaults.items() if arguments.get(name) is None}
    settings = checked(Settings, preset=preset, **arguments | unset)
    if settings.design == "events":
        _check_events(settings, arguments["block"])
    elif block_count(settings.run_s, settings.block_s) < settings.conditions:
        raise InputError(
            f"volumes = {settings.volumes}: A run of {settings.run_s:g} s is too short for a rest "
            f"and a block of {settings.block_s:g} s for each condition."
        )
    return settings


def _check_events(settings: Settings, block: object) -> None:
    for name, value, unset in ("block", block, None), ("conditions", settings.conditions, 1):
        if value != unset:
            raise InputError(f"{name} = {value!r}: This is only for the design 'blocks'.")
    if settings.run_s < SHORTEST_EVENT_RUN_S:
        raise InputError(
            f"volumes = {settings.volumes}: A run of {settings.run_s:g} s is too short for events, "
            f"which need {SHORTEST_EVENT_RUN_S:g} s."
        )
