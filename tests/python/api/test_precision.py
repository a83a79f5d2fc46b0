"""`precision=`: int8 from samples within a tolerance, and 16-bit weights."""

import subprocess

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper

import ferrule
from devices import GPUS, compile_for
from graphs import Graph, generators_met, kernel_precisions, normal, run_peer

# The compiler times no target with borrowed tiles, so no result here depends on the clock.
UNTIMED, AMX = "cpu/tiles=x86-64-v3", "cpu/tiles=x86-64-v4+amx"


def error_of(got, want):
    return np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want.astype(np.float64))


def worst_error(compiled, model, inputs):
    return max(max(map(error_of, compiled.run(x), run_peer(model, x))) for x in inputs)


def convolutional(rng):
    g = Graph()

    def conv(x, filters, channels, taps, **attributes):
        weights = normal(rng, filters, channels, taps, taps) * (2 / channels) ** 0.5 / taps
        return g.Relu(g.Conv(x, weights, normal(rng, filters) / 9, pads=[taps // 2] * 4, **attributes))

    x = conv(g.input(normal(rng, 1, 3, 32, 32), ["n", 3, 32, 32]), 64, 3, 3, strides=[2, 2])
    y = conv(
        conv(conv(conv(x, 64, 64, 3), 128, 64, 1), 128, 1, 3, group=128, name="depthwise"), 64, 32, 1, group=4
    )
    return g.model(g.Add(x, y)), lambda count: [{"x0": normal(rng, 1, 3, 32, 32)} for _ in range(count)]


def dense(rng, outlier=1.0):
    """One channel between its layers is `outlier` times as large as the others, and counts for no more."""
    g, gains = Graph(), np.float32([outlier, *[1] * 255])
    x = g.MatMul(g.input(normal(rng, 40, 128), ["rows", 128]), normal(rng, 128, 256) / 11 * gains)
    y = g.MatMul(g.Relu(x), normal(rng, 256, 128) / 16 / gains[:, None])
    return g.model(y), lambda count: [{"x0": normal(rng, 40, 128)} for _ in range(count)]


@pytest.fixture(params=["x86-64-v3", "x86-64-v4+vnni", "x86-64-v4+amx", "aarch64+dotprod", "aarch64"])
def other_machine(request):
    return f"cpu/tiles={request.param}"


def test_int8_holds_its_tolerance_on_unseen_inputs(rng, other_machine, tmp_path, capsys):
    model, samples = convolutional(rng)
    compiled = ferrule.compile(model, other_machine, precision="int8", calibration=samples(12), tolerance=0.1)
    assert 1e-3 < worst_error(compiled, model, samples(8)) < 0.1
    wanted = "float32, weights int8" if other_machine.endswith("aarch64") else "int"
    assert any(kind.startswith(wanted) for kind in kernel_precisions(compiled, tmp_path))
    assert 'faster in floats: node "depthwise"' in capsys.readouterr().err


def test_a_tighter_tolerance_gives_layers_more_bits(rng, tmp_path, capsys):
    model, samples = dense(rng)
    for tolerance, kinds in ((0.1, {"int8"}), (0.003, {"int16"})):
        compiled = ferrule.compile(
            model, UNTIMED, precision="int8", calibration=iter(samples(8)), tolerance=tolerance
        )
        assert worst_error(compiled, model, samples(8)) < tolerance
        assert kernel_precisions(compiled, tmp_path) == kinds
    report = capsys.readouterr().err
    assert "on 2 held-out samples, within 0.003" in report
    assert "2 in int16, for the tolerance" in report


def test_a_matrix_unit_takes_bf16_where_bytes_are_too_coarse(rng, capsys):
    model, samples = dense(rng)
    compiled = ferrule.compile(model, AMX, precision="int8", calibration=samples(8), tolerance=0.006)
    assert 1e-3 < worst_error(compiled, model, samples(8)) < 0.006
    assert "2 in bfloat16, for the tolerance" in capsys.readouterr().err


def test_the_file_is_a_quarter_of_the_size(rng, tmp_path):
    g, ids = Graph(), rng.integers(2000, size=(9, 30))
    rows = g.Gather(normal(rng, 2000, 256), g.input(ids[0]))
    model = g.model(g.MatMul(rows, normal(rng, 256, 1024)))
    ferrule.compile(model, UNTIMED, precision="int8", calibration=list(ids[1:]), tolerance=0.05).save(
        tmp_path / "m.frl"
    )
    assert worst_error(ferrule.load(tmp_path / "m.frl"), model, [g.feeds]) < 0.05
    assert (tmp_path / "m.frl").stat().st_size < 0.28 * model.ByteSize()


def test_smoothing_keeps_a_layer_with_an_outlier_in_bytes(rng, tmp_path):
    model, samples = dense(rng, outlier=60)
    compiled = ferrule.compile(model, UNTIMED, precision="int8", calibration=samples(16), tolerance=0.12)
    assert worst_error(compiled, model, samples(8)) < 0.12
    assert kernel_precisions(compiled, tmp_path) == {"int8"}


@pytest.mark.parametrize("channels", [48, 96, 384])
@pytest.mark.parametrize("tiles", ["x86-64-v3", "x86-64-v4+vnni", "aarch64+dotprod"])
def test_rows_with_outliers_in_any_channel_are_rotated(rng, tiles, channels, tmp_path):
    def rows(count):
        x = normal(rng, count, channels) * np.float32(rng.uniform(0.01, 1, (count, 1)))
        x[np.arange(count), rng.integers(channels, size=count)] *= 30
        return x

    g, weights = Graph(), [normal(rng, channels, 256) for _ in range(2)]
    x = g.input(rows(40), ["rows", channels])
    source, samples = g.model(*(g.MatMul(x, w) for w in weights)), [rows(40) for _ in range(8)]
    model = ferrule.compile(
        source, f"cpu/tiles={tiles}", precision="int8", calibration=samples, tolerance=0.03
    )
    model.save(tmp_path / "m.frl")
    listing = subprocess.check_output(["ferrule", "inspect", "--kernels", tmp_path / "m.frl"], text=True)
    assert listing.count("rotate_rows") == 1
    assert kernel_precisions(model, tmp_path) == {"uint8", "int8"}

    # Each row has its own scale, so none is clipped or spoilt by another.
    given = rows(33) * 1000
    given[7, 5] = np.nan
    for got, w in zip(model.run({x: given}), weights, strict=True):
        assert np.isnan(got[7]).all()
        assert max(map(error_of, np.delete(got, 7, 0), np.delete(given @ w, 7, 0))) < 0.03


@pytest.mark.parametrize("is_pointwise", [False, True])
@pytest.mark.parametrize("tiles", ["x86-64-v3", "x86-64-v4+vnni"])
def test_rows_of_very_different_sizes_get_their_own_scales_in_16_bits(rng, tiles, is_pointwise, tmp_path):
    def rows(count):
        return normal(rng, 1, count, 250) * np.float32(10 ** rng.uniform(-3, 3, (count, 1)))

    # The first column is as long as any can be, and the first row below lies right along it.
    g, w = Graph(), normal(rng, 250, 256)
    w[:, 0] = 1
    x = g.input(rows(200), [1, "rows", 250])
    if is_pointwise:
        y = g.Transpose(g.Conv(g.Transpose(x, perm=[0, 2, 1]), w.T[..., None].copy()), perm=[0, 2, 1])
    else:
        y = g.MatMul(x, w)
    source, samples = g.model(g.LpNormalization(y)), [rows(200) for _ in range(8)]
    model = ferrule.compile(
        source, f"cpu/tiles={tiles}", precision="int8", calibration=samples, tolerance=0.002
    )
    assert kernel_precisions(model, tmp_path) == {"int16"}

    given = rows(33) * 1000
    given[0, 0], given[0, 7, 5] = 1, np.nan
    got, want = model(given)[0], run_peer(source, {x: given})[0][0]
    assert np.isnan(got[7]).all()
    assert max(map(error_of, np.delete(got, 7, 0), np.delete(want, 7, 0))) < 0.002


def test_a_generator_may_reuse_its_array(rng):
    model, samples = dense(rng)

    def shrinking():
        x = np.empty((40, 128), np.float32)
        for scale in (1, 1, 1, 1, 1, 1, 0.2):
            x[:] = normal(rng, 40, 128) * scale
            yield x

    compiled = ferrule.compile(model, precision="int8", calibration=shrinking(), tolerance=0.1)
    assert worst_error(compiled, model, samples(4)) < 0.1


def test_layers_in_branches(rng, capsys):
    g = Graph()
    x, flag = g.input(normal(rng, 40, 128)), g.input(np.array(True))

    def branch(name):
        node = helper.make_node("MatMul", [x, g.weight(normal(rng, 128, 256))], [name], name)
        return helper.make_graph(
            [node], name, [], [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)]
        )

    model = g.model(g.If(flag, then_branch=branch("taken"), else_branch=branch("other")))
    samples = [(normal(rng, 40, 128), True) for _ in range(4)]
    compiled = ferrule.compile(model, UNTIMED, precision="int8", calibration=samples, tolerance=0.05)
    assert 1e-3 < worst_error(compiled, model, [g.feeds]) < 0.05
    assert worst_error(compiled, model, [g.feeds | {flag: np.array(False)}]) < 1e-5
    assert 'no sample reaches them: node "other"' in capsys.readouterr().err


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_pytorch_module_takes_its_own_arguments(dtype):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(128, 256), torch.nn.GELU(), torch.nn.Linear(256, 96)).to(
        dtype
    )
    x, *samples = torch.randn(9, 40, 128).to(dtype)
    model = ferrule.compile(
        module, UNTIMED, example_inputs=(x,), precision="int8", calibration=[(s,) for s in samples]
    )
    assert 1e-3 < error_of(model(x), module(x).detach().numpy()) < 2e-2


def test_a_model_with_nothing_to_gain_is_left_as_it_is(rng, capsys):
    g = Graph()
    model = g.model(g.Exp(g.input(normal(rng, 5))))
    assert (
        worst_error(ferrule.compile(model, precision="int8", calibration=[g.feeds]), model, [g.feeds]) < 1e-6
    )
    assert "no layer gains" in capsys.readouterr().err


GOOD = np.ones((3, 128), np.float32) * np.float32(np.arange(128) % 7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration": None}, "int8 needs calibration samples"),
        ({"calibration": []}, "there are no calibration samples"),
        ({"calibration": {"x0": GOOD}}, "must be an iterable of samples"),
        ({"calibration": [GOOD, GOOD[:, :5]]}, 'calibration sample 1: .*"x0"'),
        ({"calibration": [{"y": GOOD}]}, "calibration sample 0: the model has no input 'y'"),
        ({"calibration": [GOOD, GOOD, GOOD * np.nan]}, 'calibration sample 2: input "x0" holds a NaN'),
        ({"tolerance": 1e-7}, "only f32 keeps every output within the tolerance of 1e-07"),
        ({"tolerance": 0}, "the tolerance must be a positive number"),
        ({"tolerance": "2%"}, "tolerance must be a number"),
        ({"precision": "int4"}, "the precisions are int8, f16 and bf16"),
        ({"precision": "f16"}, "only for the precision int8"),
        ({"executor": "debug"}, "in its own precision"),
    ],
)
def test_bad_requests(rng, options, message):
    with pytest.raises(ferrule.Error, match=message):
        ferrule.compile(dense(rng)[0], **{"precision": "int8", "calibration": [GOOD]} | options)


