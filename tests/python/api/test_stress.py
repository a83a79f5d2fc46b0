"""Mistakes, damage and heavy use, for each kind of source file."""

import gc
import itertools
import os
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import ferrule
from graphs import Graph

X = np.float32([1, -2, 3, -4])  # With small whole numbers, results compare exactly.
KERNEL = np.random.default_rng(0).integers(-4, 5, (256, 256)).astype(np.float32)


class OnnxOperators:
    """Those of TensorFlow's that the tests use, as ONNX nodes."""

    def __init__(self, g):
        self.add, self.abs, self.negative, self.maximum, self.matmul = g.Add, g.Abs, g.Neg, g.Max, g.MatMul
        self.gather, self.truncatediv, self.weight = g.Gather, g.Div, g.weight
        self.concat = lambda values, axis: g.Concat(*values, axis=axis)
        self.add_n = lambda values: g.Sum(*values)
        self.broadcast_to = g.Expand


class TensorFlowOperators:
    def __init__(self, weight):
        self.weight = weight

    def __getattr__(self, name):
        return getattr(tf, name)


def write_onnx(path, function, inputs, _weights):
    g = Graph()
    arguments = [
        g.input(np.zeros((), dtype), ["batch" if d is None else d for d in shape], name)
        for name, (dtype, shape) in inputs.items()
    ]
    onnx.save(g.model(function(OnnxOperators(g), *arguments)), path, "protobuf")


def write_graph_def(path, function, inputs, _weights):
    with tf.Graph().as_default() as graph:
        arguments = [tf.compat.v1.placeholder(dtype, shape, name) for name, (dtype, shape) in inputs.items()]
        function(TensorFlowOperators(tf.constant), *arguments)
    Path(path).write_bytes(graph.as_graph_def().SerializeToString())


def write_saved_model(path, function, inputs, weights):
    module = tf.Module()
    module.weights = [tf.Variable(array) for array in weights]
    operators = TensorFlowOperators(lambda _: module.weights[0])
    specs = [tf.TensorSpec(shape, dtype, name) for name, (dtype, shape) in inputs.items()]
    module.f = tf.function(lambda *arguments: function(operators, *arguments), specs, autograph=False)
    tf.saved_model.save(module, str(path), module.f)


@pytest.fixture(
    scope="module", params=[write_onnx, write_graph_def, write_saved_model], ids=lambda f: f.__name__[6:]
)
def write(request, tmp_path_factory):
    """Writes `function(operators, *inputs)` to a new file, and gives its path. It may have one weight."""

    def write_model(function, *weights, **inputs):
        path = tmp_path_factory.mktemp("models") / "net"
        request.param(path, function, inputs, weights)
        return path

    write_model.is_tensorflow = request.param is not write_onnx
    return write_model


@pytest.fixture(scope="module")
def dense(write):
    rows = np.float32, (None, 256)
    return write(
        lambda op, pixels, mask: op.abs(op.matmul(op.add(pixels, mask), op.weight(KERNEL))),
        KERNEL,
        pixels=rows,
        mask=rows,
    )


def feeds(batch=3, seed=0):
    pixels, mask = np.random.default_rng(seed).integers(-4, 5, (2, batch, 256)).astype(np.float32)
    return {"pixels": pixels, "mask": mask}


def check_dense(model, given=None):
    given = given or feeds()
    outputs = model.run(given)
    assert_array_equal(outputs, [abs((given["pixels"] + given["mask"]) @ KERNEL)])
    return outputs[0]


def copy_of(source, path):
    """Gives the files in it."""
    path.parent.mkdir(exist_ok=True)
    (shutil.copytree if source.is_dir() else shutil.copy)(source, path)
    return [file for file in path.rglob("*") if file.is_file() and file.name != "fingerprint.pb"] or [path]


@pytest.mark.parametrize(
    "name", ["NET.ONNX", "net.pb", "mes modèles/réseau n°1 (l'été)", os.fsdecode(b"-\xff\n$x")]
)
def test_a_file_of_any_name(dense, tmp_path, name):
    copy_of(dense, tmp_path / name)
    check_dense(ferrule.compile(tmp_path / name))


