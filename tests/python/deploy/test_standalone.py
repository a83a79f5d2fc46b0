"""`ferrule compile --emit shared`."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from command import ferrule
from ferrule import compile
from graphs import Graph, assert_close, dense_layer, mixed_network, normal, run_peer
from native import CROSS, call, emulator, needs_x86
from random_graphs import TOLERANCE, RandomGraph

MAIN = """
#include <stdio.h>
#include "libdense-net.h"

int main(void) {
  static float pixels[300][64], mask[300][64], y[300][64];
  int64_t shape[2];
  for (int i = 0; i < 300 * 64; ++i) pixels[i / 64][i % 64] = (float)(i % 7), mask[i / 64][i % 64] = -3;
  const char* failure = dense_net_shape_of_out_t2(300, shape);
  if (!failure) failure = dense_net_run(pixels[0], mask[0], y[0], 300, 2);
  if (failure) return fputs(failure, stderr), 1;
  fwrite(y, sizeof(float), (size_t)(shape[0] * shape[1]), stdout);
  return 0;
}
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Library:
    """Calls a library's two functions, as another language would."""

    def __init__(self, source):
        onnx.save(source, "m.onnx")
        ferrule("compile", "m.onnx", "--emit", "shared")
        self.model, self.library = compile(source), ctypes.CDLL(str(Path("m.so").resolve()))
        self.library.m_call.restype = self.library.m_output_shape.restype = ctypes.c_char_p

    def run(self, feeds, threads=0):
        inputs = [np.require(feeds[port.name], requirements="C") for port in self.model.inputs]
        sizes = {}
        for port, array in zip(self.model.inputs, inputs, strict=True):
            sizes |= {
                dim: size for dim, size in zip(port.shape, array.shape, strict=True) if isinstance(dim, str)
            }
        sizes, outputs = np.int64([*sizes.values(), 0]), []
        for i, port in enumerate(self.model.outputs):
            shape = np.zeros(len(port.shape), np.int64)
            self.require(self.library.m_output_shape(i, sizes.ctypes, shape.ctypes))
            outputs.append(np.empty(shape, port.dtype))
        lists = [np.uintp([array.ctypes.data for array in arrays]) for arrays in (inputs, outputs)]
        self.require(self.library.m_call(lists[0].ctypes, lists[1].ctypes, sizes.ctypes, threads))
        return outputs

    @staticmethod
    def require(failure):
        if failure is not None:
            raise ValueError(failure.decode())


def run_main(target="cpu", compiler="cc", start=()):
    source, _, reference = dense_layer(64)
    onnx.save(source, "m.onnx")
    ferrule("compile", "m.onnx", "--emit", "shared", "-o", "libdense-net.so", "--target", target)
    Path("main.c").write_text(MAIN)
    call(
        compiler,
        "-Wall",
        "-Wpedantic",
        "-Werror",
        "main.c",
        "-L.",
        "-ldense-net",
        "-Wl,-rpath,$ORIGIN",
        "-o",
        "main",
    )
    got = np.frombuffer(call(*start, "./main"), np.float32).reshape(300, 64)
    assert_array_equal(got, reference(np.arange(300 * 64).reshape(300, 64) % 7, -3))


@pytest.mark.parametrize("compiler", ["cc", "c++"])
def test_a_program_needs_only_the_header_libc_and_libm(compiler):
    run_main(compiler=compiler)
    needed = [
        line.split()[1]
        for line in call("objdump", "-p", "libdense-net.so").decode().splitlines()
        if "NEEDED" in line
    ]
    assert sorted(needed) == ["libc.so.6", "libm.so.6"]
    exported = call("nm", "-D", "--defined-only", "-j", "libdense-net.so").split()
    assert exported == [b"dense_net_call", b"dense_net_output_shape"]


@needs_x86
def test_on_other_cpus():
    run_main("aarch64", f"{CROSS}gcc", emulator("cortex-a53"))
    with pytest.raises(RuntimeError, match=r"status 1: .*lacks dotprod"):
        run_main("aarch64+dotprod", f"{CROSS}gcc", emulator("cortex-a53"))
    with pytest.raises(RuntimeError, match=r"status 1: .*lacks avx"):
        run_main("x86-64-v3", "cc", emulator("Nehalem"))


