"""Helpers for tests of the functional language."""

import numpy as np

import ferrule
from ferrule import Data, ir


def parse(text):
    """Keeps the line numbers of `text`."""
    return ir.parse("ferrule 1 use prelude " + text)


def parse_type(text):
    return ir.parse("ferrule 1: type " + text)


def to_list(items):
    result = Data("Nil")
    for item in reversed(items):
        result = Data("Cons", item, result)
    return result


def plain(value):
    """In Python's own terms: lists for lists, tensors and arrays, and a tuple for any other data value."""
    if isinstance(value, Data) and value.constructor in ("Nil", "Cons"):
        items = []
        while fields := value.fields:
            items.append(plain(fields[0]))
            value = fields[1]
        return items
    if isinstance(value, Data):
        return (value.constructor, *map(plain, value.fields))
    if isinstance(value, ferrule.Ref):
        return ("ref", plain(value.value))
    if isinstance(value, tuple | list):
        return type(value)(map(plain, value))
    return value.tolist() if isinstance(value, np.ndarray) else value
