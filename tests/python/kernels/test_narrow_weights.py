"""Weights are stored no wider than their source has them, and the kernels decode them."""

import ml_dtypes
import numpy as np
import pytest

import ferrule
from devices import compile_for
from graphs import Graph, assert_close, check, generators_met, launched_kernels, normal, run_peer

TILINGS = ["cpu", "cpu/tiles=x86-64-v2", "cpu/tiles=aarch64/tiny", "vulkan", "cuda"]


def weight_bytes(model):
    return sum(len(weight.raw_data) for weight in model.graph.initializer)


def saved_and_loaded(model, folder, target="cpu"):
    """Also checks the file's size. A GPU's kernels are unrolled, and would weigh more than a few weights."""
    (compiled := compile_for(model, target)).save(folder / "model.frl")
    device_code = sum(map(len, compiled._executor.device_code()))
    assert (folder / "model.frl").stat().st_size - device_code <= 1.2 * weight_bytes(model)
    return ferrule.load(folder / "model.frl")


def assert_decodes_in(generator, model, target="cpu"):
    kernels = [text for text in launched_kernels(model, target) if "quant.decode" in text]
    assert kernels
    assert all("matmul" in text or "conv" in text for text in kernels)
    assert generator in dict(generators_met(model, target)) or not target.startswith("cpu")


