"""Interfaces of the group level."""

from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, InputMultiObject, TraitedSpec, traits

from prepsig.interfaces.base import Inputs, Interface
from prepsig.interfaces.participant import Batches, ScoreFile
from prepsig.plan.types import Cohort
from prepsig.results.features import Regional
from prepsig.stages.files import fetch, store
from prepsig.stages.group import write_group
from prepsig.stages.group_scans import load_features, scan_batches
from prepsig.stages.group_series import series_scores
from prepsig.stages.score_files import write_test
from prepsig.stages.variants import flatten


class _CohortInputs(Inputs):
    cohort = traits.Instance(Cohort, mandatory=True)
    output_dir = traits.Instance(Path, mandatory=True)


class _GatherInputs(_CohortInputs):
    manifests = traits.Any(nohash=True, desc="only makes this node wait for the participants")


_GATHERED = "what was read, so that WriteGroup need not read it again"


class _FeaturesOutputs(Batches):
    gathered = File(exists=True, desc=_GATHERED)


class GatherFeatures(Interface):
    """Join the participants' stored features into batches for the evaluator."""

    input_spec = _GatherInputs
    output_spec = _FeaturesOutputs

    def work(self, folder: Path) -> dict[str, Any]:
        cohort = self.inputs.cohort
        features = load_features(cohort, self.inputs.output_dir)
        # Voxels stay in the output folder, whose files may have other names by then.
        kept = store(features if isinstance(features, Regional) else None, folder / "read.pickle")
        return {"batches": scan_batches(cohort, features, folder), "gathered": str(kept)}


class _ScoresOutputs(ScoreFile):
    gathered = File(exists=True, desc=_GATHERED)


class GatherScores(Interface):
    """Average the participants' stored scores over the group's permutations."""

    input_spec = _GatherInputs
    output_spec = _ScoresOutputs

    def work(self, folder: Path) -> dict[str, Any]:
        path = folder / "scores.npz"
        scores = series_scores(self.inputs.cohort, self.inputs.output_dir, path)
        return {"scores": str(path), "gathered": str(store(scores, folder / "read.pickle"))}


class _PermutationMaxInputs(Inputs):
    scores = traits.Any(mandatory=True, desc="the evaluator's files, in lists of any depth")
    pipelines = traits.List(traits.Str, desc="their names in the order wanted; by default as given")
    correction = traits.Any(desc="as for multiverse_test")


class _PermutationMaxOutputs(TraitedSpec):
    test = File(
        exists=True,
        desc=".npz of pipelines, scores, null, p_uncorrected, p_corrected and critical_score",
    )


class PermutationMax(Interface):
    """The permutation test over all pipelines."""

    input_spec = _PermutationMaxInputs
    output_spec = _PermutationMaxOutputs
    # It is quick, and the cache of a JoinNode overlooks the inputs that are not joined.
    _always_run = True

    def work(self, folder: Path) -> dict[str, Any]:
        files = [Path(name) for name in flatten(self.inputs.scores)]
        correction: Any = self.optional("correction") or "stepdown"
        path = folder / "test.npz"
        write_test(files, self.optional("pipelines"), correction, path)
        return {"test": str(path)}


class _WriteGroupInputs(_CohortInputs):
    scores = InputMultiObject(File(exists=True), mandatory=True, desc="the evaluator's files")
    test = File(exists=True, mandatory=True)
    gathered = File(exists=True, desc="from GatherFeatures or GatherScores")


class GroupOutputs(TraitedSpec):
    report = traits.Str(desc="the path of report.html")
    group_dir = traits.Str(desc="the folder of the tables")


class WriteGroup(Interface):
    """Write the tables, the summary and the report."""

    input_spec = _WriteGroupInputs
    output_spec = GroupOutputs

    def work(self, folder: Path) -> dict[str, Any]:
        inputs, files = self.inputs, [Path(name) for name in self.inputs.scores]
        gathered = fetch(Path(inputs.gathered)) if self.optional("gathered") else None
        report = write_group(inputs.cohort, files, Path(inputs.test), inputs.output_dir, gathered)
        return {"report": str(report), "group_dir": str(report.with_name("group"))}
