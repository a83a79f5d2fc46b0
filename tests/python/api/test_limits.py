"""What docs/limits.md says."""

import os
import resource
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import ferrule
from command import COMMAND, INPUTS
from command import ferrule as command
from ferrule import ir
from graphs import Graph, assert_close, dense_layer, normal, run_peer

X = np.float32([1, -2, 3, -4])


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def long_chain(steps):
    lines = "".join(f"%y{i + 1} = abs(add(%y{i}, %x))\n" for i in range(steps))
    return f"ferrule 1 fn @main(%x: f32[4]) {{ %y0 = neg(%x)\n{lines} return %y{steps} }}".encode()


def nested_ifs(depth):
    """Built in place from the outside, as protobuf will not copy so deep a message."""

    def branch(output, *nodes):
        return helper.make_graph(nodes, output, [], [onnx.ValueInfoProto(name=output)])

    g = Graph()
    g.input(X, name="x"), g.input(np.array(True), name="flag")
    graph = (model := g.model("t0")).graph
    for i in range(depth):
        otherwise = branch(f"e{i}", helper.make_node("Abs", ["x"], [f"e{i}"]))
        graph.node.append(
            helper.make_node(
                "If", ["flag"], [f"t{i}"], then_branch=branch(f"t{i + 1}"), else_branch=otherwise
            )
        )
        graph = next(a.g for a in graph.node[0].attribute if a.name == "then_branch")
    graph.node.append(helper.make_node("Neg", ["x"], [f"t{depth}"]))
    return model


def test_nesting():
    assert_array_equal(ferrule.compile(nested_ifs(64))(X, True), -X)
    for depth in (65, 500):
        with pytest.raises(ferrule.UnsupportedError, match="more than 64 deep"):
            ferrule.compile(nested_ifs(depth))
    text = (
        "ferrule 1 fn @main(%x: f32[4], %c: bool[]) { return "
        + "if %c { " * 200
        + "neg(%x)"
        + " } else { %x }" * 200
        + "}"
    )
    assert_array_equal(ferrule.compile(text.encode())(X, True), -X)
    with pytest.raises(ferrule.FormatError, match="more than 1000 deep"):
        ir.from_json('{"ferrule": 1, "]]\\"]]": ' + "[" * 1000)


def test_rank():
    def negation(rank):
        g = Graph()
        return g.model(g.Neg(g.input(np.ones((1,) * rank, np.float32))))

    assert ferrule.compile(negation(32))(np.ones((1,) * 32, np.float32)).item() == -1
    with pytest.raises(ferrule.Error, match=r"33 axes.*32"):
        ferrule.compile(negation(33))


def test_the_size_of_a_graph_file():
    onnx.save(dense_layer()[0], "m.onnx")
    os.truncate("m.onnx", 5 << 30)
    with pytest.raises(ferrule.FormatError, match=r"(?s)5.0 GiB.*limit.*4.0 GiB.*external data"):
        ferrule.compile("m.onnx")


def test_thousands_of_open_sizes():
    g = Graph()
    model = ferrule.compile(g.model(*(g.Neg(g.input(X, [f"n{i}"])) for i in range(1500))))
    given = [np.arange(i % 7, dtype=np.float32) for i in range(1500)]
    assert all(np.array_equal(y, -x) for x, y in zip(given, model(*given), strict=True))


@pytest.mark.unsanitized
def test_weights_of_over_2_gib(rng):
    """One matrix, so that offsets within a tensor pass 2**31 too. The source is a sparse file."""
    rows, columns = 16_400, 33_000
    g = Graph()
    g.input(np.zeros((2, rows), np.float32))
    g.weights.append(weight := onnx.TensorProto(name="w", data_type=1, dims=[rows, columns], data_location=1))
    weight.external_data.add(key="location", value="w.bin")
    onnx.save(g.model(g.MatMul("x0", "w")), "m.onnx")
    matrix, used = np.memmap("w.bin", np.float32, "w+", shape=(rows, columns)), [0, 9000, rows - 1]
    matrix[used] = rng.integers(-4, 5, (3, columns))
    x = rng.integers(-4, 5, (2, rows)).astype(np.float32)
    try:
        ferrule.compile("m.onnx").save("m.frl")
        assert Path("m.frl").stat().st_size > 2**31
        assert_array_equal(ferrule.load("m.frl")(x), x[:, used] @ matrix[used])
    finally:
        for name in ("m.frl", "w.bin"):
            Path(name).unlink(missing_ok=True)


