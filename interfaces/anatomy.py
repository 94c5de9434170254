"""Interfaces that work on a participant's T1w."""

from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, TraitedSpec, traits

from prepsig.bids.anat import T1w, read_t1w
from prepsig.bids.names import Name
from prepsig.interfaces.base import Inputs, Interface
from prepsig.stages.alignment import align_runs
from prepsig.stages.anatomy import add_atlas, make_head, make_warp
from prepsig.stages.variants import Variant


class _Anatomy(TraitedSpec):
    anatomy = traits.Instance(Variant)
    files = traits.List(traits.Str, desc="the derivatives so far, named as in an output folder")


def _outputs(anatomy: Variant) -> dict[str, Any]:
    files = (path for folder in anatomy.derivatives for path in folder.rglob("*.*"))
    return {"anatomy": anatomy, "files": sorted(map(str, files))}


class _PrepareHeadInputs(Inputs):
    t1w = traits.Either(traits.Instance(T1w), File(exists=True, resolve=True), mandatory=True)

    def get_hashval(self, hash_method: str | None = None) -> Any:
        """A file can change and keep its size and time."""
        return super().get_hashval("content")


class PrepareHead(Interface):
    """Remove the T1w's bias field, and find its brain and white matter."""

    input_spec = _PrepareHeadInputs
    output_spec = _Anatomy

    def work(self, folder: Path) -> dict[str, Any]:
        if not isinstance(t1w := self.inputs.t1w, T1w):
            t1w = read_t1w(Name.of(Path(t1w)))
        return _outputs(make_head(t1w, folder))


class _NormaliseInputs(Inputs):
    anatomy = traits.Instance(Variant, mandatory=True, desc="from PrepareHead")


class Normalise(Interface):
    """Warp the T1w to MNI space, and find its brain mask and tissue classes."""

    input_spec = _NormaliseInputs
    output_spec = _Anatomy

    def work(self, folder: Path) -> dict[str, Any]:
        return _outputs(make_warp(self.inputs.anatomy, folder))


class _AlignRunsInputs(_NormaliseInputs):
    variants = traits.List(mandatory=True, desc="from PrepareRuns")
    transforms = traits.Any(desc="the participant's TransformOverrides, if the study has any")


class AlignRuns(Interface):
    """Register the BOLD runs' reference volume to the T1w."""

    input_spec = _AlignRunsInputs
    output_spec = _Anatomy

    def work(self, folder: Path) -> dict[str, Any]:
        runs, overrides = self.inputs.variants[0], self.optional("transforms")
        return _outputs(align_runs(self.inputs.anatomy, runs, folder, overrides))


class _AtlasInputs(Inputs):
    anatomy = traits.Instance(Variant, mandatory=True, desc="from AlignRuns, with a warp")


class _AtlasOutputs(TraitedSpec):
    anatomy = traits.Instance(Variant)


class AddAtlas(Interface):
    """Bring the built-in atlas to the T1w, for the regions of a BOLD study."""

    input_spec = _AtlasInputs
    output_spec = _AtlasOutputs

    def work(self, folder: Path) -> dict[str, Any]:
        return {"anatomy": add_atlas(self.inputs.anatomy, folder)}
