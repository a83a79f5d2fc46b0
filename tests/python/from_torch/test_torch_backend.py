"""`torch.compile(model, backend="ferrule")`."""

import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional

import ferrule
from torch_checks import TOLERANCES, normal


@pytest.fixture(autouse=True)
def runs(monkeypatch):
    """The arrays that went into each run of a model, and those that came out."""
    torch.manual_seed(0)
    torch.compiler.reset()
    seen, run = [], ferrule.Model.run

    def recording(model, inputs):
        seen.append((model, list(inputs.values()), run(model, inputs)))
        return seen[-1][2]

    monkeypatch.setattr(ferrule.Model, "run", recording)
    return seen


def assert_close(got, want):
    torch.testing.assert_close(got, want, **TOLERANCES[torch.float32])


def test_the_entry_point_needs_no_import():
    script = """
import sys, torch
assert "ferrule" not in sys.modules
print(torch.compile(lambda x: x * 2, backend="ferrule")(torch.ones(1)), "ferrule" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "tensor([2.]) True\n"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_weights_are_packed_and_no_other_tensor_is_copied(runs, dtype):
    layer, x = nn.Linear(4, 3, dtype=dtype), normal(2, 4).to(dtype)
    y = torch.compile(layer, backend="ferrule")(x)
    torch.testing.assert_close(y, layer(x), **TOLERANCES[dtype])
    ((_, inputs, outputs),) = runs
    assert [array.ctypes.data for array in inputs] == [x.data_ptr()]
    assert outputs[0].ctypes.data == y.data_ptr()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(4, 24, 3, padding=1), nn.LayerNorm(8)

    def forward(self, x):
        q, k, v = self.conv(x).transpose(1, 2).unsqueeze(1).chunk(3, -1)
        y = self.norm(functional.scaled_dot_product_attention(q, k, v, is_causal=True))
        return {"y": y / x.shape[2], "length": x.shape[2] + 1}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_one_compile_serves_any_length(runs, mode):
    module = Block()
    compiled = torch.compile(module, backend="ferrule", dynamic=True, options={"threads": 1})
    for length in (5, 9, 30):
        with mode():
            assert_close(compiled(normal(2, 4, length)), module(normal(2, 4, length)))
    assert len(runs) == 3
    assert len({model for model, _, _ in runs}) == 1


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_new_weights_are_seen_in_any_mode_and_at_any_length(mode):
    module = Block()
    compiled = torch.compile(module, backend="ferrule", dynamic=True, options={"threads": 1})
    for length in (5, 9, 30):
        module.conv.weight.data[0] += 1
        with mode():
            assert_close(compiled(normal(2, 4, length)), module(normal(2, 4, length)))


def lend_to_numpy(layer):
    layer.weight = nn.Parameter(torch.from_numpy(layer.weight.detach().numpy().copy()))


CHANGES = {
    "in place": lambda layer: layer.weight.detach().mul_(2),
    "through data": lambda layer: layer.weight.data[0].add_(1),
    "new data": lambda layer: setattr(layer.weight, "data", layer.weight.data + 1),
    "new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(layer.weight + 1)),
    "through numpy": lambda layer: layer.weight.detach().numpy().fill(3),
    "state dict": lambda layer: layer.load_state_dict(nn.Linear(4, 3).state_dict()),
}


@pytest.mark.parametrize("prepare", [id, lend_to_numpy, nn.Module.share_memory])
@pytest.mark.parametrize("change", CHANGES)
def test_weights_are_packed_again_only_when_they_change(runs, change, prepare):
    layer, x = nn.Linear(4, 3), normal(16, 4)
    prepare(layer)
    compiled = torch.compile(layer, backend="ferrule")
    for step in (id, lambda layer: layer.weight.data_ptr(), CHANGES[change], id):
        step(layer)
        assert_close(compiled(x), layer(x))
    first, second, third, fourth = (model for model, _, _ in runs)
    assert first is second is not third is fourth
    assert all(len(inputs) == 1 for _, inputs, _ in runs)


def test_weights_that_pytorch_owns_are_read_once(monkeypatch):
    layer, x = nn.Linear(4, 3), normal(16, 4)
    compiled = torch.compile(layer, backend="ferrule")
    want = compiled(x)
    monkeypatch.delattr(ferrule._core, "checksum")
    assert_close(compiled(x), want)


def test_a_matrix_that_cannot_be_watched_is_an_input_for_a_few_rows(runs):
    layer, x = nn.Linear(4, 3), normal(2, 4)
    lend_to_numpy(layer)
    assert_close(torch.compile(layer, backend="ferrule")(x), layer(x))
    assert {array.ctypes.data for array in runs[0][1]} == {x.data_ptr(), layer.weight.data_ptr()}


def test_a_change_is_seen_by_every_graph_that_has_the_weight():
    layer, x = nn.Linear(4, 3), normal(16, 4)
    functions = lambda x: layer(x).sin(), lambda x: layer(x).cos()
    pairs = [(torch.compile(function, backend="ferrule"), function) for function in functions]
    for _ in range(2):
        for compiled, function in pairs:
            assert_close(compiled(x), function(x))
        layer.weight.data.add_(1)


def test_modules_that_share_a_graph_keep_their_own_weights(runs):
    layers, x = [nn.Linear(4, 3) for _ in range(5)], normal(16, 4)
    compiled = torch.compile(lambda layer, x: layer(x), backend="ferrule")
    for layer in layers * 2:
        assert_close(compiled(layer, x), layer(x))
    assert [model for model, _, _ in runs[:5]] == [model for model, _, _ in runs[5:]]


def test_a_weight_that_keeps_changing_becomes_an_input(runs):
    layer, x = nn.Linear(4, 3), normal(16, 4)
    compiled = torch.compile(layer, backend="ferrule")
    for _ in range(8):
        layer.bias.data.add_(1)
        assert_close(compiled(x), layer(x))
    assert len({model for model, _, _ in runs}) == 4
    assert [array.shape for array in runs[-1][1]] == [(3,), (16, 4)]


@pytest.mark.parametrize("is_norm_first", [False, True])
def test_the_fused_layers_that_pytorch_picks_without_gradients(is_norm_first):
    activation = "gelu" if is_norm_first else "relu"
    layer = nn.TransformerEncoderLayer(
        8, 2, 16, 0, activation, batch_first=True, norm_first=is_norm_first
    ).eval()

    def function(x, padding, future):
        encoded = layer(x), layer(x, src_key_padding_mask=padding), layer(x, future)
        return encoded, layer.self_attn(x, x, x, padding), layer.self_attn(x, x, x, need_weights=False)[0]

    inputs = normal(2, 3, 8), torch.arange(6).view(2, 3) == 2, torch.ones(3, 3).triu(1).bool()
    with torch.no_grad():
        assert_close(torch.compile(function, backend="ferrule")(*inputs), function(*inputs))


def test_numbers_that_change_and_complex_tensors():
    def function(x, factor, z):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * factor,)), z * z

    compiled, z = torch.compile(function, backend="ferrule"), torch.view_as_complex(normal(3, 2))
    for factor in (1.5, 2.5, 3.5):
        assert_close(compiled(normal(4), factor, z), function(normal(4), factor, z))


def test_graph_breaks_views_and_writes_in_place(runs):
    def function(x, total, n):
        total[1:] += x.t()[0, 1:]
        y = x.t() * n
        if y.sum() > 0:
            y = y.t().view(-1).cos()
        return y, x[1], total

    compiled, ours, theirs = torch.compile(function, backend="ferrule"), torch.zeros(3), torch.zeros(3)
    for n in (2, -3, 4):
        x = normal(3, 4).abs()
        got = compiled(x, ours, n)
        assert_close(got, function(x, theirs, n))
        assert got[1].data_ptr() == x[1].data_ptr()
    assert len(runs) > 3


def test_gradients_are_refused():
    layer = nn.Linear(2, 1)
    y = torch.compile(layer, backend="ferrule")(normal(2))
    with pytest.raises(ferrule.UnsupportedError, match="computes no gradients"):
        (y + layer.bias).backward()


@pytest.mark.parametrize(
    "function",
    [
        lambda changed, x: changed.add_(x),
        lambda changed, x: changed[1:].mul_(3).sum(),
        lambda changed, x: (changed.copy_(x), None)[1],
    ],
)
@pytest.mark.parametrize("make", [lambda x: x * 2, lambda x: (x * 2)[:], lambda x: x.detach() * 2])
def test_gradients_through_a_changed_input_are_refused(function, make):
    x = normal(3).requires_grad_()
    ours, theirs = make(x), make(x)
    assert_close(torch.compile(function, backend="ferrule")(ours, x), function(theirs, x))
    assert_close(ours, theirs)
    assert ours.requires_grad == theirs.requires_grad
    if theirs.requires_grad:
        with pytest.raises(ferrule.UnsupportedError, match="computes no gradients"):
            (ours + x).sum().backward()


def test_an_input_that_is_only_read_keeps_its_gradient_and_a_parameter_can_be_updated():
    def function(y, weights):
        with torch.no_grad():
            weights.sub_(y)
        return y[0]

    x, weights = normal(3).requires_grad_(), nn.Parameter(torch.zeros(3))
    y = x * 2
    first = torch.compile(function, backend="ferrule")(y, weights)
    (y + weights).sum().backward()
    assert_close((x.grad, weights.grad, weights), (torch.full((3,), 2.0), torch.ones(3), -y))
    with pytest.raises(RuntimeError, match="is a view and is being modified inplace"):
        first.mul_(5)


def test_a_change_of_gradient_mode_lasts():
    def function(x):
        torch.set_grad_enabled(False)
        return x + 1

    with torch.enable_grad():
        torch.compile(function, backend="ferrule")(normal(2))
        assert not torch.is_grad_enabled()


def test_tensor_literals():
    def function(x):
        scaled = x * torch.tensor(2.0) + torch.tensor([1.0, 2.0, 3.0]).mul_(x[0])
        phases = (x * torch.tensor(1 + 2j)).imag
        return scaled, phases, x[[2, 0]], torch.tensor([4, 5]), torch.tensor([0.5], dtype=torch.bfloat16)

    compiled = torch.compile(function, backend="ferrule", fullgraph=True)
    for _ in range(2):
        results = compiled(normal(3))
        assert_close(results, function(normal(3)))
        for result in results:
            result.zero_()


def written_through_a_view(x):
    y = x + 1
    row = y[1]
    row.mul_(2)
    return y, row


SHARING = {
    "views of one result": lambda x: ((y := x + 1)[0], y.t(), y.view(-1)[1::2]),
    "a result and its view": lambda x: (y := x.t() * 2, y[1:], y.detach(), y),
    "pieces": lambda x: (*(y := x + 1).split(2, 1), *y.unbind(), y.diagonal()),
    "another dtype": lambda x: (y := x + 1, y.view(torch.int32), torch.view_as_complex(y.view(-1, 2))),
    "within one result": lambda x: ((x[0] + 1).expand(2, -1), (x + 2).unfold(1, 2, 1)),
    "views of an input": lambda x: (x[1], x.t()[1:], x[:, x.shape[0] :], x + 1),
    "views of a changed input": lambda x: (x.clone(), x.mul_(2)[1], x.t()),
    "a write": written_through_a_view,
    "equal but apart": lambda x: (x + 1, x + 1, x.clone(), x.clone(), torch.zeros(3), torch.zeros(3)),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", SHARING)
def test_results_share_memory_as_in_pytorch(name, dynamic):
    compiled = torch.compile(SHARING[name], backend="ferrule", dynamic=dynamic, fullgraph=True)
    x, y = normal(3, 4), normal(3, 4)
    ours, theirs = (x, *compiled(x)), (y, *SHARING[name](y))
    for i, pair in enumerate(zip(ours, theirs, strict=True)):
        assert_close(ours, theirs)
        for tensor in pair:
            tensor[(-1,) * tensor.ndim] = 100 + i
    assert_close(ours, theirs)


@pytest.mark.parametrize(
    "function",
    [
        lambda z: (z * 2, z + z.conj(), z.imag + 1, z @ z.mH, z.clone(), z.resolve_conj(), z.sum()),
        lambda z: (z.conj(), z.conj().imag, z.imag, z[0], z.mH),
        lambda z: ((y := z * 2).conj(), y.conj().imag, (z * 3).conj(), (z * 4).conj().imag),
        lambda z: z.mul_(1j) + 1,
    ],
)
def test_lazily_conjugated_and_negated_tensors(function):
    compiled = torch.compile(function, backend="ferrule")
    for view in (torch.conj, torch._neg_view, torch.detach):
        ours, theirs = (view(torch.view_as_complex(normal(3, 3, 2))) for _ in range(2))
        assert_close((compiled(ours), ours), (function(theirs), theirs))


def test_a_lazily_negated_real_tensor():
    def function(x):
        return x + 0.5, x[1:], x.t().clone(), x @ x, x.mul_(2).sum()

    ours, theirs = (torch.view_as_complex(normal(3, 3, 2)).conj().imag for _ in range(2))
    assert_close((torch.compile(function, backend="ferrule")(ours), ours), (function(theirs), theirs))


@pytest.mark.parametrize("dynamic", [False, True])
def test_interpolation_follows_pytorchs_kernels(dynamic):
    def function(x):
        modes = "nearest", "nearest-exact", "bilinear", "bicubic"
        return [functional.interpolate(x, scale_factor=(1.1, 2.1), mode=mode) for mode in modes]

    compiled = torch.compile(function, backend="ferrule", dynamic=dynamic)
    for x in (normal(2, 3, 7, 8), normal(2, 3, 12, 13)):
        assert_close(compiled(x), function(x))


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x: torch.special.zeta(x, x), None, "not supported: aten.special_zeta"),
        (torch.sin, {"speed": 11}, "no option 'speed'"),
    ],
)
def test_mistakes(function, options, message):
    with pytest.raises(RuntimeError, match=message):
        torch.compile(lambda x: function(x), backend="ferrule", options=options)(normal(2))
