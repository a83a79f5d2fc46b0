"""ONNX files as exporters have really written them: old, loosely declared, or with needless attributes."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

import ferrule
from command import ferrule as command
from graphs import Graph, assert_close, check, normal, run_peer

MICROSOFT = {"domain": "com.microsoft"}


def parsed(text, opset=13):
    return parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> main {text}')


def test_the_first_opset(rng):
    """No runtime has these, so numpy gives the answers."""
    g, x, v = Graph(1), normal(rng, 2, 3, 4, 4), normal(rng, 3)
    a, column = g.input(x), v[:, None, None]
    windows = x.reshape(2, 3, 2, 2, 2, 2)
    cases = {
        g.Add(a, v, broadcast=1, axis=1, consumed_inputs=[0, 0]): x + column,
        g.Less(a, x[0, 0], broadcast=1): x < x[0, 0],
        g.PRelu(a, v): np.where(x < 0, x * column, x),
        g.Relu(a, consumed_inputs=[0]): np.maximum(x, 0),
        g.Cast(a, to="DOUBLE"): x.astype(np.float64),
        g.Concat(a, a): np.concatenate([x, x], 1),
        g.Reshape(a, shape=[0, -1]): x.reshape(2, -1),
        g.Pad(a, paddings=[0, 0, 1, 2, 0, 0, 3, 0]): np.pad(x, [(0, 0), (0, 0), (1, 3), (2, 0)]),
        g.Tile(a, 2.0, 3.0): np.tile(x, 2),
        g.Upsample(a, height_scale=2.0, width_scale=1.0): x.repeat(2, 2),
        g.Dropout(a, is_test=1, ratio=0.5): x,
        g.AveragePool(a, kernel_shape=[2, 2], strides=[2, 2]): windows.mean((3, 5)),
        g.LpPool(a, kernel_shape=[2, 2], strides=[2, 2], p=1.0): np.abs(windows).sum((3, 5)),
        g.BatchNormalization(a, v, v, v, v * v, is_test=1, epsilon=0.5): (x - column)
        / np.sqrt(column**2 + 0.5)
        * column
        + column,
        g.Gemm(g.Flatten(a), x.reshape(2, -1), v[:2], transB=1, broadcast=1): x.reshape(2, -1)
        @ x.reshape(2, -1).T
        + v[:2],
        g.Scale(a, scale=3.0): x * 3,
        g.ConstantFill(a, value=2.0, extra_shape=[2]): np.full((*x.shape, 2), 2, np.float32),
    }
    assert_close(ferrule.compile(g.model(*cases))(x), cases.values())


def test_retired_operators(rng):
    g = Graph(7)
    x, wide = g.input(normal(rng, 2, 3, 5, 6)), g.input(normal(rng, 2, 3, 5, 6))
    outputs = [
        g.Affine(x, alpha=2.0, beta=0.5),
        g.ImageScaler(x, scale=0.25, bias=[1.0, 2.0, 3.0]),
        g.Crop(x, border=[1, 2, 0, 1]),
        g.Crop(x, border=[1, 2, 0, 0], scale=[2, 3]),
        g.ScaledTanh(x, alpha=2.0, beta=0.5),
        g.ParametricSoftplus(x, alpha=2.0, beta=0.5),
        g.ThresholdedRelu(x, alpha=0.5),
        g.DynamicSlice(x, [1], [-1], [3]),
        g.MeanVarianceNormalization(wide),
        g.MeanVarianceNormalization(wide, across_channels=1, normalize_variance=0),
        g.BatchNormalization(x, *np.abs(normal(rng, 4, 3, 5, 6)), spatial=0),
    ]
    check(g, *outputs)


def test_attributes_at_harmless_values(rng):
    g = Graph()
    x = g.input(normal(rng, 1, 3, 32))
    unused = {
        "kv_cache_bit_width": 0,
        "k_quant_type": "NONE",
        "v_quant_type": "NONE",
        "qk_norm_epsilon": 1e-6,
    }
    heads = {"num_heads": 2, "kv_num_heads": 2, "sliding_window_cache": 0}
    attended = g.GroupQueryAttention(
        x, x, x, "", "", np.int32([2]), np.int32(3), outputs=3, **heads, **unused, **MICROSOFT
    )
    fused = g.FusedGemm(
        g.Flatten(x, axis=2), normal(rng, 32, 2), activation="Relu", activation_gamma=0.0, **MICROSOFT
    )
    check(g, attended[0], fused, g.Relu(x, __note_of_a_tool=1))


def test_the_statistics_of_a_skip_norm(rng):
    g, (x, skip) = Graph(), normal(rng, 2, 2, 3, 8)
    outputs = g.SkipLayerNormalization(
        g.input(x), g.input(skip), normal(rng, 8), outputs=3, epsilon=0.1, **MICROSOFT
    )
    total = x + skip
    check(
        g,
        *outputs[1:],
        want=lambda *_: [total.mean(-1, keepdims=True), (total.var(-1, keepdims=True) + 0.1) ** -0.5],
    )


@pytest.mark.parametrize("turned", [0, 4])
def test_rotary_embeddings_inside_attention(rng, turned):
    """ONNX Runtime has this only on a GPU, so the oracle is the same written as three operators."""
    g, x, weights, past = Graph(), normal(rng, 2, 3, 16), normal(rng, 16, 48) / 4, normal(rng, 2, 2, 2, 5, 8)
    options = {"num_heads": 2, "unidirectional": 1, **MICROSOFT}
    y = g.Attention(
        g.input(x), weights, np.zeros(48, "f4"), "", past, do_rotary=1, rotary_embedding_dim=turned, **options
    )
    apart, pairs = Graph(), (turned or 8) // 2
    angles = np.float32(np.arange(8)[:, None] * 10000 ** (-np.arange(pairs) / pairs))
    q, k, v = (apart.input(part) for part in np.split(x @ weights, 3, -1))
    q, k = (
        apart.RotaryEmbedding(
            part,
            [5],
            np.cos(angles),
            np.sin(angles),
            num_heads=2,
            rotary_embedding_dim=pairs * 2,
            **MICROSOFT,
        )
        for part in (q, k)
    )
    want = apart.MultiHeadAttention(q, k, v, "", "", "", *past, outputs=3, **options)[0]
    check(g, y, want=lambda _: run_peer(apart.model(want), apart.feeds))


@pytest.mark.parametrize("name", ["None", "unk", "-1", "?"])
def test_placeholders_are_no_names(rng, name):
    g = Graph()
    model = check(g, g.Relu(g.input(normal(rng, 2, 3), [name, name])))
    assert model.inputs[0].shape == ("x0.0", "x0.1")


ATTENTION = """(float[b, n, 4] a, float[b, n, 4] k) => (float[b, n, 4] y) {
    t = Transpose<perm = [0, 2, 1]>(k)  s = MatMul(a, t)  y = MatMul(s, k) }"""


@pytest.mark.parametrize("is_file", [False, True])
def test_one_name_for_two_sizes(rng, is_file, tmp_path):
    source = parsed(ATTENTION)
    onnx.save(source, tmp_path / "m.onnx")
    model = ferrule.compile(tmp_path / "m.onnx" if is_file else source)
    for queries, keys in [(3, 3), (1, 6), (5, 2)]:
        feeds = {"a": normal(rng, 2, queries, 4), "k": normal(rng, 2, keys, 4)}
        assert_close([*model.run(feeds), model(*feeds.values())], run_peer(source, feeds) * 2)
    with pytest.raises(ferrule.InvalidValueError, match='input "k"'):
        model(normal(rng, 2, 3, 4), normal(rng, 3, 3, 4))
    assert pickle.loads(pickle.dumps(model)).inputs == model.inputs


def test_names_that_the_user_gave_hold_and_a_changed_file_is_not_read(rng, tmp_path):
    onnx.save(parsed(ATTENTION), tmp_path / "m.onnx")
    models = [
        ferrule.compile(parsed(ATTENTION), shapes={"a": ("b", "n", 4)}),
        ferrule.compile(tmp_path / "m.onnx"),
    ]
    onnx.save(parsed(ATTENTION.replace("MatMul(s, k)", "Neg(k)")), tmp_path / "m.onnx")
    for model in models:
        with pytest.raises(ferrule.InvalidValueError, match='input "k"'):
            model(normal(rng, 2, 1, 4), normal(rng, 2, 6, 4))


def test_feeding_an_initializer(rng):
    source, (x, w, other) = parsed("(float[3] x, float[3] w) => (y) { y = Mul(x, w) }"), normal(rng, 3, 3)
    source.graph.initializer.append(numpy_helper.from_array(w, "w"))
    model = ferrule.compile(source)
    assert [port.name for port in model.inputs] == ["x"]
    assert_close([*model.run({"x": x, "w": other}), model(x)], [x * other, x * w])
    assert_close([ferrule.compile(source, inputs=["w"])(x, other)], [x * other])
    with pytest.raises(ferrule.InvalidValueError, match="no input 'z'"):
        model.run({"x": x, "z": other})


def test_branches_of_different_ranks_can_be_saved(rng, tmp_path):
    """This is how PyTorch exports `squeeze` of an open size."""
    source = parsed(
        """(float[2, n] x) => (y) {
        one = Constant<value = int64[1] {1}>()  size = Shape<start = 1>(x)  is_one = Equal(size, one)
        v = If(is_one) <then_branch = a () => (s) { s = Squeeze(x, one) },
                        else_branch = b () => (i) { i = Identity(x) }>
        p = Softmax(v)  y = Flatten(p) }""",
        opset=15,
    )
    ferrule.compile(source).save(tmp_path / "m.frl")
    for model in (ferrule.load(tmp_path / "m.frl"), ferrule.compile(source, executor="graph")):
        for x in (normal(rng, 2, 1), normal(rng, 2, 3)):
            assert_close([model(x)], run_peer(source, {"x": x}))


def test_a_long_size_formula_gets_a_short_name(rng):
    g = Graph()
    x = g.input(normal(rng, 1, 1, 99), [1, 1, "number_of_samples"])
    y = g.MaxPool(g.MaxPool(x, kernel_shape=[5], strides=[3]), kernel_shape=[3], strides=[2], ceil_mode=1)
    y = g.Concat(y, g.Slice(x, [3], [50], [2]), axis=2)
    model = check(g, y, g.Neg(y))
    assert [port.shape for port in model.outputs] == [(1, 1, f"{y}.2")] * 2
    with pytest.raises(
        ferrule.InvalidValueError, match=r"(?s)longer than spatial axis 0.*number_of_samples = 2"
    ):
        model(normal(rng, 1, 1, 2))


def test_the_command_reads_test_data_and_writes_one_array(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parsed("(float[3] a, float[3] b) => (y, z) { y = Sub(a, b)  z = Neg(a) }"), "m.onnx")
    a, b = normal(rng, 2, 3)
    onnx.save_tensor(numpy_helper.from_array(b, "b"), "input_1.pb")
    onnx.save_tensor(helper.make_tensor("", TensorProto.FLOAT, [3], a), "input_0.pb")
    words = ["run", "m.onnx", "--input", "input_1.pb", "--input", "a=input_0.pb", "-o", "y.npy"]
    assert "holds one array, and the model has 2" in command(*words, status=1)
    command(*words, "--output-name", "y")
    assert_close([np.load("y.npy")], [a - b])


def test_the_command_takes_a_name_on_the_hub(tmp_path, monkeypatch):
    """The hub's cache stands in for the hub."""
    folder, revision = tmp_path / "hub/models--some--model", "0" * 40
    (folder / f"snapshots/{revision}/onnx").mkdir(parents=True)
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text(revision)
    onnx.save(parsed("(float[3] a) => (y) { y = Neg(a) }"), folder / f"snapshots/{revision}/onnx/model.onnx")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for name in ("some/model", "some/model/onnx/model.onnx"):
        assert '"a": float32[3]' in command("inspect", name, cwd=tmp_path)
    assert "the hub gave no" in command("inspect", "some/other", status=1, cwd=tmp_path)
    for path in ("hub/missing", "some/model.onnx"):
        assert "No such file" in command("inspect", path, status=1, cwd=tmp_path)
