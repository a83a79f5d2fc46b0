"""PyTorch programs: the kinds of source, open sizes, nesting, state, control flow, and what is refused."""

import collections
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.export import Dim

import ferrule
from devices import why_missing
from torch_checks import Function, assert_same, check, normal


@pytest.fixture(autouse=True)
def seeded_weights():
    torch.manual_seed(0)


def saved(program, folder):
    torch.export.save(program, folder / "model.pt2")
    return (folder / "model.pt2").rename(folder / "model.bin")


def test_an_exported_program_its_file_and_its_bytes(tmp_path):
    module = nn.Sequential(nn.Linear(4, 3), nn.GELU())
    program = torch.export.export(module, (normal(5, 4),), dynamic_shapes=[{0: Dim("batch")}])
    path = saved(program, tmp_path)
    for source in (program, program.run_decompositions(), path, path.read_bytes()):
        model = ferrule.compile(source)
        assert model.inputs == (("input", np.float32, ("input.0", 4)),)
        for batch in (0, 1, 7):
            assert_same(model(normal(batch, 4).numpy()), module(normal(batch, 4)))
    assert ferrule.compile(path, shapes={"input": ("n", 4)}).outputs[0].shape == ("n", 3)
    assert ferrule.compile(path, shapes={"input": (1, 4)}).outputs[0].shape == (1, 3)
    with pytest.raises(ValueError, match="axis 1 of input 'input' was exported with the fixed size 4"):
        ferrule.compile(path, shapes={"input": (1, "width")})


@pytest.mark.parametrize("executor", ["graph", "vm", "debug"])
def test_a_model_keeps_the_weights_that_it_was_compiled_with(executor):
    module, x = nn.Sequential(nn.Linear(40, 50), nn.LayerNorm(50)), normal(2, 40)
    model, want = ferrule.compile(module, example_inputs=x, executor=executor), module(x)
    for parameter in module.parameters():
        parameter.data.fill_(7)
    assert_same(model(x), want)


def test_a_convolutional_network_takes_any_picture(backend):
    module = nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        nn.Conv2d(8, 8, 3, padding="same", groups=8),
        nn.GroupNorm(2, 8),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
        nn.ConvTranspose2d(8, 4, 2, 2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4, 5),
    ).eval()
    if backend != "cpu" and (reason := why_missing(backend)):
        pytest.skip(reason)
    others = [(normal(3, 3, 17, 30),), (normal(1, 3, 9, 8),)]
    check(module, normal(1, 3, 32, 32), also=others, shapes={"input": ("n", 3, "h", "w")}, target=backend)


def test_a_transformer_takes_any_length():
    module = nn.Transformer(16, 2, 1, 1, 32, batch_first=True).eval()
    shapes = {"src": ("batch", "source", 16), "tgt": ("batch", "target", 16)}
    others = [(normal(1, 1, 16), normal(1, 1, 16)), (normal(3, 19, 16), normal(3, 2, 16))]
    model = check(module, normal(2, 5, 16), normal(2, 7, 16), also=others, shapes=shapes)
    assert model.outputs == (("output0", np.float32, ("batch", "target", 16)),)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True),
        lambda: nn.LSTM(3, 4, proj_size=2, bias=False),
        lambda: nn.GRU(3, 4, 2),
        lambda: nn.RNN(3, 4, nonlinearity="relu"),
        lambda: nn.RNN(3, 4, bidirectional=True),
    ],
)
def test_a_recurrent_layer_takes_any_length(make):
    others = [(normal(1, 1, 3),), (normal(9, 6, 3),)]
    check(make(), normal(4, 5, 3), also=others, shapes={"input": ("a", "b", 3)})