def test_the_command_reads_a_folder(rng, tmp_path):
    model, samples = dense(rng)
    onnx.save(model, tmp_path / "model.onnx")
    (folder := tmp_path / "samples").mkdir()
    command = [
        "ferrule",
        "compile",
        "model.onnx",
        "--precision=int8",
        "--calibration=samples",
        "--tolerance=0.05",
        f"--target={UNTIMED}",
    ]

    def run():
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stderr

    assert "no .npy or .npz files" in run()
    a, b, c, d = (sample["x0"] for sample in samples(4))
    np.save(folder / "a.npy", np.asfortranarray(a))
    np.savez(folder / "b.npz", b)
    np.savez_compressed(folder / "c.npz", x0=c)
    (folder / "._a.npy").write_text("what macOS leaves")
    assert "on 1 held-out sample, within 0.05" in run()
    assert 1e-3 < worst_error(ferrule.load(tmp_path / "model.frl"), model, samples(2)) < 0.05
    np.save(folder / "d.npy", d[:, :7])
    assert 'calibration sample "samples/d.npy"' in run()
    (folder / "c.npz").write_bytes((folder / "c.npz").read_bytes()[:-30])
    assert '"samples/c.npz" is not a .npz archive, or is truncated' in run()


@pytest.mark.parametrize("target", ["cpu", "cpu/tiles=aarch64+bf16", AMX, *GPUS])
@pytest.mark.parametrize(("precision", "rounding"), [("f16", 2**-11), ("bf16", 2**-8)])
def test_sixteen_bit_weights(rng, target, precision, rounding):
    for model, samples in (dense(rng), convolutional(rng))[: 1 if target in GPUS else 2]:
        compiled = compile_for(model, target, precision=precision)
        assert rounding / 20 < worst_error(compiled, model, samples(1)) < 2 * rounding
    if target == "cuda":
        assert ("gpu_tensor_cores", precision) in generators_met(model, target, precision)


@pytest.mark.parametrize("target", ["cpu", "cpu/tiles=x86-64-v4+bf16", "cpu/tiles=aarch64+i8mm", AMX])
@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_sixteen_bits_halve_the_file_and_keep_a_tied_table_once(rng, target, precision, tmp_path):
    g = Graph()
    table = g.weight(normal(rng, 3000, 127))
    model = g.model(g.MatMul(g.Gather(table, g.input(np.array([0, 1, 77, 2999, -2]))), g.Transpose(table)))
    ferrule.compile(model, target, precision=precision).save(tmp_path / "m.frl")
    assert (tmp_path / "m.frl").stat().st_size < 0.55 * model.ByteSize()
    assert worst_error(ferrule.load(tmp_path / "m.frl"), model, [g.feeds]) < 2**-7


@pytest.mark.parametrize("scale", [1e6, 1e-9])
def test_weights_beyond_the_range_of_f16_stay_f32(rng, scale):
    g = Graph()
    model = g.model(g.MatMul(g.input(normal(rng, 4, 64)), normal(rng, 64, 64) * scale))
    assert worst_error(ferrule.compile(model, precision="f16"), model, [g.feeds]) < 1e-6