def test_each_file_cut_short_replaced_or_missing_is_named(dense, tmp_path):
    for file in copy_of(dense, tmp_path / "resnet"):
        whole = file.read_bytes()
        pages = b"<!DOCTYPE html>\n<p>Please sign in", b"version https://git-lfs.github.com/spec/v1\n"
        # The variables' file ends with what only TensorFlow's Python reads.
        nearly_whole = whole[: KERNEL.nbytes - 1 if ".data-" in file.name else -1]
        for content in (
            b"",
            whole[:1],
            whole[:2],
            whole[:20],
            whole[: len(whole) // 2],
            nearly_whole,
            *pages,
            None,
        ):
            file.unlink() if content is None else file.write_bytes(content)
            with pytest.raises(ferrule.Error, match="resnet") as caught:
                ferrule.compile(tmp_path / "resnet")
            assert not isinstance(caught.value, ferrule.InternalError)
        file.write_bytes(whole)


def test_a_flipped_byte_never_crashes(dense, tmp_path, rng):
    refused = 0
    for file in copy_of(dense, tmp_path / "net"):
        whole = file.read_bytes()
        for at in {*range(min(40, len(whole))), *rng.integers(0, min(len(whole), 9000), 60), len(whole) - 1}:
            file.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
            try:
                ferrule.compile(tmp_path / "net", executor="debug")
            except ferrule.InternalError:
                raise
            except ferrule.Error:
                refused += 1
        file.write_bytes(whole)
    assert refused >= 10


@pytest.mark.parametrize(
    "change",
    [
        {"mask": None},
        {"labels": X},
        {"mask": np.zeros((3, 256, 1), np.float32)},
        {"mask": np.zeros((3, 255), np.float32)},
        {"mask": np.zeros((2, 256), np.float32)},
        {"mask": np.zeros((3, 256))},
    ],
)
def test_a_wrong_feed_is_named_and_does_no_harm(dense, change):
    model = ferrule.compile(dense)
    with pytest.raises(ferrule.Error, match=next(iter(change))):
        model.run({name: value for name, value in (feeds() | change).items() if value is not None})
    check_dense(model)


def test_arrays_in_any_layout(dense):
    model = ferrule.compile(dense)
    for change in (
        np.asfortranarray,
        lambda a: a[::-1, ::-1],
        lambda a: a[:0],
        lambda a: a.astype(">f4"),
        lambda a: np.frombuffer(b"." + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    ):
        check_dense(model, {name: change(array) for name, array in feeds().items()})


def test_an_index_out_of_range(write):
    table = np.float32([5, 6, 7])
    model = ferrule.compile(
        write(lambda op, at: op.gather(op.weight(table), at, name="lookup"), table, at=(np.int32, [2]))
    )
    for index in (3, -4, 2**31 - 1):
        with pytest.raises(ferrule.OutOfRangeError, match="lookup"):
            model([0, index])
    assert_array_equal(model([2, 0]), [7, 5])


def test_integer_division_never_traps(write):
    model = ferrule.compile(
        write(lambda op, a, b: op.truncatediv(a, b), a=(np.int32, [19]), b=(np.int32, [19]))
    )
    assert model([-(2**31)] * 19, [-1] * 19).shape == (19,)
    with pytest.raises(ferrule.InvalidValueError, match="divided by zero"):
        model([7] * 19, [0] * 19)
    assert_array_equal(model([9] * 19, [2] * 19), [4] * 19)


def test_an_absurd_result(write):
    with pytest.raises(ferrule.OutOfMemoryError):
        ferrule.compile(write(lambda op, x: op.broadcast_to(x, np.int64([2**38, 4])), x=(np.float32, [4])))(X)


def test_outputs_outlive_their_model(dense):
    model = ferrule.compile(dense)
    results = [(output := check_dense(model, feeds(seed=seed)), output.copy()) for seed in range(5)]
    del model
    check_dense(ferrule.compile(dense), feeds(seed=9))
    assert all(np.array_equal(kept, copy) for kept, copy in results)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_fork(dense):
    model = ferrule.compile(dense, threads=2)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: check_dense(model, feeds(1 + i % 61, i)), range(100)))
    given = feeds(256)
    want = check_dense(model, given)
    if (child := os.fork()) == 0:
        os._exit(
            0 if all(np.array_equal(m.run(given), [want]) for m in (model, ferrule.compile(dense))) else 1
        )
    assert os.waitpid(child, 0)[1] == 0


def resident_bytes():
    return int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1]) << 10


@pytest.mark.unsanitized
@pytest.mark.parametrize("executor", ["graph", "vm"])
@pytest.mark.parametrize("is_idle", [True, False])
def test_the_memory_of_a_large_request_is_given_back(executor, is_idle):
    g = Graph()
    x = g.input(X, ["n"])
    table = g.Add(g.Unsqueeze(x, [1]), x)
    model = ferrule.compile(g.model(g.ReduceMax(g.CumSum(table, 0), [0])), executor=executor)
    large, small = np.ones(4096, np.float32), np.ones(3, np.float32)
    assert (model(large) == 8192).all()
    goal, deadline = resident_bytes() - (100 << 20), time.monotonic() + 60
    while resident_bytes() > goal:
        assert time.monotonic() < deadline
        assert is_idle or (model(small) == 6).all()
        time.sleep(0.1)
    assert (model(large) == 8192).all()


