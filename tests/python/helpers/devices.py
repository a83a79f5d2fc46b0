"""What GPU tests need: the validation layer for Vulkan, and an emulator and `ptxas` for CUDA."""

import atexit
import ctypes
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import ferrule

GPUS = ["vulkan", "cuda"]
EMULATOR = Path(__file__).resolve().parents[3] / "build" / "lib" / "emulator" / "libcuda.so.1"
# `ptxas` takes longer than most tests do, so it gets one kernel in this many.
ASSEMBLE_ONE_IN = 32

_FOLDER = Path(tempfile.mkdtemp())
atexit.register(shutil.rmtree, _FOLDER, ignore_errors=True)
VALIDATION_LOG = _FOLDER / "validation.txt"
(_FOLDER / "vk_layer_settings.txt").write_text(
    "khronos_validation.debug_action = VK_DBG_LAYER_ACTION_LOG_MSG\n"
    "khronos_validation.report_flags = error,warn,perf\n"
    "khronos_validation.enables = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT\n"
    "khronos_validation.disables = VK_VALIDATION_FEATURE_DISABLE_SHADER_VALIDATION_CACHING_EXT\n"
    f"khronos_validation.log_filename = {VALIDATION_LOG}\n"
)


def has_real_cuda():
    """Asks in another process: a driver that this one loaded would keep the name, even with no device."""
    probe = "import ctypes; raise SystemExit(ctypes.CDLL('libcuda.so.1').cuInit(0) != 0)"
    return (
        subprocess.run([sys.executable, "-S", "-c", probe], capture_output=True, check=False).returncode == 0
    )


def emulator_environment(**settings):
    """Makes a new process use the emulator. The settings are those of tests/cuda_emulator/settings.h."""
    if not EMULATOR.exists():
        pytest.skip("the emulator is not built; run ./dev setup")
    folders = [str(EMULATOR.parent), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    variables = {f"FERRULE_EMULATOR_{name.upper()}": str(value) for name, value in settings.items()}
    return {"LD_LIBRARY_PATH": os.pathsep.join(folders), **variables}


def emulate_cuda_if_missing():
    """For this process and those that it starts, which then find the emulator as they would a real driver."""
    if EMULATOR.exists() and not has_real_cuda():
        # The loader read its search path at the start, but looks first at what it has.
        ctypes.CDLL(str(EMULATOR))
        os.environ.update(emulator_environment())


@functools.cache
def why_missing(device):
    """Opens the device. The layer is for this process alone, as another would overwrite its log."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation")
        patch.setenv("VK_LAYER_SETTINGS_PATH", str(_FOLDER))
        try:
            ferrule.device_name(device)
        except ferrule.UnsupportedError as error:
            return str(error).split(":")[0]
    return None


def is_emulated(device):
    return not why_missing(device) and ferrule.device_name(device).startswith(("llvmpipe", "PTX emulator"))


def new_complaints():
    """What the validation layer has written since the last call."""
    if not VALIDATION_LOG.exists():
        return ""
    with VALIDATION_LOG.open() as log:
        log.seek(getattr(new_complaints, "position", 0))
        text, new_complaints.position = log.read(), log.tell()
    return text


@functools.cache
def assemble(ptx, architecture="sm_90a"):
    """Gives what `ptxas` reports."""
    command = ["ptxas", f"-arch={architecture}", "--warning-as-error", "-v", "-o", os.devnull, "-"]
    result = subprocess.run(command, input=ptx, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr.decode()
    assert b"Performance Loss" not in result.stderr, result.stderr.decode()
    return result.stderr.decode()


def ptx_by_name(model):
    return {re.search(rb"\.entry (\w+)", ptx)[1].decode(): ptx for ptx in model._executor.device_code()}


def emulator_log(log, model, inputs, folder, **settings):
    """The `trace` or the `profile` of one run on the emulator."""
    model.save(folder / "model.frl")
    np.savez(folder / "inputs.npz", *inputs)
    (path := folder / log).write_text("")
    run = (
        "import ferrule, numpy; model = ferrule.load('model.frl');"
        "model(*(x.view(port.dtype) for port, x in zip(model.inputs, numpy.load('inputs.npz').values())))"
    )
    environment = os.environ | emulator_environment(**{log: path}, **settings)
    subprocess.run([sys.executable, "-c", run], cwd=folder, env=environment, check=True)
    return path.read_text()


def efforts(model, inputs, folder):
    """Each launch's name, and the counts of tests/cuda_emulator/effort.h."""
    lines = map(str.split, emulator_log("profile", model, inputs, folder).splitlines())
    return [
        SimpleNamespace(name=name, **{key: int(value) for key, value in (pair.split("=") for pair in counts)})
        for name, *counts in lines
    ]


def blocks_launched(model, inputs, folder, **settings):
    """The fewest that each kernel gets."""
    launches = re.findall(r"launch (\d+)x\d+ (\w+)", emulator_log("trace", model, inputs, folder, **settings))
    return {name: int(blocks) for blocks, name in sorted(launches, key=lambda launch: -int(launch[0]))}


def runnable(compiled):
    """Gives a model or a kernel back. A sample of CUDA code is assembled first, as `ptxas` checks more."""
    model = getattr(compiled, "model", compiled)
    if model.device == "cuda":
        assert not why_missing("cuda"), "there is neither a GPU nor the emulator, which ./dev setup builds"
        for ptx in model._executor.device_code() if shutil.which("ptxas") else ():
            if zlib.crc32(ptx) % ASSEMBLE_ONE_IN == 0:
                assemble(ptx)
    return compiled


def compile_for(source, target, **options):
    return runnable(ferrule.compile(source, target=target, cache=False, **options))