def with_blocks(g, rng, x, depth, columns, block, bits=4, zeros=None):
    blocks = -(-depth // block)
    operands = [rng.integers(256, size=(columns, blocks, block * bits // 8), dtype=np.uint8)]
    operands.append(rng.uniform(0.01, 0.03, columns * blocks).astype(np.float32))
    if zeros == "packed":
        operands.append(rng.integers(256, size=columns * -(-blocks * bits // 8), dtype=np.uint8))
    if zeros == "float":
        operands.append(rng.uniform(0, 15, columns * blocks).astype(np.float32))
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    return g.MatMulNBits(x, *operands, domain="com.microsoft", **sizes)


@pytest.mark.parametrize("target", TILINGS)
@pytest.mark.parametrize(
    ("bits", "block", "zeros"),
    [(4, 32, None), (4, 16, "packed"), (4, 128, "float"), (8, 64, "packed"), (2, 32, None)],
)
def test_blocks_at_any_number_of_rows(rng, target, bits, block, zeros):
    g = Graph()
    y = with_blocks(g, rng, g.input(normal(rng, 1, 201), ["n", 201]), 201, 77, block, bits, zeros)
    assert_decodes_in("matmul", g.model(y), target)
    check(g, y, target=target, feeds=[{"x0": normal(rng, rows, 201)} for rows in (2, 7, 50)])


def dequantised(g, rng, dtype, shape, **attributes):
    limits, axis, block = ml_dtypes.iinfo(dtype), attributes["axis"], attributes.get("block_size")
    scales = [size // block if i == axis else size for i, size in enumerate(shape)] if block else shape[axis]
    levels = rng.integers(limits.min, limits.max + 1, shape).astype(dtype)
    return g.DequantizeLinear(levels, rng.uniform(0.01, 0.02, scales).astype(np.float32), **attributes)


def both_quantised(g, rng, x):
    scale, zero = np.float32(1 / 32), np.uint8(128)
    x = g.DequantizeLinear(g.QuantizeLinear(x, scale, zero), scale, zero)
    return g.MatMul(x, dequantised(g, rng, np.int8, (768, 768), axis=1))


LAYERS = {
    "f16": lambda g, rng, x: g.MatMul(x, g.Cast(normal(rng, 768, 768).astype(np.float16), to=1)),
    "bf16": lambda g, rng, x: g.Gemm(
        x, g.Cast(normal(rng, 768, 768).astype(ml_dtypes.bfloat16), to=1), transB=1
    ),
    "int8 weights": lambda g, rng, x: g.Gemm(x, dequantised(g, rng, np.int8, (768, 768), axis=0), transB=1),
    "int8": both_quantised,
    "int4": lambda g, rng, x: g.MatMul(
        x, dequantised(g, rng, ml_dtypes.int4, (768, 1536), axis=0, block_size=32)
    ),
    "MatMulNBits": lambda g, rng, x: with_blocks(g, rng, x, 768, 1536, 32, zeros="packed"),
}


@pytest.mark.parametrize("target", ["cpu", "cpu/tiles=x86-64-v3", "vulkan"])
@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_saved_layer_is_no_larger_than_its_weights(rng, layer, rows, target, tmp_path):
    g = Graph(opset=21)
    model = g.model(LAYERS[layer](g, rng, g.input(normal(rng, rows, 768))))
    if layer != "int8":
        assert_decodes_in("matmul", model, target)
    assert_close(saved_and_loaded(model, tmp_path, target).run(g.feeds), run_peer(model, g.feeds))


def test_a_weight_with_several_users_is_decoded_in_each(rng):
    g = Graph()
    weights = g.Cast(normal(rng, 64, 64).astype(np.float16) / 8, to=1)
    y = g.MatMul(g.Tanh(g.MatMul(g.input(normal(rng, 3, 64)), weights)), weights)
    assert ["quant.decode" in text for text in launched_kernels(g.model(y))] == [True, True]
    check(g, y)


@pytest.mark.parametrize("weights", ["f16", "int8"])
@pytest.mark.parametrize(("generator", "stride"), [("winograd_input", 1), ("convolution", 2)])
def test_convolutions(rng, weights, generator, stride, tmp_path):
    g, shape = Graph(opset=21), (384, 256, 3, 3)
    w = (
        g.Cast(normal(rng, *shape).astype(np.float16), to=1)
        if weights == "f16"
        else dequantised(g, rng, np.int8, shape, axis=0)
    )
    model = g.model(g.Conv(g.input(normal(rng, 1, 256, 18, 18)), w, strides=[stride] * 2))
    assert generator in dict(generators_met(model))
    loaded, with_nan = saved_and_loaded(model, tmp_path), g.feeds["x0"].copy()
    with_nan[0, 0, 5, 5] = np.nan
    for feeds in (g.feeds, {"x0": with_nan}):
        assert_close(loaded.run(feeds), run_peer(model, feeds), 5e-5)


def test_a_table_of_four_bit_blocks(rng, tmp_path):
    g = Graph(opset=21)
    table = dequantised(g, rng, ml_dtypes.uint4, (4000, 256), axis=1, block_size=64)
    model = g.model(g.Gather(table, g.input(np.int64([[3999, 0, -7]]))))
    assert_close(saved_and_loaded(model, tmp_path).run(g.feeds), run_peer(model, g.feeds))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("is_stored_twice", [False, True])
def test_a_tied_table_is_stored_once(rng, dtype, is_stored_twice, tmp_path):
    g, table = Graph(), (normal(rng, 3001, 128) / 8).astype(dtype)
    name = g.weight(table)
    rows = g.Gather(name, g.input(np.int64([[3000, 0, -5, 17]]), [1, "n"]))
    model = g.model(g.MatMul(g.Tanh(rows), table.T.copy() if is_stored_twice else g.Transpose(name)))
    ferrule.compile(model).save(tmp_path / "model.frl")
    assert (tmp_path / "model.frl").stat().st_size <= 1.2 * table.nbytes
    loaded = ferrule.load(tmp_path / "model.frl")
    assert_close(loaded.run(g.feeds), run_peer(model, g.feeds), 2e-5 if dtype == np.float32 else 2**-10)
    with pytest.raises(ferrule.OutOfRangeError):
        loaded(np.int64([[3001]]))


def test_a_table_that_only_looks_like_the_matrix_is_not_tied(rng):
    g, table = Graph(), normal(rng, 100, 32)
    matrix = table.T.copy()
    matrix[-1, -1] += 1
    check(g, g.MatMul(g.Gather(table, g.input(np.int64([99, 3]))), matrix))
