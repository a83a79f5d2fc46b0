"""Importing this defines every operator, and the view of every kind of node. A module may hold any."""

from ferrule.tvm import _patterns
from ferrule.tvm._ops import elementwise, indexing, layers, quantized, reductions, regions, shapes, windows
from ferrule.tvm._relax import expressions, nn, ops, types

# ruff: noqa: F401
