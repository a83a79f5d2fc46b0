"""What PyTorch does only on CUDA. Expected values are always those of eager PyTorch on the CPU.

Any build can trace CUDA's operators by name on the meta device. That PyTorch picks them takes a GPU to show.
"""

import copy
import json
import zipfile

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils import _pytree as pytree

import ferrule
from command import ferrule as command
from ferrule._torch import backend
from ferrule._torch.reference import Reference
from ferrule._torch.tensors import to_array
from torch_checks import ON_CUDA, TORCH_DEVICE, Function, assert_same, normal
from torch_operator_cases import CASES

aten, attend = torch.ops.aten, functional.scaled_dot_product_attention


@pytest.fixture(autouse=True)
def fresh_inference():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def check_by_name(function, want, *operands, **options):
    examples = tuple(x.to("meta") for x in operands)
    assert_same(ferrule.compile(Function(function), example_inputs=examples, **options)(*operands), want)


def check_compiled(module, want, *operands, options=None):
    got = pytree.tree_leaves(torch.compile(module, backend="ferrule", options=options)(*operands))
    assert_same([to_array(y) for y in got], want)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_batch_norm_gives_its_statistics(dtype):
    x, mean, variance = normal(2, 3, 5).to(dtype), normal(3).to(dtype), normal(3).exp().to(dtype)
    want = functional.batch_norm(x, mean, variance, eps=0.1), mean.float(), (variance.float() + 0.1).rsqrt()

    def function(x, mean, variance):
        return aten._native_batch_norm_legit_no_training(x, None, None, mean, variance, 0, 0.1)

    check_by_name(function, want, x, mean, variance)


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("kernel", ["cudnn", "efficient"])
def test_attention_kernels_with_a_bias(kernel, is_causal):
    q, k, v, bias = normal(2, 2, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 8).cos(), normal(2, 2, 3, 5)
    op = getattr(aten, f"_scaled_dot_product_{kernel}_attention")

    def function(q, k, v, bias):
        return op(q, k, v, None if is_causal else bias, False, is_causal=is_causal, scale=0.2)[0]

    want = attend(q, k, v, None if is_causal else bias, is_causal=is_causal, scale=0.2)
    check_by_name(function, want, q, k, v, bias)


@pytest.mark.parametrize("queries", [1, 3, 5])
def test_flash_attention_lines_up_the_last_query_and_key(queries):
    q, k = normal(2, 2, queries, 8).sin(), normal(2, 2, 5, 8)

    def function(q, k):
        return [aten._scaled_dot_product_flash_attention(q, k, k, 0, causal)[0] for causal in (False, True)]

    mask = torch.ones(queries, 5, dtype=torch.bool).tril(5 - queries)
    check_by_name(function, (attend(q, k, k), attend(q, k, k, mask)), q, k)


@pytest.mark.parametrize("has_biases", [False, True])
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_fused_cells_at_an_open_batch(kind, has_biases):
    cell, x, h = getattr(nn, f"{kind}Cell")(4, 5, has_biases), normal(3, 4), normal(3, 5)

    def function(x, h, w, u, *biases):
        if kind == "GRU":
            return aten._thnn_fused_gru_cell(x @ w.T, h @ u.T, h, *biases)[0]
        return aten._thnn_fused_lstm_cell(x @ w.T, h @ u.T, h.cos(), *biases)[:2]

    want, shapes = cell(x, h if kind == "GRU" else (h, h.cos())), {"args_0": ("n", 4), "args_1": ("n", 5)}
    check_by_name(function, want, x, h, *cell.parameters(), shapes=shapes)


def test_what_a_kernel_keeps_for_training_is_refused():
    with pytest.raises(ferrule.UnsupportedError, match="serve training"):
        check_by_name(aten._thnn_fused_gru_cell, None, normal(2, 9), normal(2, 9), normal(2, 3))


def test_cudnn_grid_sampler():
    x, grid = normal(2, 3, 4, 5), normal(2, 6, 7, 2)
    check_compiled(Function(torch.neg), -x, x)  # That changes PyTorch's tables, and must restore them.
    check_by_name(aten.cudnn_grid_sampler, functional.grid_sample(x, grid, align_corners=True), x, grid)


def test_fused_rms_norm():
    x, w = normal(3, 5), normal(5)
    check_by_name(
        lambda x, w: aten._fused_rms_norm(x, [5], w, 0.1)[0], functional.rms_norm(x, [5], w, 0.1), x, w
    )


def test_halves_with_results_in_f32():
    def function(a):
        return (
            torch.mm(a[0], a[1].T, torch.float32),
            torch.bmm(a, a.mT, torch.float32),
            aten._softmax(a, 1, True),
        )

    a = normal(2, 3, 5).half().float()
    check_by_name(function, (a[0] @ a[1].T, a @ a.mT, a.softmax(1)), a.half())


def test_torch_compile_leaves_pytorch_no_kernel_to_choose(monkeypatch):
    met, compile_aten = set(), backend._compile_aten

    def recording(graph, *arguments, **options):
        met.update(node.target for node in graph.graph.nodes)
        return compile_aten(graph, *arguments, **options)

    monkeypatch.setattr(backend, "_compile_aten", recording)
    q, layer = normal(2, 2, 3, 8), nn.LSTM(8, 4, 2, bidirectional=True)
    module = Function(lambda q: (attend(q, q, q, is_causal=True), layer(q[0])))
    with torch._dynamo.config.patch(allow_rnn=True):
        check_compiled(module, module(q), q)
    assert {aten.scaled_dot_product_attention.default, aten.lstm.input} <= met


