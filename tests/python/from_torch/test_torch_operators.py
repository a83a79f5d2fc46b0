"""PyTorch's operators give eager PyTorch's results."""

import math

import pytest
import torch
from torch.nn import functional

import ferrule
from ferrule._torch import table
from torch_checks import Function, assert_same, check, normal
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


def test_halves_are_rounded_by_a_cast_but_not_between_operators():
    def function(h):
        return h * 1e-6 * 1e6, (h.float() * 1e-6).half() * 1e6

    h = normal(5).half()
    assert_same(ferrule.compile(Function(function), example_inputs=h)(h), (h, function(h)[1]))


def check_resampling(function, mode, *examples, also=(), **options):
    """`function` resamples one picture. Ferrule and PyTorch both find a sample's position in float32.

    They round differently, so the oracle is float64. A position may be off by its last bit, which moves
    the sample by that fraction of the step between neighbours.
    """
    module = Function(lambda *pictures: list(map(function, pictures)))
    if mode.startswith("nearest"):
        check(module, *examples, also=also, **options)
        return
    model = ferrule.compile(module, example_inputs=examples, **options)
    for pictures in (examples, *also):
        results = model.run({f"args_{i}": x for i, x in enumerate(pictures)})
        for got, x in zip(results, pictures, strict=True):
            moves = (x.shape[axis] * x.diff(dim=axis).abs().max().item() for axis in range(2, x.ndim))
            bound = torch.finfo(torch.float32).eps * sum(moves)
            torch.testing.assert_close(
                torch.from_numpy(got).double(), function(x.double()), rtol=0, atol=bound
            )


@pytest.mark.parametrize(
    ("mode", "axes", "antialias"),
    [
        *((mode, axes, False) for mode in ("nearest", "nearest-exact") for axes in (1, 2, 3)),
        *((mode, 2, antialias) for mode in ("bilinear", "bicubic") for antialias in (False, True)),
        ("linear", 1, False),
        ("trilinear", 3, False),
    ],
)
def test_a_scale_that_rounds_to_a_whole_ratio(mode, axes, antialias):
    def function(x):
        return functional.interpolate(x, None, (1.1, 2.1, 1.1)[:axes], mode, antialias=antialias)

    x = normal(1, 4, *[8] * axes)
    channels_last = x.movedim(1, -1).contiguous().movedim(-1, 1)
    check_resampling(function, mode, x, channels_last, normal(1, 2, 8, *[61] * (axes - 1)))


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_a_scale_that_rounds_to_the_same_open_size(mode):
    others = [(normal(1, 2, *sizes),) for sizes in ((8, 30), (9, 9), (9, 110))]
    check_resampling(
        lambda x: functional.interpolate(x, scale_factor=1.1, mode=mode),
        mode,
        normal(1, 2, 20, 20),
        also=others,
        shapes={"args_0": (1, 2, "h", "w")},
    )


@pytest.mark.parametrize(
    "function",
    [
        torch.floor_divide,
        torch.remainder,
        torch.fmod,
        lambda a, b: a.div(b, rounding_mode="trunc"),
        lambda a, b: a.div(b, rounding_mode="floor"),
        lambda a, b: 7 % b,
        lambda a, b: a + 7 // b[1].item(),
    ],
)
def test_integer_division_by_zero_is_an_error(function):
    a, zero = torch.tensor([7, -7], dtype=torch.int32), torch.tensor([2, 0], dtype=torch.int32)
    model = check(function, a, zero + 1)
    for run in (function, model):
        with pytest.raises((RuntimeError, ZeroDivisionError, ValueError), match=r"ZeroDivision|by zero"):
            run(a, zero)


def test_division_by_zero_that_pytorch_allows():
    def function(a, b):
        return a / b, a.float() // b, a % b.float(), a[:0] // b[1]

    check(function, torch.tensor([7, -7]), torch.tensor([2, 0]))


def test_a_lazily_negated_input():
    x = torch.view_as_complex(normal(3, 2)).conj().imag
    model = check(lambda x: x + 0.5, x)
    with pytest.raises(ValueError, match="lazily negated"):
        model.run({"args_0": x}, out=[torch._neg_view(torch.zeros(3))])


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


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_antialiasing_at_open_sizes(mode):
    check_resampling(
        lambda x: functional.interpolate(x, (6, 5), mode=mode, antialias=True),
        mode,
        normal(1, 2, 19, 23),
        also=[(normal(1, 2, 4, 300),), (normal(1, 2, 6, 5),)],
        shapes={"args_0": (1, 2, "h", "w")},
    )