def test_arithmetic_on_sizes():
    def function(x):
        n = x.shape[0]
        halves = x[: n // 2].sum() - x[-(n // 3) :].sum()
        return halves / n**0.5, torch.arange(n % 4, 2 * n, 3), x[::2], x.new_full((max(n, 6),), n / 2), n + 1

    check(function, normal(11), also=[(normal(12),), (normal(29),)], shapes={"args_0": ("n",)})


def test_sizes_that_derive_from_others():
    n = Dim("n")
    module = Function(lambda a, b: a.view(-1, 2).sum(1) + b[1:])
    program = torch.export.export(module, (normal(8), normal(5)), dynamic_shapes=[({0: 2 * n}, {0: n + 1})])
    model = ferrule.compile(program)
    assert_same(model(normal(12), normal(7)), module(normal(12), normal(7)))
    for a, b in ((13, 7), (12, 8)):
        with pytest.raises(ValueError, match="must have size"):
            model(normal(a), normal(b))


class Branching(nn.Module):
    def forward(self, x, pair):
        return x + 1 if x.shape[0] > 4 and x.shape[0] % 3 != 1 and x.shape[0] > pair[0].shape[0] else x - 1


@pytest.mark.parametrize(("is_saved", "strict"), [(False, False), (True, False), (True, True)])
def test_sizes_that_would_take_another_path_are_refused(is_saved, strict, tmp_path):
    open_size = {0: Dim.DYNAMIC}
    program = torch.export.export(
        Branching(), (normal(6), [normal(4)]), dynamic_shapes=(open_size, [open_size]), strict=strict
    )
    model = ferrule.compile(saved(program, tmp_path) if is_saved else program)
    assert_same(model(normal(8), normal(3)), normal(8) + 1)
    for x, other in ((3, 2), (7, 4), (8, 9)):
        with pytest.raises(ValueError, match="traced only for sizes where"):
            model(normal(x), normal(other))


def test_squeezing_an_open_axis_fails_where_the_rank_would_change():
    model = check(lambda x: x.squeeze(), normal(3, 1), shapes={"args_0": ("n", 1)})
    with pytest.raises(ValueError, match="squeeze would drop axis 0"):
        model(normal(1, 1))


def test_sizes_that_depend_on_data():
    def function(x, k):
        y = x.clone()
        y[x < 0] = x[x < 0] * 2
        count = k.item()
        torch._check(count >= 0)
        found = x.nonzero(), x[x > 0], x.masked_select(x[0] > 0), x[0].repeat_interleave((x[1] > 0).long())
        return y, *found, torch.ones(count), x * (x.max().item() + 1), x + (k - 9).item()

    model = check(function, normal(3, 4), torch.tensor(2), also=[(torch.zeros(3, 4), torch.tensor(0))])
    with pytest.raises(ValueError, match="-1"):
        model(normal(3, 4), -1)


Pair = collections.namedtuple("Pair", "low high")


class Nested(nn.Module):
    def forward(self, x, extra, scale=1, *, offset):
        y = (x + extra["pair"][0] * extra["pair"][1]) * scale + offset
        return {"y": y, "nothing": None, "range": Pair(y.min(), y.max())}


def test_nested_inputs_and_outputs(tmp_path):
    x, a, b = normal(3), normal(3) + 1, normal(3) + 2
    examples = {"x": x, "extra": {"pair": [x, x.numpy()]}, "scale": 3, "offset": x}
    model = ferrule.compile(Nested(), example_inputs=examples)
    assert [port.name for port in model.inputs] == ["x", "extra_pair_0", "extra_pair_1", "offset"]
    assert [port.name for port in model.outputs] == ["y", "range_low", "range_high"]
    want = Nested()(x, {"pair": [a, b]}, 3, offset=b)
    assert_same(model(x, {"pair": [a, b]}, 3, offset=b), want)
    assert_same(model(x, a, b, b), want)
    model.save(tmp_path / "model.frl")
    assert_same(ferrule.load(tmp_path / "model.frl")(x, a, b, b), want)
    with pytest.raises(ValueError, match="'scale' was compiled in as 3, and cannot be 4"):
        model(x, {"pair": [a, b]}, 4, offset=b)
    with pytest.raises(ValueError, match="missing input 'extra_pair_1'"):
        model(x, {"pair": [a]}, offset=b)
    chosen = ferrule.compile(Nested(), example_inputs=examples, outputs=["range_high"])
    assert_same(chosen(x, a, b, b), want["range"].high)


def test_a_submodules_result_can_be_an_output():
    module, x = nn.Sequential(nn.Linear(4, 3), nn.ReLU(inplace=True), nn.GRU(3, 2)), normal(5, 4)
    model = ferrule.compile(module, example_inputs=x, outputs=["0", "2", "output1"])
    assert [port.name for port in model.outputs] == ["0", "2_0", "2_1", "output1"]
    assert_same(model(x), [module[0](x), module(x), module(x)[1]])


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))
        self.norm = nn.BatchNorm1d(3)

    def forward(self, x):
        self.total[1:] += x.sum(0)[1:]
        return self.norm(x) * self.total


