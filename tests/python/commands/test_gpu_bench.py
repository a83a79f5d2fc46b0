"""The GPU benchmark reaches its table, and one failure costs no other figure. No time is checked."""

import re
from concurrent.futures import Executor, Future
from functools import partial

import pytest
import torch

import gpu_bench
import gpu_cases

TINY = gpu_cases.Case(partial(gpu_cases.formula, torch.mm, (8, 16), (16, 8)), torch.float32, flops=2048)
TIME = r"\d+\.\d{3}"


class ThisThread(Executor):
    """Another process would not know the tiny cases. And with no GPU, PyTorch 2.11's build for CUDA crashes
    once a thread that has exported a model ends."""

    def submit(self, function, *arguments):
        future = Future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future


@pytest.fixture(autouse=True)
def tiny_cases(monkeypatch):
    monkeypatch.setattr(gpu_bench, "CASES", {"tiny": TINY})
    monkeypatch.setattr(gpu_bench, "new_worker", ThisThread)
    gpu_bench.prepare.cache_clear()


@pytest.mark.parametrize("fault", ["device_of", "ferrule_call"])
@pytest.mark.parametrize("targets", [("vulkan", "cuda"), ("cuda", "vulkan")])
def test_a_target_that_fails_leaves_the_others_figures(targets, fault, monkeypatch, capsys):
    working = getattr(gpu_bench, fault)

    def failing(*arguments):
        if arguments[-1] == "vulkan":
            raise RuntimeError("no driver")
        return working(*arguments)

    monkeypatch.setattr(gpu_bench, fault, failing)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match=r"missing for vulkan$"):
        gpu_bench.bench([], targets, rounds=1)
    printed = capsys.readouterr().out
    row = re.search(
        rf"\| tiny \| cuda \| {TIME} \(0 TFLOP/s\) \| - \| - \| - \| (\S+) \(0e\+00\) \|", printed
    )
    assert float(row[1]) < 1e-6  # Sums of 16 products, in f32.
    assert "vulkan: RuntimeError: no driver" in printed


def test_a_peer_that_fails_leaves_those_before_it(monkeypatch, capsys):
    """PyTorch's tensors stay on the CPU."""
    converted = gpu_bench.converted
    monkeypatch.setattr(
        gpu_bench, "converted", lambda module, xs, _, dtype: converted(module, xs, "cpu", dtype)
    )
    model = gpu_bench.ferrule_call(TINY, *TINY.make(), "cuda")
    monkeypatch.setattr(gpu_bench, "ferrule_call", lambda *_: model)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="absent"))
    with pytest.raises(SystemExit, match="missing for cuda"):
        gpu_bench.bench([], ("cuda",), rounds=1)
    printed = capsys.readouterr().out
    assert re.search(rf"\| tiny \| cuda \| .* \| {TIME} \(\S+x\) \| - \| - \|", printed)
    assert "tiny on cuda: PyTorch (torch.compile): InvalidBackend" in printed


def test_torch_compile_takes_the_decoder_as_one_graph():
    module, inputs = gpu_cases.decoder(4, layers=1, width=256, words=10)
    with torch.no_grad():
        compiled = torch.compile(module, backend="eager", fullgraph=True)
        torch.testing.assert_close(compiled(*inputs), module(*inputs))
