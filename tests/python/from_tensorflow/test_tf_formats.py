"""TensorFlow's files, and choosing the part of a graph to compile."""

import contextlib
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import ferrule
from graphs import assert_close
from tf_checks import floats, v1

X = floats(2, 4)


def command(*arguments):
    ferrule_command = Path(sys.executable).with_name("ferrule")
    return subprocess.run(
        [ferrule_command, *map(str, arguments)], check=True, capture_output=True, text=True
    ).stdout


def names(ports):
    return [port.name for port in ports]


@contextlib.contextmanager
def session():
    with tf.Graph().as_default(), v1.Session() as opened:
        yield opened


def graph_of(function, *arrays):
    specs = [tf.TensorSpec(a.shape, a.dtype) for a in arrays]
    return tf.function(function).get_concrete_function(*specs).graph.as_graph_def()


class Classifier(tf.Module):
    def __init__(self):
        self.weights, self.labels = tf.Variable(floats(4, 3)), tf.constant(["cat", "dog", "owl"])

    @tf.function(input_signature=[tf.TensorSpec((None, 4))])
    def scores(self, features):
        return {"scores": tf.nn.softmax(tf.matmul(features, self.weights, name="logits"))}

    @tf.function(input_signature=[tf.TensorSpec((None, 4))])
    def classify(self, features):
        scores = self.scores(features)["scores"]
        return {"label": tf.gather(self.labels, tf.argmax(scores, 1)), "best": tf.reduce_max(scores, 1)}


@pytest.fixture
def saved(tmp_path):
    module, folder = Classifier(), tmp_path / "modèle v1.2"
    tf.saved_model.save(module, str(folder), {"serving_default": module.scores, "classify": module.classify})
    return module, folder


# ---- SavedModels and checkpoints ----


def test_signatures(saved):
    module, folder = saved
    want = module.scores(X)["scores"]
    for source in (folder, folder / "saved_model.pb", tf.saved_model.load(str(folder))):
        model = ferrule.compile(source)
        assert (names(model.inputs), names(model.outputs)) == (["features"], ["scores"])
        assert isinstance(model.inputs[0].shape[0], str)
        assert_close([model(X), model(X[:1])], [want, want[:1]])
        assert_close([ferrule.compile(source, signature="classify", outputs=["best"])(X)], [np.max(want, 1)])
        with pytest.raises(ferrule.InvalidValueError, match=r"no signature .serve.(?s:.*)classify"):
            ferrule.compile(source, signature="serve")
        with pytest.raises(ferrule.UnsupportedError, match=r"strings are not supported(?s:.*)outputs="):
            ferrule.compile(source, signature="classify")


def test_tensors_inside_functions_have_names(saved):
    module, folder = saved
    logits = X @ module.weights.numpy()
    for name in ("logits", "logits:0", "logits:product:0", "StatefulPartitionedCall/logits"):
        assert_close([ferrule.compile(folder, outputs=[name])(X)], [logits])
    for cut in ({"inputs": ["logits"]}, {"shapes": {"logits": ("n", 3)}}):
        model = ferrule.compile(folder, **cut)
        assert names(model.inputs) == ["logits"]
        assert_close([model(logits)], [module.scores(X)["scores"]])


def test_the_command_needs_no_tensorflow(saved, tmp_path, monkeypatch):
    module, folder = saved
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    command("compile", f"{folder}/", "--signature", "classify", "--output-name", "best")
    command("run", "modèle v1.2.frl", "--input", "features=x.npy", "-o", "out.npz")
    assert_close([np.load("out.npz")["best"]], [module.classify(X)["best"]])
    assert '"logits": float32[' in command("inspect", folder, "--input-name", "logits")
    script = f"import sys, ferrule; ferrule.compile({str(folder)!r}); assert 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_keras_export(tmp_path):
    # Through so many layers, other matrices would magnify the rounding of either side.
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(3, "tanh", kernel_initializer="orthogonal") for _ in range(150)]
    model = keras.Sequential([keras.Input((4,)), *layers])
    model.export(tmp_path, verbose=False)  # Its checkpoint's index has several blocks.
    assert_close([ferrule.compile(tmp_path)(X)], [model(X)])


def test_checkpoints_of_version_1(tmp_path):
    with session() as s:
        x = v1.placeholder(tf.float32, (None, 4), "x")
        y = tf.add(x @ v1.get_variable("w", (4, 3), use_resource=False), v1.get_variable("b", (3,)), "y")
        s.run(v1.global_variables_initializer())
        prefix, want = (
            v1.train.Saver(sharded=True).save(s, str(tmp_path / "model.ckpt"), 100),
            s.run(y, {x: X}),
        )
    for path in (prefix, prefix + ".meta"):
        model = ferrule.compile(path)
        assert names(model.outputs) == ["y"]
        assert_close([model(X)], [want])
    with pytest.raises(ferrule.UnsupportedError, match=r'variable "w" has no saved value(?s:.*)freeze'):
        ferrule.compile(s.graph_def)


