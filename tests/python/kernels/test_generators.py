"""Each kernel generator, on each kind of operand that it accepts, in random networks under a tiny target.

`./dev test -k generator --networks 5000` runs more of them, and counts how often each generator was met.
"""

import numpy as np
import pytest

from devices import GPUS, compile_for
from ferrule import _core
from graphs import assert_close, generators_met
from random_networks import RandomNetwork

OFFERED = _core.generators_offered()
LAYERS = {
    "scatter": "scatter",
    "loops": "loops",
    "matmul": "matmul",
    "packing_matmul": "given_matmul",
    "block_matmul": "block_matmul",
    "attention": "attention",
    "softmax_chain": "softmax_chain",
    "convolution": "convolution",
    "convolution_by_bands": "convolution",
    "winograd_input": "winograd",
    "winograd_output": "winograd",
    "winograd_products": "winograd",
    "winograd_by_blocks": "winograd",
    "depthwise": "depthwise",
    "pointwise_depthwise": "separable",
    "transposing": "transposing",
    "scheduled": "rows",
    "gpu_scatter": "scatter",
    "gpu_loops": "loops",
    "gpu_tensor_attention": "attention",
    "gpu_attention": "attention",
    "gpu_vectors": "matmul",
    "gpu_warpgroups": "matmul convolution",
    "gpu_tensor_cores": "matmul convolution",
    "gpu_registers": "matmul convolution",
    "gpu_transposing": "transposing",
    "gpu_rows": "rows",
}
DOT_PRODUCTS = {"u8x4": "x86-64-v4+vnni", "i8x4": "aarch64+dotprod", "bf16x2": "x86-64-v4+bf16"}
DOT_PRODUCTS |= dict.fromkeys(["i16x2", "pairs", "split_pairs"], "x86-64-v3")
DOT_PRODUCTS |= dict.fromkeys(["i8x8", "bf16x4"], "aarch64+i8mm")
DOT_PRODUCTS |= dict.fromkeys(["u8_matrices", "bf16_matrices"], "x86-64-v4+amx")
IN_LANES = ["f32x2", "f32x4"]
# A GPU rounds the operands and the result of each 16-bit product, and the others round the last result.
# TF32 has as many digits as f16.
PRECISIONS = dict.fromkeys(["bf16x2", "bf16x4", "bf16_matrices"], "bf16")
TOLERANCES = {"f16": 4 * 2**-10, "bf16": 4 * 2**-7, "f64": 1e-12} | dict.fromkeys(PRECISIONS, 8 * 2**-7)


def target_for(generator, kind, rng):
    if generator.startswith("gpu"):
        if generator == "gpu_warpgroups":
            return "cuda/tiny"
        if generator.startswith("gpu_tensor"):
            return "cuda+tf32/tiny" if kind == "f32" else "cuda-sm80/tiny"
        return f"{rng.choice(GPUS)}/tiny"
    others = [] if kind in IN_LANES else ["x86-64-v2", "aarch64"]
    tiles = DOT_PRODUCTS.get(kind) or rng.choice(["x86-64-v3", "x86-64-v4", *others])
    return f"cpu/tiles={tiles}/tiny"


def network_that_meets(generator, kind, rng):
    for _ in range(200):
        layers = [rng.choice(LAYERS[generator].split())]
        if kind != "bool" and rng.random() < 0.5:
            layers.insert(
                rng.integers(2), rng.choice(["matmul", "convolution", "winograd", "separable", "rows"])
            )
        # Some round f32 themselves.
        own = "f32" if generator == "block_matmul" or kind in PRECISIONS or kind in IN_LANES else kind
        if generator.startswith("winograd") and own != "f32":
            own = "i16x2"
        network = RandomNetwork(rng, own, layers, rounds_products=generator.startswith("gpu"))
        target = target_for(generator, own if own in DOT_PRODUCTS else kind, rng)
        model = network.g.model(network.output)
        met = [] if network.is_ambiguous else generators_met(model, target, PRECISIONS.get(kind, ""))
        if (generator, kind) in met:
            return network, model, target, met
    pytest.fail(f"no network met the generator {generator} with {kind}")


def pytest_generate_tests(metafunc):
    seeds = range(metafunc.config.getoption("--networks") or len(OFFERED))
    metafunc.parametrize("seed", seeds, ids=lambda seed: "-".join([*OFFERED[seed % len(OFFERED)], str(seed)]))


def test_generator(seed, record_property):
    generator, kind = OFFERED[seed % len(OFFERED)]
    network, model, target, met = network_that_meets(generator, kind, np.random.default_rng(seed))
    record_property("generators", met)
    compiled = compile_for(model, target, precision=PRECISIONS.get(kind))
    for feeds, want in zip(network.all_feeds, network.results, strict=True):
        assert_close(compiled.run(feeds), [want], TOLERANCES.get("f16" if "tf32" in target else kind, 2e-5))
