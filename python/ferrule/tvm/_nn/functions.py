"""The functions of `nn.op`. Most are one of Relax's operators, with a `name` for the result."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ferrule._arguments import as_list
from ferrule._errors import InvalidValueError
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._base import refuse_options
from ferrule.tvm._expressions import Expr
from ferrule.tvm._nn.tensors import Size, Tensor, builder, emit, unwrapped, wrap_nested
from ferrule.tvm._relax import calls, nn, ops
from ferrule.tvm._relax import expressions as relax
from ferrule.tvm._tir.function import PrimFunc


def _plain(operator: Callable[..., Expr], own_name: str, parameters: str, **defaults: object) -> Any:
    """The function's `parameters` are the operator's first, in order, though their names may differ."""
    kind, usual = inspect.Parameter.POSITIONAL_OR_KEYWORD, defaults | {"name": own_name}
    signature = inspect.Signature(
        [
            inspect.Parameter(x, kind, default=usual.get(x, inspect.Parameter.empty))
            for x in [*parameters.split(), "name"]
        ]
    )

    def function(*args: object, **keywords: object) -> Any:
        (bound := signature.bind(*args, **keywords)).apply_defaults()
        return emit(operator, bound.args[-1] or own_name, *bound.args[:-1])

    vars(function)["__signature__"] = signature
    return function


add = _plain(ops.add, "add", "a b")
subtract = _plain(ops.subtract, "subtract", "a b")
multiply = _plain(ops.multiply, "mul", "a b")
divide = _plain(ops.divide, "divide", "a b")
less = _plain(ops.less, "less", "a b")
less_equal = _plain(ops.less_equal, "less_equal", "a b")
greater = _plain(ops.greater, "greater", "a b")
greater_equal = _plain(ops.greater_equal, "greater_equal", "a b")
equal = _plain(ops.equal, "equal", "a b")
not_equal = _plain(ops.not_equal, "not_equal", "a b")
maximum = _plain(ops.maximum, "maximum", "x1 x2")
minimum = _plain(ops.minimum, "minimum", "x1 x2")
matmul = _plain(ops.matmul, "matmul", "a b out_dtype", out_dtype=None)

negative = _plain(ops.negative, "neg", "x")
exp = _plain(ops.exp, "exp", "x")
log = _plain(ops.log, "log", "x")
floor = _plain(ops.floor, "floor", "x")
square = _plain(ops.square, "square", "x")
sqrt = _plain(ops.sqrt, "sqrt", "x")
tanh = _plain(ops.tanh, "tanh", "x")
sigmoid = _plain(ops.sigmoid, "sigmoid", "x")
relu = _plain(nn.relu, "relu", "x")
relu6 = _plain(nn.relu6, "relu6", "x")
silu = _plain(nn.silu, "silu", "x")
prelu = _plain(nn.prelu, "prelu", "x alpha")
softplus = _plain(nn.softplus, "softplus", "x beta threshold", beta=1.0, threshold=20.0)
softmax = _plain(nn.softmax, "softmax", "x axis", axis=-1)
rms_norm = _plain(nn.rms_norm, "rms_norm", "x weight axes epsilon", epsilon=1e-5)

sum = _plain(ops.sum, "sum", "x axis keepdims", axis=None, keepdims=False)
max = _plain(ops.max, "max", "x axis keepdims", axis=None, keepdims=False)
min = _plain(ops.min, "min", "x axis keepdims", axis=None, keepdims=False)
cumsum = _plain(ops.cumsum, "cumsum", "data axis dtype exclusive", axis=None, dtype=None, exclusive=False)
sort = _plain(ops.sort, "sort", "x axis descending", axis=-1, descending=False)
argsort = _plain(
    ops.argsort, "argsort", "data axis descending dtype", axis=-1, descending=False, dtype="int32"
)
topk = _plain(
    ops.topk,
    "topk",
    "data k axis ret_type largest dtype",
    k=1,
    axis=-1,
    ret_type="both",
    largest=True,
    dtype="int32",
)

astype = _plain(ops.astype, "astype", "x dtype")
reshape = _plain(ops.reshape, "reshape", "x shape")
broadcast_to = _plain(ops.broadcast_to, "broadcast_to", "x shape")
permute = _plain(ops.permute_dims, "permute", "x axes")
permute_dims = _plain(ops.permute_dims, "permute_dims", "x axes", axes=None)
unsqueeze = _plain(ops.expand_dims, "unsqueeze", "x dim")
squeeze = _plain(ops.squeeze, "squeeze", "x axis", axis=-1)
concat = _plain(ops.concat, "concat", "x dim")
chunk = _plain(ops.split, "chunk", "x chunks dim", dim=0)
split = _plain(ops.split, "split", "ary indices_or_sections axis", axis=0)
repeat = _plain(ops.repeat, "repeat", "x repeats axis", axis=None)
take = _plain(ops.take, "take", "x indices axis", axis=None)
triu = _plain(ops.triu, "triu", "x diagonal", diagonal=0)
pad = _plain(nn.pad, "pad", "x pad mode value", mode="constant", value=0.0)
zeros = _plain(ops.zeros, "zeros", "shape dtype", dtype="float32")
empty = _plain(ops.zeros, "empty", "shape dtype", dtype="float32")
ones = _plain(ops.ones, "ones", "shape dtype", dtype="float32")
arange = _plain(ops.arange, "arange", "start end step dtype", end=None, step=1, dtype="float32")


def full(shape: Sequence[Size], fill_value: Any, dtype: str = "float32", name: str = "full") -> Any:
    value = fill_value if isinstance(fill_value, Tensor) else relax.const(scalars.to_dim(fill_value), dtype)
    return emit(ops.full, name, shape, value, dtype)


def where(condition: Tensor, x1: Tensor, x2: Tensor, name: str = "where") -> Any:
    return emit(ops.where, name, condition.astype("bool"), x1, x2)


def gelu(x: Tensor, approximate: str | None = None, name: str = "gelu") -> Any:
    return emit(nn.gelu_tanh if approximate == "tanh" else nn.gelu, name, x)


def _biased(x: Tensor, bias: Tensor | None, layout: str) -> Any:
    return x if bias is None else x + bias.reshape(*(-1 if axis == "C" else 1 for axis in layout))


def _convolution(operator: Callable[..., Expr], usual_layout: str) -> Callable[..., Any]:
    def convolve(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        data_layout: str = usual_layout,
        name: str = "conv",
    ) -> Any:
        result = emit(operator, name, x, weight, stride, padding, dilation, groups, data_layout)
        return _biased(result, bias, data_layout)

    return convolve


conv1d = _convolution(nn.conv1d, "NCW")
conv2d = _convolution(nn.conv2d, "NCHW")
conv3d = _convolution(nn.conv3d, "NCDHW")


def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int = 1,
    padding: int | Sequence[int] = 0,
    output_padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
    name: str = "conv1d_transpose",
) -> Any:
    result = emit(nn.conv1d_transpose, name, x, weight, stride, padding, output_padding, dilation, groups)
    return _biased(result, bias, "NCW")


def _affine(x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None) -> list[Tensor]:
    pairs = (weight, 1), (bias, 0)
    return [
        Tensor.from_const(np.full(shape, own, x.dtype)) if given is None else given for given, own in pairs
    ]


def layer_norm(
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    name: str = "layer_norm",
) -> Any:
    shape = as_list(normalized_shape)
    return emit(nn.layer_norm, name, x, *_affine(x, shape, weight, bias), list(range(-len(shape), 0)), eps)


def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float = 1e-5,
    channel_axis: int = 1,
    axes: Sequence[int] | None = None,
    name: str = "group_norm",
) -> Any:
    affine = _affine(x, [x.shape[channel_axis]], weight, bias)
    axes = list(range(2, x.ndim)) if axes is None else axes
    return emit(nn.group_norm, name, x, *affine, num_groups, channel_axis, axes, eps)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    name: str = "scaled_dot_product_attention",
) -> Any:
    """Each is [batch, position, head, feature]."""
    refuse_options("scaled_dot_product_attention", attn_mask=attn_mask is not None)
    return emit(nn.attention, name, query, key, value, None, scale, "TopLeft" if is_causal else None)


def interpolate(
    x: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool | None = None,
    data_layout: str = "NCHW",
    name: str = "interpolate",
) -> Any:
    refuse_options("interpolate", recompute_scale_factor=recompute_scale_factor, antialias=antialias)
    if size is None:
        if scale_factor is None:
            raise InvalidValueError("interpolate needs a size or a scale_factor")
        sizes = [x.shape[data_layout.index(axis)] for axis in "HW"]
        size = [int(own * by) for own, by in zip(sizes, np.broadcast_to(scale_factor, 2), strict=True)]
    if mode.startswith("nearest"):
        method, places = "nearest_neighbor", "asymmetric"
    else:
        method, places = mode.removeprefix("bi"), "align_corners" if align_corners else "half_pixel"
    return emit(nn._resize2d, name, x, size, None, data_layout, method, places)


def tensor_expr_op(
    tensor_expr_func: Callable[..., object],
    name_hint: str,
    args: Sequence[object],
    *,
    attrs: Mapping[str, object] | None = None,
) -> Any:
    return wrap_nested(builder().call_te(tensor_expr_func, *unwrapped(args)), name_hint)


def _shaped_like(out: Tensor | Sequence[Tensor]) -> list[Any]:
    return [x._expr.ty for x in as_list(out)]


def tensor_ir_op(
    func: PrimFunc, name_hint: str, args: Sequence[object], out: Tensor | Sequence[Tensor]
) -> Any:
    """The scalars among `args` are the function's last parameters."""
    tensors, sizes = (
        [x for x in as_list(args) if isinstance(x, Tensor)],
        [x for x in as_list(args) if not isinstance(x, Tensor)],
    )
    return wrap_nested(
        calls.call_tir(builder().add_func(func, name_hint), unwrapped(tensors), _shaped_like(out), sizes),
        name_hint,
    )


def extern(name: str, args: Sequence[object], out: Tensor | Sequence[Tensor]) -> Any:
    return wrap_nested(calls.call_dps_packed(name, unwrapped(args), _shaped_like(out)), "extern")
