"""Every operator's rule copes with what is not known: sizes, rank, dtype."""

import itertools

import numpy as np
import pytest

import ferrule
from ferrule import ir, ops
from ferrule.ir import TensorType
from programs import parse_type

REDUCTIONS = ["sum", "prod", "min", "max", "mean", "variance", "std"]
SCANS = ["cumsum", "cumprod"]
SHAPE = (7, 2, 6, 3)
AXES = [None, (), (0,), (2, 1), (-1, -4), (0, 1, 2, 3)]


def infer(op, *operands, **attrs):
    return ir.BlockBuilder().infer(ir.OpCall(op, [ir.Var("x", type) for type in operands], attrs))


def reduced(shape, axis, keepdims):
    """By numpy, on sizes that tell the axes apart."""
    result = np.empty(SHAPE).sum(axis, keepdims=keepdims).shape
    return tuple(size if size == 1 else shape[SHAPE.index(size)] for size in result)


def test_each_function_calls_the_operator_of_its_name():
    x = ir.Var("x")
    for name in [*REDUCTIONS, *SCANS, "median"]:
        call = getattr(ops, name)(x, 1)
        assert (call.op, call.args) == (name, (x,))
        assert call.attrs["axis"] == (1 if name in SCANS else (1,))
    assert ops.and_(x, x).op == "and"
    assert ops.concat([x, x, x], axis=-1).args == (x, x, x)


@pytest.mark.parametrize("op", [*REDUCTIONS, "median"])
@pytest.mark.parametrize(("axis", "keepdims"), list(itertools.product(AXES, [False, True])))
def test_reductions(op, axis, keepdims):
    def check(given, shape=None, rank=None):
        want = TensorType(shape, given.dtype, rank=rank, device=given.device)
        if op == "median" and len(axis or ()) == 1:
            want = ir.TupleType([want, TensorType(shape, "int64", rank=rank, device=given.device)])
        assert infer(op, given, axis=axis, keepdims=keepdims) == want

    for shape, dtype, device in itertools.product(
        [SHAPE, tuple("abcd"), (None, 2, "c", None)], ["float32", "float16", "int8", None], [None, "cuda:1"]
    ):
        check(TensorType(shape, dtype, device=device), reduced(shape, axis, keepdims))

    # With no sizes to go on, a result has them only if the axes alone decide them.
    sizes = reduced(SHAPE, axis, keepdims)
    is_decided = set(sizes) <= {1}
    check(TensorType(dtype="f32", rank=4), sizes if is_decided else None, len(sizes))
    check(TensorType(dtype="f32"), () if axis is None and not keepdims else None)
    check(TensorType(), () if axis is None and not keepdims else None)
    unranked, ranked = ir.Var("s", ir.ShapeType()), ir.Var("s", ir.ShapeType(rank=4))
    if axis != ():
        check(TensorType(unranked, "f32"), () if axis is None and not keepdims else None)
        check(TensorType(ranked, "f32"), sizes if is_decided else None, len(sizes))


@pytest.mark.parametrize("op", SCANS)
def test_scans(op):
    a, b, c = map(ir.size, "abc")
    for dtype, device in itertools.product(["float32", "float16", "int8", None], [None, "cuda:1"]):
        for known in ({"shape": SHAPE}, {"shape": (a, b, c)}, {"rank": 3}, {}):
            given = TensorType(dtype=dtype, device=device, **known)
            assert infer(op, given, axis=1) == infer(op, given, axis=-2) == given
            assert infer(op, given, axis=0, dtype="int32") == TensorType(
                dtype="int32", device=device, **known
            )
    assert infer(op, TensorType(SHAPE, "f32")) == TensorType((252,), "f32")
    assert (
        infer(op, TensorType((a, b, c), "f32"))
        == TensorType((c * (a * b),), "f32")
        != TensorType((a * b,), "f32")
    )
    assert (
        infer(op, TensorType(dtype="f32"))
        == infer(op, TensorType(dtype="f32", rank=3))
        == parse_type("f32[rank=1]")
    )


