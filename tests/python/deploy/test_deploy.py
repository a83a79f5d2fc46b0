"""Models without Python: the runtime library alone, from C and C++, and on other CPUs under qemu."""

import platform
import re
import shutil

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule
from block_weights import Matrix, rounded
from command import ferrule as command
from devices import compile_for
from graphs import BYTES, Graph, assert_close, dense_layer, levels, mixed_network, normal, run_peer
from native import ARM_CPUS, CROSS, ROOT, build_runtime, call, emulator, needs_x86, run_arrays
from programs import parse
from random_graphs import TOLERANCE, RandomGraph

X86_TARGETS = ["x86-64-v2", "x86-64-v3", "x86-64-v4"]


@pytest.fixture(scope="module")
def runtime():
    return build_runtime(platform.machine())


@pytest.fixture
def run_on(tmp_path, runtime):
    def run(cpu, model, feeds):
        prefix = build_runtime("aarch64") if cpu in ARM_CPUS else runtime
        model.save(tmp_path / "m.frl")
        arrays = [np.asarray(feeds[port.name]) for port in model.inputs]
        return run_arrays([*emulator(cpu), prefix / "run_arrays", tmp_path / "m.frl"], arrays)

    return run


@pytest.fixture
def classifier(tmp_path, rng):
    """An artifact, an example's bytes, and what the examples must print for it."""
    g, x, w = Graph(), rng.integers(-4, 5, (1, 8)).astype("f4"), rng.integers(-9, 9, (8, 5)).astype("f4")
    ferrule.compile(g.model(g.MatMul(g.input(x, ["batch", 8]), w))).save(tmp_path / "m.frl")
    return tmp_path / "m.frl", x.tobytes(), f"class {(x @ w).argmax()}, score {(x @ w).max():g}\n".encode()


def test_the_runtime_is_small_and_needs_only_the_system(runtime):
    library = runtime / "lib/libferrule_runtime.so"
    assert library.stat().st_size < 1_000_000
    needed = [
        line.split()[1] for line in call("objdump", "-p", library).decode().splitlines() if "NEEDED" in line
    ]
    assert {name.split(".")[0] for name in needed if not name.startswith("ld-")} <= {
        "libc",
        "libm",
        "libstdc++",
        "libgcc_s",
    }


def test_the_examples_with_cmake_after_the_installation_has_moved(runtime, classifier, tmp_path):
    prefix = shutil.copytree(runtime, tmp_path / "moved here")
    strict = [f"-DCMAKE_{language}_FLAGS=-Wall -Wextra -Wpedantic -Werror" for language in ("C", "CXX")]
    call(
        "cmake",
        "-S",
        ROOT / "examples/deploy",
        "-B",
        tmp_path,
        "-G",
        "Ninja",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        *strict,
    )
    call("cmake", "--build", tmp_path)
    model, example, said = classifier
    for program in ("classify", "classify_cpp"):
        assert call(tmp_path / program, model, input=example) == said
        with pytest.raises(RuntimeError, match=r"status 1: error: .*absent.*No such file"):
            call(tmp_path / program, tmp_path / "absent", input=example)


def test_the_c_example_with_pkg_config(runtime, classifier, tmp_path):
    flags = call(
        "pkg-config", "--cflags", "--libs", "ferrule", env={"PKG_CONFIG_PATH": f"{runtime}/lib/pkgconfig"}
    )
    source = ROOT / "examples/deploy/classify.c"
    call(
        "cc",
        "-std=c99",
        "-Wpedantic",
        "-Werror",
        source,
        *flags.decode().split(),
        "-o",
        tmp_path / "classify",
    )
    model, example, said = classifier
    assert call(tmp_path / "classify", model, input=example) == said


def test_a_gpu_from_c(runtime, tmp_path, gpu):
    source, feeds, reference = dense_layer()
    compile_for(source, gpu).save(tmp_path / "m.frl")
    assert_array_equal(
        run_arrays([runtime / "run_arrays", tmp_path / "m.frl"], feeds.values()), [reference(**feeds)]
    )


@needs_x86
@pytest.mark.parametrize(
    ("cpu", "target"), [("cortex-a53", "aarch64"), ("Nehalem", "x86-64-v2"), ("Haswell", "x86-64-v3")]
)
def test_a_network_on_the_oldest_cpu_of_its_target(run_on, rng, cpu, target):
    source, feeds = mixed_network(rng)
    assert_close(run_on(cpu, ferrule.compile(source, target), feeds), run_peer(source, feeds), TOLERANCE)