@pytest.mark.parametrize(
    ("file", "message"),
    [("variables.index", "damaged"), ("variables.data-00000-of-00001", "checksum|truncated")],
)
def test_damaged_variables(saved, file, message):
    path = saved[1] / "variables" / file
    whole = path.read_bytes()
    for content in (whole[:20], bytes([whole[0] ^ 1, whole[1] ^ 1]) + whole[2:]):
        path.write_bytes(content)
        with pytest.raises(ferrule.FormatError, match=f"{file}.*({message})"):
            ferrule.compile(saved[1])
    path.unlink()
    with pytest.raises(ferrule.FileError, match=file):
        ferrule.compile(saved[1])


def test_other_formats_are_named_with_the_way_forward(tmp_path):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    model.save(tmp_path / "m.keras")
    model.save(tmp_path / "m.h5")
    (tmp_path / "m.pbtxt").write_text("# A comment.\n" + str(graph_of(tf.sin, X)))
    prefix = tf.train.Checkpoint(v=tf.Variable(X)).save(str(tmp_path / "run" / "ckpt"))
    checkpoint = r"checkpoint, which holds weights(?s:.*)saved_model\.save"
    for path, message in {
        "m.keras": r"\.keras archive(?s:.*)load_model",
        "m.h5": r"\.h5(?s:.*)load_model",
        "m.pbtxt": r"text format(?s:.*)SerializeToString",
        **dict.fromkeys(
            ["run", "run/checkpoint", prefix, f"{prefix}.index", f"{prefix}.data-00000-of-00001"], checkpoint
        ),
        ".": "no saved_model.pb",
    }.items():
        with pytest.raises(ferrule.Error, match=message):
            ferrule.compile(tmp_path / path)


# ---- Inputs and outputs ----


def test_outputs_by_name():
    graph = graph_of(lambda x: (tf.split(x, 2, 1)[0] * 2, tf.math.top_k(x, name="top").values), X)
    assert names(ferrule.compile(graph).outputs) == ["Identity", "Identity_1"]
    wanted = ["split:1", "Identity:output:0", "top:indices:0", "x:0"]
    model = ferrule.compile(graph, outputs=wanted)
    assert names(model.outputs) == wanted
    assert_close(model.run({"x:0": X}), [X[:, 2:], X[:, :2] * 2, np.int32(X.argmax(1, keepdims=True)), X])
    for name in ("nothing", "split:2", "split:-1", "top:wrong:0"):
        with pytest.raises(ferrule.Error, match=r"no tensor named|no output 2"):
            ferrule.compile(graph, outputs=[name])


def test_a_graph_is_cut_free_of_its_decoder_and_labels():
    with session() as s:
        pixels = tf.io.decode_jpeg(v1.placeholder(tf.string, (), "file"), 3)
        scores = tf.reduce_mean(tf.cast(pixels, tf.float32), (0, 1), name="scores")
        tf.strings.as_string(scores, name="text")
    picture = np.uint8(floats(5, 6, 3, low=0, high=255))
    with pytest.raises(ferrule.UnsupportedError) as refusal:
        ferrule.compile(s.graph_def)
    for part in ('"AsString", "DecodeJpeg"', 'outputs=["scores"]', 'inputs=["DecodeJpeg"]'):
        assert part in str(refusal.value)
    for cut in ({"inputs": ["DecodeJpeg"]}, {"shapes": {"DecodeJpeg:0": (5, 6, 3)}}):
        assert_close(
            [ferrule.compile(s.graph_def, outputs=["scores"], **cut)(picture)],
            [picture.mean((0, 1), np.float32)],
        )


