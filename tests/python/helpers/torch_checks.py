"""Checks Ferrule's results against eager PyTorch."""

import torch
from torch.utils import _pytree as pytree

import ferrule
from ferrule._torch.tensors import to_tensor

# Sums are reordered, and `exp` and its kin are polynomials. A 16-bit result may round the other way.
TOLERANCES = {
    torch.float64: {"rtol": 1e-9, "atol": 1e-10},
    torch.float32: {"rtol": 1e-4, "atol": 1e-5},
    torch.float16: {"rtol": 2e-3, "atol": 1e-3},
    torch.bfloat16: {"rtol": 1.6e-2, "atol": 1e-2},
}

# Where PyTorch cannot use CUDA, its tensors stay on the host, and `torch.compile` must be told the target.
TORCH_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ON_CUDA = {} if TORCH_DEVICE == "cuda" else {"target": "cuda"}


class Function(torch.nn.Module):
    """Its inputs are named `args_0`, `args_1` and so on."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def normal(*shape):
    """The same for each shape."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(hash(shape) % 2**32))


def assert_same(got, want):
    """`got` is what a compiled model returned, and `want` may be nested."""
    arrays = got if isinstance(got, tuple | list) else [got]
    leaves = [leaf for leaf in pytree.tree_leaves(want) if leaf is not None]
    for i, (array, leaf) in enumerate(zip(arrays, leaves, strict=True)):
        tensor = torch.as_tensor(leaf)
        torch.testing.assert_close(
            to_tensor(array),
            tensor,
            equal_nan=True,
            msg=lambda text, i=i: f"result {i}: {text}",
            **TOLERANCES.get(tensor.dtype, {}),
        )


def check(source, *examples, also=(), **options):
    """Compiles a module or a function once, and runs it on the examples and on each tuple in `also`."""
    module = source if isinstance(source, torch.nn.Module) else Function(source)
    model = ferrule.compile(module, example_inputs=examples, **options)
    for inputs in (examples, *also):
        with torch.no_grad():
            assert_same(model(*inputs), module(*inputs))
    return model
