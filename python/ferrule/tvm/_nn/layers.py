"""The modules that TVM supplies."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from ferrule._arguments import as_list
from ferrule._errors import InvalidTypeError
from ferrule.tvm import _expressions as relay
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._nn import functions
from ferrule.tvm._nn.export import Effect
from ferrule.tvm._nn.modules import Module
from ferrule.tvm._nn.tensors import Parameter, Size, Tensor, builder, get_default_dtype
from ferrule.tvm._relax import expressions as relax
from ferrule.tvm._relax import ops
from ferrule.tvm._relax.builder import BlockBuilder
from ferrule.tvm._relax.types import TensorType


class Identity(Module):
    def forward(self, x: Tensor) -> Any:
        return x


class ReLU(Module):
    forward = staticmethod(functions.relu)


class SiLU(Module):
    forward = staticmethod(functions.silu)


class GELU(Module):
    forward = staticmethod(functions.gelu)


class Linear(Module):
    def __init__(
        self,
        in_features: Size,
        out_features: Size,
        bias: bool = True,
        dtype: str | None = None,
        out_dtype: str | None = None,
    ) -> None:
        self.in_features, self.out_features, self.out_dtype = in_features, out_features, out_dtype
        self.weight = Parameter((out_features, in_features), dtype)
        self.bias = Parameter((out_features,), out_dtype or dtype) if bias else None

    def forward(self, x: Tensor) -> Any:
        product = functions.matmul(x, self.weight.permute_dims(), self.out_dtype)
        return product if self.bias is None else product + self.bias

    def to(self, dtype: str | None = None) -> None:
        """The bias keeps an `out_dtype`."""
        self.weight.to(dtype)
        if self.bias is not None:
            self.bias.to(self.out_dtype or dtype)


class _Convolution(Module):
    _layout: ClassVar[str]
    _function: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: str | None = None,
        data_layout: str | None = None,
    ) -> None:
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.kernel_size, self.data_layout = kernel_size, data_layout or self._layout
        window = [kernel_size] * (len(self._layout) - 2) if isinstance(kernel_size, int) else kernel_size
        self.weight = Parameter((out_channels, in_channels // groups, *window), dtype)
        self.bias = Parameter((out_channels,), dtype) if bias else None

    def forward(self, x: Tensor) -> Any:
        geometry = self.stride, self.padding, self.dilation, self.groups, self.data_layout
        return type(self)._function(x, self.weight, self.bias, *geometry)


class Conv1D(_Convolution):
    _layout, _function = "NCW", functions.conv1d


class Conv2D(_Convolution):
    _layout, _function = "NCHW", functions.conv2d


class Conv3D(_Convolution):
    _layout, _function = "NCDHW", functions.conv3d


class ConvTranspose1D(Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        output_padding: int = 0,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: str | None = None,
    ) -> None:
        self._geometry = stride, padding, output_padding, dilation, groups
        self.weight = Parameter((in_channels, out_channels // groups, kernel_size), dtype)
        self.bias = Parameter((out_channels,), dtype) if bias else None

    def forward(self, x: Tensor) -> Any:
        return functions.conv1d_transpose(x, self.weight, self.bias, *self._geometry)


class LayerNorm(Module):
    def __init__(
        self,
        normalized_shape: int,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        dtype: str | None = None,
    ) -> None:
        self.normalized_shape, self.eps = normalized_shape, eps
        self.weight = Parameter(as_list(normalized_shape), dtype) if elementwise_affine else None
        self.bias = Parameter(as_list(normalized_shape), dtype) if elementwise_affine else None

    def forward(self, x: Tensor) -> Any:
        return functions.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    def __init__(
        self,
        hidden_size: int,
        axes: int | Sequence[int],
        epsilon: float = 1e-5,
        bias: bool = True,
        dtype: str | None = None,
    ) -> None:
        self.axes, self.epsilon = axes, epsilon
        self.weight = Parameter((hidden_size,), dtype)
        self.bias = Parameter((hidden_size,), dtype) if bias else None

    def forward(self, x: Tensor) -> Any:
        normalised = functions.rms_norm(x, self.weight, self.axes, self.epsilon)
        return normalised if self.bias is None else normalised + self.bias


class GroupNorm(Module):
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        dtype: str | None = None,
    ) -> None:
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self.weight = Parameter((num_channels,), dtype) if affine else None
        self.bias = Parameter((num_channels,), dtype) if affine else None

    def forward(self, x: Tensor, channel_axis: int = 1, axes: Sequence[int] | None = None) -> Any:
        return functions.group_norm(x, self.num_groups, self.weight, self.bias, self.eps, channel_axis, axes)


class Embedding(Module):
    def __init__(self, num: Size, dim: Size, dtype: str | None = None) -> None:
        self.num, self.dim = num, dim
        self.weight = Parameter((num, dim), dtype)

    def forward(self, x: Tensor) -> Any:
        return functions.take(self.weight, x, axis=0)


class KVCache(Effect):
    """Its state is a tensor of all that has been appended, so it has no capacity."""

    cache: relay.Expr

    def __init__(self, init_seq_len: int, unit_shape: Sequence[int], dtype: str | None = None) -> None:
        self.init_seq_len, self.unit_shape = init_seq_len, [int(size) for size in unit_shape]
        self.dtype = dtype or get_default_dtype()

    def _type(self, length: int | scalars.PrimExpr) -> TensorType:
        return TensorType([length, *self.unit_shape], self.dtype)

    def emit_init(self, name_hint: str, builder: BlockBuilder) -> list[relay.Expr]:
        return [builder.emit(ops.zeros([0, *self.unit_shape], self.dtype), name_hint)]

    def create(self, name_hint: str) -> list[relay.Var]:
        return [relax.Var(name_hint, self._type(scalars.Var(f"{name_hint}.length", "int64")))]

    def set_state(self, state_vars: Sequence[relay.Expr]) -> None:
        (self.cache,) = state_vars

    def finalize(self) -> list[relay.Expr]:
        return [self.cache]

    def to(self, dtype: str | None = None) -> None:
        self.dtype = dtype or self.dtype

    def append(self, new_element: Tensor) -> None:
        if new_element.dtype != self.dtype:
            raise InvalidTypeError(f"the cache holds {self.dtype}, and cannot take {new_element.dtype}")
        self.cache = builder().emit(ops.concat([self.cache, new_element._expr]))

    def view(self, seq_len: int | scalars.PrimExpr) -> Tensor:
        """The run fails if the cache holds less."""
        first = ops.strided_slice(self.cache, [0], [0], [seq_len])
        return Tensor(_expr=builder().match_cast(first, self._type(seq_len)))
