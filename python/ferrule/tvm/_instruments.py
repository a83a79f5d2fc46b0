"""Instruments for passes: the decorator that makes one, and those that TVM supplies."""

import time
from dataclasses import dataclass
from typing import Any, ClassVar

from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule.tvm._module import IRModule
from ferrule.tvm._passes import PassInfo, PassInstrument


def pass_instrument(pi_cls: type | None = None) -> Any:
    if pi_cls is None:
        return pass_instrument
    if not isinstance(pi_cls, type):
        raise InvalidTypeError("pass_instrument decorates a class")
    return type(pi_cls.__name__, (pi_cls, PassInstrument), {"__doc__": pi_cls.__doc__})


@dataclass
class _Timing:
    name: str
    depth: int
    start: float
    seconds: float | None = None


class PassTimingInstrument(PassInstrument):
    """As in TVM, the timings belong to the class, and are dropped when the context is left."""

    _timings: ClassVar[list[_Timing]] = []
    _running: ClassVar[list[_Timing]] = []

    def exit_pass_ctx(self) -> None:
        self._timings.clear()
        self._running.clear()

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        self._running.append(_Timing(info.name, len(self._running), time.perf_counter()))
        self._timings.append(self._running[-1])

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        timing = self._running.pop()
        timing.seconds = time.perf_counter() - timing.start

    @classmethod
    def render(cls) -> str:
        if cls._running:
            raise InvalidValueError(f"the pass {cls._running[-1].name} has not finished")
        return "".join(f"{'  ' * x.depth}{x.name}: {(x.seconds or 0) * 1e6:.0f}us\n" for x in cls._timings)


class PrintBeforeAll(PassInstrument):
    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        print(f"Before {info.name}:\n{mod}")


class PrintAfterAll(PassInstrument):
    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        print(f"After {info.name}:\n{mod}")