@pytest.mark.parametrize("seed", range(100, 130))
def test_random_graphs(seed):
    graph = RandomGraph(seed)
    source = graph.g.model(*graph.outputs)
    if any(node.op_type in ("NonZero", "Compress", "Unique") for node in source.graph.node):
        pytest.skip("a size depends on data")
    library = Library(source)
    for feeds in (graph.g.feeds, *graph.other_feeds()):
        assert_close(library.run(feeds), run_peer(source, feeds), TOLERANCE)


def test_many_callers_with_their_own_sizes_and_threads(rng):
    source, _ = mixed_network(rng)
    library, cases = (
        Library(source),
        [{"x0": normal(rng, 1 + i % 3, 3, 8 + 2 * i, 40 - i)} for i in range(12)],
    )
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(library.run, cases, [1, 2, 5, 0] * 3))
    for feeds, got in zip(cases, results, strict=True):
        assert_close(got, run_peer(source, feeds), TOLERANCE)


def test_a_run_that_fails_says_why(rng):
    g, table = Graph(), normal(rng, 5, 3)
    rows = g.Gather(table, g.input(np.array([0, 1]), ["n"], "at"), name="lookup")
    library = Library(g.model(g.Add(rows, g.input(table, ["m", 3], "bias"), name="sum")))
    for at, bias, threads, message in [
        ([0, 5], table[:2], 1, '(?s)out of range.*"lookup"'),
        ([0, 1], table[:3], 1, '(?s)broadcast.*"sum"'),
        ([0, 1], table[:2], -1, "threads"),
    ]:
        with pytest.raises(ValueError, match=message):
            library.run({"at": np.array(at), "bias": bias}, threads)
    nothing = np.uintp([0, 0]).ctypes
    assert library.library.m_call(nothing, nothing, np.int64([2, 2]).ctypes, 1) == b'input "at" is null'
    assert b"negative" in library.library.m_call(nothing, nothing, np.int64([-2, 2]).ctypes, 1)
    assert_array_equal(library.run({"at": np.array([4]), "bias": table[:1]}), [table[4:] + table[:1]])


def test_an_output_may_share_no_memory():
    g, memory = Graph(), np.arange(12, dtype=np.float32)
    x = g.input(memory[:4])
    library = Library(g.model(g.Neg(x), g.Gather(x, [3, 2, 1, 0]))).library

    def run(*starts):
        pointers = np.uintp([memory[start:].ctypes.data for start in starts])
        return library.m_call(pointers.ctypes, pointers[1:].ctypes, None, 1)

    assert run(0, 8, 3) == b"an output shares memory with an input"
    assert run(0, 4, 7) == b"two outputs share memory"
    assert run(0, 4, 8) is None
    assert memory.tolist() == [0, 1, 2, 3, 0, -1, -2, -3, 3, 2, 1, 0]


def test_names_from_the_model_stay_out_of_the_code():
    names = ["int", "a/b", "a_b", "x\n#error injected", "*/ ??/", "ends in \\", "{0} %s", "权重", "9" * 5000]
    g = Graph()
    y = g.Sum(*(g.input(np.ones(1, np.float32), [names[3]], name) for name in names))
    onnx.save(g.model(y, "int"), "3 * m.onnx")
    ferrule("compile", "3 * m.onnx", "--emit", "shared")
    Path("main.c").write_text(
        '#include "3 * m.h"\n'
        "int main(void) { float x = 2, y, z;\n"
        f"return model_3_m_run({'&x, ' * 9}&y, &z, 1, 1) || y != 18 || z != 2; }}"
    )
    call("cc", "-trigraphs", "-Wall", "-Werror", "main.c", "3 * m.so", "-Wl,-rpath,$ORIGIN", "-o", "main")
    assert call("./main") == b""


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("fn @main(%c: bool[]) { return if %c { 1 } else { 2 } }", [], "has control flow"),
        ("fn @main(%k: i64[]) { narrow(%k, shape[n]) return iota(shape=[n]) }", [], "depend on data"),
        ("fn @main(%x: f32[2]) { return %x }", ["--target", "vulkan"], "for one CPU"),
        ("fn @main(%x: f32[2]) { return %x }", ["--target", "cpu,aarch64"], "for one CPU"),
        ("fn @main(%x: f32[2]) { return %x }", ["-o", "own.so"], 'would overwrite "own.h"'),
    ],
)
def test_what_is_refused(text, flags, message):
    Path("m.txt").write_text(f"ferrule 1 {text}")
    Path("own.h").write_text("mine")
    assert message in ferrule("compile", "m.txt", "--emit", "shared", *flags, status=1)
    assert not list(Path().glob("*.so"))
    assert Path("own.h").read_text() == "mine"
