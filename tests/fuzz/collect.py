"""A pytest plugin. It keeps the first source that each test compiles as a sample, and ends the test."""

import contextlib
import hashlib
import os
from pathlib import Path

import pytest

from ferrule import Error, _core, ir

LARGEST = 6000


def keep(reader, content):
    if len(content) <= LARGEST * (5 if reader == "tflite" else 1):  # Its files are long for what they hold.
        Path(os.environ["FERRULE_SAMPLES"], reader, hashlib.sha1(content).hexdigest()).write_bytes(content)


def keep_source(source, options):
    if isinstance(source, tuple):
        source = source[0]
    if isinstance(source, str):
        source = Path(source, "saved_model.pb" if os.path.isdir(source) else "").read_bytes()
    if isinstance(source, bytes) and not source.startswith(b"ferrule"):
        is_tensorflow = source.startswith((b"\n", b"\x08\x01\x12"))
        keep("tflite" if source[4:8] == b"TFL3" else "tensorflow" if is_tensorflow else "onnx", source)
    # As imported, a model shows the operators in the IR's own forms, and a program has lost its prelude.
    with contextlib.suppress(Error):
        module = _core.lower(source, options, False)
        keep("text", ir.to_text(module).encode())
        keep("json", ir.to_json(module).encode())
    pytest.skip("its source has been kept")


def pytest_configure():
    parse = _core.parse
    _core.compile = keep_source
    _core.parse = lambda text, file: keep("text", text) or parse(text, file)
