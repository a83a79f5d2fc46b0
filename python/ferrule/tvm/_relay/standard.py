"""Relay's standard library. It borrows those of Ferrule's that mean the same, and counts in 32 bits."""

import functools
import re

from ferrule import ir
from ferrule._errors import InvalidValueError

_BORROWED = "id compose map foldl foldr foldr1 concat filter zip"

_PRELUDE = """ferrule 1
type List<'a> { Cons('a, List['a]), Nil }
type Option<'a> { Some('a), None }
type Tree<'a> { Rose('a, List[Tree['a]]) }

fn @hd<'a>(%list: List['a]) -> 'a { return match? %list { Cons(%x, _) => %x } }
fn @tl<'a>(%list: List['a]) -> List['a] { return match? %list { Cons(_, %rest) => %rest } }
fn @flip<'a, 'b, 'c>(%f: fn('a, 'b) -> 'c) -> (fn('b, 'a) -> 'c) {
  return fn(%y: 'b, %x: 'a) { return %f(%x, %y) }
}
fn @rev<'a>(%list: List['a]) -> List['a] {
  return @foldl(fn(%done: List['a], %x: 'a) { return Cons(%x, %done) }, Nil, %list)
}
fn @nth<'a>(%list: List['a], %n: i32[]) -> 'a {
  return if eq(%n, 0) { @hd(%list) } else { @nth(@tl(%list), sub(%n, 1)) }
}
fn @update<'a>(%list: List['a], %n: i32[], %new: 'a) -> List['a] {
  %rest = @tl(%list)
  return if eq(%n, 0) { Cons(%new, %rest) } else { Cons(@hd(%list), @update(%rest, sub(%n, 1), %new)) }
}
fn @sum(%list: List[i32[]]) -> i32[] {
  return @foldl(fn(%total: i32[], %x: i32[]) { return add(%total, %x) }, i32[]{0}, %list)
}
fn @length<'a>(%list: List['a]) -> i32[] {
  return @foldl(fn(%count: i32[], %x: 'a) { return add(%count, 1) }, i32[]{0}, %list)
}
# Its list comes out backward.
fn @map_accuml<'s, 'a, 'b>(%f: fn('s, 'a) -> ('s, 'b), %state: 's, %list: List['a]) -> ('s, List['b]) {
  %step = fn(%done: ('s, List['b]), %x: 'a) {
    (%next, %y) = %f(%done[0], %x)
    return %next, Cons(%y, %done[1])
  }
  return @foldl(%step, (%state, Nil), %list)
}
fn @map_accumr<'s, 'a, 'b>(%f: fn('s, 'a) -> ('s, 'b), %state: 's, %list: List['a]) -> ('s, List['b]) {
  return @map_accuml(%f, %state, @rev(%list))
}
fn @unfoldr<'s, 'a>(%next: fn('s) -> Option[('s, 'a)], %state: 's) -> List['a] {
  return match %next(%state) { None => Nil, Some((%after, %x)) => Cons(%x, @unfoldr(%next, %after)) }
}
fn @unfoldl<'s, 'a>(%next: fn('s) -> Option[('s, 'a)], %state: 's) -> List['a] {
  return @rev(@unfoldr(%next, %state))
}
fn @tmap<'a, 'b>(%f: fn('a) -> 'b, %tree: Tree['a]) -> Tree['b] {
  Rose(%x, %children) = %tree
  return Rose(%f(%x), @map(fn(%child: Tree['a]) { return @tmap(%f, %child) }, %children))
}
fn @size<'a>(%tree: Tree['a]) -> i32[] {
  Rose(_, %children) = %tree
  return add(@sum(@map(@size, %children)), 1)
}
fn @iterate<'a>(%f: fn('a) -> 'a, %n: i32[]) -> (fn('a) -> 'a) {
  return fn(%x: 'a) { return if le(%n, 0) { %x } else { @iterate(%f, sub(%n, 1))(%f(%x)) } }
}
"""

_NATURALS = """ferrule 1
type !nat { Z, S(!nat) }

fn @nat_double(%n: !nat) -> !nat { return match %n { Z => Z, S(%less) => S(S(@nat_double(%less))) } }
fn @nat_add(%a: !nat, %b: !nat) -> !nat { return match %a { Z => %b, S(%less) => S(@nat_add(%less, %b)) } }
fn @nat_nth<'a>(%list: List['a], %n: !nat) -> 'a {
  return match %n { Z => @hd(%list), S(%less) => @nat_nth(@tl(%list), %less) }
}
fn @nat_update<'a>(%list: List['a], %n: !nat, %new: 'a) -> List['a] {
  %rest = @tl(%list)
  return match %n { Z => Cons(%new, %rest), S(%less) => Cons(@hd(%list), @nat_update(%rest, %less, %new)) }
}
fn @nat_iterate<'a>(%f: fn('a) -> 'a, %n: !nat) -> (fn('a) -> 'a) {
  return fn(%x: 'a) { return match %n { Z => %x, S(%less) => @nat_iterate(%f, %less)(%f(%x)) } }
}
"""

