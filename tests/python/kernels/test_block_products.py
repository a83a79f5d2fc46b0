"""Block-quantised weights times rows that may be rounded to 8 bits."""

import re

import numpy as np
import pytest

import ferrule
from block_weights import Matrix, rounded
from command import ferrule as command
from devices import compile_for
from ferrule import ir, ops
from graphs import Graph, assert_close, generators_met, launched_kernels, normal, run_peer

DOTS = ["x86-64-v2", "x86-64-v3", "x86-64-v4", "x86-64-v4+vnni", "aarch64+dotprod"]


def compiled(params, body, target):
    module = ir.Module({"main": ir.Function(params, body)})
    assert ("block_matmul", "i32") in generators_met(module, target)
    return compile_for(module, target)


FORMATS = {
    "4 bits": (4, 32),
    "signed": (4, 128, np.int8, True),
    "3 bits and offsets": (3, 16, np.uint8, False, True),
    "5 bits": (5, 48, np.uint8, True, True),
    "6 bits": (6, 32),
    "7 bits": (7, 32),
    "8 bits": (8, 32, np.int8),
    "8 bits by column": (8, 0, np.uint8, True),
}


@pytest.mark.parametrize("dots", DOTS)
@pytest.mark.parametrize("form", FORMATS)
def test_each_format_at_any_number_of_rows(rng, form, dots):
    matrix = Matrix(rng, *FORMATS[form])
    x, y = matrix.layer()
    model = compiled([x], ops.relu(y), f"cpu/tiles={dots}/tiny")
    for rows in (1, 2, 50):
        given = normal(rng, rows, 201) * rng.uniform(0, 9, 201).astype(np.float32)
        given[0, 32:64] = 0
        want = rounded(given, np.gcd(FORMATS[form][1], 32)) @ matrix.real.T
        assert_close([model(given)], [np.maximum(want, 0).astype(np.float32)])
    assert model(np.zeros((0, 201), np.float32)).shape == (0, 77)


@pytest.mark.parametrize("bits", range(4, 9))
def test_the_largest_levels_overflow_no_sum(rng, bits):
    matrix = Matrix(rng, bits, 32, shape=(32, 64), level=2**bits - 1)
    x, y = matrix.layer(7)
    given = np.float32([1, -1, 1, 1, -1, 1, -1])[:, None].repeat(64, 1)
    assert_close(
        [compiled([x], y, "cpu/tiles=x86-64-v3")(given)], [(given @ matrix.real.T).astype(np.float32)]
    )


def test_a_nan_or_an_infinity_spoils_only_its_own_row(rng):
    x, y = Matrix(rng, 4, 32).layer()
    given = normal(rng, 8, 201)
    given[1, 7], given[7, 200], given[3] = np.nan, -np.inf, 1e-42
    got = compiled([x], y, "cpu/tiles=x86-64-v3")(given)
    assert (np.isfinite(got) == ~np.isin(np.arange(8), [1, 7])[:, None]).all()


def test_a_lookup_reads_the_matmuls_panels(rng, tmp_path):
    matrix = Matrix(rng, 5, 32, shape=(4000, 512))
    (x, y), tokens = matrix.layer(), ir.Var("tokens", ir.TensorType((3,), "int64"))
    model = compiled([x, tokens], ir.Tuple([y, ops.take(matrix.expr, tokens)]), "cpu/tiles=x86-64-v3")
    model.save(tmp_path / "model.frl")
    # A file stores equal constants once in any case, so this asks what the program holds.
    assert f"weights  {matrix.real.size * 5.5 / 8 / 2**20:.1f} MiB" in command(
        "inspect", tmp_path / "model.frl"
    )
    assert_close([model(normal(rng, 1, 512), [0, -1, 77])[1]], [matrix.real[[0, -1, 77]].astype(np.float32)])
    with pytest.raises(ferrule.OutOfRangeError):
        model(normal(rng, 1, 512), [0, 4000, 1])


@pytest.mark.parametrize("target", ["cpu/tiles=aarch64", "vulkan", "cuda-sm70"])
def test_other_targets_round_nothing(rng, target):
    matrix, given = Matrix(rng, 5, 32, np.uint8, True, True), normal(rng, 5, 201)
    x, y = matrix.layer()
    assert_close(
        [compile_for(ir.Function([x], y), target)(given)], [(given @ matrix.real.T).astype(np.float32)]
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("level", [0, 4])
def test_onnx_rounds_only_at_the_level_that_allows_it(rng, level, dtype):
    def model_at(level):
        g, own = Graph(), np.random.default_rng(1)
        operands = (
            own.integers(256, size=(48, 4, 16), dtype=np.uint8),
            own.uniform(0.01, 0.03, 48 * 4).astype(dtype),
        )
        sizes = {"K": 128, "N": 48, "bits": 4, "block_size": 32, "accuracy_level": level}
        x = g.input(normal(own, 2, 5, 128).astype(dtype))
        return g.model(g.MatMulNBits(x, *operands, domain="com.microsoft", **sizes)), g.feeds

    model, feeds = model_at(level)
    assert any("block_matmul" in text for text in launched_kernels(model, "x86-64-v3")) == (level == 4)
    # Rounding to 8 bits moves a result by about 0.5%.
    assert_close(
        compile_for(model, "cpu").run(feeds), run_peer(model_at(0)[0], feeds), 2e-2 if level else 1e-3
    )


@pytest.mark.parametrize("dots", DOTS)
def test_levels_from_a_table_are_stored_in_4_bits(rng, dots, tmp_path):
    matrix, given = Matrix(rng, 8, 32, np.int8, shape=(1024, 1024), from_table=True), normal(rng, 7, 1024)
    x, y = matrix.layer(7)
    model = compiled([x], y, f"cpu/tiles={dots}")
    model.save(tmp_path / "model.frl")
    assert (tmp_path / "model.frl").stat().st_size < 6 / 8 * matrix.real.size
    assert_close([model(given)], [(rounded(given, 32) @ matrix.real.T).astype(np.float32)])


@pytest.mark.parametrize("target", ["x86-64-v4", "x86-64-v4+vnni"])
def test_the_instructions_of_avx512_are_encoded(rng, target):
    """QEMU cannot run them. These are their opcodes, with the prefix of a 512-bit instruction."""
    x, y = Matrix(rng, 8, 32, from_table=True).layer()
    code = compiled([x], y, target)._executor.to_bytes()
    shuffle, dot = b"\\x00", b"\\x50" if "vnni" in target else b"\\x04"
    for opcode in (shuffle, dot):
        assert len(re.findall(rb"\x62[\x02-\xf2].[\x40\x48]" + opcode, code, re.DOTALL)) >= 16