def test_a_signal_reaches_the_start_of_a_compile(monkeypatch, capfd):
    monkeypatch.setenv("FERRULE_DUMP", "normalize")
    text, before = long_chain(100_000), signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            ferrule.compile(text)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert "after normalize" not in capfd.readouterr().err
    assert_array_equal(ferrule.compile(long_chain(1))(X), 0 * X)


@pytest.mark.parametrize(
    "text",
    [long_chain(100_000), b"ferrule 1 fn @main() -> i64[] { return @main() }"],
    ids=["compile", "loop"],
)
def test_ctrl_c_ends_the_command(text):
    os.mkfifo("m.txt")
    arguments = [COMMAND, "run", "m.txt", "-o", "out.npz"]
    with subprocess.Popen(
        arguments, stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)
    ) as process:
        Path("m.txt").write_bytes(text)  # It waits until the command has started.
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read() == b""
    assert process.returncode == -signal.SIGINT
    assert not Path("out.npz").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["compile", "m.onnx", "-o", "out"],
        ["compile", "m.onnx", "--emit", "shared", "-o", "out"],
        ["run", "m.onnx", *INPUTS, "-o", "out"],
    ],
)
def test_a_disk_that_fills_up_keeps_every_earlier_file(arguments, cache_folder):
    source, _, _ = dense_layer(256)
    onnx.save(source, "m.onnx")
    for name in ("pixels", "mask"):
        np.save(name, np.ones((500, 256), np.float32))
    Path("out").write_text("earlier")
    cache_folder.mkdir()
    before = set(Path().rglob("*"))
    error = command(
        *arguments, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000,) * 2)
    )
    assert "File too large" in error
    assert Path("out").read_text() == "earlier"
    assert set(Path().rglob("*")) == before


def test_the_cache_drops_what_was_used_longest_ago(cache_folder):
    ferrule.compile(dense_layer()[0])
    (used,) = cache_folder.iterdir()
    os.utime(used, (0, 0))
    for age in range(1, 5):
        (entry := cache_folder / f"cached-{age}.frl").touch()
        os.truncate(entry, 1500 << 20)
        os.utime(entry, (1000 - age,) * 2)
    (cache_folder / "mine.frl").touch()
    ferrule.compile(dense_layer()[0])
    ferrule.compile(dense_layer(seed=1)[0])
    left = {entry.name for entry in cache_folder.iterdir()}
    assert {used.name, "cached-1.frl", "cached-2.frl", "mine.frl"} < left
    assert len(left) == 5


def test_the_cache_tells_apart_all_that_changes_the_result(cache_folder, rng):
    def network(name="conv", pads=1, scale=1):
        g = Graph()
        g.input(x, ["n", 64, 28, 28])
        return g.model(g.Neg(g.Conv("x0", weights * np.float32(scale), pads=[pads] * 4, name=name)))

    x, weights = normal(rng, 1, 64, 28, 28), normal(rng, 64, 64, 3, 3)
    others = [
        {"winograd": False},
        {"executor": "vm"},
        {"outputs": ["t0"]},
        {"shapes": {"x0": x.shape}},
        {"target": "aarch64"},
    ]
    compiles = [(network(), options) for options in [{}, *others]]
    compiles += [(source, {}) for source in (network(name="other"), network(pads=0), network(scale=2))]
    for _ in range(2):
        for source, options in compiles:
            model = ferrule.compile(source, **options)
            if not options.keys() & {"outputs", "target"}:
                assert_close(model.run({"x0": x}), run_peer(source, {"x0": x}), 1e-4)  # Winograd rounds more.
        assert len(list(cache_folder.iterdir())) == len(compiles)


def test_processes_share_the_cache_while_it_is_deleted(cache_folder):
    source, feeds, reference = dense_layer(256)
    onnx.save(source, "m.onnx")
    for name, array in feeds.items():
        np.save(name, array)

    def work(i):
        command("run", "m.onnx", *INPUTS, "-o", f"{i}.npz")
        for entry in cache_folder.glob("cached-*") if i % 3 == 0 else ():
            entry.unlink(missing_ok=True)
        assert_array_equal(np.load(f"{i}.npz")["t2"], reference(**feeds))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(12)))
    assert len(list(cache_folder.iterdir())) <= 1
