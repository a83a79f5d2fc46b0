"""Helpers for tests of Relay."""

import importlib
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from numpy.typing import NDArray as HostArray

from ferrule._arguments import as_list
from ferrule._errors import InvalidTypeError
from ferrule.tvm import _arrays as arrays
from ferrule.tvm._devices import Device
from ferrule.tvm._executors import leaves
from ferrule.tvm._expressions import Expr, ExprLike
from ferrule.tvm._passes import Pass, Sequential
from ferrule.tvm._relay.ir_pass import run_pass
from ferrule.tvm._relay.prelude import Prelude
from ferrule.tvm._targets import enabled
from ferrule.tvm._values import ConstructorValue

_T = TypeVar("_T")


def run_opt_pass(expr: ExprLike, opt_pass: Pass | Iterable[Pass], import_prelude: bool = False) -> Expr:
    step = opt_pass if isinstance(opt_pass, Pass) else Sequential(opt_pass)
    return run_pass(expr, step, Prelude().mod if import_prelude else None)


def run_infer_type(expr: ExprLike) -> Expr:
    return run_opt_pass(expr, [])


def ctx_list() -> list[tuple[str, Device]]:
    names = os.environ.get("RELAY_TEST_TARGETS", "llvm,cuda").split(",")
    return [(name, Device(name)) for name in names if enabled(name)]


def rand(dtype: DTypeLike, *shape: int) -> arrays.NDArray:
    return arrays.array(np.random.default_rng().random(shape).astype(dtype))


# ---- Natural numbers ----


def add_nat_definitions(prelude: Prelude) -> None:
    prelude.mod.import_from_std("nat.rly")
    prelude.nat, prelude.z, prelude.s = prelude.mod.get_type("nat")
    for name in ("double", "add", "nat_iterate", "nat_nth", "nat_update"):
        setattr(prelude, name, prelude.mod.get_global_var(name if name.startswith("nat") else f"nat_{name}"))


def count(*prelude_and_number: Any) -> int:
    """The prelude may be left out."""
    total, number = 0, prelude_and_number[-1]
    while len(number):
        total, number = total + 1, number[0]
    return total


def _natural(prelude: Prelude, n: int, make: Callable[..., _T]) -> _T:
    _, zero, successor = prelude.mod.get_type("nat")
    number = make(zero)
    for _ in range(n):
        number = make(successor, number)
    return number


def make_nat_value(prelude: Prelude, n: int) -> ConstructorValue:
    return _natural(
        prelude, n, lambda constructor, *fields: ConstructorValue(constructor.tag, fields, constructor)
    )


def make_nat_expr(prelude: Prelude, n: int) -> Expr:
    number: Expr = _natural(prelude, n, lambda constructor, *fields: constructor(*fields))
    return number


# ---- TensorFlow ----


def ProcessGraphDefParam(graph_def: _T) -> _T:  # noqa: N802 - TVM's name.
    if type(graph_def).__name__ != "GraphDef":
        raise InvalidTypeError("expected a GraphDef")
    return graph_def


def AddShapesToGraphDef(session: Any, out_node: str | Sequence[str]) -> Any:  # noqa: N802 - TVM's name.
    """Freezes the session's variables."""
    util = importlib.import_module("tensorflow").compat.v1.graph_util
    graph = session.graph.as_graph_def(add_shapes=True)
    return util.convert_variables_to_constants(session, graph, as_list(out_node))


def vmobj_to_list(o: object) -> list[HostArray[Any]]:
    return [tensor.numpy() for tensor in leaves(o)]