@pytest.mark.parametrize("op", [*REDUCTIONS, "median"])
@pytest.mark.parametrize("axis", [4, -5, (3, 3), (-4, -4), (-1, 3)])
def test_a_bad_or_repeated_axis_is_a_value_error(op, axis):
    for given in (TensorType(SHAPE, "f32"), TensorType(dtype="f32", rank=4), TensorType(rank=4)):
        call = getattr(ops, op)(ir.Var("x", given), axis)
        with pytest.raises(
            ValueError, match=f"{op}: (axis .* is out of range for rank 4|the axes .* name one twice)"
        ):
            ir.BlockBuilder().emit(call)


def test_a_repeated_axis_is_wrong_at_any_rank():
    with pytest.raises(ValueError, match="name one twice"):
        infer("sum", TensorType(), axis=(2, 2))


@pytest.mark.parametrize("op", [*REDUCTIONS, *SCANS, "median"])
def test_an_operand_too_many_is_a_type_error(op):
    with pytest.raises(TypeError, match="axis: expected an integer, but got Var"):
        getattr(ops, op)(ir.Var("x"), ir.Var("y"))
    with pytest.raises(TypeError, match="unexpected keyword argument 'axes'"):
        getattr(ops, op)(ir.Var("x"), axes=0)


WINDOW = {"strides": (2,), "dilations": (1,), "before": (1,), "after": (0,)}
EXAMPLES = {
    **{
        op: (["f32[2, 3]"], {})
        for op in ("abs", "neg", "shape_of", "nonzero", "relu", "sigmoid", "median", *REDUCTIONS, *SCANS)
    },
    **{
        op: (["f32[2, 3]"], {})
        for op in [
            "sqrt",
            "floor",
            "ceil",
            "round",
            "exp",
            "expm1",
            "log",
            "log1p",
            "erf",
            "erfc",
            "lgamma",
            "sin",
            "cos",
            "tan",
            "asin",
            "acos",
            "atan",
            "sinh",
            "cosh",
            "tanh",
            "asinh",
            "acosh",
            "atanh",
        ]
    },
    **{
        op: (["f32[2, 1]", "f32[3]"], {})
        for op in [
            "add",
            "sub",
            "mul",
            "div",
            "rem",
            "pow",
            "atan2",
            "minimum",
            "maximum",
            "eq",
            "ne",
            "lt",
            "le",
            "gt",
            "ge",
        ]
    },
    **{
        op: (["i32[2, 1]", "i32[3]"], {}) for op in ["floordiv", "floormod", "shl", "shr", "and", "or", "xor"]
    },
    **{op: (["f32[2, 3]"], {"axis": 1}) for op in ("softmax", "scan", "argsort")},
    "not": (["u8[2]"], {}),
    "where": (["bool[3]", "f32[2, 1]", "f32[]"], {}),
    "cast": (["f32[2]"], {"to": "i8"}),
    "bitcast": (["f32[2]"], {"to": "i32"}),
    "nms": (["f32[2, 5, 4]", "f32[2, 5]", "i64[]", "f32[3]"], {}),
    "multibox_prior": (["f32[2, 3, 4, 5]"], {"sizes": (0.5, 0.25), "ratios": (1, 2)}),
    "reshape": (["f32[2, 3]"], {"shape": (6, 1)}),
    "broadcast": (["f32[3]"], {"shape": (2, 1)}),
    "transpose": (["f32[2, 3, 4]"], {"order": (2, 0, 1)}),
    "slice": (["f32[5, 3]"], {"starts": (1, 0), "sizes": (2, 3), "steps": (2, 1)}),
    "pad": (["f32[2, 3]", "f32[]"], {"before": (1, 0), "after": (0, 2)}),
    "concat": (["f32[2, 3]", "f32[2, 4]"], {"axis": -1}),
    "take": (["f32[2, 3]", "i64[4, 5]"], {"axis": 1}),
    "take_along": (["f32[2, 3]", "i64[2, 5]"], {"axis": 1}),
    "gather_nd": (["f32[2, 3, 4]", "i64[5, 2]"], {}),
    "scatter_nd": (["f32[2, 3]", "i64[5, 1]", "f32[5, 3]"], {}),
    "reduce": (["f32[2, 3]"], {"axes": (1,)}),
    "matmul": (["f32[5, 2, 3]", "f32[3, 4]"], {}),
    "conv": (["f32[2, 9, 3]", "f32[2, 3, 4]"], WINDOW),
    **{op: (["f32[2, 9, 3]"], {"window": (2,), **WINDOW}) for op in ("pool", "max_pool", "mean_pool")},
    **{
        op: (["f32[2, 3]"], {})
        for op in ("sign", "isnan", "isinf", "isfinite", "trunc", "round_away", "rsqrt")
    },
    **{op: (["f32[2, 3]"], {}) for op in ("log2", "log10", "softplus", "selu", "gelu", "gelu_tanh", "lrn")},
    **{op: (["f32[2, 1]", "f32[3]"], {}) for op in ("floor_divide", "mod", "power", "logaddexp")},
    **{op: (["f32[2, 1, 3]"], {"axis": 1}) for op in ("squeeze", "expand_dims", "flip", "repeat", "sort")},
    **{op: (["f32[2, 3]"], {"axis": 1}) for op in ("argmin", "argmax", "log_softmax", "standardize")},
    **{op: (["f32[2, 3]", "f32[2, 3]"], {}) for op in ("concatenate", "stack", "searchsorted")},
    **{op: (["f32[2, 3, 3]"], {}) for op in ("determinant", "inverse")},
    "solve": (["f32[2, 3, 3]", "f32[2, 3, 4]"], {}),
    "matrix_product": (["f32[5, 2, 3]", "f32[3]"], {}),
    "einsum": (["f32[2, 3]", "f32[3, 4]"], {"equation": "ij,jk->ki"}),
    "strided_slice": (["f32[5, 3]"], {"starts": (-1,), "ends": (0,), "steps": (-2,), "axes": (0,)}),
    "tile": (["f32[2, 3, 4, 5]"], {"repeats": (2, 1, 3)}),
    "dilate": (["f32[2, 3]"], {"steps": (2, 3)}),
    "triangle": (["f32[2, 3]", "i64[]"], {}),
    "arange": (["f32[]"] * 3, {}),
    "scatter_along": (["f32[2, 3]", "i64[2, 5]", "f32[2, 5]"], {"axis": 1}),
    "batch_norm": (["f32[2, 3]", *["f32[3]"] * 4], {}),
    "conv_transpose": (["f32[2, 9, 3]", "f32[2, 3, 4]"], WINDOW),
    "adaptive_pool": (["f32[2, 9, 3]"], {"sizes": (4,)}),
    "resize": (["f32[2, 9]"], {"shape": (2, 4), "mode": "linear"}),
}
WITHOUT_OPERANDS = {"iota", "values"}
MADE_BY_PASSES = {"packed_conv", "packed_matmul", "packing_matmul", "winograd_input", "winograd_output"}