@needs_x86
@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_on_other_cpus(run_on, seed):
    cpu, target = ("Nehalem", "x86-64-v2") if seed % 4 == 0 else ("cortex-a53", "aarch64")
    graph = RandomGraph(seed)
    source, feeds = graph.g.model(*graph.outputs), graph.g.feeds
    assert_close(run_on(cpu, ferrule.compile(source, target), feeds), run_peer(source, feeds), TOLERANCE)


@needs_x86
@pytest.mark.parametrize(("left", "right"), BYTES)
@pytest.mark.parametrize(
    ("cpu", "target"), [("cortex-a53", "aarch64"), ("cortex-a76", "aarch64+dotprod"), ("max", "aarch64+i8mm")]
)
def test_integer_matmuls_on_aarch64(run_on, rng, cpu, target, left, right):
    g, x, w = Graph(), levels(rng, left, 29, 67), levels(rng, right, 67, 53)
    model = ferrule.compile(g.model(g.MatMulInteger(g.input(x), w)), target)
    assert_array_equal(run_on(cpu, model, g.feeds), [x.astype(np.int32) @ w.astype(np.int32)])


@needs_x86
@pytest.mark.parametrize(("cpu", "target"), [("Nehalem", "x86-64-v2"), ("Haswell", "x86-64-v3")])
def test_split_pairs_on_older_cpus(run_on, rng, cpu, target):
    g, x, w = Graph(), levels(rng, np.uint8, 29, 130), levels(rng, np.int8, 130, 70)
    model = ferrule.compile(g.model(g.MatMulInteger(g.input(x), w)), target)
    assert_array_equal(run_on(cpu, model, g.feeds), [x.astype(np.int32) @ w.astype(np.int32)])


@needs_x86
@pytest.mark.parametrize("target", ["aarch64+bf16", "aarch64+i8mm"])
def test_bf16_products_on_aarch64(run_on, rng, target):
    g, x, w = Graph(), normal(rng, 29, 67), normal(rng, 67, 53)
    model = ferrule.compile(g.model(g.MatMul(g.input(x), w)), target, precision="bf16")
    x, w = (each.astype(ml_dtypes.bfloat16).astype(np.float32) for each in (x, w))
    assert_close(run_on("max", model, g.feeds), [x @ w])


def disassembled(model, folder, tools=""):
    model.save(folder / "m.frl")
    content = (folder / "m.frl").read_bytes()
    (folder / "m.so").write_bytes(content[content.index(b"\x7fELF") :])
    return call(f"{tools}objdump", "-d", folder / "m.so").decode()


@needs_x86
@pytest.mark.parametrize(
    ("target", "options", "instruction"),
    [
        ("x86-64-v4+bf16", {"precision": "bf16"}, "vdpbf16ps"),
        ("x86-64-v4+bf16", {"precision": "int8", "tolerance": 1e-3}, "vpdpwssd"),
        ("x86-64-v4+amx", {"precision": "bf16"}, "tdpbf16ps"),
        ("x86-64-v4+amx", {"precision": "int8", "tolerance": 0.1}, "tdpbusd"),
    ],
)
def test_instructions_that_no_emulator_has_are_chosen(rng, target, options, instruction, tmp_path):
    g = Graph()
    source = g.model(g.MatMul(g.input(normal(rng, 29, 128)), normal(rng, 128, 96)))
    samples = [g.feeds] * 4 if "tolerance" in options else None
    model = ferrule.compile(source, f"{target}/tiles={target}", calibration=samples, **options)
    listing = disassembled(model, tmp_path)
    assert instruction in listing
    assert "vpmaddwd" not in listing


@needs_x86
@pytest.mark.parametrize(
    ("target", "precision", "instruction"),
    [
        ("dotprod", "int8", "sdot"),
        ("bf16", "bf16", "bfdot"),
        ("i8mm", "int8", "smmla"),
        ("i8mm", "bf16", "bfmmla"),
    ],
)
def test_a_tile_for_arm_neither_spills_nor_broadcasts(rng, target, precision, instruction, tmp_path):
    g = Graph()
    source = g.model(g.MatMul(g.input(normal(rng, 48, 128)), normal(rng, 128, 96)))
    options = {"calibration": [g.feeds] * 4, "tolerance": 0.1} if precision == "int8" else {}
    model = ferrule.compile(source, f"aarch64+{target}", precision=precision, **options)
    listing = disassembled(model, tmp_path, CROSS)
    tile = listing[listing.index(instruction) : listing.rindex(instruction)]
    assert not re.search(r"[qd]\d+, \[sp|ld1r|dup", tile)


