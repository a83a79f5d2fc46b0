"""Times a GPU target beside PyTorch. Both keep their arrays on the device, and wait for each call."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import torch

import ferrule
import measure
import zoo
from ferrule import ir, ops

# An operator in Ferrule and in PyTorch, its dtype, its operands' shapes, and its FLOPs.
_SQUARE = (4096, 4096)
KERNELS: dict[str, tuple[Any, Any, Any, list[tuple[int, ...]], float]] = {
    "matmul_f16": (ops.matmul, torch.mm, np.float16, [_SQUARE] * 2, 2 * 4096**3),
    "matmul_bf16": (ops.matmul, torch.mm, ml_dtypes.bfloat16, [_SQUARE] * 2, 2 * 4096**3),
    "matmul_f32": (ops.matmul, torch.mm, np.float32, [_SQUARE] * 2, 2 * 4096**3),
    "softmax_f32": (
        partial(ops.softmax, axis=1),
        partial(torch.softmax, dim=1),
        np.float32,
        [(8192, 1024)],
        0,
    ),
}
DEFAULT = [*KERNELS, "resnet50", "mobilenet_v2", "bert_base"]


def prepare(name: str, where: str) -> tuple[Any, zoo.Feeds, Callable[[], Any], float]:
    """Ferrule's source, the inputs, PyTorch's call, and the FLOPs if they are known."""
    if name in KERNELS:
        ours, theirs, dtype, shapes, flops = KERNELS[name]
        arrays = [
            np.random.default_rng(i).standard_normal(shape, np.float32) for i, shape in enumerate(shapes)
        ]
        params = [ir.Var(f"x{i}", ir.TensorType(shape, dtype)) for i, shape in enumerate(shapes)]
        tensors = [torch.from_numpy(x).to(where, getattr(torch, np.dtype(dtype).name)) for x in arrays]
        feeds = {f"x{i}": x.astype(dtype) for i, x in enumerate(arrays)}
        return ir.Function(params, ours(*params)), feeds, partial(theirs, *tensors), flops
    workload = zoo.ALL.get(name)
    if workload is None or workload.module is None:
        sys.exit(f"{name} has no PyTorch form to compare with on a GPU")
    feeds, module = workload.feeds(), workload.module().to(where)
    inputs = {key: torch.from_numpy(x).to(where) for key, x in feeds.items()}
    return workload.path(), feeds, lambda: module(**inputs)[0], 0


def bench_one(name: str, target: str, where: str, rounds: int) -> None:
    source, feeds, call, flops = prepare(name, where)
    model = ferrule.compile(source, target=target, cache=False)
    resident = {key: ferrule.DeviceArray(x, str(model.device)) for key, x in feeds.items()}
    ours = partial(model.run, resident, on_device=True)

    def theirs() -> Any:
        result = call()
        getattr(torch, where).synchronize()
        return result

    got = ours()[0].numpy()
    error = measure.relative_error(got.astype(np.float32), theirs().float().cpu().numpy())
    # A 16-bit result may be a rounding away from PyTorch's.
    if not error <= max(measure.TOLERANCE, float(ml_dtypes.finfo(got.dtype).eps)):
        sys.exit(f"{name}: the results differ from PyTorch's by {error:.1e}")
    result = measure.compare(ours, theirs, rounds)
    print(
        f"| {name} | {result.ours * 1e3:.3f} | {result.theirs * 1e3:.3f} "
        f"| {result} "
        f"| {f'{flops / result.ours / 1e12:.0f}' if flops else ''} | {error:.0e} |",
        flush=True,
    )


def bench(names: list[str], target: str, rounds: int) -> None:
    device = target.partition("-")[0]
    try:
        ours = ferrule.device_name(device)
    except ferrule.Error as error:
        sys.exit(str(error))
    where = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda" and where != "cuda":
        sys.exit(f"PyTorch {torch.__version__} cannot use the GPU; install a build of it for CUDA")
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    print(
        f"Ferrule {ferrule.__version__} on {ours} / "
        f"PyTorch {torch.__version__} on {where}, eager, without TF32\n\n"
        "| Workload | Ferrule, ms | PyTorch, ms | Speed-up (95%) | TFLOP/s | Error |\n" + "|---" * 6 + "|"
    )
    with torch.no_grad():
        for name in names or DEFAULT:
            bench_one(name, target, where, rounds)
