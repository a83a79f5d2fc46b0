"""A mistake gets a `ferrule.Error` that names the cause and the place."""

import contextlib

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import ferrule
from graphs import Graph, dense_layer, normal

X = np.zeros((2, 3), np.float32)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b"<!DOCTYPE html><p>Sign in", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04" + bytes(40), "zip archive"),
        (b"\x10\0\0\0\0\0\0\0" + b'{"a": {}}', "safetensors"),
        (b"\xef\xbb\xbf\n", "not an ONNX model"),
        (b"\nfn @main() { return 1 }", "starts with `ferrule 1`"),
        (b"just some words", "not an ONNX model"),
    ],
)
def test_foreign_files(tmp_path, content, message):
    path = tmp_path / "réseau 1.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ferrule.Error, match=f"réseau 1.onnx(?s:.*){message}"):
        ferrule.compile(path)


PLACEHOLDERS = {
    "a Git LFS pointer": f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 16\n",
    "a git-annex pointer": f"/annex/objects/SHA256E-s16--{'0' * 64}.bin\n",
    "an HTML page": "\n<!doctype html><p>Sign in to download this file",
    "an XML document": '<?xml version="1.0"?><Error>Access denied</Error>',
}


@pytest.mark.parametrize("kind", PLACEHOLDERS)
@pytest.mark.parametrize("count", [4, 1000])
def test_a_placeholder_is_not_read_as_weights_or_as_a_compiled_model(tmp_path, rng, kind, count):
    g = Graph()
    model = g.model(g.Add(g.input(normal(rng, count)), normal(rng, count)))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    (tmp_path / "w.bin").write_text(PLACEHOLDERS[kind])
    with pytest.raises(ferrule.FormatError, match=f"w.bin.* is {kind}"):
        ferrule.compile(tmp_path / "m.onnx")
    with pytest.raises(ferrule.FormatError, match=f"w.bin.* is {kind}"):
        ferrule.load(tmp_path / "w.bin")


def test_every_truncation_is_refused():
    whole = dense_layer()[0].SerializeToString()
    for size in range(1, len(whole)):
        with pytest.raises(ferrule.FormatError, match="truncated"):
            ferrule.compile(whole[:size])


def test_damaged_models_never_crash(rng):
    g = Graph()
    y = g.Conv(
        g.input(normal(rng, 1, 2, 5, 5), ["n", 2, 5, 5]),
        normal(rng, 2, 2, 2, 2),
        pads=[1, 0, 1, 0],
        strides=[1, 2],
    )
    y = g.Pad(g.MaxPool(y, kernel_shape=[2, 1]), [0, 0, 1, 0] * 2, mode="reflect")
    y = g.Gather(g.Transpose(g.Slice(y, [1], [9], [2], [2]), perm=[0, 2, 1, 3]), [1, -1], axis=1)
    whole = g.model(g.Softmax(g.Concat(g.Reshape(y, [0, -1]), g.Flatten("x0"), axis=1))).SerializeToString()
    refused = 0
    for at in range(len(whole)):
        try:
            ferrule.compile(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :], cache=False).run(
                g.feeds
            )
        except ferrule.InternalError:
            raise
        except ferrule.Error:
            refused += 1
    assert refused > len(whole) / 2


def test_all_unsupported_operators_are_listed_at_once():
    g = Graph()
    y = g.Frobnicate(g.Quux(g.Relu(g.Frobnicate(g.input(X), name="first")), domain="my.ops"))
    with pytest.raises(
        NotImplementedError, match=r'(?s)2 unsupported.*"Frobnicate", "my.ops.Quux".*"first".*1 more'
    ):
        ferrule.compile(g.model(y))


@pytest.mark.parametrize(
    ("build", "kind", "message"),
    [
        (lambda g, x: g.MatMul(x, X, name="it"), ValueError, "inner dimensions differ: 3 vs 2"),
        (lambda g, x: g.Add(x, X.T, name="it"), ValueError, "do not broadcast"),
        (lambda g, x: g.Add(x, [1], name="it"), TypeError, "f32 vs i64"),
        (lambda g, x: g.Add(x, name="it"), TypeError, "takes 2 operands, but was given 1"),
        (lambda g, x: g.Reshape(x, [4, -1], name="it"), ValueError, "cannot reshape"),
        (lambda g, x: g.Softmax(x, axis=2, name="it"), ValueError, "axis 2 is out of range"),
        (lambda g, x: g.Relu(x, slope=0.1, name="it"), NotImplementedError, 'attribute "slope"'),
        (lambda g, x: g.Gather(x, 2, name="it"), ValueError, "index 2 is out of range"),
        (lambda g, x: g.Gather(x, [0, 2], name="it"), IndexError, "out of range"),
        (
            lambda g, x: g.CumSum(x, g.ArgMax(g.input(np.zeros(999, np.float32))), name="it"),
            NotImplementedError,
            "depends on data",
        ),
        (lambda g, x: g.SoftmaxCrossEntropyLoss(x, 1, name="it"), ValueError, "axis 1 is out of range"),
        (lambda g, x: g.Cast(x, to=8, name="it"), NotImplementedError, "string"),
        (lambda g, x: g.Expand(x, [2**40, 2**40, 1, 1], name="it"), ferrule.Error, "too large"),
    ],
)
def test_a_bad_node_is_named(build, kind, message):
    g = Graph()
    model = g.model(build(g, g.input(X)))
    with pytest.raises(kind, match=f'(?s){message}.*node "it"') as caught:
        ferrule.compile(model).run(g.feeds)
    assert isinstance(caught.value, ferrule.Error)


