"""Makes the built checkout importable, with the entry points in pyproject.toml, as an editable install would.

Usage: python tools/link_package.py [FOLDER]. The default is this interpreter's site-packages, and then the
scripts go beside the interpreter.
"""

import shutil
import site
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
name, version = project["name"], project["version"]
folder = Path(sys.argv[1] if len(sys.argv) > 1 else site.getsitepackages()[0])
info = f"{name}-{version}.dist-info"

entry_points = "".join(
    f"[{group}]\n" + "".join(f"{key} = {target}\n" for key, target in entries.items())
    for group, entries in project["entry-points"].items()
)
files = {
    f"{name}.pth": f"{ROOT / 'python'}\n",
    f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
    f"{info}/entry_points.txt": entry_points,
}
files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])

for earlier in folder.glob(f"{name}-*.dist-info"):
    shutil.rmtree(earlier)
(folder / info).mkdir(parents=True)
for path, text in files.items():
    (folder / path).write_text(text)


for extension in (ROOT / "build" / "lib").glob("_core.*.so"):
    link = ROOT / "python" / name / extension.name
    link.unlink(missing_ok=True)
    link.symlink_to(f"../../build/lib/{extension.name}")

for command, target in project["scripts"].items() if len(sys.argv) == 1 else ():
    module, function = target.split(":")
    script = Path(sys.executable).with_name(command)
    script.unlink(missing_ok=True)
    # The shell starts Python, since a #! line cannot hold a path with a space.
    start = f'#!/bin/sh\n"exec" "{sys.executable}" "$0" "$@"\n'
    script.write_text(f"{start}from {module} import {function}\nraise SystemExit({function}())\n")
    script.chmod(0o755)
