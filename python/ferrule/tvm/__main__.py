"""Runs a program that was written for TVM."""

import sys

from ferrule._scripts import run_script
from ferrule.tvm import install

if __name__ == "__main__":
    sys.exit(run_script("ferrule.tvm", install, sys.argv[1:]))
