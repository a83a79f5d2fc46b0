"""PyTorch's operators give eager PyTorch's results."""

import math

import pytest
import torch
from torch.nn import functional

import ferrule
from ferrule._torch import table
from torch_checks import Function, check, normal
from torch_operator_cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_operators(name):
    function, operands = CASES[name]
    check(function, *operands)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_layers_in_other_precisions(dtype):
    def function(x, w):
        attended = functional.scaled_dot_product_attention(x, x, x)
        return functional.linear(x, w, w[0]), functional.layer_norm(x, (8,), w[0]), x.softmax(1), attended

    check(function, normal(2, 3, 8).to(dtype), normal(8, 8).to(dtype))


def test_core_aten_is_covered_but_for_training():
    names = [
        name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names() if "aten::" in name
    ]
    core = [op for op in map(table._overload, names) if torch.Tag.core in op.tags]
    handled = table._CONVERTERS | table._COMPLEX_CONVERTERS | table.decompositions()
    # Lowering rewrites those that write in place, and splits a composite one.
    left = [op for op in core if op not in handled and not op._schema.is_mutable and not op._can_decompose()]
    assert len(core) > 180
    assert [str(op) for op in left if "backward" not in str(op)] == []


def test_random_operators_have_their_distributions():
    count = 20_000

    def function(x, weights):
        return (
            torch.rand_like(x),
            torch.randn(count) * 2 + 1,
            torch.randint(-3, 4, (count,)),
            torch.bernoulli(x + 0.25),
            torch.empty_like(x).exponential_(4),
            torch.multinomial(weights, count, replacement=True),
            torch.multinomial(weights.expand(count, 3), 2)[:, 1],
            torch.randperm(count),
        )

    inputs = torch.zeros(count), torch.tensor([1.0, 0.0, 3.0])
    model = ferrule.compile(Function(function), example_inputs=inputs)
    first, second = model(*inputs), model(*inputs)
    for ours, again, theirs in zip(first, second, function(*inputs), strict=True):
        assert ours.dtype == theirs.numpy().dtype
        assert (ours != again).any()
        # Ten standard errors, which chance does not reach.
        spread = theirs.double().std().item()
        assert ours.mean() == pytest.approx(theirs.double().mean().item(), abs=10 * spread / math.sqrt(count))
        assert ours.std() == pytest.approx(spread, rel=0.1)
    assert sorted(first[-1]) == list(range(count))
