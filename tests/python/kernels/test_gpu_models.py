"""What BERT, ResNet-50 and a decoder become on CUDA, in f16 and with open sizes."""

import re
import shutil

import pytest
import torch

import ferrule
import gpu_cases
import zoo
from devices import assemble, blocks_launched, ptx_by_name
from gpu_bench import converted

# One layer of a transformer has all its kernels.
MODELS = {
    "bert": (
        lambda: gpu_cases.network("bert", zoo.tokens(128), num_hidden_layers=1, vocab_size=1000),
        lambda shape: ("batch", "length"),
    ),
    "resnet50": (
        lambda: gpu_cases.network("resnet", zoo.pixels(224, 224), num_labels=1000),
        lambda shape: ("batch", *shape[1:]),
    ),
    "decoder": (
        lambda: gpu_cases.decoder(100, layers=1, width=1024, words=1000),
        lambda shape: (1, "new") if len(shape) == 2 else (*shape[:2], "seen", shape[3]),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_kernels_suit_the_hardware(name, tmp_path, request):
    make, opened = MODELS[name]
    module, inputs = converted(*make(), "cpu", torch.float16)
    shapes = {f"inputs_{i}": opened(tuple(x.shape)) for i, x in enumerate(inputs)}
    model = ferrule.compile(module, "cuda", example_inputs=tuple(inputs), shapes=shapes, cache=False)
    # The decoder branches on what its kernels compute.
    launched = blocks_launched(model, inputs, tmp_path, idle=int(name != "decoder"))
    kernels = ptx_by_name(model)

    products = {kernel: ptx for kernel, ptx in kernels.items() if re.search("matmul|conv|attention", kernel)}
    assert any("attention" in kernel for kernel in products) == (name != "resnet50")
    for kernel, ptx in products.items():
        if kernel.endswith(("vectors", "few")):
            assert b"ld.global.nc.v4" in ptx, kernel
        elif "hopper" in kernel:
            assert b"wgmma.mma_async" in ptx, kernel
            assert b"cp.async.cg" in ptx, kernel
        elif "matmul" in kernel and b"mma." not in ptx:  # The angles of rotary embeddings are in f32.
            assert name == "decoder"
            assert "decode" not in kernel
        else:
            assert b"mma.sync.aligned.m16n8k16" in ptx, kernel
            assert b"ldmatrix" in ptx, kernel
            assert b"cp.async.cg" in ptx, kernel

    with_weights = {kernel: blocks for kernel, blocks in launched.items() if "decode" in kernel}
    assert len(with_weights) >= 4
    assert min(with_weights.values()) >= 64, with_weights

    if not shutil.which("ptxas"):
        pytest.skip("ptxas is not installed")
    is_thorough = request.config.getoption("thorough") or name != "resnet50"
    for kernel in kernels if is_thorough else [*launched, *list(kernels)[::16]]:
        assert " 0 bytes spill stores" in assemble(kernels[kernel]), kernel
