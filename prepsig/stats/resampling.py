"""The bootstrap over participants."""

import numpy as np

from prepsig.arrays import Floats, Ints
from prepsig.stats.permutations import generator

RESAMPLES = 1000


def participant_counts(kinds: Ints, seed: int) -> Floats:
    """Resamples × participants: how often each is drawn, from among those of their kind."""
    rng, counts = generator(seed, "resamples"), np.empty((RESAMPLES, len(kinds)))
    # In the order of their first members, so that renaming the classes changes no draw.
    for kind in dict.fromkeys(kinds.tolist()):
        size = int((kinds == kind).sum())
        counts[:, kinds == kind] = rng.multinomial(size, np.full(size, 1 / size), RESAMPLES)
    return counts
