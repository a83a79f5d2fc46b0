// Instructions that set or use predicates.

#include <cmath>

#include "decoder.h"
#include "float_formats.h"

namespace emulator {
namespace {

/// A comparison is the set of outcomes for which it holds.
enum Outcome : uint8_t { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

uint64_t take_comparison(Decoder& d) {
  constexpr uint8_t outcomes[] = {Less, Less | Equal, Greater, Greater | Equal, Equal, Less | Greater};
  if (d.type.kind == 'b') return d.require_any({"eq", "ne"}) == 0 ? Equal : Less | Greater;
  if (d.type.kind == 'u') {
    if (auto which = d.take_any({"lo", "ls", "hi", "hs"})) return outcomes[*which];
  }
  if (d.type.kind == 'f' || d.type.kind == 'n') {
    if (auto which = d.take_any({"ltu", "leu", "gtu", "geu", "equ", "neu"}))
      return outcomes[*which] | Unordered;
    if (d.take("num")) return Less | Equal | Greater;
    if (d.take("nan")) return Unordered;
  }
  return outcomes[d.require_any({"lt", "le", "gt", "ge", "eq", "ne"})];
}

void compare_into(Decoder& d, Register result) {
  auto holds = [outcomes = take_comparison(d)](auto a, auto b) -> uint64_t {
    uint64_t outcome = a < b ? Less : a == b ? Equal : a > b ? Greater : Unordered;
    return (outcomes & outcome) != 0 ? 1 : 0;
  };
  Register left = d.source(d.type.bits), right = d.source(d.type.bits);
  auto compare = [&]<class T>(T) { d.compute<T, T>(holds, result, left, right); };
  if (d.type.kind == 'n') {
    if (d.type.name != "f16") d.refuse_type();
    auto in_f32 = [holds](uint16_t a, uint16_t b) { return holds(widen_f16(a), widen_f16(b)); };
    return d.compute<uint16_t, uint16_t>(in_f32, result, left, right);
  }
  if (d.type.kind == 'f') return d.with_type<float, double>(compare);
  if (d.type.kind == 's') return d.with_type<int16_t, int32_t, int64_t>(compare);
  d.with_type<uint16_t, uint32_t, uint64_t>(compare);
}

/// `setp p|q, a, b, c` combines c with the comparison for p, and with its opposite for q.
void set_predicate(Decoder& d) {
  enum Combiner : uint8_t { And, Or, Xor };
  std::pair<Register, Register> results = d.destination_and_predicate(1);
  std::optional<int> combiner = d.take_any({"and", "or", "xor"});
  if (!combiner && results.second.index == Sink) return compare_into(d, results.first);

  compare_into(d, {Sink});
  std::optional<Predicate> other = combiner ? std::optional(d.predicate()) : std::nullopt;
  d.then([=](Warp& warp, Lanes lanes) {
    Lanes holds = warp.lanes_where({{Sink}}), c = other ? warp.lanes_where(*other) : 0;
    auto combine = [&](Lanes x) { return combiner == And ? x & c : combiner == Xor ? x ^ c : x | c; };
    for_each_lane(lanes, [&](int lane) {
      warp[results.first][lane] = to_bits(has(combine(holds), lane));
      warp[results.second][lane] = to_bits(has(combine(~holds), lane));
    });
  });
}

void test_property(Decoder& d) {
  constexpr int nan = 1 << FP_NAN, infinite = 1 << FP_INFINITE, subnormal = 1 << FP_SUBNORMAL;
  // PTX counts zero as normal.
  constexpr int normal = 1 << FP_NORMAL | 1 << FP_ZERO, finite = normal | subnormal;
  constexpr int classes[] = {finite, infinite, finite | infinite, nan, normal, subnormal};
  int wanted = classes[d.require_any({"finite", "infinite", "number", "notanumber", "normal", "subnormal"})];
  d.by_width<float, double>([=]<class T>(T a) { return (wanted >> std::fpclassify(a) & 1) != 0; });
}

void select(Decoder& d) {
  Register result = d.destination(d.type.bits), yes = d.source(d.type.bits), no = d.source(d.type.bits);
  auto function = [](uint64_t a, uint64_t b, uint64_t condition) { return (condition & 1) != 0 ? a : b; };
  d.compute<uint64_t, uint64_t, uint64_t>(function, result, yes, no, d.source(1));
}

constexpr Opcode comparison_table[] = {
    {"setp", "busfn", set_predicate},
    {"testp", "f", test_property},
    {"selp", "busf", select},
};

}  // namespace

Opcodes comparison_opcodes() { return comparison_table; }

}  // namespace emulator
