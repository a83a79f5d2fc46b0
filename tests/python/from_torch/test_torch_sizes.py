"""A model from PyTorch is right at every size that it takes, and shows beforehand which it does not take."""

import itertools
import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

import ferrule
from ferrule._torch.export import Exporter
from torch_checks import Function, assert_same, check, normal

ROWS = {"args_0": ("n", 3)}


def rows(*counts):
    return [(normal(count, 3),) for count in counts]


def centred_unless_single(x):
    y = functional.avg_pool1d(x.t(), 8, ceil_mode=True)
    return y if y.shape[-1] == 1 else y - y.mean(-1, keepdim=True)


def padded_to_blocks(x):
    extra = -x.shape[0] % 4
    return (functional.pad(x, (0, 0, 0, extra), value=1) if extra else x * 2).view(-1, 12)


BRANCHES = {
    "one": (lambda x: x - x.mean(0) if x.shape[0] > 1 else x, (0, 1, 2)),
    "zero": (lambda x: x.amax(0) if x.numel() else x.new_ones(3), (0, 1, 2)),
    "whole shape": (lambda x: -x if x.shape == (1, 3) else x, (0, 1, 2)),
    "one size": (lambda x: x if x.shape[0] == 37 else x * 2, (1, 36, 37, 38)),
    "the example's size": (lambda x: x if x.shape[0] == 16 else x * 2, (1, 15, 17)),
    "a far size": (lambda x: x if x.shape[0] < 5000 else x[::2], (1, 4999, 5000)),
    "several sizes": (lambda x: x + 1 if x.shape[0] in (1, 3, 20) else x, (1, 2, 3, 4, 20)),
    "a chain": (lambda x: x * (1 if x.shape[0] < 4 else 2 if x.shape[0] < 30 else 3), (0, 3, 4, 29, 30)),
    "derived": (centred_unless_single, (1, 8, 9, 40)),
    "a quotient": (lambda x: x + 1 if x.shape[0] // 4 > 1 else x, (1, 7, 8)),
    "a remainder": (padded_to_blocks, (1, 4, 5, 7, 8)),
    "max": (lambda x: x / max(x.shape[0], 2) + min(x.shape[0], 2), (0, 1, 2, 3)),
    "slices": (lambda x: (x[:2], x[-2:], x[1:], x[2:-1], x[:20]), (0, 1, 2, 3, 4, 20, 21)),
    "a broadcast": (lambda x: x[::8].sum(1, keepdim=True) * torch.ones(4), (1, 8, 9)),
    "chunks": (lambda x: torch.cat([part - part.mean(0) for part in x.chunk(2)]), (0, 1, 2, 3, 4)),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_each_side_of_a_branch_is_traced(name):
    function, counts = BRANCHES[name]
    assert check(function, normal(16, 3), also=rows(*counts), shapes=ROWS).conditions == ()


def test_an_example_of_size_one_does_not_decide_the_others():
    check(BRANCHES["one"][0], normal(1, 3), also=rows(0, 2, 9), shapes=ROWS)


def test_branches_between_two_sizes():
    def function(a, b):
        if a.shape[0] == b.shape[0]:
            return a * b
        return a + b.sum(0) if a.shape[0] > b.shape[0] else b - a.sum(0)

    others = [(normal(n, 3), -normal(m, 3)) for n, m in itertools.product((0, 1, 2, 6), repeat=2)]
    check(function, normal(5, 3), normal(4, 3), also=others, shapes=ROWS | {"args_1": ("m", 3)})


def test_either_of_two_open_sizes_may_broadcast():
    others = [(normal(n, 3), -normal(m, 3)) for n, m in ((1, 4), (4, 1), (1, 1), (6, 6))]
    model = check(torch.add, normal(5, 3), normal(5, 3), also=others, shapes=ROWS | {"args_1": ("m", 3)})
    with pytest.raises(ValueError, match="traced only for sizes where"):
        model(normal(2, 3), normal(3, 3))


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.keys = nn.Linear(256, 256), nn.Buffer(normal(1, 9, 256))

    def forward(self, x):
        is_causal = bool(x.shape[1] > 1)
        return functional.scaled_dot_product_attention(
            self.layer(x), self.keys, self.keys, is_causal=is_causal
        )


def test_the_sides_are_saved_and_share_their_weights(tmp_path):
    module, path = Decoder(), tmp_path / "model.frl"
    model = ferrule.compile(module, example_inputs=normal(1, 4, 256), shapes={"x": (1, "n", 256)})
    assert model.outputs[0].shape == (1, "n", 256)
    model.save(path)
    assert path.stat().st_size < 1.6 * module.layer.weight.nbytes
    for length in (1, 2, 7):
        assert_same(ferrule.load(path)(normal(1, length, 256)), module(normal(1, length, 256)))


def test_a_module_that_decides_nothing_is_traced_once(monkeypatch):
    traces, export = [], Exporter.export
    monkeypatch.setattr(Exporter, "export", lambda *args: traces.append(args) or export(*args))
    module = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.Flatten(2), nn.Softmax(2)).eval()
    shapes = {"input": ("n", 3, "h", "w")}
    check(module, normal(2, 3, 9, 9), also=[(normal(1, 3, 3, 4),)], shapes=shapes, executor="graph")
    assert len(traces) == 1


def test_a_question_about_strides_is_no_decision(monkeypatch):
    traces, export = [], Exporter.export
    monkeypatch.setattr(Exporter, "export", lambda *args: traces.append(args) or export(*args))
    module = nn.TransformerEncoderLayer(8, 2, 16).eval()
    shapes = {"src": ("length", "batch", 8)}
    model = check(module, normal(5, 2, 8), also=[(normal(1, 1, 8),)], shapes=shapes, executor="graph")
    assert len(traces) == 1
    assert model.conditions == ()


def test_asking_whether_a_tensor_is_empty_leaves_no_condition():
    others = [(normal(*shape),) for shape in itertools.product((0, 1, 2), repeat=2)]
    shapes = {"args_0": ("n", "m")}
    model = check(lambda x: x.max() if x.numel() else x.sum(), normal(3, 4), also=others, shapes=shapes)
    assert model.conditions == ()


def test_the_example_keeps_its_layout():
    check(lambda x: x.t().view(-1), normal(3, 5).t(), also=[(normal(3, 2).t(),)], shapes=ROWS)


def test_sides_that_do_the_same_work_need_no_branch():
    def function(x):
        return x.repeat(x.shape[0], 1) if x.shape[0] > 1 else x

    check(function, normal(4, 3), also=rows(1, 2), shapes=ROWS, executor="graph")


def raises_when_short(x):
    if x.shape[0] < 3:
        raise ValueError("too short")
    return x * 2


@pytest.mark.parametrize(
    ("function", "options", "condition"),
    [
        (raises_when_short, {}, "n >= 3"),
        (lambda x: x.sum(1) if x.shape[0] == 1 else x, {}, "n != 1"),
        (lambda x: x.double() if x.shape[0] == 1 else x, {}, "n != 1"),
        (lambda x: x.polygamma(2) if x.shape[0] == 1 else x, {}, "n != 1"),
        (lambda x: x if x.shape[0] > 1 or x.sum() > 0 else -x, {}, "n > 1"),
        (lambda x: x.squeeze(), {}, "n != 1"),
        (BRANCHES["one"][0], {"executor": "graph"}, "n != 1"),
    ],
)
def test_a_side_that_cannot_be_had_is_shown_and_refused(function, options, condition, tmp_path):
    model = check(function, normal(5, 3), also=rows(3), shapes=ROWS, **options)
    model.save(tmp_path / "model.frl")
    for each in (model, pickle.loads(pickle.dumps(model)), ferrule.load(tmp_path / "model.frl")):
        assert each.conditions == (condition,)
        assert condition in repr(each)
        with pytest.raises(ValueError, match=f"traced only for sizes where {condition}"):
            each(normal(1, 3))


def test_inspect_shows_the_conditions(tmp_path):
    check(raises_when_short, normal(5, 3), shapes=ROWS).save(tmp_path / "model.frl")
    command = [sys.executable, "-m", "ferrule", "inspect", tmp_path / "model.frl"]
    assert "requires n >= 3\n" in subprocess.check_output(command, text=True)


def test_sides_without_end_are_right_or_refused():
    def function(x):
        return torch.cat([part - part.mean(0) for part in x.split(4)])

    model = check(function, normal(10, 3), also=rows(1, 4, 5, 13), shapes=ROWS)
    assert model.conditions
    with pytest.raises(ValueError, match="traced only for sizes where"):
        model(normal(1000, 3))


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize(
    ("name", "right", "refused"), [("one", 2, 1), ("derived", 9, 8), ("one size", 2, 37)]
)
def test_an_exported_program_keeps_every_guard(name, right, refused, is_saved, tmp_path):
    module = Function(BRANCHES[name][0])
    source = torch.export.export(module, (normal(16, 3),), dynamic_shapes=[({0: Dim.AUTO},)])
    if is_saved:
        torch.export.save(source, tmp_path / "model.pt2")
    model = ferrule.compile(tmp_path / "model.pt2" if is_saved else source)
    assert model.conditions
    assert_same(model(normal(right, 3)), module(normal(right, 3)))
    with pytest.raises(ValueError, match="traced only for sizes where"):
        model(normal(refused, 3))


@pytest.mark.parametrize(
    ("make", "shape", "axes"),
    [
        (lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(36, 2)), (2, 3, 5, 5), [0]),
        (lambda: nn.TransformerEncoderLayer(8, 2, 16), (5, 3, 8), [0, 1]),
    ],
)
def test_a_named_dim_may_be_one(make, shape, axes, tmp_path):
    module, path = make().eval(), tmp_path / "model.pt2"
    dims = {axis: Dim(f"axis{axis}") for axis in axes}
    program = torch.export.export(module, (normal(*shape),), dynamic_shapes=[dims])
    torch.export.save(program, path)
    used = torch.export.load(path)
    used.run_decompositions()  # This leaves guards behind.
    for source in (program, path, used):
        model = ferrule.compile(source)
        assert model.conditions == ()
        for sizes in itertools.product((1, 4), repeat=len(axes)):
            x = normal(*sizes, *shape[len(axes) :])
            assert_same(model(x), program.module()(x))


def test_a_condition_has_its_reason_wherever_it_fails():
    program = torch.export.export(nn.ReLU(), (normal(4),), dynamic_shapes=[{0: Dim.AUTO}])
    model, message = ferrule.compile(program), ">= 2\n(.*\n)?  hint: compile the module itself"
    with pytest.raises(ValueError, match=message):
        model(normal(1))
    with pytest.raises(ValueError, match=message):
        model.run({"input": normal(1)})
    with pytest.raises(ValueError, match=message):
        ferrule.compile(program, shapes={"input": (1,)})


def test_a_comparison_within_an_exported_branch_is_no_condition():
    def by_size(x):
        return torch.cond(x.shape[0] > 4, lambda x: x + 1, lambda x: x * 2, (x,))

    module = Function(lambda x: torch.cond(x.sum() > 0, by_size, lambda x: by_size(-x), (x,)))
    program = torch.export.export(module, (normal(5, 3),), dynamic_shapes=[({0: Dim("n")},)])
    model = ferrule.compile(program)
    assert model.conditions == ()
    for (x,) in rows(1, 4, 7):
        assert_same(model(x), program.module()(x))
