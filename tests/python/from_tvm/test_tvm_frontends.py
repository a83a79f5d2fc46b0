"""TVM's calls for the models of other frameworks."""

import functools

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
import torch
from tensorflow.lite.python import schema_py_generated

import ferrule
from ferrule import tvm
from ferrule.tvm import relax, relay
from ferrule.tvm.contrib import graph_runtime
from ferrule.tvm.relay.testing import tf as helpers

v1 = tf.compat.v1


def through_graph(graph_def, feeds, outputs=None):
    shapes = {name: x.shape for name, x in feeds.items()}
    mod, params = relay.frontend.from_tensorflow(graph_def, layout="NCHW", shape=shapes, outputs=outputs)
    with relay.build_config(opt_level=3):
        graph, lib, params = relay.build(mod, "llvm", params=params)
    module = graph_runtime.create(graph, lib, tvm.cpu(0))
    module.run(**params, **feeds)
    return [module.get_output(i).asnumpy() for i in range(module.get_num_outputs())]


def check(got, want):
    for a, b in zip(got, want, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6, strict=True)


def test_a_frozen_graph_with_defaults(rng):
    feeds = {"x": rng.standard_normal((2, 6), np.float32), "given": np.float32([2, 3, 4, 5, 6, 7])}
    with tf.Graph().as_default(), v1.Session() as session:
        given, kept = (v1.placeholder_with_default(tf.ones(6), None, name) for name in ("given", "kept"))
        weight = v1.Variable(rng.standard_normal(6, np.float32))
        pieces = tf.split(v1.placeholder("float32", None, "x") * given + kept * weight, 3, 1, name="pieces")
        session.run(v1.global_variables_initializer())
        want = session.run(pieces, {f"{name}:0": x for name, x in feeds.items()})
        frozen = helpers.ProcessGraphDefParam(helpers.AddShapesToGraphDef(session, "pieces"))
    check(through_graph(frozen, feeds), want)
    check(through_graph(frozen, feeds, ["pieces:2"]), want[2:])


def test_pixels_stand_in_for_a_jpeg(rng):
    pixels = rng.integers(0, 256, (4, 5, 3), np.uint8)
    with tf.Graph().as_default() as graph:
        tf.cast(tf.image.decode_jpeg(b"", 3), "float32") / 2
    check(through_graph(graph.as_graph_def(), {"DecodeJpeg/contents": pixels}), [np.float32(pixels) / 2])


def test_lstm_cells_get_their_state_as_inputs(rng):
    x, (c, h) = rng.standard_normal((2, 3), np.float32), rng.standard_normal((2, 2, 2, 3), np.float32)
    weights = rng.standard_normal((2, 6, 12), np.float32)

    def layers(x, c, h):
        states = []
        for i in range(2):
            cell = tf.raw_ops.LSTMBlockCell(
                x=x,
                cs_prev=c[i],
                h_prev=h[i],
                w=weights[i],
                b=tf.ones(12),
                name="cell",
                **dict.fromkeys(("wci", "wcf", "wco"), tf.zeros(3)),
            )
            x, states = cell.h, [*states, [cell.cs, cell.h]]
        return x, states

    with tf.Graph().as_default() as graph:
        layers(v1.placeholder("float32", x.shape, "x"), *[[tf.zeros((2, 3))] * 2] * 2)
    check(
        through_graph(graph.as_graph_def(), {"x": x, "cell_c": c, "cell_h": h}),
        map(np.array, layers(x, c, h)),
    )


@pytest.mark.parametrize("kind", ["debug", "vm"])
def test_a_loop_gives_all_its_variables(kind):
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph, v1.Session() as session:
            n = v1.placeholder("int32", (), "n")
            step = lambda i, total: (i + 1, tf.cond(i % 2 > 0, lambda: total * 3, lambda: total - i))  # noqa: E731
            want = session.run(tf.while_loop(lambda i, _: i < n, step, [0, 5]), {n: 7})
    finally:
        v1.enable_control_flow_v2()
    mod, params = relay.frontend.tensorflow.from_tensorflow(graph.as_graph_def(add_shapes=True))
    check([x.numpy() for x in relay.create_executor(kind, mod).evaluate()(n=7, **params)], want)