def test_every_operator_has_an_example():
    assert {name.rstrip("_") for name in dir(ops)} == {*EXAMPLES, *WITHOUT_OPERANDS, *MADE_BY_PASSES, "split"}


def test_a_split_is_a_tuple_even_of_one():
    n = ir.size("n")
    assert infer("split", TensorType((n, 5), "f32"), at=(1, -1), axis=1) == ir.TupleType(
        [TensorType((n, k), "f32") for k in (1, 3, 1)]
    )
    assert infer("split", TensorType(dtype="f32")) == ir.TupleType([TensorType(dtype="f32")])


def vaguer(type, position):
    yield TensorType([f"x{position}_{axis}" for axis in range(type.rank)], type.dtype)
    for dtype in (type.dtype, None):
        yield TensorType([None] * type.rank, dtype)
        yield TensorType(dtype=dtype, rank=type.rank)
        yield TensorType(ir.Var("s", ir.ShapeType(rank=type.rank)), dtype)
        yield TensorType(dtype=dtype)
    yield TensorType(type.shape)


@pytest.mark.parametrize("op", EXAMPLES)
def test_knowing_less_never_gives_a_wrong_type(op):
    operands, attrs = [parse_type(text) for text in EXAMPLES[op][0]], EXAMPLES[op][1]
    exact = infer(op, *operands, **attrs)
    variants = list(zip(*(vaguer(type, i) for i, type in enumerate(operands)), strict=True))
    variants += [
        (*operands[:i], v, *operands[i + 1 :]) for i, type in enumerate(operands) for v in vaguer(type, i)
    ]
    for given in variants:
        try:
            vague = infer(op, *given, **attrs)
        except ferrule.UnsupportedError:
            assert op in ("gather_nd", "scatter_nd")  # They need a fixed number of coordinates.
            continue
        assert vague.dtype in (None, exact.dtype), given
        assert vague.rank in (None, exact.rank), given
        if isinstance(vague.shape, tuple):
            assert all(a == b for a, b in zip(vague.shape, exact.shape, strict=True) if isinstance(a, int)), (
                given
            )


