"""Fuzzes the readers of language models, which are in Python, with Atheris. It takes libFuzzer's arguments.

For `safetensors`, an input is a `config.json`, a null byte, and a `model.safetensors`.
"""

import os
import sys
import tempfile
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["ferrule.llm"]):
    import ferrule
    from ferrule.llm._gguf import read_gguf
    from ferrule.llm._hugging_face import read_folder
    from ferrule.llm._text import Text
    from ferrule.llm._weights import as_floats


def read(folder, content):
    if os.environ["FERRULE_READER"] == "gguf":
        (folder / "model.gguf").write_bytes(content)
        return read_gguf(str(folder / "model.gguf"), None)
    config, _, tensors = content.partition(b"\0")
    (folder / "config.json").write_bytes(config)
    (folder / "model.safetensors").write_bytes(tensors)
    return read_folder(str(folder), None)


def try_one(folder, content):
    try:
        checkpoint = read(folder, content)
        for tensor in checkpoint.tensors.values():
            assert as_floats(tensor.read()).shape == tensor.shape
        text = Text(checkpoint.vocabulary)
        text.decode(text.encode("A naïve text, 12."))
    except ferrule.Error:
        pass


if __name__ == "__main__":
    np.seterr(all="ignore")
    with tempfile.TemporaryDirectory() as name:
        atheris.Setup(sys.argv, lambda content: try_one(Path(name), content))
        atheris.Fuzz()
