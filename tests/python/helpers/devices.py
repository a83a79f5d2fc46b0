"""What the tests need to run on GPUs: the validation layer for Vulkan, and `ptxas` for CUDA."""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import ferrule

GPUS = ["vulkan", "cuda"]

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


def new_complaints():
    """What the validation layer has written since the last call."""
    if not VALIDATION_LOG.exists():
        return ""
    with VALIDATION_LOG.open() as log:
        log.seek(getattr(new_complaints, "position", 0))
        text, new_complaints.position = log.read(), log.tell()
    return text


@functools.cache
def assemble(ptx, architecture="sm_90"):
    command = ["ptxas", f"-arch={architecture}", "--warning-as-error", "-o", os.devnull, "-"]
    result = subprocess.run(command, input=ptx, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr.decode()


def runnable(compiled):
    """Gives a model or a kernel back if it can run here. CUDA code is assembled first, even if it cannot."""
    model = getattr(compiled, "model", compiled)
    if model.device == "cuda":
        has_ptxas = shutil.which("ptxas") is not None
        for ptx in model._executor.device_code() if has_ptxas else ():
            assemble(ptx)
        if reason := why_missing("cuda"):
            pytest.skip(f"{'assembled' if has_ptxas else 'compiled'}, but not run: {reason}")
    return compiled


def compile_for(source, target, **options):
    return runnable(ferrule.compile(source, target=target, cache=False, **options))
