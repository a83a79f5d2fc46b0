"""What an ONNX model says of itself, without compiling it."""

import os
from typing import NamedTuple

import numpy as np

from ferrule import _core


class Declared(NamedTuple):
    """An input or an output. Types have their numbers in onnx.proto, or 0."""

    name: str
    element_type: int
    shape: list[int | str | None] | None
    is_optional: bool
    is_sequence: bool
    key_type: int


class Outline(NamedTuple):
    inputs: list[Declared]
    initialized_inputs: list[Declared]
    outputs: list[Declared]
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int


def outline_of(source: str | bytes) -> Outline | None:
    """For a path or a file's content. None unless that is an ONNX model."""
    if isinstance(source, str) and not (os.path.isfile(source) and os.path.getsize(source)):
        return None
    found = _core.onnx_outline(
        np.memmap(source, np.uint8, "r") if isinstance(source, str) else np.frombuffer(source, np.uint8)
    )
    if found is None:
        return None
    inputs, initialized, outputs = ([Declared(*port) for port in ports] for ports in found[:3])
    return Outline(inputs, initialized, outputs, *found[3:])
