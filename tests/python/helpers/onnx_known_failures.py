"""Those of ONNX's own backend tests that Ferrule does not pass, by reason."""

import fnmatch

import pytest

import ferrule

REFUSED = {
    "strings are not supported": "equal_string* regex_full_match_* string_* strnorm* tfidfvectorizer_*",
    "images are not decoded": "image_decoder_*",
    "training is not supported": "adagrad* adam* *momentum* gradient_of_*",
    "the domain ai.onnx.ml is not supported": "ai_onnx_ml_*",
    "the block formats of GGUF are not supported": "dequantizepacked_*",
}
DIFFERENT = {
    "it expects numpy's own random numbers": "bernoulli* training_dropout training_dropout_default* "
    "training_dropout_mask",
    "it counts what ceil_mode adds beyond the padding; PyTorch and ONNX Runtime do not": (
        "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    ),
    "it expects a rounding error of 2e-7 where the answer is 0": "dft_inverse dft_inverse_opset19",
    "the expanded form rounds 1 + 2e-8 to 1, in any runtime": "logsoftmax_small_*_expanded "
    "logsoftmax_small_*_ver18",
    "two float16 elements are two steps from the reference's": "attention_4d_causal_fp16_expanded",
    "far below zero, GELU is off by 4e-7 where the test allows 3.5e-7": "geglu geglu_expanded geglu_tanh* "
    "geglu_approximate_none*",
    "the runner cannot compare a sequence that holds a scalar": "loop16_seq_none",
}


def known_failure(name):
    for reasons, errors in ((REFUSED, ferrule.UnsupportedError), (DIFFERENT, (AssertionError, TypeError))):
        for reason, patterns in reasons.items():
            if any(fnmatch.fnmatchcase(name, f"test_{pattern}_cpu") for pattern in patterns.split()):
                # Chance, or another CPU's rounding, may let one of those that differ pass.
                return [pytest.mark.xfail(reason=reason, raises=errors, strict=reasons is REFUSED)]
    return []
