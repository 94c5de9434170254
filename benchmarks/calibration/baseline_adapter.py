"""Runs under the baseline commit's prepsig: reads pickled requests and writes their results.

As in that commit's verdict, a suspect pipeline is no rejection.
"""

import pickle
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import prepsig
from prepsig.bold.blocks import Sampling, find_segments
from prepsig.bold.drift import confounded, drift_scores
from prepsig.bold.filters import combine, cosine, operator_for
from prepsig.bold.relabelling import draw, settings_for
from prepsig.bold.scoring import Reader, Series, score
from prepsig.models.cva import cva
from prepsig.models.glm import glm
from prepsig.stats.group import group_mean, group_picks, score_matrix
from prepsig.stats.inference import ALPHA, max_test
from prepsig.stats.npairs import METRICS

READERS = [Reader((model,), Sampling(), False) for model in (glm, partial(cva, components=5))]


def run_scan_test(**study: Any) -> bool:
    """Return whether any pipeline is significant. This commit has no ``sessions`` argument."""
    study.pop("sessions", None)
    return prepsig.multiverse_test(**study).overall.p_any <= ALPHA


def run_series_test(participants: list[Any], permutations: int, seed: int) -> dict[str, bool]:
    """Return that for each score, of detrending 0, 1.5 and 3 × GLM and CVA(5)."""
    options = {"participants": len(participants), "permutations": permutations, "seed": seed}
    families, metrics, drifts = [], [], []
    for index, (timings, runs) in enumerate(participants):
        segments = find_segments(timings, [["A"], ["B"]])
        labels = draw(segments, settings_for(segments, str(index), splits=1, **options))
        series = Series([np.float32(run - run.mean(axis=0)) for run in runs])
        filters = [
            [combine(operator_for(segment, partial(cosine, cycles=cycles))) for segment in segments]
            for cycles in (0, 1.5, 3)
        ]
        results = [row for f in filters for row in score(series, segments, f, READERS, labels)]
        drift = np.stack([drift_scores(segments, f, Sampling(), labels) for f in filters], axis=1)
        families.append(labels.family)
        metrics.append(np.array([result.metrics for result in results]))
        drifts.append(drift.repeat(len(READERS), axis=1))
    picks = group_picks(families, list(map(len, drifts)), permutations, seed)
    is_valid, rejections = ~confounded(group_mean(drifts, picks)), {}
    for index, name in enumerate(METRICS):
        matrix = score_matrix(group_mean([each[:, index].T for each in metrics], picks), name)
        rejections[name] = bool((max_test(matrix).p_corrected[is_valid] <= ALPHA).any())
    return rejections


if __name__ == "__main__":
    if not Path(prepsig.__file__).is_relative_to(sys.argv[1]):
        sys.exit(f"Imported {prepsig.__file__}; expected the package in {sys.argv[1]}.")
    threadpool_limits(1)
    while sys.stdin.buffer.peek(1):
        function_name, arguments = pickle.load(sys.stdin.buffer)
        result = globals()[function_name](**arguments)
        pickle.dump((result, time.process_time()), sys.stdout.buffer)
        sys.stdout.buffer.flush()