# A tensor array is a list of tensors of any rank up to 6, each in the constructor for its rank. $ stands
# for the dtype's suffix, and T for the type.
_TENSOR_ARRAYS = """
fn @tensor_array$(%n: i32[]) -> List[T] {
  return if le(%n, 0) { Nil } else { Cons(!tensor_nil$, @tensor_array$(sub(%n, 1))) }
}
fn @tensor_array_read$(%array: List[T], %i: i32[]) -> T { return @nth(%array, %i) }
fn @tensor_array_write$(%array: List[T], %i: i32[], %new: T) -> List[T] { return @update(%array, %i, %new) }
fn @tensor_array_concat$(%array: List[T]) -> T {
  return match %array { Nil => !tensor_nil$, Cons(%t, %rest) => @foldl(@tensor_concatenate$, %t, %rest) }
}
fn @tensor_array_stack$(%array: List[T]) -> T {
  return @tensor_array_concat$(@map(@tensor_expand_dims$, %array))
}
fn @tensor_array_gather$(%array: List[T], %indices: i32[?]) -> T {
  %read = fn(%i: i32[]) { return @nth(%array, take(%indices, %i)) }
  return @tensor_array_stack$(@map(%read, @tensor_array_positions(shape_of(%indices))))
}
fn @tensor_array_scatter$(%array: List[T], %indices: i32[?], %values: List[T]) -> List[T] {
  %write = fn(%done: List[T], %i: i32[]) { return @update(%done, take(%indices, %i), @nth(%values, %i)) }
  return @foldl(%write, %array, @tensor_array_positions(shape_of(%indices)))
}
fn @tensor_array_split$(%array: List[T], %value: T, %lengths: i32[?]) -> List[T] {
  %ends = cumsum(%lengths)
  %write = fn(%done: List[T], %i: i32[]) {
    %end = take(%ends, %i)
    return @update(%done, %i, @tensor_take$(%value, sub(%end, take(%lengths, %i)), %end))
  }
  return @foldl(%write, %array, @tensor_array_positions(shape_of(%lengths)))
}
fn @tensor_array_positions(%length: i64[1]) -> List[i32[]] {
  %end = cast(take(%length, 0), to=i32)
  return @unfoldr(fn(%i: i32[]) { return if lt(%i, %end) { Some((add(%i, 1), %i)) } else { None } }, i32[]{0})
}
"""
_RANKS = range(7)


def tensor_array_text(dtype: str) -> str:
    def of_rank(rank: int) -> str:
        return repr(ir.TensorType([None] * rank, dtype))

    def clauses(text: str, ranks: range) -> str:
        return ", ".join(
            text.replace("#", f"!tensor{rank}$").replace("+", f"!tensor{rank + 1}$") for rank in ranks
        )

    constructors = ", ".join(f"!tensor{rank}$({of_rank(rank)})" for rank in _RANKS)
    text = f"""ferrule 1
type T {{ !tensor_nil$, {constructors} }}
fn @tensor_expand_dims$(%t: T) -> T {{
  return match? %t {{ {clauses("#(%x) => +(expand_dims(%x, axis=0))", _RANKS[:-1])} }}
}}
fn @tensor_concatenate$(%a: T, %b: T) -> T {{
  return match? (%a, %b) {{ {clauses("(#(%x), #(%y)) => #(concat(%x, %y))", _RANKS[1:])} }}
}}
fn @tensor_take$(%t: T, %first: i32[], %end: i32[]) -> T {{
  return match? %t {{ {clauses("#(%x) => #(take(%x, arange(%first, %end, i32[]{1})))", _RANKS[1:])} }}
}}
{_TENSOR_ARRAYS}"""
    for rank in _RANKS[1:]:
        text += f"""
fn @tensor_array_unstack_tensor{rank}$(%x: {of_rank(rank)}) -> List[T] {{
  %item = fn(%i: i32[]) {{ return !tensor{rank - 1}$(take(%x, %i)) }}
  return @map(%item, @tensor_array_positions(take(shape_of(%x), i64[1]{{0}})))
}}"""
    return re.sub(r"\bT\b", "!tensor_t$", text).replace("$", f"_{dtype}")


def definitions(file: str) -> ir.Module:
    """Those of one of the files that `import_from_std` names."""
    if file not in ("prelude.rly", "core.rly", "nat.rly"):
        raise InvalidValueError(f"Ferrule has prelude.rly and nat.rly, but not {file!r}")
    if file == "nat.rly":
        return _prelude("prelude.rly") | _parsed(_NATURALS, file)
    return _prelude(file)


@functools.cache
def _prelude(file: str) -> ir.Module:
    return ir.Module({name: ir.prelude()[name] for name in _BORROWED.split()}) | _parsed(_PRELUDE, file)


def _parsed(text: str, file: str) -> ir.Module:
    module: ir.Module = ir.parse(text, file)
    return module