@pytest.mark.unsanitized
def test_nothing_leaks(dense):
    def usage_after(compiles, runs):
        for _ in range(compiles):
            ferrule.compile(dense, cache=False).run(given)
        for _ in range(runs):
            model.run(given)
            with pytest.raises(ferrule.Error):
                model.run(given | {"mask": X})
        gc.collect()
        return np.array(
            [resident_bytes(), len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))]
        )

    model, given = ferrule.compile(dense), feeds(16)
    before = usage_after(10, 500)
    # Keeping each compile's weights would take 10 MiB, and each run's result 32.
    assert all(usage_after(40, 2000) - before <= [6 << 20, 2, 2])


def test_a_long_chain(write):
    def chain(op, x):
        y = x
        for _ in range(1000 if write.is_tensorflow else 5000):
            y = op.abs(op.add(y, x))
        return y

    assert_array_equal(ferrule.compile(write(chain, x=(np.float32, [4])))(X), chain(np, X))


def test_a_ladder_with_2_to_the_100_paths(write):
    def ladder(op, x):
        y = x
        for _ in range(100):
            y = op.maximum(op.add(y, x), op.negative(y))
        return y

    assert_array_equal(ferrule.compile(write(ladder, x=(np.float32, [4])))(X), ladder(np, X))


def test_nodes_with_many_inputs(write):
    given = {f"x{i}": X * i for i in range(600)}
    source = write(
        lambda op, *xs: op.concat([*xs, op.add_n(list(xs))], 0), **dict.fromkeys(given, (np.float32, [4]))
    )
    assert_array_equal(
        ferrule.compile(source).run(given), [np.concatenate([*given.values(), sum(given.values())])]
    )


def test_nested_branches(write):
    """The TensorFlow writers build them, and test_limits.py has ONNX's."""
    if not write.is_tensorflow:
        pytest.skip("these operators have no branch for ONNX")

    def nest(x, flag, depth):
        return tf.cond(flag, lambda: nest(x, flag, depth - 1), lambda: tf.abs(x)) if depth else -x

    model = ferrule.compile(write(lambda _, x, flag: nest(x, flag, 20), x=(np.float32, [4]), flag=(bool, [])))
    assert_array_equal(model.run({"x": X, "flag": True}), [-X])
    assert_array_equal(model.run({"x": X, "flag": False}), [abs(X)])


@pytest.mark.parametrize("in_saved_model", [False, True])
def test_tensorflow_graphs_that_no_program_would_write(tmp_path, in_saved_model):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    def compile_nodes(*nodes, source="x", result="y"):
        saved = SavedModel(saved_model_schema_version=1)
        meta = saved.meta_graphs.add()
        meta.meta_info_def.tags.append("serve")
        meta.signature_def["serving_default"].inputs[source].name = f"{source}:0"
        meta.signature_def["serving_default"].outputs["y"].name = f"{result}:0"
        first = meta.graph_def.node.add(name=source, op="Placeholder")
        first.attr["dtype"].type = tf.float32.as_datatype_enum
        first.attr["shape"].shape.dim.add(size=4)
        for name, op, *inputs in nodes:
            node = meta.graph_def.node.add(name=name, op=op, input=[x for x in inputs if isinstance(x, str)])
            if op == "Const":
                node.attr["value"].tensor.CopyFrom(inputs[0])
        (tmp_path / "saved_model.pb").write_bytes(saved.SerializeToString())
        return (
            ferrule.compile(tmp_path) if in_saved_model else ferrule.compile(meta.graph_def, outputs=[result])
        )

    assert_array_equal(compile_nodes(("y", "Neg", "a"), ("a", "Abs", "x"))(X), -abs(X))
    names = ['in "1"', "a/b", "a_b", "a\\b", "two\nlines", "*/ %s {0}", "int", "权重 é", "9" * 5000]
    odd = [(b, "AddV2", a, names[0]) for a, b in itertools.pairwise(names)]
    assert_array_equal(compile_nodes(*odd, source=names[0], result=names[-1])(X), X * len(names))

    def constant(count, size):
        tensor = tf.make_tensor_proto(X)
        tensor.tensor_shape.dim[0].size, tensor.tensor_content = count, bytes(size)
        return [("bias", "Const", tensor), ("y", "AddV2", "x", "bias")]

    for nodes, message in [
        ([("a", "Frobnicate", "x"), ("y", "Quux", "a")], "(?s)Frobnicate.*Quux|Quux.*Frobnicate"),
        ([("ping", "AddV2", "x", "y"), ("y", "Neg", "ping")], "cycle"),
        ([("y", "AddV2", "x", "ghost")], "ghost"),
        *((constant(count, size), "bias") for count, size in ((4, 12), (4, 20), (2**40, 16))),
    ]:
        with pytest.raises(ferrule.Error, match=message):
            compile_nodes(*nodes)
