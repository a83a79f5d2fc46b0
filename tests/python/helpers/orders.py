"""Lines that are hard to sort, and their order by numpy's stable sort."""

import ml_dtypes
import numpy as np


def lines(rng, dtype, length):
    """Random, rising, falling and constant ones, with many ties and the dtype's extremes."""
    if dtype.kind == "b":
        pool = np.array([False, True])
    elif dtype.kind in "iu":
        limits = np.iinfo(dtype)
        pool = np.append(
            rng.integers(limits.min, limits.max, length // 2, dtype), dtype.type([limits.min, limits.max])
        )
    else:
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, ml_dtypes.finfo(dtype).smallest_normal]
        pool = np.append(rng.standard_normal(length // 2), special).astype(dtype)
    line = rng.choice(pool, length)
    rising = line[order_of(line[None], False)[0]]
    return np.stack([line, rising, rising[::-1], np.full_like(line, pool[-1])])


def order_of(x, descending):
    ranks = np.unique(x if x.dtype.kind in "biu" else x.astype(np.float64), return_inverse=True)[1]
    return np.argsort(-ranks if descending else ranks, 1, kind="stable")
