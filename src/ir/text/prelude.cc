#include "ir/text.h"

namespace ferrule::ir {

const std::string_view prelude_text = R"(ferrule 1

# ---- Functions ----

fn @id<'a>(%x: 'a) -> 'a { return %x }

fn @compose<'a, 'b, 'c>(%f: fn('b) -> 'c, %g: fn('a) -> 'b) -> (fn('a) -> 'c) {
  return fn(%x: 'a) { return %f(%g(%x)) }
}

# %f applied %count times.
fn @iterate<'a>(%f: fn('a) -> 'a, %count: i64[], %x: 'a) -> 'a {
  return if le(%count, 0) { %x } else { @iterate(%f, sub(%count, 1), %f(%x)) }
}

# %step applied for as long as %goes_on holds.
fn @while<'a>(%goes_on: fn('a) -> bool[], %step: fn('a) -> 'a, %x: 'a) -> 'a {
  return if %goes_on(%x) { @while(%goes_on, %step, %step(%x)) } else { %x }
}

# ---- Options ----

type Option<'a> { None, Some('a) }

fn @option_map<'a, 'b>(%f: fn('a) -> 'b, %option: Option['a]) -> Option['b] {
  return match %option { None => None, Some(%x) => Some(%f(%x)) }
}

fn @value_or<'a>(%option: Option['a], %otherwise: 'a) -> 'a {
  return match %option { None => %otherwise, Some(%x) => %x }
}

# ---- Lists ----

type List<'a> { Nil, Cons('a, List['a]) }

fn @head<'a>(%list: List['a]) -> 'a { return match? %list { Cons(%x, _) => %x } }

fn @tail<'a>(%list: List['a]) -> List['a] { return match? %list { Cons(_, %rest) => %rest } }

fn @nth<'a>(%list: List['a], %index: i64[]) -> 'a {
  return if eq(%index, 0) { @head(%list) } else { @nth(@tail(%list), sub(%index, 1)) }
}

# The list with item %index replaced.
fn @update<'a>(%list: List['a], %index: i64[], %new: 'a) -> List['a] {
  %rest = @tail(%list)
  return if eq(%index, 0) { Cons(%new, %rest) } else { Cons(@head(%list), @update(%rest, sub(%index, 1), %new)) }
}

