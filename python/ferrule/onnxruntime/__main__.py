"""Runs a program that was written for ONNX Runtime."""

import sys

from ferrule._scripts import run_script
from ferrule.onnxruntime import install

if __name__ == "__main__":
    sys.exit(run_script("ferrule.onnxruntime", install, sys.argv[1:]))
