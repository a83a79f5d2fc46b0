"""Those of ONNX's own backend tests that Ferrule does not pass, by reason."""

import fnmatch

import pytest

import ferrule

REFUSED = {
    "strings are never taken apart or joined": "regex_full_match_* string_* strnorm*",
    "images are not decoded": "image_decoder_*",
    "training is not supported": "adagrad* adam* *momentum* gradient_of_*",
    "the block formats of GGUF are not supported": "dequantizepacked_*",
}
RANDOM = "bernoulli* training_dropout training_dropout_default* training_dropout_mask"
# Each has the most by which an element may differ.
DIFFERENT = {
    "it counts what ceil_mode adds beyond the padding; PyTorch and ONNX Runtime do not": (
        "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
        0.5,
    ),
    "it expects a rounding error of 2e-7 where the answer is 0": ("dft_inverse dft_inverse_opset19", 1e-6),
    "the expanded form rounds 1 + 2e-8 to 1, in any runtime": (
        "logsoftmax_small_*_float[36][24]_*_expanded logsoftmax_small_*_float[36][24]_*_ver18",
        1e-7,
    ),
}


def _is_among(patterns, name):
    return any(fnmatch.fnmatchcase(name, f"test_{pattern}_cpu") for pattern in patterns.split())


def known_failure(name):
    """The marks for a case."""
    if _is_among(RANDOM, name):
        return [pytest.mark.skip(reason="it expects numpy's own random numbers")]
    if _is_among("loop16_seq_none", name):
        reason = "the runner cannot compare a sequence that holds a scalar"
        return [pytest.mark.xfail(reason=reason, raises=TypeError)]
    return [
        pytest.mark.xfail(reason=reason, raises=ferrule.UnsupportedError)
        for reason, patterns in REFUSED.items()
        if _is_among(patterns, name)
    ] + [
        pytest.mark.xfail(reason=reason, raises=AssertionError)
        for reason, (patterns, _) in DIFFERENT.items()
        if _is_among(patterns, name)
    ]


def known_difference(name):
    return next((bound for patterns, bound in DIFFERENT.values() if _is_among(patterns, name)), None)