def test_buffers_that_change_are_inputs_and_outputs():
    module, x = Counter(), normal(5, 3)
    model = ferrule.compile(module, example_inputs=x)
    names = tuple(name for name, _ in module.named_buffers())
    assert model.optional_inputs == names == tuple(port.name for port in model.outputs[1:])
    first, state = model.run({"x": x}), []
    for step in range(3):
        y, *state = model(x + step, *state)
        assert_same([y, *state], [module(x + step), *module.buffers()])
    assert_same(first, [torch.from_numpy(array) for array in model(x)])


def test_an_input_that_changes_is_also_an_output():
    x = normal(4)
    model = ferrule.compile(Function(lambda x: x.mul_(2).sum()), example_inputs=x)
    assert [port.name for port in model.outputs] == ["output0", "args_0"]
    assert_same(model(x), [2 * normal(4).sum(), 2 * normal(4)])
    assert torch.equal(x, normal(4))


class Choice(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def forward(self, x):
        y = torch.cond(x.sum() > 0, lambda x: self.layer(x[1:]), lambda x: torch.cat([x, x.cos()]), (x,))
        return torch.cond(x.shape[0] > 4, torch.sin, torch.exp, (y,))


@pytest.mark.parametrize("executor", ["auto", "debug"])
def test_cond(executor):
    others = [(normal(n, 3).abs() * sign,) for n in (3, 6) for sign in (1, -1)]
    check(Choice(), normal(5, 3), also=others, shapes={"x": ("n", 3)}, executor=executor)


def test_while_loop():
    def function(x, limit):
        def step(i, y):
            return i + 1, torch.cond(y.sum() > 9, lambda y: y * 1.5, lambda y: y + x.abs(), (y,))

        return torch.while_loop(lambda i, y: y.sum() < limit, step, (torch.tensor(0), x * 0))

    others = [(normal(7), torch.tensor(1e4)), (normal(1), torch.tensor(-1.0))]
    check(function, normal(4), torch.tensor(20.0), also=others, shapes={"args_0": ("n",)})


def test_scan_and_map():
    def function(xs):
        last, totals = scan(lambda total, x: (total * 0.5 + x, total.sum()), torch.zeros(3), xs)
        return last, totals, map_rows(lambda x, y: x * y, xs, last)

    check(function, normal(4, 3), also=[(normal(9, 3),)], shapes={"args_0": ("n", 3)})


def test_slices_and_loops_on_integers_from_data():
    def function(x, bounds):
        start, end = bounds.tolist()
        _, total = torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y + x[i] * i), (0, x[0] * 0))
        return x[start:end], x[start], total

    others = [(normal(4, 2), torch.tensor(bounds)) for bounds in ([-3, 9], [3, 1])]
    check(function, normal(4, 2), torch.tensor([1, 3]), also=others)


def test_an_index_out_of_range_names_its_module():
    model = check(nn.Sequential(nn.Embedding(5, 2)), torch.tensor([0, 4]))
    for index in (5, -1):
        with pytest.raises(IndexError, match='module "0"'):
            model([0, index])


