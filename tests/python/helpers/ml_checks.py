"""Compares results that may be strings or maps with ONNX Runtime's."""

import numpy as np

from devices import compile_for
from graphs import assert_close, run_peer


def assert_same(got, want):
    for ours, theirs in zip(got, want, strict=True):
        if isinstance(theirs, list):
            assert [sorted(row) for row in ours] == [sorted(row) for row in theirs]
            ours, theirs = (
                np.float32([[row[key] for key in sorted(row)] for row in rows]) for rows in (ours, theirs)
            )
        if theirs.dtype == object:
            assert (ours.dtype, ours.tolist()) == (object, theirs.tolist())
        else:
            assert_close([ours], [theirs], 1e-4)


def check(model, x, target="cpu"):
    compiled = compile_for(model, target)
    for rows in (x, x[:1]):
        feeds = {compiled.inputs[0].name: rows}
        assert_same(compiled.run(feeds), run_peer(model, feeds))
    return compiled
