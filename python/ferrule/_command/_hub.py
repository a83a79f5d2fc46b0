"""Finds an ONNX model on Hugging Face."""

import os
import re

from ferrule._errors import Error

_USUAL_FILES = ("onnx/model.onnx", "model.onnx")
_FILE_ENDINGS = (".onnx", ".frl", ".pb", ".meta", ".pt2", ".tflite", ".json", ".txt")


def fetch_model(given: bytes) -> tuple[bytes, str]:
    """The file for `owner/name` or `owner/name/file.onnx`, and what went wrong. A path stays as it is."""
    name = re.fullmatch(r"((\w[\w.-]*)/\w[\w.-]*)(?:/(\w[\w./-]*\.onnx))?", os.fsdecode(given))
    # A mistyped path is not sent anywhere.
    if name is None or os.path.lexists(name[2]) or name[1].lower().endswith(_FILE_ENDINGS):
        return given, ""
    from ferrule.llm._folder import Folder

    folder, files = Folder(name[1]), [name[3]] if name[3] else _USUAL_FILES
    try:
        for file in files:
            if path := folder.find(file):
                for weights in (f"{file}_data", f"{file}.data"):
                    folder.find(weights)
                return os.fsencode(path), ""
    except Error as error:
        return given, str(error)
    return given, f"{name[1]!r} is no file or folder, and the hub gave no {' or '.join(files)}"
