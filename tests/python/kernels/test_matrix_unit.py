"""Products on AMX's tiles. A CPU that has none runs loops in place of their instructions."""

import ml_dtypes
import numpy as np
import pytest
import torch

import ferrule
from devices import compile_for
from graphs import Graph, assert_close, generators_met, levels, normal

AMX = "cpu/tiles=x86-64-v4+amx"
# One row, both sides of a register's 16 and of a tile's 32, and several blocks.
ROWS = [0, 1, 15, 16, 17, 32, 33, 700]


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float32)


@pytest.mark.parametrize("rows", ["rows", 1, 17, 49])
@pytest.mark.parametrize(("depth", "columns"), [(48, 16), (67, 17), (64, 48), (1030, 70)])
def test_bytes(rng, rows, depth, columns):
    g, w = Graph(), levels(rng, np.int8, depth, columns)
    inputs = [levels(rng, np.uint8, count, depth) for count in (ROWS if rows == "rows" else [rows])]
    model = g.model(g.MatMulInteger(g.input(inputs[-1], [rows, depth]), w))
    assert ("matmul", "u8_matrices") in generators_met(model, AMX)
    compiled = compile_for(model, AMX)
    for x in inputs:
        assert_close(compiled.run({"x0": x}), [x.astype(np.int32) @ w])


@pytest.mark.parametrize(("depth", "columns"), [(24, 64), (35, 49), (515, 70)])
def test_a_nan_stays_in_its_row(rng, depth, columns):
    g, w = Graph(), normal(rng, depth, columns)
    model = g.model(g.MatMul(g.input(normal(rng, 1, depth), ["rows", depth]), w))
    assert ("matmul", "bf16_matrices") in generators_met(model, AMX, "bf16")
    compiled = compile_for(model, AMX, precision="bf16")
    compiled.run({"x0": np.full((700, depth), np.nan, np.float32)})
    for count in ROWS:
        x = normal(rng, count, depth)
        x[1::5, 0] = np.nan
        assert_close(compiled.run({"x0": x}), [rounded(x) @ rounded(w)])


@pytest.mark.parametrize(("channels", "taps", "group"), [(3, 7, 1), (22, 3, 1), (64, 1, 2)])
def test_a_convolution_of_bf16(rng, channels, taps, group):
    g, x, w = Graph(), normal(rng, 2, channels, 9, 11), normal(rng, 38, channels // group, taps, taps)
    model = g.model(g.Conv(g.input(x), w, pads=[taps // 2] * 4, group=group))
    assert ("convolution", "bf16_matrices") in generators_met(model, AMX, "bf16")
    want = torch.conv2d(*(torch.from_numpy(rounded(t)) for t in (x, w)), padding=taps // 2, groups=group)
    assert_close(compile_for(model, AMX, precision="bf16").run(g.feeds), [want.numpy()])


def test_a_model_in_bf16_needs_no_option(rng):
    x, v, w = (normal(rng, *shape).astype(ml_dtypes.bfloat16) for shape in ((40, 64), (64, 96), (96, 48)))
    g = Graph(opset=21)
    model = g.model(g.MatMul(g.Relu(g.MatMul(g.input(x), v)), w))
    assert {kind for name, kind in generators_met(model, AMX) if name == "matmul"} == {"bf16_matrices"}
    hidden = rounded(np.maximum(x.astype(np.float32) @ v.astype(np.float32), 0))
    assert_close(
        compile_for(model, AMX).run(g.feeds), [(hidden @ w.astype(np.float32)).astype(x.dtype)], 2**-7
    )


def test_a_short_sum_stays_in_vectors(rng):
    g = Graph()
    model = g.model(g.MatMulInteger(g.input(levels(rng, np.uint8, 50, 24)), levels(rng, np.int8, 24, 64)))
    assert ("matmul", "u8x4") in generators_met(model, AMX)


@pytest.mark.parametrize("precision", [None, "bf16"])
def test_only_a_model_that_uses_the_unit_needs_it(rng, precision, tmp_path):
    g = Graph()
    model = g.model(g.MatMul(g.input(normal(rng, 40, 64)), normal(rng, 64, 64)))
    ferrule.compile(model, "x86-64-v4+amx", precision=precision).save(tmp_path / "m.frl")
    assert (b"amx-tile" in (tmp_path / "m.frl").read_bytes()) == (precision is not None)
