"""Gives each reader of files to libFuzzer, under ASan and UBSan, starting from what the tests compile.

The samples and what is found stay in build/fuzz. To see a finding again:
FERRULE_READER=onnx build/sanitize/bin/ferrule_fuzz FILE
"""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import ferrule

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "build/fuzz"
NATIVE_READERS, PYTHON_READERS = (
    ("onnx", "tensorflow", "tflite", "text", "json", "npy", "artifact"),
    ("gguf", "safetensors"),
)
READERS = NATIVE_READERS + PYTHON_READERS
SAMPLED_TESTS = (
    "onnx_backend onnx_operators onnx_control onnx_microsoft tf_operators tf_control_flow tf_lists"
)
SAMPLED_TESTS += (
    " tf_functions language values random_programs statistics types tflite onnx_ml onnx_in_the_wild"
)


def collect_samples(folder):
    for reader in NATIVE_READERS:
        (folder / reader).mkdir(parents=True, exist_ok=True)
    tests = [next(ROOT.glob(f"tests/python/*/test_{name}.py")) for name in SAMPLED_TESTS.split()]
    variables = os.environ | {"FERRULE_SAMPLES": str(folder), "PYTHONPATH": str(Path(__file__).parent)}
    pytest = [sys.executable, "-m", "pytest", "-p", "collect", "-k", "not vulkan and not cuda", *tests]
    subprocess.run(pytest, cwd=ROOT, env=variables, stdout=subprocess.DEVNULL, check=False)

    for dtype in ("?", "i1", "<u2", ">i4", "<f2", ">f8"):
        for shape in ((), (0, 2), (2, 3, 2)):
            np.save(folder / f"npy/{dtype[-2:]}-{len(shape)}", np.ones(shape, dtype, order="F"))
    for i, text in enumerate(sorted((folder / "text").iterdir())[:40]):
        try:
            ferrule.compile(text, ["x86-64-v2", "aarch64"][: 1 + i % 2], cache=False).save(
                folder / f"artifact/{i}"
            )
        except ferrule.Error:
            continue  # The tests have programs that must be refused, too.


def make_language_models(folder):
    sys.path += [str(ROOT / "bench"), str(ROOT / "tests/python/helpers")]
    import gguf

    import gguf_files
    import language_models

    for reader in PYTHON_READERS:
        (folder / reader).mkdir(parents=True, exist_ok=True)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    for family, kind in [
        ("llama", "Q4_0"),
        ("qwen3", "Q5_1"),
        ("gemma2", "Q8_0"),
        ("phi3", "F16"),
        ("gpt2", "BF16"),
    ]:
        network = language_models.seeded(
            family, **{"n_embd": 8, "n_layer": 1} if family == "gpt2" else sizes
        ).half()
        store = gguf_files.stored_as(gguf.GGMLQuantizationType[kind])
        gguf_files.write(folder / "gguf" / family, network, store, language_models.tokenizer())
        saved = language_models.saved(network, WORK / "saved")
        parts = [(saved / name).read_bytes() for name in ("config.json", "model.safetensors")]
        (folder / "safetensors" / family).write_bytes(b"\0".join(parts))


def fuzz(reader, seconds):
    for name in ("corpus", "found"):
        (WORK / name / reader).mkdir(parents=True, exist_ok=True)
    in_python = sys.executable, Path(__file__).with_name("llm_readers.py")
    command = [
        *([ROOT / "build/sanitize/bin/ferrule_fuzz"] if reader in NATIVE_READERS else in_python),
        f"-max_total_time={seconds}",
        "-timeout=20",
        "-rss_limit_mb=4096",
        "-malloc_limit_mb=1000000",  # ASan's limit, below, applies instead, and acts like a full machine.
        "-print_final_stats=1",
        f"-artifact_prefix={WORK}/found/{reader}/",
        WORK / "corpus" / reader,
        WORK / "samples" / reader,
    ]
    asan = os.environ.get("ASAN_OPTIONS", "") + ":max_allocation_size_mb=512"
    log = WORK / f"{reader}.log"
    with log.open("w") as output:
        variables = os.environ | {"FERRULE_READER": reader, "ASAN_OPTIONS": asan}
        status = subprocess.run(command, env=variables, stderr=output, check=False).returncode
    runs = re.search(r"number_of_executed_units: (\d+)", log.read_text(errors="replace"))
    print(
        f"{reader}: {runs[1] if runs else 'no'} inputs, {f'a fault: see {log}' if status else 'no fault'}",
        flush=True,
    )
    return status == 0


def main():
    parser = argparse.ArgumentParser(
        "./dev fuzz", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "readers", nargs="*", metavar="READER", help=f"any of {', '.join(READERS)}; default: all"
    )
    parser.add_argument("--seconds", type=int, default=600, help="for each reader")
    options = parser.parse_args()
    if unknown := set(options.readers) - set(READERS):
        parser.error(f"there is no reader {min(unknown)}")
    readers = options.readers or READERS
    for group, make in [(NATIVE_READERS, collect_samples), (PYTHON_READERS, make_language_models)]:
        if any(reader in group and not (WORK / "samples" / reader).exists() for reader in readers):
            make(WORK / "samples")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = list(pool.map(lambda reader: fuzz(reader, options.seconds), readers))
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
