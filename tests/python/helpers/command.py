"""Runs the `ferrule` command."""

import shutil
import subprocess
import sys
from pathlib import Path

# The GPU bundle has its own, on the PATH.
COMMAND = shutil.which("ferrule", path=Path(sys.executable).parent) or "ferrule"
# For the model of `dense_layer`.
INPUTS = ["--input", "pixels=pixels.npy", "--input", "mask=mask.npy"]


def ferrule(*arguments, status=0, **options):
    result = subprocess.run([COMMAND, *arguments], capture_output=True, text=True, check=False, **options)
    assert result.returncode == status, result.stderr
    return result.stderr if status else result.stdout
