"""The wheel and `pip install` of a git URL, each in an environment that has nothing else."""

import sys
import zipfile

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

from graphs import dense_layer
from native import ROOT, call

SYSTEM = {"libc", "libm", "libstdc++", "libgcc_s", "libz", "libferrule", "libferrule_runtime"}


def install_and_use(requirement, folder, version="3.11"):
    call(f"python{version}", "-m", "venv", folder / "venv", env={"PYENV_VERSION": version})
    programs = folder / "venv/bin"
    call(
        programs / "pip",
        "install",
        "-c",
        ROOT / "tools/pins.txt",
        requirement,
        env={"CMAKE_CXX_COMPILER_LAUNCHER": "ccache"},
    )
    source, feeds, reference = dense_layer()
    onnx.save(source, folder / "m.onnx")
    for name, array in feeds.items():
        np.save(folder / name, array)

    alone = {
        "cwd": folder,
        "env": {"PATH": str(programs), "PYTHONPATH": ""},
    }  # No compiler or linker is on that path.
    call(programs / "ferrule", "compile", "m.onnx", **alone)
    call(programs / "ferrule", "compile", "m.onnx", "--emit", "shared", "--target", "aarch64", **alone)
    call(
        programs / "ferrule",
        "run",
        "m.frl",
        "--input",
        "pixels=pixels.npy",
        "--input",
        "mask=mask.npy",
        "-o",
        "y.npz",
        **alone,
    )
    assert_array_equal(np.load(folder / "y.npz")["t2"], reference(**feeds))
    assert b"onnxruntime is not installed" in call(programs / "ferrule", "check", "m.onnx", **alone)
    program = "import ferrule, numpy; feeds = map(numpy.load, ['pixels.npy', 'mask.npy'])\n"
    program += "print(ferrule.compile('m.onnx')(*feeds).sum())"
    assert float(call(programs / "python", "-c", program, **alone)) == reference(**feeds).sum()

    prefix = call(programs / "ferrule", "--prefix", **alone).decode().strip()
    assert prefix.startswith(str(folder))
    call("cmake", "-S", ROOT / "examples/deploy", "-B", folder / "deploy", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", folder / "deploy")
    for library in (folder / "venv").glob("lib/*/site-packages/ferrule/**/*.so"):
        needed = [
            line.split()[1]
            for line in call("objdump", "-p", library).decode().splitlines()
            if "NEEDED" in line
        ]
        assert {name.split(".")[0] for name in needed if not name.startswith("ld-")} <= SYSTEM


@pytest.mark.packages
def test_the_wheels(tmp_path):
    call(ROOT / "dev", "wheel")
    for version, tag in [("3.11", "cp311-cp311"), ("3.13", "cp312-abi3")]:
        (wheel,) = (ROOT / "dist").glob(f"*-{tag}-manylinux*.whl")
        assert wheel.stat().st_size < 40_000_000
        assert {"ferrule/py.typed", "ferrule/_core.pyi"} <= set(zipfile.ZipFile(wheel).namelist())
        install_and_use(wheel, tmp_path / version, version)


@pytest.mark.packages
def test_installing_from_git(tmp_path):
    install_and_use(f"git+{ROOT.as_uri()}", tmp_path)


def test_missing_packages_come_in_one_message(tmp_path):
    """CMake is told to look for headers in an empty folder."""
    hidden = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    with pytest.raises(
        RuntimeError, match=r"sudo apt-get install libfmt-dev .*llvm-19-dev .*python3-dev"
    ) as caught:
        call("cmake", "-S", ROOT, "-B", tmp_path, f"-DPython_EXECUTABLE={sys.executable}", *hidden)
    assert str(caught.value).count("CMake Error") == 1
    assert "g++" not in str(caught.value)