def test_broken_wiring():
    for nodes, message in [
        ([("Add", ["x0", "y"], "a"), ("Neg", ["a"], "y")], "cycle"),
        ([("Add", ["x0", "ghost"], "y")], '"ghost", which nothing defines'),
        ([("Neg", ["x0"], "y"), ("Abs", ["x0"], "y")], "defined twice"),
        ([], 'no tensor named "y"'),
    ]:
        g = Graph()
        g.input(X)
        g.nodes = [onnx.helper.make_node(op, inputs, [output]) for op, inputs, output in nodes]
        with pytest.raises(ferrule.Error, match=message):
            ferrule.compile(g.model("y"))


@pytest.mark.parametrize(
    ("location", "size", "message"),
    [
        ("data/w.bin", 256, None),
        ("w.bin", None, "No such file"),
        ("w.bin", 99, "truncated"),
        ("../w.bin", 256, "outside"),
    ],
)
def test_external_data(tmp_path, location, size, message):
    model, feeds, reference = dense_layer()
    kernel, file = model.graph.initializer[0], tmp_path / "model" / location
    (tmp_path / "model" / "data").mkdir(parents=True)
    if size:
        file.write_bytes(b"abc" + kernel.raw_data[:size])
    onnx.external_data_helper.set_external_data(kernel, location, offset=3, length=256)
    kernel.ClearField("raw_data")
    (tmp_path / "model" / "m").write_bytes(model.SerializeToString())
    with (
        pytest.raises(ferrule.Error, match=f'initializer "w0".*{message}')
        if message
        else contextlib.nullcontext()
    ):
        assert_array_equal(ferrule.compile(tmp_path / "model" / "m")(*feeds.values()), reference(**feeds))


@pytest.mark.parametrize("executor", ["graph", "debug"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mask": None}, "missing input 'mask'"),
        ({"labels": X}, "no input 'labels'"),
        (
            {"mask": np.zeros((3, 7), np.float32)},
            r'"mask" has shape \[3, 7\], but the model takes \[batch, 8\]',
        ),
        ({"mask": np.zeros((2, 8), np.float32)}, '"pixels" has batch = 3'),
        ({"mask": np.zeros((3, 8))}, '"mask" has dtype float64, but the model takes float32'),
        ({"mask": np.zeros((3, 8), complex)}, '"mask": it has dtype complex128'),
        ({"mask": "text"}, "'mask' must be an array"),
    ],
)
def test_bad_feeds(executor, change, message):
    source, feeds, reference = dense_layer()
    model = ferrule.compile(source, executor=executor)
    with pytest.raises(ferrule.Error, match=message):
        model.run({name: value for name, value in (feeds | change).items() if value is not None})
    assert_array_equal(model.run(feeds), [reference(**feeds)])


@pytest.mark.parametrize("executor", ["graph", "debug"])
def test_what_only_the_run_can_tell_names_the_node(rng, executor):
    g, table = Graph(), normal(rng, 5, 19)
    words = g.Gather(table, g.input(np.array([0, -5, 4]), ["n"], "words"), name="by_word")
    kinds = g.Gather(table[:2], g.input(np.array([1, 1, 0]), ["n"], "kinds"), name="by_kind")
    places = g.Slice(table[:4], [0], g.Shape("words"))
    model = ferrule.compile(g.model(g.Add(g.Add(words, kinds), places, name="sum")), executor=executor)
    for feed, node in [(([0, 5], [0, 0]), "by_word"), (([0, 0], [0, -3]), "by_kind")]:
        with pytest.raises(IndexError, match=node):
            model(*feed)
    with pytest.raises(ValueError, match=r'(?s)do not broadcast.*"sum".*n = 5 \(from input "words"\)'):
        model([0] * 5, [0] * 5)
    assert_array_equal(model([4], [1]), table[[4]] + table[1] + table[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "z80"}, "unknown target"),
        ({"executor": "fast"}, "no executor"),
        ({"threads": 0}, "threads cannot be 0"),
        ({"threads": "2"}, "must be an integer"),
        ({"shapes": {"x": (1, 8)}}, "no such input"),
        ({"shapes": {"mask": (8,)}}, "has 2 axes"),
        ({"shapes": {"mask": (-1, 8)}}, "cannot be -1"),
        ({"outputs": ["nothing"]}, "no tensor named"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ferrule.Error, match=message):
        ferrule.compile(dense_layer()[0], **options)


def test_a_result_too_large_for_memory():
    g = Graph()
    model = ferrule.compile(g.model(g.Expand(g.input(X), [2**38, 1, 1])))
    with pytest.raises(MemoryError, match="TiB"):
        model(X)
