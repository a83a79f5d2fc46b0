"""Times an unchanged program on ONNX Runtime, and under `python -m ferrule.onnxruntime`."""

import json
import os
import subprocess
import sys
from pathlib import Path


def bench(folder: Path) -> None:
    print("\n| Engine | Start and first page, s | Each later page, s |\n|---|---|---|")
    texts, ours = [], ["-m", "ferrule.onnxruntime"]
    for label, flags in [
        ("ONNX Runtime", []),
        ("Ferrule, compiling", ours),
        ("Ferrule, from its cache", ours),
    ]:
        command = [sys.executable, *flags, Path(__file__).with_name("read_page.py")]
        found = json.loads(subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": str(folder)}))
        texts.append(found["texts"])
        if not texts[0] or texts[-1] != texts[0]:
            raise RuntimeError(f"the engines read different texts: {texts}")
        print(f"| {label} | {found['first']:.2f} | {found['later']:.2f} |", flush=True)
