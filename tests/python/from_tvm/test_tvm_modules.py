"""`relax.frontend.nn`, beside the same layers in PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import ferrule
from ferrule import tvm
from ferrule.tvm import relax
from ferrule.tvm.relax.frontend import nn

F32 = "float32"


def close(got, want):
    np.testing.assert_allclose(np.asarray(got), want.detach().numpy(), rtol=1e-4, atol=1e-5, strict=True)


def random_like(module, rng):
    for weight in module.parameters():
        weight.data = rng.standard_normal(weight.shape, np.float32) / 2
    return {name: torch.from_numpy(x.data.numpy()) for name, x in module.named_parameters()}


@pytest.mark.parametrize(
    ("ours", "theirs", "arguments", "shape"),
    [
        (nn.Linear, torch.nn.Linear, (4, 3), (2, 5, 4)),
        (nn.Linear, torch.nn.Linear, (4, 3, False), (4,)),
        (nn.Conv1D, torch.nn.Conv1d, (4, 6, 3, 2, 1, 1, 2), (2, 4, 9)),
        (nn.Conv2D, torch.nn.Conv2d, (3, 5, (3, 2), 1, 2, 2), (1, 3, 7, 6)),
        (nn.Conv3D, torch.nn.Conv3d, (2, 3, 2), (1, 2, 3, 4, 5)),
        (nn.ConvTranspose1D, torch.nn.ConvTranspose1d, (4, 2, 3, 2, 1, 1), (2, 4, 5)),
        (nn.LayerNorm, torch.nn.LayerNorm, (6,), (3, 6)),
        (nn.LayerNorm, torch.nn.LayerNorm, (6, 1e-2, False), (3, 6)),
        (nn.GroupNorm, torch.nn.GroupNorm, (2, 4), (2, 4, 3, 3)),
        (nn.GELU, torch.nn.GELU, (), (7,)),
        (nn.SiLU, torch.nn.SiLU, (), (7,)),
    ],
)
def test_a_layer(ours, theirs, arguments, shape, rng):
    layer, reference = ours(*arguments), theirs(*arguments)
    reference.load_state_dict(random_like(layer, rng))
    x = torch.from_numpy(rng.standard_normal(shape, np.float32))
    close(layer.jit({"forward": {"x": nn.spec.Tensor(shape, F32)}})["forward"](x), reference(x))


def test_the_functions(rng):
    class Functions(nn.Module):
        def forward(self, x):
            picture = x.reshape(1, 1, 4, 6)
            return [
                *nn.chunk(x, 2, dim=1),
                *nn.topk(x, 2, dtype="int64"),
                nn.concat([x, 1 - x / 2], dim=0),
                nn.where(x > 0, nn.gelu(x, "tanh"), nn.full([4, 6], 3)),
                nn.sum(nn.softmax(x, 0), axis=1, keepdims=True),
                nn.cumsum(nn.triu(x, 1), 1),
                nn.pad(x, [1, 0, 0, 2], value=7.0),
                nn.interpolate(picture, scale_factor=2, mode="bilinear"),
                nn.interpolate(picture, size=(2, 3)),
                nn.tensor_expr_op(lambda a: tvm.te.compute((6,), lambda i: a[1, 5 - i]), "row", [x]),
            ]

    x = torch.from_numpy(rng.standard_normal((4, 6), np.float32))
    want = [
        *x.chunk(2, 1),
        *x.topk(2),
        torch.cat([x, 1 - x / 2]),
        torch.where(x > 0, functional.gelu(x, approximate="tanh"), 3),
        x.softmax(0).sum(1, keepdim=True),
        x.triu(1).cumsum(1),
        functional.pad(x, [0, 2, 1, 0], value=7),
        functional.interpolate(x[None, None], scale_factor=2, mode="bilinear"),
        functional.interpolate(x[None, None], size=(2, 3)),
        x[1].flip(0),
    ]
    got = Functions().jit({"forward": {"x": nn.spec.Tensor((4, 6), F32)}})["forward"](x)
    for ours, theirs in zip(got, want, strict=True):
        close(ours, theirs)


class Decoder(nn.Module):
    def __init__(self):
        self.embed, self.norm = nn.Embedding(11, 8), nn.RMSNorm(8, -1, bias=False)
        self.heads = nn.ModuleList([nn.Linear(8, 8) for _ in range(2)])
        self.cache = nn.KVCache(2, [2, 4])

    def step(self, tokens, length):
        x = self.heads(self.norm(self.embed(tokens))).reshape(1, -1, 2, 4)
        self.cache.append(nn.squeeze(x, 0))
        seen = nn.unsqueeze(self.cache.view(length), 0)
        return nn.scaled_dot_product_attention(x, seen, seen)


STEP = {"step": {"tokens": nn.spec.Tensor((1, "new"), "int64"), "length": nn.spec.Int()}}


def test_a_cache_grows_past_its_first_size(rng):
    decoder = Decoder()
    w, step = random_like(decoder, rng), decoder.jit(STEP)["step"]
    tokens = torch.tensor([[3, 1, 4, 1, 5, 9]])
    x = functional.rms_norm(w["embed.weight"][tokens], [8], w["norm.weight"], 1e-5)
    for i in range(2):
        x = functional.linear(x, w[f"heads.{i}.weight"], w[f"heads.{i}.bias"])
    x = x.reshape(1, -1, 2, 4).transpose(1, 2)
    for start, end in (0, 3), (3, 4), (4, 6):
        want = functional.scaled_dot_product_attention(x[:, :, start:end], x[:, :, :end], x[:, :, :end])
        close(step(tokens[:, start:end], end), want.transpose(1, 2))
    with pytest.raises(ferrule.Error):
        step(tokens[:, :1], 9)


@pytest.mark.parametrize("mode", ["plain", "packed"])
def test_exported_weights_follow_the_inputs(mode, rng):
    class Pair(nn.Module):
        def __init__(self):
            self.parts = nn.ModuleDict({"out": nn.Linear(3, "width")})

        def forward(self, both):
            return self.parts["out"](both[0] * both[1])

    row = nn.spec.Tensor(("n", 3), F32)
    mod, params = Pair().export_tvm({"forward": {"both": (row, row), "$": {"param_mode": mode}}})
    assert [name for name, _ in params] == ["parts.out.weight", "parts.out.bias"]
    assert mod["forward"].attrs["num_input"] == 1
    a, b, w, bias = (rng.standard_normal(shape, np.float32) for shape in [(2, 3), (2, 3), (5, 3), 5])
    forward = relax.VirtualMachine(tvm.compile(mod, "llvm"), tvm.cpu())["forward"]
    got = forward((a, b), w, bias) if mode == "plain" else forward((a, b), (w, bias))
    np.testing.assert_allclose(got.numpy(), a * b @ w.T + bias, rtol=1e-5, atol=1e-6)


def test_state_is_checked(rng):
    source, layer = nn.Linear(2, 3), nn.Linear(2, 3)
    with pytest.raises(ferrule.InvalidValueError, match="bias has none"):
        layer.jit({"forward": {"x": nn.spec.Tensor((2,), F32)}})
    with pytest.raises(ferrule.InvalidValueError, match="cannot hold an array of float64"):
        layer.bias.data = np.zeros(3)
    with pytest.raises(ferrule.InvalidValueError, match="no parameter 'y'"):
        layer.export_tvm({"forward": {"y": nn.spec.Tensor((2,), F32)}})
    weights = random_like(source, rng)
    assert layer.load_state_dict({"weight": source.weight, "w": source.weight}, False) == (["bias"], ["w"])
    close(layer.weight.data, weights["weight"])
    (decoder := Decoder()).to("float16")
    assert {x.dtype for x in decoder.parameters()} | {decoder.cache.dtype} == {"float16"}
