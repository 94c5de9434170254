"""Interfaces between a lab's own features and the evaluator.

They run every time. Nipype would take a large array for the same if only its middle had changed,
and a file if it had kept its size and time. Their outputs carry keys of the content instead, so
the nodes after them are cached.
"""

from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, InputMultiObject, TraitedSpec, traits

from prepsig.interfaces.base import Inputs, Interface
from prepsig.interfaces.participant import Batches
from prepsig.stages.lab_features import label_features
from prepsig.stages.lab_test import lab_batches, tabulate
from prepsig.stages.lab_ttests import write_lab_ttests
from prepsig.stages.variants import flatten

SETTINGS = (
    *("y", "groups", "model", "cv", "permutations", "random_state"),
    *("score", "scheme", "covariates", "covariate_types", "blocks", "sessions"),
    *("unit", "session_order"),
)
"""The arguments of ``multiverse_test`` that decide the scores."""


def _argument(**more: Any) -> Any:
    return traits.Any(nohash=True, desc="as for multiverse_test", **more)


class _LabelInputs(Inputs):
    features = traits.Any(
        mandatory=True,
        nohash=True,
        desc="one scan's, scans × features, or pipelines × scans × features: arrays or files",
    )
    pipeline = traits.Any(nohash=True, desc="the pipeline's name, or a name for each")
    scan = traits.Any(nohash=True, desc="the scan's name, or a name for each")


class _LabelOutputs(TraitedSpec):
    pieces = traits.List(desc="for BatchFeatures, safe to join in any order")


class LabelFeatures(Interface):
    """Keep features together with the names of their pipeline and scans."""

    input_spec = _LabelInputs
    output_spec = _LabelOutputs
    _always_run = True

    def work(self, folder: Path) -> dict[str, Any]:
        names = self.optional("pipeline"), self.optional("scan")
        return {"pieces": label_features(self.inputs.features, *names, folder)}


class _BatchInputs(Inputs):
    pieces = traits.Any(mandatory=True, desc="from LabelFeatures, in lists of any depth")
    y = _argument(mandatory=True)
    groups = _argument()
    model = _argument()
    cv = _argument()
    permutations = _argument()
    random_state = _argument()
    score = _argument()
    scheme = _argument()
    covariates = _argument()
    covariate_types = _argument()
    blocks = _argument()
    sessions = _argument()
    unit = _argument()
    session_order = _argument()


class _BatchOutputs(Batches):
    pipelines = traits.List(traits.Str, desc="their names, in the order in which they came")


class BatchFeatures(Interface):
    """Put each pipeline's scans in the order of ``y``, and make batches for ``Evaluate``."""

    input_spec = _BatchInputs
    output_spec = _BatchOutputs
    _always_run = True

    def work(self, folder: Path) -> dict[str, Any]:
        settings = {name: own for name in SETTINGS if (own := self.optional(name)) is not None}
        names, batches = lab_batches(list(flatten(self.inputs.pieces)), settings, folder)
        return {"pipelines": names, "batches": batches}


class _TTestInputs(Inputs):
    batches = traits.List(mandatory=True, desc="from BatchFeatures")


class _TTestOutputs(TraitedSpec):
    ttests = File(exists=True, desc="ttests.tsv")


class TabulateTTests(Interface):
    """Write each feature's t-test, corrected over features and pipelines, as a table."""

    input_spec = _TTestInputs
    output_spec = _TTestOutputs

    def work(self, folder: Path) -> dict[str, Any]:
        write_lab_ttests(self.inputs.batches, path := folder / "ttests.tsv")
        return {"ttests": str(path)}


class _TabulateInputs(Inputs):
    scores = InputMultiObject(File(exists=True), mandatory=True, desc="the evaluator's files")
    test = File(exists=True, mandatory=True, desc="from PermutationMax")
    weights = _argument()


class _TabulateOutputs(TraitedSpec):
    table = File(exists=True, desc="pipelines.tsv")


class TabulateTest(Interface):
    """Write each pipeline's score and p-values as a table."""

    input_spec = _TabulateInputs
    output_spec = _TabulateOutputs
    _always_run = True

    def work(self, folder: Path) -> dict[str, Any]:
        files, path = [Path(name) for name in self.inputs.scores], folder / "pipelines.tsv"
        tabulate(files, Path(self.inputs.test), self.optional("weights"), path)
        return {"table": str(path)}
