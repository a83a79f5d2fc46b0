"""Calls that ONNX Runtime accepts, but that a model's own declarations rule out.

Exporters give one name to sizes that differ, and list weights among the inputs. A program that allowed for
either would be slower for everyone, so a model is compiled again only when a call turns out to need that.
"""

import os
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ferrule import _core
from ferrule._errors import Error, InvalidValueError
from ferrule._model import Model
from ferrule._onnx_outline import Outline, outline_of

# A model in memory that is larger is not kept for the sake of this.
_MOST_KEPT_BYTES = 64 << 20
_MOST_PROGRAMS = 16

Shapes = Mapping[str, Sequence[int | str | None]]
# From the source, the shapes and the initializers to feed.
Recompile = Callable[[str | bytes, Shapes, Sequence[str]], Model]


def _stamp(source: str | bytes) -> object:
    if isinstance(source, bytes) or not os.path.isfile(source):
        return None
    status = os.stat(source)
    return status.st_ino, status.st_size, status.st_mtime_ns


def _may_need_adapting(source: str | bytes) -> bool:
    if isinstance(source, str):
        return os.path.isfile(source)
    outline = outline_of(source) if len(source) <= _MOST_KEPT_BYTES else None
    if outline is None:
        return False
    names = Counter(size for port in outline.inputs for size in port.shape or () if isinstance(size, str))
    return bool(outline.initialized_inputs) or max(names.values(), default=0) > 1


class AdaptingModel(Model):
    def __init__(
        self, executor: _core.Executor, source: str | bytes, shapes: Shapes, recompile: Recompile
    ) -> None:
        super().__init__(executor)
        self._source = source = os.path.abspath(source) if isinstance(source, str) else source
        self._stamp, self._lock = _stamp(source), threading.Lock()
        self._given_shapes = shapes
        self._outline: Callable[[], Outline | None] = cache(lambda: outline_of(source))
        self._variant = lru_cache(_MOST_PROGRAMS)(
            lambda apart, fed: recompile(source, {**shapes, **dict(apart)}, fed)
        )

    def run(
        self,
        inputs: Mapping[str, Any],
        out: Sequence[Any] | None = None,
        donate: Sequence[str] | None = None,
        on_device: bool = False,
    ) -> list[Any]:
        try:
            return Model.run(self, inputs, out, donate, on_device)
        except InvalidValueError as error:
            results: list[Any] = self._retry(
                error, inputs, lambda model: model.run(inputs, out, donate, on_device)
            )
            return results

    def __call__(self, *inputs: Any) -> Any:
        try:
            return Model.__call__(self, *inputs)
        except InvalidValueError as error:
            return self._retry(
                error, dict(zip(self._names, inputs, strict=False)), lambda model: model(*inputs)
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return Model(self._executor).__reduce__()

    def _retry(self, error: Error, inputs: Mapping[str, Any], call: Callable[[Model], Any]) -> Any:
        """If the model cannot take these inputs in any form, the first error is the one that says why."""
        outline = self._outline() if _stamp(self._source) == self._stamp else None
        if outline is None:
            raise error
        fed = tuple(
            port.name
            for port in outline.initialized_inputs
            if port.name in inputs and port.name not in self._names
        )
        apart = self._sizes_apart(inputs)
        if not fed and not apart:
            raise error
        try:
            with self._lock:
                variant = self._variant(apart, fed)
            return call(variant)
        except Error as second:
            raise (second if fed else error) from None

    def _sizes_apart(self, inputs: Mapping[str, Any]) -> tuple[tuple[str, tuple[Any, ...]], ...]:
        """Each input's shape, with a new name for each further size of a name. Empty if none has two."""
        seen: dict[str, list[int]] = {}
        chosen = {size for shape in self._given_shapes.values() for size in shape}

        def apart(name: int | str | None, size: int) -> int | str | None:
            if not isinstance(name, str) or name in chosen:
                return name
            sizes = seen.setdefault(name, [])
            sizes += [size] if size not in sizes else []
            return name + "'" * sizes.index(size)

        shapes = []
        for port in self._inputs:
            array = inputs.get(port.name)
            sizes = getattr(array, "shape", None) or np.shape(np.asarray(array, object))
            if port.shape is not None and len(port.shape) == len(sizes):
                shapes.append((port.name, tuple(map(apart, port.shape, sizes))))
        return tuple(shapes) if any(len(sizes) > 1 for sizes in seen.values()) else ()


def adapting(executor: _core.Executor, source: str | bytes, shapes: Shapes, recompile: Recompile) -> Model:
    return (
        AdaptingModel(executor, source, shapes, recompile) if _may_need_adapting(source) else Model(executor)
    )
