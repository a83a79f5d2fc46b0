"""Runs clang-tidy on every file of a build folder, skipping those that have passed with the same content.

A pass is remembered outside the checkout, under a hash of the tool, its settings, the compile command, the
file and the project headers that it includes.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-19"
ROOT = Path(__file__).resolve().parent.parent
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ferrule-dev" / "tidy"


def add_with_includes(file: Path, found: dict[Path, bytes]) -> dict[Path, bytes]:
    if file not in found and file.exists():
        found[file] = file.read_bytes()
        for name in re.findall(rb'^#include ["<](.+)[">]', found[file], re.MULTILINE):
            for folder in (ROOT / "src", ROOT / "include", file.parent):
                add_with_includes(folder / name.decode(), found)
    return found


def check(entry: dict[str, str], build: str, settings: bytes) -> bool:
    key = hashlib.sha256(settings + entry["command"].replace(str(ROOT), "").encode())
    for content in add_with_includes(Path(entry["file"]), {}).values():
        key.update(content.replace(bytes(ROOT), b""))
    stamp = PASSES / key.hexdigest()
    if stamp.exists():
        return True
    result = subprocess.run(
        [TIDY, "-p", build, "--quiet", entry["file"]], capture_output=True, text=True, check=False
    )
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main(build: str) -> int:
    PASSES.mkdir(parents=True, exist_ok=True)
    settings = subprocess.check_output([TIDY, "--version"]) + (ROOT / ".clang-tidy").read_bytes()
    pins = (ROOT / "tools" / "pins.txt").read_bytes()
    settings += re.findall(rb"nanobind==.*", pins)[0]  # For its headers.
    entries = json.loads(Path(build, "compile_commands.json").read_text())
    ours = [entry for entry in entries if "nanobind-static" not in entry["command"]]
    ours.sort(key=lambda entry: -sum(map(len, add_with_includes(Path(entry["file"]), {}).values())))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda entry: check(entry, build, settings), ours))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} files are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