def test_all_missing_operators_are_named_at_once():
    class Unusual(nn.Module):
        def forward(self, x):
            torch.special.bessel_j0(x)  # Nothing needs this one.
            y = torch.cond(x.sum() > 0, torch.special.airy_ai, torch.sin, (x,))
            return torch.linalg.cholesky_ex(y)[0], torch.complex(x, x).tan().real

    with pytest.raises(ferrule.UnsupportedError) as caught:
        ferrule.compile(Unusual(), example_inputs=normal(2, 2))
    names = "aten.linalg_cholesky_ex, aten.special_airy_ai, aten.tan on complex numbers"
    assert str(caught.value).splitlines()[0].endswith(f"supported: {names}")
    assert f"{__file__}, line" in str(caught.value)


X = normal(2, 4)


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        (nn.ReLU(), {}, ValueError, "needs example_inputs"),
        (X, {}, TypeError, "must be an nn.Module or an ExportedProgram, not Tensor"),
        (nn.ReLU(), {"example_inputs": (X, X)}, TypeError, "do not fit ReLU.forward"),
        (nn.ReLU(), {"example_inputs": X, "shapes": {"x": (2, 4)}}, ValueError, "its inputs are 'input'"),
        (nn.ReLU(), {"example_inputs": X, "shapes": {"input": (2,)}}, ValueError, "has 2 axes"),
        (nn.ReLU(), {"example_inputs": X, "outputs": ["y"]}, ValueError, "its outputs are 'output0'"),
        (nn.ReLU(), {"example_inputs": X.to_sparse()}, NotImplementedError, "sparse"),
        (nn.Identity(), {"example_inputs": X.cfloat()}, NotImplementedError, "complex64"),
        (Function(torch.fft.fft), {"example_inputs": X}, NotImplementedError, "an output cannot be complex"),
        (nn.Dropout(), {"example_inputs": X}, NotImplementedError, r"call eval\(\)"),
        (nn.Linear(4, 1), {"example_inputs": X, "shapes": {"input": (2, "n")}}, ValueError, "cannot trace"),
        (Function(lambda x: x if x.sum() > 0 else -x), {"example_inputs": X}, ValueError, "data-dependent"),
        (Function(lambda x: None), {"example_inputs": X}, ValueError, "returns no tensors"),
        (nn.Linear(4, 1, device="meta"), {"example_inputs": X.to("meta")}, ValueError, "has no values"),
    ],
)
def test_mistakes(source, options, error, message):
    with pytest.raises(error, match=message) as caught:
        ferrule.compile(source, **options)
    assert isinstance(caught.value, ferrule.Error)


def test_a_damaged_file_and_one_without_pytorch(tmp_path):
    path = saved(torch.export.export(nn.ReLU(), (X,)), tmp_path)
    script = f"import sys, ferrule; sys.modules['torch'] = None; ferrule.compile({str(path)!r})"
    assert (
        "needs PyTorch installed"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )
    with pytest.raises(ferrule.FormatError, match="PyTorch cannot read"):
        ferrule.compile(path.read_bytes().replace(b"graph_module", b"graph_nodule"))


def test_a_cache_of_transformers_among_the_outputs():
    import transformers

    torch.manual_seed(0)
    network = transformers.GPT2LMHeadModel(
        transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=2, n_head=2)
    ).eval()
    ids = torch.tensor([[1, 5, 2]])
    model = ferrule.compile(network, example_inputs=ids)
    want = network(ids)
    assert [port.name for port in model.outputs[:2]] == ["logits", "cache_0_key"]
    assert_same(model(ids), [want.logits, [(layer.keys, layer.values) for layer in want[1].layers]])


def test_a_singular_matrix_fails_the_run():
    model = ferrule.compile(Function(torch.linalg.inv), example_inputs=torch.eye(2))
    with pytest.raises(ferrule.InvalidValueError, match="singular"):
        model([[1, 2], [2, 4]])


def test_another_version_of_pytorch_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.4.1+cpu")
    with pytest.raises(ferrule.UnsupportedError, match=r"2\.11 to 2\.14, and this is 2\.4\.1"):
        ferrule.compile(nn.ReLU(), example_inputs=X)
