"""Two programs for TVM. `tvm_bench.py` runs this file unchanged on TVM and on Ferrule.

It builds one program, saves its result, and then answers each line of its input with the seconds for a call.
"""

import itertools
import os
import statistics
import sys
import time
from typing import Any

import numpy as np
import tvm
from tvm import relax
from tvm.relax.frontend import nn


class Convolutional(nn.Module):
    """Eight 3x3 convolutions, with residual connections."""

    shape = (1, 3, 128, 128)

    def __init__(self) -> None:
        widths = [3, 32, 64, 128, 256]
        self.down = nn.ModuleList(
            [nn.Conv2D(a, b, 3, stride=2, padding=1) for a, b in itertools.pairwise(widths)]
        )
        self.same = nn.ModuleList([nn.Conv2D(width, width, 3, padding=1) for width in widths[1:]])
        self.classes = nn.Linear(256 * 8 * 8, 10)

    def forward(self, x: Any) -> Any:
        for down, same in zip(self.down, self.same, strict=True):
            x = nn.relu(down(x))
            x = nn.relu(same(x) + x)
        return self.classes(nn.reshape(x, (1, -1)))


class Layer(nn.Module):
    def __init__(self) -> None:
        self.norms = nn.ModuleList([nn.LayerNorm(256), nn.LayerNorm(256)])
        self.qkv, self.out = nn.Linear(256, 768), nn.Linear(256, 256)
        self.up, self.down = nn.Linear(256, 1024), nn.Linear(1024, 256)

    def forward(self, x: Any) -> Any:
        parts = nn.split(self.qkv(self.norms[0](x)), 3, axis=2)
        q, k, v = (nn.permute_dims(nn.reshape(part, (1, 128, 4, 64)), [0, 2, 1, 3]) for part in parts)
        heads = nn.matmul(nn.softmax(nn.matmul(q, nn.permute_dims(k, [0, 1, 3, 2])) * 0.125), v)
        x = x + self.out(nn.reshape(nn.permute_dims(heads, [0, 2, 1, 3]), (1, 128, 256)))
        return x + self.down(nn.gelu(self.up(self.norms[1](x))))


class Transformer(nn.Module):
    """Four encoder layers, 256 wide, on 128 tokens."""

    shape = (1, 128, 256)

    def __init__(self) -> None:
        self.layers = nn.ModuleList([Layer() for _ in range(4)])

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x


def build(model: Any, target: Any) -> Any:
    mod, params = model.export_tvm({"forward": {"x": nn.spec.Tensor(model.shape, "float32")}})
    rng, weights = np.random.default_rng(0), {}
    for variable, (_, param) in zip(list(mod["forward"].params)[1:], params, strict=True):
        weights[variable] = rng.standard_normal(param.shape, np.float32) / np.float32(
            np.prod(param.shape[1:]) ** 0.5 * 2
        )
    mod = relax.transform.BindParams("forward", weights)(mod)
    with target:
        mod = relax.get_pipeline("zero")(mod)
    return tvm.compile(mod, target)


def main(name: str, cpu: str, result: str) -> None:
    model, start = {"cnn": Convolutional, "transformer": Transformer}[name](), time.perf_counter()
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": int(os.environ["TVM_NUM_THREADS"])})
    forward = relax.VirtualMachine(build(model, target), tvm.cpu())["forward"]
    x = tvm.runtime.tensor(np.random.default_rng(1).standard_normal(model.shape, np.float32))
    np.save(result, forward(x).numpy())
    print(time.perf_counter() - start, flush=True)
    for _ in sys.stdin:
        samples: list[float] = []
        while len(samples) < 3 or sum(samples) < 0.25:
            start = time.perf_counter()
            forward(x)
            samples.append(time.perf_counter() - start)
        print(statistics.median(samples), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