@pytest.mark.parametrize("executor", ["graph", "vm", "debug", "saved"])
def test_an_input_with_a_default_may_be_left_out_or_given(executor, tmp_path):
    with session() as s:
        scale = v1.placeholder_with_default(2.0, (), "scale")
        x = v1.placeholder(tf.float32, (None, 4), "x")
        state = v1.placeholder_with_default(tf.ones_like(x), (None, 4), "state")
        shift = v1.placeholder_with_default(tf.constant(X[0]), None, "shift")
        y = (x + state) * scale + shift
        model = ferrule.compile(s.graph_def, executor=executor.replace("saved", "auto"))
        if executor == "saved":
            model.save(tmp_path / "m.frl")
            model = ferrule.load(tmp_path / "m.frl")
            assert '"scale": float32[], optional' in command("inspect", tmp_path / "m.frl")
            assert '"state": its default' in command("bench", tmp_path / "m.frl", "--seconds", 0)
        assert names(model.inputs) == ["x", *model.optional_inputs] == ["x", "scale", "state", "shift"]
        for given in ({}, {"scale": 3}, {"state": X[:1]}, {"shift": X[0, :1], "state": X}):
            want = s.run(y, {x: X, **{f"{name}:0": value for name, value in given.items()}})
            assert_close(model.run({"x": X, **given}), [want])
        assert_close([model(X), model(X, None, X)], [s.run(y, {x: X}), s.run(y, {x: X, state: X})])
    with pytest.raises(ferrule.InvalidValueError, match=r'"state" has shape \[4\]'):
        model.run({"x": X, "state": X[0]})
    assert names(ferrule.compile(s.graph_def, inputs=["x"]).inputs) == ["x"]


def test_a_default_that_decides_structure_is_taken_as_it_is():
    with session() as s:
        tf.reduce_sum(v1.placeholder(tf.float32, (2, 4), "x"), v1.placeholder_with_default(1, ()))
    model = ferrule.compile(s.graph_def)
    assert not model.optional_inputs
    assert_close([model(X)], [X.sum(1)])


def test_an_unknown_rank_needs_a_shape():
    with session() as s:
        tf.negative(v1.placeholder(tf.float32, name="x"))
    with pytest.raises(ferrule.InvalidValueError, match="shapes="):
        ferrule.compile(s.graph_def)
    assert_close([ferrule.compile(s.graph_def, shapes={"x:0": (None, 4)})(X)], [-X])


# ---- What is refused ----


def test_an_unknown_attribute_is_an_error():
    inner = tf.function(tf.sin)
    graph = graph_of(lambda x: tf.cond(x[0, 0] > 0, lambda: inner(x), lambda: x), X)
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    for node in (node for node in nodes if node.op in ("Greater", "StatelessIf", "PartitionedCall", "Sin")):
        node.attr["Tweak"].b = True
        with pytest.raises(ferrule.UnsupportedError, match=f'{node.op}: attribute "Tweak"'):
            ferrule.compile(graph)
        del node.attr["Tweak"]


def test_malformed_graphs():
    def chain(*nodes):
        graph = v1.GraphDef()
        for name, op, *inputs in nodes:
            graph.node.add(name=name, op=op, input=inputs)
        return graph

    for graph, message in (
        (chain(("a", "Neg", "b"), ("b", "Neg", "a"), ("y", "Neg", "a")), "cycle"),
        (chain(("y", "Neg", "gone")), '"gone", which nothing defines'),
        (chain(("y", "NoOp"), ("y", "NoOp")), "defined twice"),
        (chain(("y", "Neg")), "input 0 is missing|cannot take|operand"),
        (chain(("y", "PartitionedCall")), "names no function"),
    ):
        with pytest.raises(ferrule.Error, match=message):
            ferrule.compile(graph, outputs=["y"])


def test_a_long_chain_needs_no_stack():
    graph = graph_of(lambda x: x, X)
    for i in range(50_000):
        graph.node.add(name=f"n{i}", op="Identity", input=[f"n{i - 1}" if i else "x"])
    assert_close([ferrule.compile(graph, outputs=["n49999"])(X)], [X])


def damageable_graphs():
    def function(x):
        y = tf.nn.max_pool2d(tf.nn.conv2d(x[None, ..., None], floats(2, 2, 1, 2), 1, "SAME"), 2, 1, "VALID")
        return tf.map_fn(lambda row: tf.cond(row[0] > 0, lambda: row, lambda: -row), tf.reshape(y, (2, -1)))

    v1.disable_control_flow_v2()
    try:
        with session() as s:
            function(v1.placeholder(tf.float32, X.shape, "x"))
    finally:
        v1.enable_control_flow_v2()
    return graph_of(function, X), s.graph_def


def test_damaged_graphs_never_crash(rng, request):
    for graph in damageable_graphs():
        whole = graph.SerializeToString()
        for _ in range(request.config.getoption("graphs")):
            content = bytearray(whole)
            content[rng.integers(len(whole))] = rng.choice([0, 1, 2, 3, 48, 49, 50, 127, rng.integers(256)])
            try:
                ferrule.compile(
                    content[: rng.choice([len(whole), rng.integers(len(whole))], p=[0.9, 0.1])],
                    executor="debug",
                )
            except ferrule.Error as error:
                assert not isinstance(error, ferrule.InternalError)  # noqa: PT017