def test_an_archive_from_cuda_says_what_it_needs(tmp_path, monkeypatch):
    torch.export.save(torch.export.export(nn.Linear(4, 3), (normal(2, 4),)), tmp_path / "cpu.pt2")
    cpu, cuda = (json.dumps({"type": t, "index": i}).encode() for t, i in (("cpu", None), ("cuda", 0)))
    with (
        zipfile.ZipFile(tmp_path / "cpu.pt2") as source,
        zipfile.ZipFile(tmp_path / "cuda.pt2", "w") as moved,
    ):
        for name in source.namelist():
            moved.writestr(name, source.read(name).replace(cpu, cuda))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    ferrule.compile(tmp_path / "cpu.pt2")
    with pytest.raises(ferrule.UnsupportedError, match=r"exported with tensors on CUDA.*from the CPU"):
        ferrule.compile(tmp_path / "cuda.pt2")


def test_the_reference_runs_where_it_was_traced_and_without_tf32(monkeypatch):
    """The program says that it is on CUDA, and a tensor that is sent there stays on the CPU."""
    layer, x, sent, uses_tf32 = nn.Conv1d(2, 3, 2), normal(1, 2, 4), [], []
    program = torch.export.export(layer, (x,)).run_decompositions({})
    program.graph.find_nodes(op="placeholder")[-1].meta["val"].fake_device = torch.device("cuda:0")
    monkeypatch.setattr(program, "run_decompositions", lambda _: program)
    program.graph_module.register_forward_pre_hook(
        lambda *_: uses_tf32.append(torch.backends.cudnn.allow_tf32)
    )
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "to", lambda tensor, device: sent.append(str(device)) or tensor)
        reference = Reference(program, [x.numpy()])
    assert_same(reference.outputs(), layer(x))
    assert (sent, uses_tf32) == (["cuda:0"], [False])


# ---- For the target cuda, with PyTorch's tensors there too if it has a GPU ----


def batch_norm():
    layer = nn.BatchNorm2d(4)
    layer.running_mean.normal_(), layer.running_var.uniform_(0.5, 2)
    return layer


PICTURES, HEADS, TOKENS = normal(2, 4, 7, 9), normal(1, 2, 16, 64), normal(2, 8, 32)
LAYERS = {
    "batch_norm": (batch_norm, PICTURES),
    "batch_norm_f16": (lambda: batch_norm().half(), PICTURES.half()),
    "rms_norm": (lambda: nn.RMSNorm(9), PICTURES),
    "attention": (lambda: Function(lambda q: attend(q, q, q, q[..., :16] > -1)), HEADS),
    "attention_f16": (lambda: Function(lambda q: attend(q, q, q, is_causal=True)), HEADS.half()),
    "lstm_cell": (lambda: nn.LSTMCell(32, 8), TOKENS[0]),
    "gru_cell": (lambda: nn.GRUCell(32, 8), TOKENS[0]),
    "lstm": (lambda: nn.LSTM(32, 8), TOKENS),
    "encoder": (lambda: nn.TransformerEncoderLayer(32, 2, 32, batch_first=True), TOKENS),
    "decoder": (lambda: nn.TransformerDecoderLayer(32, 2, 32), TOKENS, TOKENS.cos()),
    "grid": (lambda: Function(lambda x: functional.grid_sample(x, x[..., :2], align_corners=True)), PICTURES),
}


def case(kind, *values):
    """With PyTorch on the CPU, other tests cover its side, and so one case stands for each kind."""
    return pytest.param(*values, marks=[pytest.mark.kind(kind)] if TORCH_DEVICE == "cpu" else [])


# On CUDA, PyTorch's own decomposition of an LSTM gives its states an extra axis.
WAYS = [(name, way) for name in LAYERS for way in ("import", "lowered", "torch.compile")]
WAYS.remove(("lstm", "lowered"))


@pytest.mark.parametrize(
    ("name", "way"), [case(way if name == "batch_norm" else name, name, way) for name, way in WAYS]
)
def test_layers_on_cuda(name, way):
    make, *operands = LAYERS[name]
    module = make().eval()
    want, moved = module(*operands), copy.deepcopy(module).to(TORCH_DEVICE)
    inputs = tuple(x.to(TORCH_DEVICE) for x in operands)
    if way == "import":
        assert_same(ferrule.compile(moved, "cuda", example_inputs=inputs)(*operands), want)
    elif way == "lowered":
        program = torch.export.export(moved, inputs).run_decompositions()
        assert_same(ferrule.compile(program, "cuda")(*operands), want)
    else:
        with torch._dynamo.config.patch(allow_rnn=True):
            check_compiled(moved, want, *inputs, options=ON_CUDA)


@pytest.mark.parametrize("name", [case(i // 7, name) for i, name in enumerate(CASES)])
def test_operators_traced_on_cuda(name):
    function, operands = CASES[name]
    model = ferrule.compile(
        Function(function), "cuda", example_inputs=tuple(x.to(TORCH_DEVICE) for x in operands)
    )
    assert_same(model(*operands), function(*operands))


def test_check_compares_with_pytorch_on_cuda(tmp_path):
    module = nn.Sequential(nn.Conv2d(4, 4, 3), batch_norm()).eval().to(TORCH_DEVICE)
    torch.export.save(torch.export.export(module, (PICTURES.to(TORCH_DEVICE),)), tmp_path / "m.pt2")
    report = command("check", tmp_path / "m.pt2")
    assert "cannot run it" not in report
    assert report.count("agrees") == 2
