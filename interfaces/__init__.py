"""Thin Nipype interfaces over ``prepsig.stages``."""

import os

# Otherwise Nipype asks a server for its latest version.
os.environ.setdefault("NIPYPE_NO_ET", "1")

from prepsig.interfaces.anatomy import AddAtlas, AlignRuns, Normalise, PrepareHead
from prepsig.interfaces.group import GatherFeatures, GatherScores, PermutationMax, WriteGroup
from prepsig.interfaces.lab import BatchFeatures, LabelFeatures, TabulateTest, TabulateTTests
from prepsig.interfaces.participant import (
    ApplyOption,
    BatchPipelines,
    Evaluate,
    OpenFolder,
    PreparePet,
    PrepareRuns,
    StoreParticipant,
)

__all__ = [
    "AddAtlas",
    "AlignRuns",
    "ApplyOption",
    "BatchFeatures",
    "BatchPipelines",
    "Evaluate",
    "GatherFeatures",
    "GatherScores",
    "LabelFeatures",
    "Normalise",
    "OpenFolder",
    "PermutationMax",
    "PrepareHead",
    "PreparePet",
    "PrepareRuns",
    "StoreParticipant",
    "TabulateTTests",
    "TabulateTest",
    "WriteGroup",
]