@pytest.mark.parametrize("op", EXAMPLES)
def test_devices_and_what_is_no_tensor(op):
    operands, attrs = [parse_type(text) for text in EXAMPLES[op][0]], EXAMPLES[op][1]
    placed = [TensorType(type.shape, type.dtype, device=f"cuda:{i}") for i, type in enumerate(operands)]
    assert infer(op, placed[0], *operands[1:], **attrs).device == "cuda:0"
    if len(operands) > 1:
        with pytest.raises(ValueError, match='different devices, "cuda:0" and "cuda:1"'):
            infer(op, *placed, **attrs)
    for other in (ir.ShapeType(SHAPE), ir.FuncType([], operands[-1]), ir.TupleType(operands)):
        with pytest.raises(TypeError, match="must be a tensor"):
            infer(op, *operands[:-1], other, **attrs)


@pytest.mark.parametrize(
    ("op", "operands", "attrs", "expected"),
    [
        ("lt", ["tensor[...]", "tensor[2]"], {}, "bool[...]"),
        ("add", ["tensor[2]", "f16[5, 1]"], {}, "f16[5, 2]"),
        ("where", ["tensor[2]", "tensor[]", "tensor[]"], {}, "tensor[2]"),
        ("take", ["u8[4]", "tensor[rank=2]"], {}, "u8[rank=2]"),
        ("matmul", ["f32[?, ?]", "f32[3, 4]"], {}, "f32[?, 4]"),
        ("transpose", ["i8[...]"], {"order": (1, 0)}, "i8[rank=2]"),
        ("tile", ["i8[...]"], {"repeats": (2, 3, 4)}, "i8[...]"),
        ("reshape", ["tensor[...]"], {"shape": (2, 3)}, "tensor[2, 3]"),
    ],
)
def test_what_can_be_known_is(op, operands, attrs, expected):
    assert infer(op, *map(parse_type, operands), **attrs) == parse_type(expected)


def test_a_shape_variable_passes_through():
    shape = ir.Var("s", ir.ShapeType(rank=2))
    given = TensorType(shape, "f32")
    assert infer("lt", given, given) == TensorType(shape, "bool", rank=2)
    assert infer("exp", TensorType(ir.Var("s", ir.ShapeType((2, "n"))), "f32")) == TensorType((2, "n"), "f32")
