"""The knobs that a template declares, and one setting of them."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ferrule._errors import InvalidValueError, UnsupportedError
from ferrule.tvm import _scalars as scalars
from ferrule.tvm._axes import IterVar
from ferrule.tvm._base import Node
from ferrule.tvm._schedules import Schedule
from ferrule.tvm._tensors import Operation, Tensor


class OtherOptionEntity(NamedTuple):
    val: Any

    def __repr__(self) -> str:
        return repr(self.val)


class SplitEntity(NamedTuple):
    """The sizes of the loops from the outermost, whose own is -1."""

    size: Sequence[int]

    def apply(self, sch: Schedule, op: Tensor | Operation, axis: IterVar) -> list[IterVar]:
        loops = []
        for i in range(1, len(self.size)):
            outer, axis = sch[op].split(axis, math.prod(self.size[i:]))
            loops.append(outer)
        return [*loops, axis]

    def __repr__(self) -> str:
        return repr(list(self.size))


class ReorderEntity(NamedTuple):
    perm: Sequence[int]

    def apply(self, sch: Schedule, op: Tensor | Operation, axes: Sequence[IterVar]) -> list[IterVar]:
        sch[op].reorder(*(ordered := [axes[i] for i in self.perm]))
        return ordered

    def __repr__(self) -> str:
        return repr(list(self.perm))


Entity: TypeAlias = OtherOptionEntity | SplitEntity | ReorderEntity


class VirtualAxis(Node):
    """It stands for a loop while the knobs are declared."""

    def __init__(self, var: "IterVar | VirtualAxis | int | None") -> None:
        size = var.dom.extent if isinstance(var, IterVar) and var.dom is not None else var
        self.length: int | None = size.length if isinstance(size, VirtualAxis) else scalars.to_dim(size)


def _inner_sizes(length: int, factors: Sequence[int], count: int, must_divide: bool) -> Iterator[list[int]]:
    """Each list of `count` factors whose product is at most the length."""
    if count == 0:
        yield []
        return
    for factor in factors:
        if factor <= length and not (must_divide and length % factor):
            yield from (
                [*rest, factor] for rest in _inner_sizes(length // factor, factors, count - 1, must_divide)
            )


class Config(Node):
    """A knob is set to the candidate whose text is in `wanted`, or else to its first."""

    axis = reduce_axis = VirtualAxis

    def __init__(self, wanted: Mapping[str, str] | None = None) -> None:
        self._wanted, self.is_fallback, self.flop = dict(wanted or {}), wanted is None, 0
        self.space_map: dict[str, list[Entity]] = {}
        self._chosen: dict[str, Entity] = {}

    def _define(self, name: str, candidates: Iterable[Entity]) -> None:
        self.space_map[name] = candidates = list(candidates)
        matching = [x for x in candidates if self._wanted.get(name, repr(x)) == repr(x)]
        if not matching:
            wanted = f" {self._wanted[name]}, which was asked for" if name in self._wanted else ""
            raise InvalidValueError(f"the knob {name!r} has no candidate{wanted}")
        self._chosen.setdefault(name, matching[0])

    def define_knob(self, name: str, candidate: Iterable[object]) -> None:
        self._define(name, map(OtherOptionEntity, candidate))

    def define_split(
        self,
        name: str,
        axis: IterVar | VirtualAxis | int,
        policy: str = "factors",
        *,
        num_outputs: int,
        candidate: Iterable[Sequence[int]] = (),
        filter: Callable[[SplitEntity], bool] | None = None,
        max_factor: int = 2**31,
        no_tail: bool | None = None,
    ) -> list[VirtualAxis]:
        if policy != "candidate":
            if not isinstance(length := VirtualAxis(axis).length, int):
                raise InvalidValueError(f"the split {name!r} needs an axis of a known size")
            small = [n for n in range(1, math.isqrt(length) + 1) if length % n == 0]
            divisors, powers = (
                {*small, *(length // n for n in small)},
                {2**n for n in range(length.bit_length())},
            )
            policies = {"factors": divisors, "power2": powers, "verbose": divisors | powers}
            if policy not in policies:
                raise InvalidValueError(
                    f"a split's policy is candidate, {', '.join(policies)}; not {policy!r}"
                )
            factors = sorted(n for n in policies[policy] if n <= max_factor)
            must_divide = policy == "factors" if no_tail is None else no_tail
            candidate = (
                [-1, *sizes] for sizes in _inner_sizes(length, factors, num_outputs - 1, must_divide)
            )
        self._define(name, (x for x in map(SplitEntity, candidate) if filter is None or filter(x)))
        return [VirtualAxis(None) for _ in range(num_outputs)]

    def define_reorder(
        self, name: str, axes: Sequence[object], policy: str, *, candidate: Iterable[Sequence[object]] = ()
    ) -> None:
        places = [id(axis) for axis in axes]
        orders: dict[str, Iterable[Sequence[int]]] = {
            "identity": [range(len(axes))],
            "all": itertools.permutations(range(len(axes))),
            "candidate": ([places.index(id(axis)) for axis in order] for order in candidate),
        }
        if policy not in orders:
            raise UnsupportedError(f"define_reorder: the policy {policy!r} is not offered by Ferrule")
        self._define(name, map(ReorderEntity, orders[policy]))

    def add_flop(self, flop: int) -> None:
        self.flop += flop

    def __getitem__(self, name: str) -> Any:
        if name not in self._chosen:
            raise InvalidValueError(f"the template has not defined a knob {name!r}")
        return self._chosen[name]

    def __setitem__(self, name: str, entity: Entity) -> None:
        self._chosen[name] = entity

    def __contains__(self, name: str) -> bool:
        return name in self._chosen

    def __repr__(self) -> str:
        return repr(self._chosen or self._wanted)


class ConfigSpace(Node):
    """Every combination of the candidates. In its numbering the first knob changes fastest."""

    def __init__(self, space_map: Mapping[str, Sequence[Entity]]) -> None:
        self.space_map, self.dims = space_map, [len(candidates) for candidates in space_map.values()]

    def __len__(self) -> int:
        return math.prod(self.dims)

    def get(self, index: int) -> Config:
        if not 0 <= index < len(self):
            raise IndexError(f"the space has {len(self)} settings, and so none with the index {index}")
        wanted = {}
        for name, candidates in self.space_map.items():
            index, own = divmod(index, len(candidates))
            wanted[name] = repr(candidates[own])
        config = Config(wanted)
        for name, candidates in self.space_map.items():
            config._define(name, candidates)
        return config

    def __repr__(self) -> str:
        knobs = "".join(f"\n  {name}: {len(candidates)}" for name, candidates in self.space_map.items())
        return f"ConfigSpace of {len(self)} settings{knobs}"