@needs_x86
def test_a_panel_of_three_vectors_is_never_taken_apart(rng, tmp_path):
    g = Graph()
    y = g.Add(g.MatMul(g.input(normal(rng, 50, 64), ["rows", 64]), normal(rng, 64, 96)), normal(rng, 96))
    assert "vinsertps" not in disassembled(ferrule.compile(g.model(y), "x86-64-v4"), tmp_path)


@needs_x86
@pytest.mark.parametrize(("bits", "from_table"), [(5, False), (8, False), (8, True)])
@pytest.mark.parametrize(("cpu", "target"), [("Nehalem", "x86-64-v2"), ("cortex-a76", "aarch64+dotprod")])
def test_block_matmuls_on_other_cpus(run_on, rng, cpu, target, bits, from_table):
    matrix, given = Matrix(rng, bits, 32, from_table=from_table), rng.standard_normal((7, 201), np.float32)
    x, y = matrix.layer()
    got = run_on(cpu, ferrule.compile(ferrule.ir.Function([x], y), target), {"x": given})
    assert_close(got, [(rounded(given, 32) @ matrix.real.T).astype(np.float32)])


@needs_x86
def test_control_flow_on_aarch64(run_on):
    text = "fn @main(%x: f32[?], %n: i64[]) { return @iterate(fn(%v) { return div(%v, 2) }, %n, %x) }"
    model = ferrule.compile(parse(text), "aarch64")
    assert_array_equal(run_on("cortex-a53", model, {"x": np.float32([8, 24]), "n": 3}), [[1, 3]])


@needs_x86
@pytest.mark.parametrize(
    ("cpu", "target", "lacks"),
    [
        ("Nehalem", "x86-64-v3", "avx, avx2, fma, bmi, bmi2, f16c"),
        ("Haswell", "x86-64-v4", "avx512f"),
        ("Haswell,-xsave", "x86-64-v3", "avx"),  # The CPU has it, but the system does not save its registers.
        ("Haswell", "x86-64-v4,aarch64", "avx512f.*aarch64"),
        ("cortex-a53", "aarch64+dotprod", "dotprod"),
        ("cortex-a76", "aarch64+i8mm", "bf16, i8mm"),
        ("cortex-a53", "x86-64-v2", "x86_64"),
    ],
)
def test_a_cpu_that_cannot_run_it_names_what_it_lacks(run_on, cpu, target, lacks):
    source, feeds, _ = dense_layer()
    with pytest.raises(RuntimeError, match=f"(?s)status 1: .*this CPU lacks {lacks}"):
        run_on(cpu, ferrule.compile(source, target), feeds)


@needs_x86
def test_one_artifact_runs_on_each_of_its_cpus(run_on, rng):
    source, feeds = mixed_network(rng)
    model, want = (
        ferrule.compile(source, [*X86_TARGETS[::-1], "aarch64+dotprod", "aarch64"]),
        run_peer(source, feeds),
    )
    assert_close(model.run(feeds), want, TOLERANCE)
    for cpu in ("Nehalem", "Haswell", "cortex-a53", "cortex-a76"):
        assert_close(run_on(cpu, model, feeds), want, TOLERANCE)


@needs_x86
def test_the_best_kernels_are_the_ones_that_run(run_on):
    """A fused multiply-add rounds once, and x86-64-v2 has none."""
    g, near_one = Graph(), np.float32(1 + 2**-12)
    y = g.MatMul(g.input(np.float32([[-1, near_one]] * 8)), np.float32([[1] * 32, [near_one] * 32]))
    for targets in (X86_TARGETS, X86_TARGETS[::-1]):
        model = ferrule.compile(g.model(y), targets)
        assert run_on("Nehalem", model, g.feeds)[0][0, 0] == 2**-11
        assert run_on("Haswell", model, g.feeds)[0][0, 0] == 2**-11 + 2**-24


def test_targets_share_equal_weights(tmp_path, rng):
    g, table = Graph(), normal(rng, 4000, 64)
    model = ferrule.compile(g.model(g.Gather(table, g.input(np.array([7])))), ["cpu", "x86-64-v2", "aarch64"])
    model.save(tmp_path / "m.frl")
    assert (tmp_path / "m.frl").stat().st_size < 1.1 * table.nbytes
    assert_array_equal(ferrule.load(tmp_path / "m.frl")([7]), table[[7]])
    ferrule.load(tmp_path / "m.frl").save(tmp_path / "again.frl")
    assert command("inspect", tmp_path / "again.frl").count("target ") == 3


@pytest.mark.parametrize(
    ("target", "message"), [("cpu,cuda", "only CPUs"), ("cpu,", "unknown"), ([], "unknown")]
)
def test_bad_lists_of_targets(target, message):
    with pytest.raises(ValueError, match=message):
        ferrule.compile(dense_layer()[0], target)
