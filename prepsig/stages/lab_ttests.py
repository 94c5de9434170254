"""The t-tests of user-supplied features, as one family over all batches."""

from collections.abc import Sequence
from itertools import repeat
from pathlib import Path

import numpy as np

from prepsig import model_list
from prepsig.multiverse import multiverse_test
from prepsig.results.long_tables import cells, numbers, write_lines
from prepsig.stages.files import fetch
from prepsig.stages.lab_features import Assembled
from prepsig.stages.lab_test import LabBatch


def write_lab_ttests(batches: Sequence[LabBatch], path: Path) -> None:
    """Write each feature's t and corrected p to ``path``, once per preprocessing pipeline."""
    features: dict[str, Assembled] = {}
    for batch in batches:
        batch_features, settings = fetch(batch.given)
        features |= batch_features
    models = model_list.list_models(settings.get("model", "lda")).values()
    if settings.get("score") == "r2" or any(map(model_list.is_regressor, models)):
        # ttest takes a few integers as classes. An offset marks them as continuous, and keeps t.
        y = np.asarray(settings["y"], float)
        settings["y"] = y if (y % 1).any() else y + 0.5
    settings |= {"model": "ttest", "score": None, "scheme": "cv"}
    result = multiverse_test(features, **settings)
    lines = (
        line
        for name, t, p in zip(features, result.t, result.p_features, strict=True)
        for line in zip(repeat(cells([name])), numbers(np.column_stack([range(len(t)), t, p])))
    )
    write_lines(path, ["pipeline", "feature", "t", "p_corrected"], lines)
