"""Parameters that every option of a step takes besides its own."""

from typing import Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator

from prepsig.bold.blocks import Sampling
from prepsig.pet.time_window import EndSeconds
from prepsig.study.schema import Table


class Extras(Table):
    """``methods`` is added to the sentence of the option."""

    @property
    def methods(self) -> str:
        raise NotImplementedError


class SamplingParameters(Extras):
    """Of the models of a time series."""

    lag: Annotated[float, Field(ge=0, le=30)] = Sampling.lag
    drop_transitions: Annotated[int, Field(ge=0, le=1000)] = Sampling.drop_transitions

    @property
    def methods(self) -> str:
        return (
            f"Labels were shifted by {self.lag:g} s, and the first {self.drop_transitions} "
            "volume(s) of each block were dropped."
        )


class MapParameters(Extras):
    """Of the kinetic models."""

    end: EndSeconds | None = None
    voxels: Annotated[bool, Field(strict=True)] = False
    smoothing: Annotated[float, Field(ge=0, le=30)] = 0

    @field_validator("smoothing")
    @classmethod
    def _of_voxels(cls, smoothing: float, others: ValidationInfo) -> float:
        if smoothing and not others.data.get("voxels"):
            raise ValueError("it needs voxels = true")
        return smoothing

    @property
    def methods(self) -> str:
        sentences = [f"Frames up to {self.end:g} s were fitted." if self.end else "", self._maps]
        return " ".join(filter(None, sentences))

    @property
    def _maps(self) -> str:
        return f"{self._fitted}, and a region took its median." if self.voxels else ""

    @property
    def _fitted(self) -> str:
        smoothed = f" of frames smoothed by {self.smoothing:g} mm FWHM" if self.smoothing else ""
        return f"It was fitted to each voxel{smoothed}"


class VoxelParameters(MapParameters):
    """Of the kinetic models, where the features are voxels."""

    voxels: Literal[True] = True

    @property
    def _maps(self) -> str:
        return f"{self._fitted}."