def test_a_function_of_version_2(rng):
    @tf.function(input_signature=[tf.TensorSpec((None, 3))])
    def function(x):
        rows = tf.map_fn(lambda row: tf.cond(row[0] > 0, lambda: row * 2, lambda: -row), x)
        return rows, tf.reduce_sum(rows)

    graph_def, data = (
        function.get_concrete_function().graph.as_graph_def(),
        rng.standard_normal((5, 3), np.float32),
    )
    mod, params = relay.frontend.tensorflow2.from_tensorflow(
        graph_def, outputs=["Identity:output:0", "Identity_1:output:0"]
    )
    mod["main"] = relay.ExprMutator().visit(mod["main"])
    executable = relay.vm.compile(mod, tvm.target.Target("llvm", host="llvm"), params=params)
    check(
        helpers.vmobj_to_list(tvm.runtime.vm.VirtualMachine(executable, tvm.cpu()).invoke("main", data)),
        function(data),
    )


def test_onnx_into_relay_and_relax(rng):
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]> g (float[n, 2] x) => (float[n, 3] y)
        <float[2, 3] w = {1, 2, 3, 4, -5, 6}>
        { product = MatMul(x, w) y = Softmax(product) }"""
    )
    data = rng.standard_normal((4, 2), np.float32)
    want = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": data})
    mod, params = relay.frontend.from_onnx(model, {"x": data.shape})
    assert mod["main"].checked_type.ret_type == relay.TensorType((4, 3))
    check([relay.create_executor("graph", mod, params=params).evaluate()(data).numpy()], want)
    machine = relax.VirtualMachine(relax.build(relax.frontend.onnx.from_onnx(model), "llvm"), tvm.cpu())
    check([machine["main"](data).numpy()], want)


def test_the_first_identity_of_a_call_stands_for_all_its_results(rng):
    inner = tf.function(lambda x: (x * 2, x - 1))
    outer = tf.function(lambda x: inner(x), input_signature=[tf.TensorSpec((3,))])
    graph_def, x = outer.get_concrete_function().graph.as_graph_def(), rng.standard_normal(3, np.float32)
    for names, want in [
        (["Identity:output:0"], [x * 2, x - 1]),
        (["Identity_1:output:0"], [x - 1]),
        (["Identity:output:0", "Identity_1:output:0"], [x * 2, x - 1]),
        (["Identity"], [x * 2]),
    ]:
        check(through_graph(graph_def, {"x": x}, names), want)


def weighted(w):
    """Its shape is an initializer too, which must stay a constant."""
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]> g (float[2, 2] x) => (float[6] y) <int64[1] flat = {-1}>
        { product = MatMul(x, w) y = Reshape(product, flat) }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    return model


def test_onnx_weights_as_parameters(rng):
    x, (w, other) = rng.standard_normal((2, 2), np.float32), rng.standard_normal((2, 2, 3), np.float32)
    model = weighted(w)
    mod, params = relay.frontend.from_onnx(model, freeze_params=False)
    check([value.numpy() for value in params.values()], [w])
    module = graph_runtime.GraphModule(relay.build(mod, "llvm", params={"w": other})["default"](tvm.cpu()))
    module.run(x=x)
    check([module.get_output(0).numpy()], [(x @ other).ravel()])

    mod, params = relax.frontend.detach_params(
        relax.frontend.onnx.from_onnx(model, keep_params_in_input=True)
    )
    assert (mod["main"].attrs["num_input"], "params" in mod["main"].attrs) == (1, False)
    main = relax.VirtualMachine(relax.build(mod, "llvm"), tvm.cpu())["main"]
    check([main(x, *params["main"]).numpy(), main(x, other).numpy()], [(x @ w).ravel(), (x @ other).ravel()])
    assert model == weighted(w)


def test_a_weight_that_an_importer_froze_takes_no_other_value():
    w = np.ones((2, 3), "float32")
    with tf.Graph().as_default() as graph:
        tf.matmul(v1.placeholder("float32", (2, 2), "x"), tf.constant(w, name="w"))
    for mod, _ in (
        relay.frontend.from_onnx(weighted(w)),
        relay.frontend.from_tensorflow(graph.as_graph_def()),
    ):
        relay.build(mod, "llvm", params={"w": w})
        with pytest.raises(tvm.TVMError, match="the importer made 'w' a constant"):
            relay.build(mod, "llvm", params={"w": 2 * w})


def test_onnx_takes_the_given_dtypes_and_opset(rng):
    def softmax(opset, dtype):
        return onnx.parser.parse_model(
            f"""<ir_version: 8, opset_import: ["": {opset}]> g ({dtype}[2, 3, 4] x) => ({dtype}[2, 3, 4] y)
            {{ y = Softmax(x) }}"""
        )

    x = rng.standard_normal((2, 3, 4))
    mod, _ = relay.frontend.from_onnx(softmax(13, "float"), dtype={"x": "float64"}, opset=11)
    want = onnxruntime.InferenceSession(softmax(11, "double").SerializeToString()).run(None, {"x": x})
    check([relay.create_executor("graph", mod).evaluate()(x).numpy()], want)


class Small(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4)

    def forward(self, x):
        return self.norm(self.conv(x)).relu().mean((2, 3))


@pytest.mark.parametrize("keeps", [False, True])
def test_an_exported_program(keeps):
    model, x = Small().eval(), torch.randn(2, 3, 6, 6)
    mod = relax.frontend.torch.from_exported_program(
        torch.export.export(model, (x,)), keep_params_as_input=keeps
    )
    mod, params = relax.frontend.detach_params(mod)
    weights = params.get("main", [])
    assert len(weights) == (4 if keeps else 0)
    if keeps:
        weights[1].copyfrom(weights[1].numpy() + 1)
        model.conv.bias.data += 1
    results = relax.VirtualMachine(relax.build(mod, "llvm"))["main"](x.numpy(), *weights)
    assert isinstance(results, tvm.ffi.Array)
    check([result.numpy() for result in results], [model(x).detach().numpy()])


def test_a_model_that_changes_its_buffers_is_refused():
    with pytest.raises(ferrule.UnsupportedError, match="changes its own buffers"):
        relax.frontend.torch.from_exported_program(torch.export.export(Small(), (torch.randn(2, 3, 6, 6),)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_traced_models():
    model, x = Small().eval(), torch.randn(2, 3, 6, 6)
    mod, params = relay.frontend.from_pytorch(torch.jit.trace(model, x), [("picture", x.shape)])
    first = relay.create_executor("graph", mod, params=params).evaluate()(picture=x.numpy())
    mod = relax.frontend.torch.from_fx(torch.fx.symbolic_trace(model), [(x.shape, "float32")])
    second = relax.VirtualMachine(relax.build(mod, "llvm"))["main"](x.numpy())
    check([first.numpy(), second.numpy()], [model(x).detach().numpy()] * 2)


def test_keras_in_both_layouts_and_as_tflite(rng):
    picture = tf.keras.Input((5, 6, 3), name="picture")
    model = tf.keras.Model(picture, tf.keras.layers.Conv2D(4, 2)(picture))
    want = model(x := rng.standard_normal((1, 5, 6, 3), np.float32)).numpy()
    for layout, order in ("NHWC", (0, 1, 2, 3)), ("NCHW", (0, 3, 1, 2)):
        mod, _ = relay.frontend.from_keras(model, {"picture": x.transpose(order).shape}, layout)
        got = relay.create_executor("graph", mod).evaluate()(picture=x.transpose(order))
        check([got.numpy()], [want.transpose(order)])

    content = tf.lite.TFLiteConverter.from_keras_model(model).convert()
    table = schema_py_generated.Model.GetRootAsModel(content, 0)
    first = relay.create_executor("graph", relay.frontend.from_tflite(table)[0]).evaluate()(x)
    second = relax.VirtualMachine(relax.build(relax.frontend.tflite.from_tflite(table), "llvm"))["main"](x)
    check([first.numpy(), second.numpy()], [want] * 2)


def test_a_download_is_kept_and_a_failed_one_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_DATA_ROOT_PATH", str(tmp_path / "kept"))
    (source := tmp_path / "model").write_text("weights")
    fetch = functools.partial(tvm.contrib.download.download_testdata, source.as_uri(), "model.bin", "models")
    path = tmp_path / "kept" / "models" / "model.bin"
    assert fetch() == str(path)
    source.unlink()
    assert fetch() == str(path)
    with pytest.raises(ferrule.FileError, match="cannot download"):
        fetch(overwrite=True)
    assert [x.read_text() for x in path.parent.iterdir()] == ["weights"]
