"""A network that is worth tuning, and the log that tuning it leaves."""

import json
from pathlib import Path

import onnx

from graphs import Graph, normal, run_peer

HEADER = {"format": "ferrule tuning log", "version": 1}


def save_network(rng):
    """Gives inputs for m.onnx, and its outputs."""
    g = Graph()
    y = g.Conv(
        g.input(normal(rng, 1, 33, 13, 17)), normal(rng, 40, 33, 3, 3), pads=[1, 1, 1, 1], name="first"
    )
    y = g.MatMul(g.Reshape(g.Relu(y), [40, 221]), normal(rng, 221, 70), name='second "\x1b')
    onnx.save(model := g.model(y), "m.onnx")
    return g.feeds, run_peer(model, g.feeds)


def read_log(path="log"):
    header, *trials = map(json.loads, Path(path).read_text().splitlines())
    assert header == HEADER
    return trials