fn @foldl<'a, 'b>(%f: fn('b, 'a) -> 'b, %total: 'b, %list: List['a]) -> 'b {
  return match %list { Nil => %total, Cons(%x, %rest) => @foldl(%f, %f(%total, %x), %rest) }
}

fn @foldr<'a, 'b>(%f: fn('a, 'b) -> 'b, %total: 'b, %list: List['a]) -> 'b {
  return match %list { Nil => %total, Cons(%x, %rest) => %f(%x, @foldr(%f, %total, %rest)) }
}

# A right fold that starts from the last item.
fn @foldr1<'a>(%f: fn('a, 'a) -> 'a, %list: List['a]) -> 'a {
  return match? %list { Cons(%x, Nil) => %x, Cons(%x, %rest) => %f(%x, @foldr1(%f, %rest)) }
}

fn @length<'a>(%list: List['a]) -> i64[] {
  return @foldl(fn(%count: i64[], %x: 'a) { return add(%count, 1) }, 0, %list)
}

fn @reverse<'a>(%list: List['a]) -> List['a] {
  return @foldl(fn(%done: List['a], %x: 'a) { return Cons(%x, %done) }, Nil, %list)
}

fn @concat<'a>(%first: List['a], %second: List['a]) -> List['a] {
  return match %first { Nil => %second, Cons(%x, %rest) => Cons(%x, @concat(%rest, %second)) }
}

fn @map<'a, 'b>(%f: fn('a) -> 'b, %list: List['a]) -> List['b] {
  return match %list { Nil => Nil, Cons(%x, %rest) => Cons(%f(%x), @map(%f, %rest)) }
}

fn @filter<'a>(%keeps: fn('a) -> bool[], %list: List['a]) -> List['a] {
  return match %list {
    Nil => Nil
    Cons(%x, %rest) => if %keeps(%x) { Cons(%x, @filter(%keeps, %rest)) } else { @filter(%keeps, %rest) }
  }
}

fn @find<'a>(%fits: fn('a) -> bool[], %list: List['a]) -> Option['a] {
  return match %list { Nil => None, Cons(%x, %rest) => if %fits(%x) { Some(%x) } else { @find(%fits, %rest) } }
}

# As long as the shorter list.
fn @zip<'a, 'b>(%left: List['a], %right: List['b]) -> List[('a, 'b)] {
  return match (%left, %right) {
    (Cons(%x, %xs), Cons(%y, %ys)) => Cons((%x, %y), @zip(%xs, %ys))
    _ => Nil
  }
}

# Maps from the left while carrying a state, as a recurrent network does. Gives the last state too.
fn @map_accuml<'s, 'a, 'b>(%f: fn('s, 'a) -> ('s, 'b), %state: 's, %list: List['a]) -> ('s, List['b]) {
  return match %list {
    Nil => (%state, Nil)
    Cons(%x, %rest) => {
      (%next, %y) = %f(%state, %x)
      (%last, %ys) = @map_accuml(%f, %next, %rest)
      (%last, Cons(%y, %ys))
    }
  }
}

# The same from the right.
fn @map_accumr<'s, 'a, 'b>(%f: fn('s, 'a) -> ('s, 'b), %state: 's, %list: List['a]) -> ('s, List['b]) {
  (%last, %ys) = @map_accuml(%f, %state, @reverse(%list))
  return %last, @reverse(%ys)
}

# The items that %next gives, until it gives None.
fn @unfold<'s, 'a>(%next: fn('s) -> Option[('s, 'a)], %state: 's) -> List['a] {
  return match %next(%state) { None => Nil, Some((%after, %x)) => Cons(%x, @unfold(%next, %after)) }
}

# %first, ..., %end - 1
fn @range(%first: i64[], %end: i64[]) -> List[i64[]] {
  %build = fn(%next: i64[], %done: List[i64[]]) -> List[i64[]] {
    return if le(%next, %first) { %done } else { %last = sub(%next, 1)  %build(%last, Cons(%last, %done)) }
  }
  return %build(%end, Nil)
}

# ---- Trees ----

type Tree<'a> { Rose('a, List[Tree['a]]) }

# %f gets a node's value and what it gave for the node's children.
fn @tree_fold<'a, 'b>(%f: fn('a, List['b]) -> 'b, %tree: Tree['a]) -> 'b {
  Rose(%x, %children) = %tree
  return %f(%x, @map(fn(%child: Tree['a]) { return @tree_fold(%f, %child) }, %children))
}

fn @tree_map<'a, 'b>(%f: fn('a) -> 'b, %tree: Tree['a]) -> Tree['b] {
  return @tree_fold(fn(%x: 'a, %children: List[Tree['b]]) { return Rose(%f(%x), %children) }, %tree)
}

fn @tree_size<'a>(%tree: Tree['a]) -> i64[] {
  %plus = fn(%a: i64[], %b: i64[]) { return add(%a, %b) }
  return @tree_fold(fn(%x: 'a, %sizes: List[i64[]]) { return @foldl(%plus, 1, %sizes) }, %tree)
}

# ---- Arrays ----

fn @array_fill<'a>(%length: i64[], %item: 'a) -> array['a] {
  return extern("ferrule.array_fill", fn(i64[], 'a) -> array['a])(%length, %item)
}

fn @array_length<'a>(%array: array['a]) -> i64[] {
  return extern("ferrule.array_length", fn(array['a]) -> i64[])(%array)
}

fn @array_get<'a>(%array: array['a], %index: i64[]) -> 'a {
  return extern("ferrule.array_get", fn(array['a], i64[]) -> 'a)(%array, %index)
}

fn @array_set<'a>(%array: array['a], %index: i64[], %item: 'a) -> array['a] {
  return extern("ferrule.array_set", fn(array['a], i64[], 'a) -> array['a])(%array, %index, %item)
}

fn @array_push<'a>(%array: array['a], %item: 'a) -> array['a] {
  return extern("ferrule.array_push", fn(array['a], 'a) -> array['a])(%array, %item)
}

# Without its last item.
fn @array_pop<'a>(%array: array['a]) -> array['a] {
  return extern("ferrule.array_pop", fn(array['a]) -> array['a])(%array)
}

fn @array_stack<'a, 'b>(%array: array['a]) -> 'b where (Stack('a -> 'b)) {
  return extern("ferrule.array_stack", fn(array['a]) -> 'b)(%array)
}

fn @array_unstack<'a, 'b>(%tensor: 'a) -> array['b] where (Unstack('a -> 'b)) {
  return extern("ferrule.array_unstack", fn('a) -> array['b])(%tensor)
}
)";

}  // namespace ferrule::ir
